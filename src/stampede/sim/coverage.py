"""Notes which lines of the user's code a run reaches, and for whom."""

import inspect
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FrameType

from ..run.threads import REQUEST
from ..service import tracebacks
from ..service.interface import Service
from ..service.tracebacks import Line, Place
from . import threads


class Survey:
    """Play it in place of the service, with `note` listening to each line."""

    def __init__(self, service: Service) -> None:
        self._service, self.name, self.share_sources = service, service.name, service.share_sources
        self._functions: set[CodeType] = set()
        self.reached: set[Line] = set()
        # By worker and request: each line that ran after the launch, with its time.
        self._lanes: dict[tuple[int, int | None], list[tuple[float, Line]]] = defaultdict(list)

    def load(self) -> type:
        cls = self._service.load()
        for name in dir(cls):
            method = inspect.getattr_static(cls, name)
            if inspect.isfunction(method := getattr(method, "__func__", method)):
                self._functions.add(getattr(inspect.unwrap(method), "__code__", method.__code__))
        return cls

    def note(self, frame: FrameType) -> None:
        self._functions.add(code := frame.f_code)
        self.reached.add(line := (code.co_filename, frame.f_lineno))
        if (run := threads.run) and run.requests() and not run.closed:
            self._lanes[run.machines.current.worker, REQUEST.get()].append((run.loop.now, line))

    def between(self, worker: int, request: int | None, start: float, end: float) -> frozenset[Line]:
        """The lines that ran in that time for the request, or for the worker's own work."""
        lane = self._lanes[worker, request]
        return frozenset(line for _, line in lane[bisect(lane, (start - 1e-9,)) : bisect(lane, (end + 1e-9,))])

    def lines(self) -> dict[Line, Place]:
        """Those of the class's methods, and of any other function that has run."""
        functions = (code for code in self._functions if code.co_flags & inspect.CO_OPTIMIZED)
        places = (place for code in functions if tracebacks.is_learners(code.co_filename) for place in _places(code))
        return {(place.filename, place.line): place for place in sorted(places)}


def _places(code: CodeType) -> Iterator[Place]:
    """The line of a `def` belongs to the code around it."""
    for _, _, line in code.co_lines():
        if line and line != code.co_firstlineno:
            yield Place(code.co_filename, line, code.co_name)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _places(inner)
