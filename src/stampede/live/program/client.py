"""An HTTP client for one of a program's ports. Each call has a connection to itself, which cancelling it closes."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

import h11

from ..processes.scope import HOST

FRESH = 0.5  # seconds for which an idle connection is used again; later the server might be closing it
LONGEST_BODY = 1_000_000  # bytes


class Response(NamedTuple):
    status: int
    body: bytes

    def __str__(self) -> str:
        return f"HTTP {self.status} {' '.join(self.body[:200].decode(errors='replace').split())}".strip()


class NotHttp(Exception):
    pass


class _Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    http: h11.Connection


class Client:
    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[tuple[float, _Connection]] = []  # each with the time from which it has been

    async def accepts(self) -> bool:
        try:
            (await self._connect()).writer.close()
        except OSError:
            return False
        return True

    async def call(self, method: str, path: str, sent: Callable[[], None] = lambda: None) -> Response:
        """Raises OSError if the connection fails or ends early."""
        reader, writer, http = connection = self._reuse() or await self._connect()
        headers = [("Host", f"{HOST}:{self._port}"), *[("Content-Length", "0")] * (method == "POST")]
        try:
            writer.write(http.send(h11.Request(method=method, target=path, headers=headers)))
            http.send(h11.EndOfMessage())
            sent()
            return await _read(reader, http)
        finally:
            if http.our_state is http.their_state is h11.DONE:
                http.start_next_cycle()
                self._idle.append((time.monotonic(), connection))
            else:
                writer.transport.abort()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].writer.transport.abort()

    async def _connect(self) -> _Connection:
        return _Connection(*await asyncio.open_connection(HOST, self._port), h11.Connection(h11.CLIENT))

    def _reuse(self) -> _Connection | None:
        while self._idle:
            since, connection = self._idle.pop()
            if time.monotonic() < since + FRESH and not (connection.reader.at_eof() or connection.writer.is_closing()):
                return connection
            connection.writer.close()
        return None


async def _read(reader: asyncio.StreamReader, http: h11.Connection) -> Response:
    status, body, data = 0, b"", b""
    while len(body) <= LONGEST_BODY:
        try:
            event = http.next_event()
        except h11.RemoteProtocolError:
            if data:
                raise NotHttp(f"{data[:60]!r}, which is not HTTP") from None
            raise ConnectionError("The connection was closed before the answer was complete.") from None
        match event:
            case h11.NEED_DATA:
                http.receive_data(data := await reader.read(65_536))
            case h11.Response():
                status = event.status_code
            case h11.Data():
                body += event.data
            case h11.EndOfMessage():
                return Response(status, body)
    raise NotHttp(f"more than {LONGEST_BODY:,} bytes")
