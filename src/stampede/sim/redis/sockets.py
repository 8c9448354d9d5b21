"""The client's end of a wire, as Python has it: an asyncio transport, or a blocking socket."""

import asyncio
import errno
import select
import socket
from collections.abc import Callable
from typing import Any

from ...service import slips
from ...service.network import Address, as_text
from .. import threads
from ..loop import settle
from . import wire
from .link import Link


class Transport(asyncio.Transport):
    _wire: wire.Wire

    def __init__(self, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self._protocol, self._closing, self._ended = protocol, False, False

    @classmethod
    async def open(cls, link: Link, protocol: asyncio.Protocol, *, given: bool = False) -> "Transport":
        transport = cls(protocol)
        transport._wire = await wire.connect(link, transport._receive, given=given)
        protocol.connection_made(transport)
        return transport

    def _receive(self, data: bytes) -> None:
        if self._closing or self._ended:
            return
        if data == wire.EOF:
            self._ended = True
            self._protocol.eof_received()
        else:
            self._protocol.data_received(data)

    def write(self, data: Any) -> None:
        if not self._closing:
            self._wire.send(bytes(data))

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self._wire.close()
            self._protocol.connection_lost(None)

    abort = close

    def is_closing(self) -> bool:
        return self._closing

    def pause_reading(self) -> None:
        """The network has room for everything."""

    resume_reading = pause_reading


class Socket:
    """What a blocking Redis client uses of a `socket.socket`."""

    _wire: wire.Wire | None = None

    def __init__(self, link_to: Callable[[str], Link], *, given: bool = False) -> None:
        self._link_to, self._given = link_to, given
        self._timeout: float | None = None
        self._received, self._ended = bytearray(), False
        self._readers: list[asyncio.Future[None]] = []

    def connect(self, address: Address) -> None:
        self._peer, link = address, self._link_to(as_text(address))
        self._wire = wait(lambda: wire.connect(link, self._receive, given=self._given))

    def _receive(self, data: bytes) -> None:
        if not self._ended:
            self._received += data
            self._ended = data == wire.EOF
        self.wake()

    def wake(self) -> None:
        """End each wait for data."""
        for reader in self._readers:
            settle(reader, None)

    def is_readable(self, timeout: float | None) -> bool:
        if timeout != 0 and not (self._received or self._ended):
            wait(self._wait, timeout)
        return bool(self._received) or self._ended

    async def _wait(self, timeout: float | None) -> None:
        loop = asyncio.get_running_loop()
        self._readers.append(reader := loop.create_future())
        timer = None if timeout is None else loop.call_later(timeout, settle, reader, None)
        try:
            await reader
        finally:
            self._readers.remove(reader)
            if timer:
                timer.cancel()

    def recv(self, size: int, flags: int = 0) -> bytes:
        if not self.is_readable(self._timeout):
            raise BlockingIOError(errno.EWOULDBLOCK, "No data") if self._timeout == 0 else TimeoutError("timed out")
        data = bytes(self._received[:size])
        if not flags & socket.MSG_PEEK:
            del self._received[:size]
        return data

    def recv_into(self, buffer: bytearray) -> int:
        data = self.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def sendall(self, data: Any) -> None:
        if not self._wire:
            raise OSError(errno.EBADF, "Bad file descriptor")
        self._wire.send(bytes(data))

    def close(self, how: object = None) -> None:
        if self._wire:
            self._wire.close()
        self._wire = None
        self._receive(wire.EOF)

    shutdown = close

    def settimeout(self, timeout: float | None) -> None:
        self._timeout = timeout

    def gettimeout(self) -> float | None:
        return self._timeout

    def getpeername(self) -> Address:
        return self._peer

    def getsockname(self) -> Address:
        return "127.0.0.1", 0

    def setsockopt(self, *option: object) -> None:
        """No option of TCP changes what is simulated."""


class Poll:
    """`select.poll` for one socket, which is how redis-py looks for data if hiredis is installed."""

    def register(self, sock: Socket, events: int) -> None:
        self._socket = sock

    def poll(self, milliseconds: float | None = None) -> list[tuple[int, int]]:
        return [(0, select.POLLIN)] * self._socket.is_readable(milliseconds and milliseconds / 1000)


def wait(*call: Any) -> Any:
    return threads.wait(*call, slip=slips.BLOCKING_CLIENT)
