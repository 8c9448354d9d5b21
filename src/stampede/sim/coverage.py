"""Notes which lines of the user's class a run reaches, and for whom."""

import inspect
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from contextvars import Context
from types import CodeType, FunctionType
from typing import Any

from ..run.threads import REQUEST
from ..service import tracebacks
from ..service.interface import Service
from ..service.tracebacks import LineNumber, Place
from . import probes
from .loop import MACHINE
from .simulation import Simulation


class Coverage:
    """It stands in for the service, to give each worker's copy of the class its probes."""

    def __init__(self, service: Service, timed: bool = False) -> None:
        """If it is `timed`, it also notes when each line runs, and for which worker and request."""
        self._timed = timed
        self._service, self.name, self.share_sources = service, service.name, service.share_sources
        self._methods: set[CodeType] = set()  # the class's own and those that it inherits, unless it overrides them
        self._functions: set[CodeType] = set()  # all that have probes
        self._reached: set[LineNumber] = set()
        self._lanes: dict[tuple[int, int | None], list[tuple[float, LineNumber]]] = defaultdict(list)
        probes.hits.clear()

    def load(self) -> type:
        cls = self._service.load()
        for function in _functions_around(cls):
            if probed := probes.probed(function.__code__, function.__code__.co_filename):
                function.__code__ = probed
                self._functions.add(probed)
        self._methods.update(method.__code__ for method in _unwrapped(inspect.getattr_static(cls, n) for n in dir(cls)))
        return cls

    def attach(self, simulation: Simulation) -> None:
        def after_step(context: Context | None) -> None:
            if context is not None and MACHINE in context and simulation.run.is_open:
                lane = self._lanes[context[MACHINE].worker, context.get(REQUEST)]
                lane += [(simulation.run.now, line) for line in probes.hits]
            self._reached.update(probes.hits)
            probes.hits.clear()

        simulation.loader = self
        if self._timed:
            simulation.observe(after_step)

    def between(self, worker: int, request: int | None, start: float, end: float) -> frozenset[LineNumber]:
        """The lines that ran in that time for the request, or for the worker's own work."""
        lane = self._lanes[worker, request]
        first, last = (bisect(lane, time, key=lambda hit: hit[0]) for time in (start - 1e-9, end + 1e-9))
        return frozenset(line for _, line in lane[first:last])

    @property
    def reached(self) -> set[LineNumber]:
        return self._reached.union(probes.hits)

    def lines(self) -> dict[LineNumber, Place]:
        """Those of the class's methods, and of any other function that has run."""
        found, reached = dict[LineNumber, Place](), self.reached
        for code in self._functions:
            if code in self._methods or not reached.isdisjoint(dict(probes.statements(code))):
                found.update(probes.statements(code))
        return found


def _unwrapped(values: Any) -> Iterator[FunctionType]:
    """The user's functions among the values, without their decorators."""
    for value in values:
        value = value.fget if type(value) is property else value
        while type(value) in (FunctionType, staticmethod, classmethod):
            if type(value) is FunctionType and tracebacks.is_learners(value.__code__.co_filename):
                yield value
            value = getattr(value, "__wrapped__", None)


def _functions_around(cls: type) -> set[FunctionType]:
    """The methods of the class and its bases, and the functions and methods of other classes that those name."""
    found: set[FunctionType] = set()
    values: list[Any] = [cls]
    for value in values:
        members = (
            [each for base in value.__mro__[:-1] for each in vars(base).values()]
            if isinstance(value, type)
            else [value]
        )
        for function in set(_unwrapped(members)) - found:
            found.add(function)
            names = (name for code in probes.with_inner(function.__code__) for name in code.co_names)
            values += [each for each in map(function.__globals__.get, names) if type(each) in (type, FunctionType)]
    return found
