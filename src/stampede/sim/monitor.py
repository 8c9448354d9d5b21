"""Halts a run whose code would never finish or could not work, and says which line is at fault."""

import asyncio
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from ..errors import ServiceError, Unplayable
from ..scenario import Scenario
from ..service import tracebacks
from .loop import AUDIT_EVERY, Halt, Loop
from .machines import Machines

STEPS_PER_REQUEST = 100
STEPS_PER_INSTANT = 100_000  # and 20 more for each request in progress


class RunMonitor:
    link_to: Callable[[str], Any]  # the running worker's link to the Redis at an address

    def __init__(self, scenario: Scenario, crashed: Callable[[BaseException], None]) -> None:
        self.machines = Machines(scenario.seed)
        self.loop = Loop(self.machines, self._audit, crashed)  # type: ignore[abstract]
        self.loop.shuffler = scenario.random("shuffle") if scenario.shuffle or scenario.switches is not None else None
        self.entropy = scenario.random("entropy")
        self.error: ServiceError | None = None  # why the run was halted
        self.closed = False  # the run is over, so nothing more is held against it
        self.requests: Callable[[], int] = lambda: 0  # how many have arrived
        self.tasks: Callable[..., list[asyncio.Task[Any]]] = list  # all that have not ended, or one machine's
        self.tidy: Callable[[], None] = lambda: None  # is called now and then, to free memory
        self.thread_starts: Callable[[], None] = lambda: None
        self.crashed = crashed
        self._max_steps = scenario.max_steps
        self._instant, self._steps_in_instant = -1.0, 0

    def halt(self, error: ServiceError) -> None:
        """The error is kept for later and not raised, since the user's code could swallow it."""
        if not self.closed:
            self.error = self.error or error
            self.loop.stop()

    def halt_at(self, cause: str, places: Iterable[tracebacks.Place]) -> None:
        self.halt(ServiceError(cause + tracebacks.lines(places)))

    def refuse(self, cause: str, *, slip: bool = False) -> NoReturn:
        """Halt for something that the running code is about to do, and keep it from doing that.

        A `slip` is a mistake in the code. Anything else is a limit of the simulator.
        """
        where = tracebacks.lines(tracebacks.running_at(sys._getframe(), tracebacks.is_learners_or_a_librarys))
        self.halt((ServiceError if slip else Unplayable)(cause + where))
        raise Halt

    def _audit(self) -> None:
        loop = self.loop
        self.tidy()
        self._steps_in_instant = self._steps_in_instant + AUDIT_EVERY if loop.now == self._instant else 0
        self._instant = loop.now
        beyond = self._steps_in_instant - STEPS_PER_INSTANT
        if beyond > 0 and beyond > 20 * len(self.tasks()):
            cause = (
                "A loop goes round without ever waiting, so the clock cannot move. "
                "Make it sleep for a real length of time, such as 0.01 s."
            )
            self.halt_at(cause, self._busiest())
        elif loop.steps > (limit := self._max_steps + STEPS_PER_REQUEST * self.requests()):
            cause = (
                f"The run passed its limit of {limit:,} steps, so a loop is probably endless or retries with "
                "no pause. Let it end, or sleep in it. If the work is meant, raise the scenario's max_steps."
            )
            self.halt_at(cause, self._busiest())

    def _busiest(self) -> Iterable[tracebacks.Place]:
        """Where the task that ran last stands, or else where most tasks stand."""
        task = getattr(self.loop.last, "__self__", None)
        if isinstance(task, asyncio.Task) and (places := tracebacks.waiting_at(task.get_coro())):
            return places
        stands = Counter(tuple(tracebacks.waiting_at(task.get_coro())) for task in self.tasks())
        return next((places for places, _ in stands.most_common() if places), ())
