"""Messages between the runner and a worker. A message is a name with its arguments."""

import asyncio
import pickle
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from ...run.output import LogSettings
from ...scenario import Scenario
from ...service.interface import Service
from ..redis.cache import Dial
from ..redis.proxy import Access

clock = time.perf_counter  # the same in every process of a machine
TOKEN, NUMBER = 32, 4  # bytes of what a process says first


@dataclass(frozen=True)
class Job:
    """What a worker finds in its private folder."""

    service: Service
    dial: Dial
    access: Access
    scenario: Scenario  # without its traffic and its faults
    port: int
    token: bytes  # nothing is unpickled from a caller that does not know it
    logs: LogSettings = field(default_factory=LogSettings)


class Channel:
    """What is posted in one turn of the event loop travels together."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._loop = asyncio.get_running_loop()
        self._outbox: deque[tuple[Any, ...]] = deque()
        self._thread, self._flush_due = threading.get_ident(), False

    def post(self, *message: Any) -> None:
        """From any thread."""
        self._outbox.append(message)
        if not self._flush_due:
            self._flush_due = True
            on_loop = threading.get_ident() == self._thread
            (self._loop.call_soon if on_loop else self._loop.call_soon_threadsafe)(self.flush)

    def flush(self) -> None:
        self._flush_due = False
        batch = [self._outbox.popleft() for _ in range(len(self._outbox))]
        if batch and not self._writer.is_closing():
            data = pickle.dumps(batch)
            self._writer.write(len(data).to_bytes(4) + data)

    async def messages(self) -> AsyncIterator[tuple[Any, ...]]:
        """Ends when the other process does."""
        while True:
            try:
                data = await self._reader.readexactly(int.from_bytes(await self._reader.readexactly(4)))
            except (asyncio.IncompleteReadError, ConnectionError):
                return
            for message in pickle.loads(data):
                yield message

    def close(self) -> None:
        self._writer.transport.abort()
