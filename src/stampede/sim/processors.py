"""A database's cores, which its running queries share evenly."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from .loop import Handle, Loop


class Processors:
    def __init__(self, cores: int, loop: Loop) -> None:
        self._cores, self._loop = cores, loop
        self._progress = 0.0  # the work that a job would have got done, had it run since the start
        self._since = loop.elapsed()
        self._jobs: list[tuple[float, int, Callable[[], None]]] = []  # by the progress at which each is done
        self._order = count()
        self._timer: Handle | None = None

    def run(self, work: float, done: Callable[[], None]) -> None:
        """`work` is in seconds of one core."""
        self._catch_up()
        heappush(self._jobs, (self._progress + work, next(self._order), done))
        self._plan()

    @property
    def _share(self) -> float:
        return self._cores / max(self._cores, len(self._jobs))

    def _catch_up(self) -> None:
        now = self._loop.elapsed()
        self._progress += (now - self._since) * self._share
        self._since = now

    def _plan(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._jobs:
            left = max(0.0, self._jobs[0][0] - self._progress) / self._share
            self._timer = self._loop.timer(self._loop.now + left, self._finish)

    def _finish(self) -> None:
        self._catch_up()
        done = heappop(self._jobs)[2]
        self._plan()
        done()
