"""One worker's side of a run, simulated or live: it calls the service, and reports how each call ended."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from ..errors import DatabaseError, ServiceError, Unavailable
from ..service import slips, tracebacks
from ..trace.problems import SLIPS, Example, Kind
from .threads import REQUEST, Threaded

Call = int | str  # a request's number, or the name of a call of on_change


class Reports(Protocol):
    def answered(self, number: int, answer: object, /) -> None: ...

    def raised(self, number: int, headline: str, failure: Example | None, /) -> None:
        """With no `failure`, the request was refused."""

    def changed(self, call: Call, failure: Example | None, /) -> None: ...

    def problem(self, kind: Kind, example: Example, /) -> None: ...


class Worker:
    service: Any  # from `start_service`

    def __init__(self, reports: Reports, halt: Callable[[ServiceError], None]) -> None:
        self.tasks: dict[Call, asyncio.Task[None]] = {}  # the back end adds each call's task
        self._reports, self._halt = reports, halt
        self._cancelled: set[Call] = set()
        self._first: dict[Kind, Example] = {}

    async def get(self, number: int, product: int) -> None:
        REQUEST.set(number)
        try:
            answer = await self.service.get(product)
            if type(answer) is not dict and (slip := slips.in_answer(answer, self.service)):
                self._halt(slip)
        except Unavailable as error:
            self._reports.raised(number, tracebacks.headline(error), None)
        except BaseException as error:
            if number not in self._cancelled:
                self._reports.raised(number, tracebacks.headline(error), self._example("failed", error))
        else:
            self._reports.answered(number, answer)
        finally:
            del self.tasks[number]

    async def on_change(self, call: Call, product: int) -> None:
        try:
            if hasattr(self.service, "on_change"):
                await self.service.on_change(product)
        except BaseException as error:
            if call not in self._cancelled:
                self._reports.changed(call, self._example("on_change", error))
        else:
            self._reports.changed(call, None)
        finally:
            del self.tasks[call]

    def cancel(self, call: Call, problem: Kind | None) -> None:
        if task := self.tasks.get(call):
            is_first, files = problem not in self._first, tracebacks.is_learners_or_a_librarys
            if problem and is_first and (places := tracebacks.waiting_at(task.get_coro(), files)):
                self._first[problem] = Example(tracebacks.lines(places) + "\n  timed out" * (problem == "on_change"))
                self._reports.problem(problem, self._first[problem])
            self._cancelled.add(call)
            task.cancel()
            if isinstance(service := self.service, Threaded):  # a task that has not begun will never reach the pool
                task.add_done_callback(lambda _: service.pool.report())

    def crashed(self, error: BaseException) -> None:
        """A task or a callback raised, and nothing was waiting for it."""
        self._reports.problem("background", self._example("background", error))

    def _example(self, kind: Kind, error: BaseException) -> Example:
        """A traceback is costly to word, and only the first of its kind is shown."""
        if slip := slips.behind(error):
            self._halt(slip)
        if kind not in self._first:
            unwritten, database = isinstance(error, NotImplementedError), isinstance(error, DatabaseError)
            other = "slip" if type(error).__name__ in SLIPS else None
            cause: Any = "unwritten" if unwritten else "database" if database else other
            self._first[kind] = Example(tracebacks.describe(error), cause)
        return self._first[kind]
