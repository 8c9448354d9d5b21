"""One direction of a proxied connection. Like TCP, it keeps the order, whatever the delays."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class _Packet:
    data: bytes | None  # None is the end of the stream
    arrived: bool


class DelayLine:
    transport: Any = None  # where it leads, once that is connected

    def __init__(self, is_held: Callable[[], bool]) -> None:
        self._is_held = is_held
        self._packets: deque[_Packet] = deque()

    def put(self, data: bytes | None, delay: float = 0) -> None:
        self._packets.append(packet := _Packet(data, arrived=not delay))
        if delay:
            asyncio.get_running_loop().call_later(delay, self._arrive, packet)

    def _arrive(self, packet: _Packet) -> None:
        packet.arrived = True
        self.flush()

    def flush(self) -> None:
        """Write what has arrived, unless the line is held."""
        if not self._packets or not self.transport or self.transport.is_closing() or self._is_held():
            return
        due = []
        while self._packets and self._packets[0].arrived:
            due.append(self._packets.popleft().data)
        self.transport.write(b"".join(filter(None, due)))
        if None in due:
            self.transport.close()
