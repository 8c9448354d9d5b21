"""Decides when each fault begins and ends. The core of the run makes it happen.

The database's faults need nothing more: a back end asks here how each query is to go.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from ..scenario.faults import (
    EVENTS,
    Ask,
    Cancel,
    DatabaseFails,
    DatabaseFault,
    Event,
    Fault,
    Lasting,
    Measure,
    QueryEnds,
    QueryStarts,
    SlowDatabase,
    When,
    WorkerFault,
)
from ..trace import Incident, Query

Callback = Callable[[int | None, int | None], None]  # called with the worker and the request behind an event
Topic = tuple[type[Event], int | None, int | None]  # a kind of event, with the worker or request that it is limited to


def _topic(event: Event) -> Topic:
    return next(kind for kind in EVENTS if isinstance(event, kind)), event.worker, event.request


class Target(Protocol):
    @property
    def now(self) -> float: ...

    def later(self, delay: float, action: Callable[[], None]) -> None: ...

    def begin(self, incident: Incident) -> None: ...

    def end(self, incident: Incident) -> None:
        """Lift a lasting fault."""


class FaultScheduler:
    def __init__(self, faults: Sequence[Fault], run: Target) -> None:
        self.incidents: list[Incident] = []
        self.due = 0  # faults whose time is known and has not come yet; a run waits for them
        self._faults = faults
        self._run = run
        self._opening = math.inf
        self._database_faults: list[Incident] = []  # the database's faults that hold now
        self._failures: Counter[int] = Counter()  # the queries that each has failed, by its id
        events = [getattr(fault, when, None) for fault in faults for when in ("at", "until")]
        # When each event has happened, on the topics that some fault names.
        self._seen: dict[Topic, list[float]] = {_topic(event): [] for event in events if isinstance(event, Event)}
        self.observes = bool(self._seen)  # else a runner need not report its events
        self._callbacks: dict[tuple[Topic, int], list[Callback]] = {}

    def launch(self) -> None:
        """Before the workers start: begin the faults that hold from the launch."""
        for fault in self._faults:
            if fault.at is None:
                self._begin(fault, None, None)

    def open(self, opening: float) -> None:
        """At time 0: set up every other fault. Events count from `opening`."""
        self._opening = opening
        for incident in self.incidents:
            self._plan_end(incident)
        for fault in self._faults:
            if fault.at is not None:
                self._when(fault.at, partial(self._begin, fault), awaited=True)

    def observe(self, kind: type[Event], worker: int, request: int | None) -> None:
        """The runner reports each event. A fault with no delay has begun when this returns."""
        if self.observes and self._run.now >= self._opening:
            topics = [(kind, None, None), (kind, worker, None), (kind, None, request), (kind, worker, request)]
            for topic in topics[: 2 if request is None else 4]:
                if (times := self._seen.get(topic)) is not None:
                    times.append(self._run.now)
                    for callback in self._callbacks.pop((topic, len(times)), ()):
                        callback(worker, request)

    def start_query(self, query: Query, takes: float) -> float:
        """The query has its connection. Settles whether it fails, and returns its time in place of the usual one."""
        query.started = self._run.now
        if self.observes and query.product is not None:
            self.observe(QueryStarts, query.worker, query.request)
        for incident in self._database_faults[:]:
            fault = incident.fault
            if isinstance(fault, SlowDatabase):
                takes = fault.query_time
            elif isinstance(fault, DatabaseFails) and fault.product in (None, query.product):
                query.failed = True
                self._failures[id(incident)] += 1
                if self._failures[id(incident)] == fault.queries:
                    self._finish(incident)
        return takes

    def end_query(self, query: Query) -> None:
        if self.observes and query.product is not None:
            self.observe(QueryEnds, query.worker, query.request)

    def _finish(self, incident: Incident) -> None:
        if incident.end == math.inf:
            incident.end = self._run.now
            if isinstance(incident.fault, DatabaseFault):
                self._database_faults.remove(incident)
            else:
                self._run.end(incident)

    def _when(self, when: When, callback: Callback, awaited: bool) -> None:
        if not isinstance(when, Event):
            self._after(max(0, when - self._run.now), callback, awaited, None, None)
        elif (wait := when.since - 1e-6 - self._run.now) > 1e-7:  # until it is known how many came before
            self._run.later(wait, partial(self._when, when, callback, awaited))
        elif when.since:
            earlier = bisect_left(self._seen[_topic(when)], when.since - 1e-6)
            self._when(replace(when, n=earlier + when.n, since=0.0), callback, awaited)
        elif len(times := self._seen[_topic(when)]) >= when.n:  # an `until` that came before its fault began
            self._when(times[when.n - 1] + when.delay, callback, awaited)
        else:
            delayed = partial(self._after, when.delay, callback, awaited) if when.delay else callback
            self._callbacks.setdefault((_topic(when), when.n), []).append(delayed)

    def _after(self, delay: float, callback: Callback, awaited: bool, worker: int | None, request: int | None) -> None:
        def action() -> None:
            self.due -= awaited
            callback(worker, request)

        self.due += awaited
        self._run.later(delay, action)

    def _begin(self, fault: Fault, worker: int | None, request: int | None) -> None:
        now = self._run.now
        incident = Incident(fault, now, math.inf if isinstance(fault, Lasting) else now)
        incident.worker = getattr(fault, "worker", None)
        if isinstance(fault, WorkerFault) and fault.worker is None:
            incident.worker = worker
        if isinstance(fault, Cancel):
            incident.request = request if fault.request is None else fault.request
        if not isinstance(fault, Ask | Measure):
            self.incidents.append(incident)
        if isinstance(fault, DatabaseFault):
            self._database_faults.append(incident)
        else:
            self._run.begin(incident)
        if fault.at is not None:
            self._plan_end(incident)

    def _plan_end(self, incident: Incident) -> None:
        fault = incident.fault
        if isinstance(fault, Lasting):
            if fault.seconds is not None:
                self._run.later(fault.seconds, partial(self._finish, incident))
            if fault.until is not None:
                self._when(fault.until, lambda *_: self._finish(incident), awaited=False)
