"""Inside a worker: leads each Redis client's socket to the proxy, whatever address it names.

The client that the service is given goes straight to its server unless the run needs the proxy for it, because the
proxy takes its time from the load generator. Its bytes are then read here, as the proxy would read them.
"""

import asyncio
import errno
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import redis

from ...run import resp
from ...run.threads import REQUEST
from ...service import network
from ...service.client import pool_options
from ..processes.scope import HOST
from .cache import ANY_COMMAND, GIVEN, WARM_CONNECTIONS, address_of
from .conversation import Conversation, Replied
from .proxy import OK, REQUEST_TAG, Access

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _ToProxy:
    """What happens to the bytes of a connection to the proxy."""

    def __init__(self) -> None:
        self._request: int | None = None

    def sending(self, data: bytes) -> bytes:
        if (request := REQUEST.get()) == self._request:
            return data
        self._request = request
        return resp.encode_command(REQUEST_TAG, b"" if request is None else b"%d" % request) + data

    def received(self, data: bytes) -> None:
        """The proxy has seen it."""


class _ToServer:
    """What happens to the bytes of a connection that goes straight to its server."""

    def __init__(self, sockets: "Sockets") -> None:
        self._sockets, self._reader, self._conversation = sockets, resp.CommandReader(), Conversation[None]()

    def sending(self, data: bytes) -> bytes:
        for fields in self._reader.feed(data):
            name, key = resp.name_and_key(fields)
            handshake = fields[0].upper() in resp.HANDSHAKE
            self._conversation.expect(name, None if handshake else self._sockets.report(name, key))
        return data

    def received(self, data: bytes) -> None:
        for _ in self._conversation.receive(data):
            pass


class Sockets:
    """Making one changes the process for good."""

    def __init__(self, access: Access, process: int) -> None:
        self.report: Callable[[str, Any], Replied | None] = lambda name, key: None  # of what the proxy does not see
        self.before_blocking: Callable[[], None] = lambda: None  # before a blocking client connects or sends
        self.stepped: Callable[[], None] = lambda: None  # at each reply
        self._access, self._password = access, access.password(process).encode()
        self._direct = set(map(address_of, access.direct))
        self._connecting = ContextVar("connecting", default=False)
        self.is_connecting = self._connecting.get  # whether the socket that is being opened is one of these
        network.redirect(partial(_Socket.make, self), active=lambda: not self.is_connecting())
        self._open_connection = asyncio.open_connection
        for name in ("open_connection", "open_unix_connection"):
            setattr(asyncio, name, partial(self._open, getattr(asyncio, name, None)))

    def blocking_client(self, timeout: float | None) -> redis.Redis:
        """What a blocking service is given."""
        url = self._access.direct[0] if len(self._direct) == 1 else f"redis://{GIVEN}"
        pool = redis.ConnectionPool.from_url(url, **pool_options(timeout, blocking=True))
        with suppress(redis.TimeoutError, redis.ConnectionError):  # a worker may restart during an outage
            for connection in [pool.get_connection(*ANY_COMMAND) for _ in range(WARM_CONNECTIONS)]:
                pool.release(connection)
        return redis.Redis(connection_pool=pool)

    @contextmanager
    def route(self, named: Any) -> Iterator[tuple[tuple[str, int], bytes, _ToProxy | _ToServer]]:
        """Where to connect in place of a host and a port, or of a path, and what to say first, if anything."""
        address = network.as_text(named)
        token = self._connecting.set(True)
        try:
            if address in self._direct:
                yield named, b"", _ToServer(self)
            else:
                greeting = resp.encode_command(b"AUTH", address.encode(), self._password)
                yield (HOST, self._access.port), greeting, _ToProxy()
        except (ConnectionError, asyncio.IncompleteReadError):  # with no word of the address that was really used
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused") from None
        finally:
            self._connecting.reset(token)

    async def _open(self, real: Any, *args: Any, **options: Any) -> Streams:
        if not network.opened_by_redis_client():
            return await real(*args, **options)  # type: ignore[no-any-return]
        with self.route(options.get("path") or (options["host"], options["port"])) as (address, greeting, way):
            reader, writer = await self._open_connection(*address)
            if greeting:
                try:
                    writer.write(greeting)
                    await reader.readexactly(len(OK))
                except BaseException:
                    writer.close()
                    raise
        feed, write = reader.feed_data, writer.transport.write

        def feed_data(data: bytes) -> None:
            self.stepped()
            way.received(data)
            feed(data)

        def writelines(pieces: list[bytes]) -> None:
            write(way.sending(b"".join(pieces)))

        vars(reader).update(feed_data=feed_data)
        vars(writer).update(writelines=writelines, write=lambda data: writelines([data]))
        return reader, writer


class _Socket(socket.socket):
    """A blocking client's. It is for TCP on IPv4, whatever was asked for."""

    _sockets: Sockets

    @classmethod
    def make(cls, sockets: Sockets) -> "_Socket":
        made = super(socket.socket, cls).__new__(cls)
        made._sockets = sockets
        return made

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__()

    def connect(self, named: Any) -> None:
        self._sockets.before_blocking()
        with self._sockets.route(named) as (address, greeting, self._way):
            self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            super().connect(address)
            if greeting:
                super().sendall(greeting)
                if not super().recv(len(OK)):
                    raise ConnectionError

    def sendall(self, data: Any, flags: int = 0) -> None:
        self._sockets.before_blocking()
        super().sendall(self._way.sending(bytes(data)), flags)

    def recv(self, size: int, flags: int = 0) -> bytes:
        data = super().recv(size, flags)
        if not flags & socket.MSG_PEEK:
            self._sockets.stepped()
            self._way.received(data)
        return data

    def recv_into(self, buffer: Any, size: int = 0, flags: int = 0) -> int:
        data = self.recv(size or len(buffer), flags)
        buffer[: len(data)] = data
        return len(data)
