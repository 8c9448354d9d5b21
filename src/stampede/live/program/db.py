"""What is behind a program's DB_URL: `db.fetch` and `db.ids` over HTTP."""

import asyncio
import json
import re
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import h11

from ..postgres.database import Reply
from ..processes.scope import HOST

Leave = Callable[[], None]  # is called if the caller hangs up before the reply
Ask = Callable[[int | None, Reply], Leave]  # takes a product, or None for all ids

_TARGET = re.compile(rb"/ids|/product/(-?[0-9]{1,30})")


class DbServer:
    """Each process has its own, so that the port says whose query it is."""

    url: str

    def __init__(self, ask: Ask) -> None:
        self.ask = ask
        self.transports: set[asyncio.Transport] = set()

    async def open(self) -> None:
        self._listener = await asyncio.get_running_loop().create_server(lambda: _Caller(self), HOST, 0, backlog=4096)
        self.url = f"http://{HOST}:{self._listener.sockets[0].getsockname()[1]}"

    def close(self) -> None:
        self._listener.close()
        for transport in list(self.transports):
            transport.abort()


class _Caller(asyncio.Protocol):
    def __init__(self, server: DbServer) -> None:
        self._server, self._http = server, h11.Connection(h11.SERVER)
        self._leave: Leave = lambda: None

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self._server.transports.add(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._server.transports.discard(self._transport)
        self._leave()

    def data_received(self, data: bytes) -> None:
        self._http.receive_data(data)
        self._read()

    def _read(self) -> None:
        try:
            while (event := self._http.next_event()) not in (h11.NEED_DATA, h11.PAUSED):
                if isinstance(event, h11.Request):
                    self._request = event
                elif isinstance(event, h11.EndOfMessage):
                    self._serve(self._request)
        except h11.ProtocolError:
            self._transport.abort()

    def _serve(self, request: h11.Request) -> None:
        if request.method == b"GET" and (target := _TARGET.fullmatch(request.target)):
            self._leave = self._server.ask(int(target[1]) if target[1] else None, self._reply)
        else:  # a 404 would say that there is no such product
            self._respond(400, {"error": "Ask with GET /product/{id} or GET /ids."})

    def _reply(self, answer: Any, error: str | None) -> None:
        if error:
            self._respond(500, {"error": error})
        elif answer is None:
            self._respond(404, {"error": "There is no such product."})
        else:
            self._respond(200, answer)

    def _respond(self, status: int, content: Any) -> None:
        if self._transport.is_closing():
            return
        http, body = self._http, json.dumps(content).encode()
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        head = h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=headers)
        self._transport.write(http.send(head) + http.send(h11.Data(body)) + http.send(h11.EndOfMessage()))
        if http.our_state is http.their_state is h11.DONE:
            http.start_next_cycle()
            asyncio.get_running_loop().call_soon(self._read)
        else:
            self._transport.close()
