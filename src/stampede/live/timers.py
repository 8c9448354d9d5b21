"""The scenario's time in a live run, and what is due when. Things due at one time keep their order."""

import asyncio
import heapq
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from .processes.channel import clock

BATCH = 500  # actions in a row, before the workers' reports get their turn


class TimerQueue:
    def __init__(self) -> None:
        self.origin = clock()
        self._held = False
        self._due: list[tuple[float, int, partial[Any]]] = []
        self._order = count()
        self._changed = asyncio.Event()

    @property
    def now(self) -> float:
        return 0.0 if self._held else clock() - self.origin

    @contextmanager
    def restart(self) -> Iterator[float]:
        """Gives the time that had passed. The clock stands at 0 until the block ends."""
        passed, self._held = self.now, True
        yield passed
        self.origin, self._held = clock(), False

    def at(self, time: float, action: Callable[..., Any], /, *args: Any) -> None:
        heapq.heappush(self._due, (time, next(self._order), partial(action, *args)))
        self._changed.set()

    async def run(self) -> None:
        """Never returns."""
        while True:
            for _ in range(BATCH):
                if not self._due or self._due[0][0] > self.now:
                    break
                heapq.heappop(self._due)[2]()
            self._changed.clear()
            wait = self._due[0][0] - self.now if self._due else 60
            timer = asyncio.get_running_loop().call_later(wait, self._changed.set)
            await self._changed.wait()
            timer.cancel()
