"""The core of a run, simulated or live: it sends the traffic, plays the faults, keeps the records and makes the trace.

A back end gives it a clock and carries out its orders. Workers report to it through the methods of `Reports`.
"""

import math
from bisect import insort
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from typing import Any, Protocol, TypeVar

from ..errors import ScenarioError
from ..scenario import Scenario, faults
from ..scenario.shoppers import Arrival
from ..service.db import Row
from ..service.tracebacks import without_passwords
from ..trace import Command, Incident, Mark, Outcome, Query, Request, Size, Trace, shift
from ..trace.problems import Example, Kind, Problems
from .oracle import Oracle
from .query_times import QueryTimes
from .scheduler import FaultScheduler
from .worker import Call

RESTART_DELAY = 1.0  # seconds, after a start() that raised

AnyTrace = TypeVar("AnyTrace", bound=Trace)


class Clock(Protocol):
    @property
    def now(self) -> float: ...

    def at(self, when: float, action: Callable[..., Any], /, *args: Any) -> None: ...


class Backend(Protocol):
    def send(self, request: Request) -> None:
        """Call `get` on the request's worker."""

    def queued(self, request: Request) -> None:
        """The request has joined the queue that sync workers share."""

    def notify(self, worker: int, call: Call, product: int) -> None:
        """Call `on_change`."""

    def cancel(self, worker: int, call: Call, problem: Kind | None) -> None:
        """With a `problem`, the call has timed out, and the worker is to report where it was waiting."""

    def kill(self, worker: int) -> None: ...

    def start(self, worker: int) -> None:
        """Give a dead worker a new process, and tell `Run.started` how its `start()` ended."""

    def pause(self, worker: int) -> None: ...

    def resume(self, worker: int) -> None: ...

    def write(self, product: int, row: Row | None) -> None:
        """A product has changed in the catalogue."""

    def begin(self, incident: Incident) -> None:
        """Start a fault of Redis or of the way to it, or take a measurement."""

    def end(self, incident: Incident) -> None: ...

    def stop(self) -> None:
        """The run is over."""


class Run:
    def __init__(self, scenario: Scenario, clock: Clock, backend: Backend) -> None:
        self.scenario, self._clock, self._backend = scenario, clock, backend
        self.oracle = Oracle(scenario.ids)
        self.scheduler = FaultScheduler(scenario.faults, self)
        self.query_times = QueryTimes(scenario)
        self.requests: list[Request] = []
        self._released = 0  # the requests before those, which are no longer held
        self.queries: list[Query] = []
        self.commands: list[Command] = []
        self.marks: list[Mark] = []
        self.sizes: list[Size] = []
        self.redirected: set[str] = set()
        self.uses_default_server = True  # unless the back end finds that the code left it alone
        self.living = list(range(scenario.workers))  # the workers that get requests
        self.running = set(self.living)  # those that have a process, which may still be starting
        self._restarts: dict[int, Incident] = {}  # the latest of each worker that is on its way back
        self._edits = 0  # the CallersEdit faults that hold now
        self.pauses: list[list[Incident]] = [[] for _ in self.living]  # those that hold each worker now
        self.unanswered = 0
        self.launched, self.ended = 0.0, math.inf
        self.is_open = self.phases_over = False
        self._problems = Problems()
        self._changes: dict[Call, Incident] = {}  # the calls of on_change that are under way
        self._arrivals: Iterator[tuple[Arrival, bool]] = iter(())
        self._accepting: dict[int, bool] = {}  # whether each sync worker's thread is free; empty for other workers
        self._backlog: OrderedDict[int, Request] = OrderedDict()  # the queue that sync workers share, by number
        # All requests have the same timeout, so one timer for the oldest serves them all.
        self._timed: deque[Request] = deque()

    @property
    def now(self) -> float:
        return self._clock.now

    @property
    def over(self) -> bool:
        return self.ended < math.inf

    @property
    def arrived(self) -> int:
        return self._released + len(self.requests)

    def release(self, count: int) -> None:
        """Let go of the oldest requests, which have ended. The trace will lack them."""
        self._problems.count(self.requests[:count])
        del self.requests[:count]
        self._released += count

    def open(self, startup: float, arrivals: Iterator[tuple[Arrival, bool]]) -> None:
        """Call at time 0, after the workers took `startup` seconds to start. Their records move into the past."""
        self.launched, self._arrivals, self.is_open = -startup, arrivals, True
        shift([*self.queries, *self.commands, *self.marks, *self.scheduler.incidents], -startup)
        self.scheduler.open(self.scenario.opening)
        self._plan_arrival()

    def _plan_arrival(self) -> None:
        if planned := next(self._arrivals, None):
            (time, product, worker), pinned = planned
            self._clock.at(time, self._arrive, time, product, worker, pinned)
        else:
            self._clock.at(max(self.scenario.seconds, self.now), self._end_phases)

    def _arrive(self, time: float, product: int, worker: int, pinned: bool) -> None:
        """Open loop: a request goes out at its time, whatever became of those before it."""
        self._ask(time, product, worker, pinned)
        self._plan_arrival()

    def _end_phases(self) -> None:
        self.phases_over = True
        self._stop_if_done()

    def _stop_if_done(self, confirmed: bool = False) -> None:
        if self.phases_over and not (self.unanswered or self.scheduler.due or self._changes or self.over):
            if confirmed:
                self.ended = self.now
                self._backend.stop()
            else:  # first what is ready, such as the `finally` of a request that was just cancelled
                self._clock.at(self.now, self._stop_if_done, True)

    # Requests.

    def _route(self, worker: int, turn: int = 0) -> int:
        """Like a load balancer, pass over a dead worker."""
        return worker if worker in self.living or not self.living else self.living[turn % len(self.living)]

    def _ask(self, time: float, product: int, worker: int, pinned: bool) -> None:
        number = self._released + len(self.requests)
        request = Request(number, product, worker if worker in self.living else self._route(worker, number), time)
        self.requests.append(request)
        self.unanswered += 1
        if self._accepting and not (pinned and worker in self.living):
            self._backlog[number] = request
            self._serve_backlog()
            if number in self._backlog:
                self._backend.queued(request)
        elif self.living:
            self._send(request)
        else:
            return self._abandon(request, "lost")
        if not self._timed:
            self._clock.at(time + self.scenario.timeout, self._expire)
        self._timed.append(request)

    def _send(self, request: Request) -> None:
        if self._accepting:
            self._accepting[request.worker] = False
        self._backend.send(request)

    def _serve_backlog(self) -> None:
        """Each free sync worker takes the oldest request, even one whose shopper has left, as gunicorn's do.

        The queue outlives a worker. A pinned request, and any `Ask`, waits for its own worker instead.
        """
        while self._backlog and not self.over:
            if not (free := [worker for worker in self.living if self._accepting[worker] and not self.pauses[worker]]):
                return
            number, request = self._backlog.popitem(last=False)
            if request.outcome != "pending":  # its record is final
                request = copy(request)
            if request.worker not in free:
                request.worker = free[number % len(free)]
            self._send(request)

    def _expire(self) -> None:
        while self._timed:
            request = self._timed[0]
            if request.outcome == "pending":
                if (deadline := request.arrived + self.scenario.timeout) > self.now:
                    return self._clock.at(deadline, self._expire)
                self._abandon(request, "timed out")
            self._timed.popleft()

    def _abandon(self, request: Request, outcome: Outcome) -> None:
        """The shopper stops waiting now, even if the worker is in no state to notice."""
        if request.outcome == "pending":
            request.outcome = outcome
            if outcome == "timed out":
                self._problems.expect("timed out")
            if outcome != "lost" and request.number not in self._backlog:
                self._backend.cancel(request.worker, request.number, "timed out" if outcome == "timed out" else None)
            self._close(request, self.now)

    def _close(self, request: Request, time: float) -> None:
        request.ended = time
        self.unanswered -= 1
        if not self.unanswered:
            self._stop_if_done()

    def _give_up_change(self, call: Call) -> None:
        if incident := self._changes.pop(call, None):
            self._backend.cancel(incident.worker or 0, call, "on_change")
            self._problems.expect("on_change")
            self._stop_if_done()

    # What the workers report. A live worker's report comes late, so it brings its time.

    def accepts(self, worker: int, free: bool) -> None:
        """Only a sync worker reports this, which is one that runs a blocking service on a single thread."""
        self._accepting[worker] = free
        self._serve_backlog()

    def answered(self, number: int, answer: object, time: float | None = None) -> None:
        if number < self._released:
            return
        request = self.requests[number - self._released]
        if time is not None and time > request.arrived + self.scenario.timeout:
            self._abandon(request, "timed out")
        if request.outcome == "pending":
            self.oracle.judge(request, answer)
            if request.detail:
                self.problem("wrong", Example(f"\n  get({request.product}) returned {request.detail}"))
            if self._edits and isinstance(answer, dict):
                with suppress(Exception):  # a dict that cannot be changed does no harm
                    answer["price"] = 0
            self._close(request, self._clock.now if time is None else time)

    def raised(self, number: int, headline: str, failure: Example | None, time: float | None = None) -> None:
        if number < self._released:
            return
        request = self.requests[number - self._released]
        if request.outcome == "pending":
            request.outcome, request.detail = "failed" if failure else "refused", headline
            if failure:
                self.problem("failed", failure)
            self._close(request, self.now if time is None else time)

    def changed(self, call: Call, failure: Example | None) -> None:
        if incident := self._changes.pop(call, None):
            if failure:
                self.problem("on_change", failure)
            else:
                incident.end = self.now
                self.scheduler.observe(faults.ChangeReturns, incident.worker or 0, None)
            self._stop_if_done()

    def started(self, worker: int, failure: Example | None) -> None:
        """The `start()` of a restarted worker has ended."""
        if failure:
            self.problem("restart", failure)
            self._restart(worker, self._restarts[worker], RESTART_DELAY)
        else:
            self._restarts.pop(worker).end = self.now
            insort(self.living, worker)
            self._serve_backlog()

    def problem(self, kind: Kind, example: Example) -> None:
        self._problems.note(kind, example)

    # What the fault scheduler asks for.

    def later(self, delay: float, action: Callable[[], None]) -> None:
        def act() -> None:
            if not self.over:
                action()
                self._stop_if_done()

        self._clock.at(self.now + delay, act)

    def begin(self, incident: Incident) -> None:
        if self.over:
            return
        worker = incident.worker or 0
        match fault := incident.fault:
            case faults.Kill():
                self._kill(worker)
            case faults.Restart():
                self._restart(worker, incident, fault.after)
            case faults.CallersEdit():
                self._edits += 1
            case faults.Pause():
                if worker in self.running:
                    self.pauses[worker].append(incident)
                    self._backend.pause(worker)
                else:
                    incident.end = self.now
            case faults.Cancel():
                if incident.request is not None and self._released <= incident.request < self.arrived:
                    self._abandon(self.requests[incident.request - self._released], "cancelled")
            case faults.Ask():
                self._ask(self.now, fault.product, worker, pinned=True)
            case faults.Change():
                self._backend.write(fault.product, self.oracle.change(fault.product, incident.start, fault.delete))
                incident.worker = self._route(worker)
                if fault.notify:
                    incident.end = math.inf
                if fault.notify and self.living:
                    call = f"change {len(self.scheduler.incidents)}"
                    self._changes[call] = incident
                    self._backend.notify(incident.worker, call, fault.product)
                    self._clock.at(self.now + self.scenario.timeout, self._give_up_change, call)
            case _:
                self._backend.begin(incident)

    def end(self, incident: Incident) -> None:
        if self.over:
            return
        if isinstance(incident.fault, faults.Pause):
            worker = incident.worker or 0
            self.pauses[worker].remove(incident)
            if not self.pauses[worker]:
                self._backend.resume(worker)
                self._serve_backlog()
        elif isinstance(incident.fault, faults.CallersEdit):
            self._edits -= 1
        else:
            self._backend.end(incident)

    def _kill(self, worker: int) -> None:
        """Its pauses and its calls of `on_change` end with the process."""
        while self.pauses[worker]:
            self.pauses[worker].pop().end = self.now
        self._changes = {call: change for call, change in self._changes.items() if change.worker != worker}
        if given_up := self._restarts.pop(worker, None):
            given_up.end = self.now
        if worker in self.running:
            self.running.remove(worker)
            self._backend.kill(worker)
        if worker in self.living:
            self.living.remove(worker)
            for request in self._timed:
                if request.worker == worker and request.number not in self._backlog:
                    self._abandon(request, "lost")
        self._stop_if_done()

    def _restart(self, worker: int, incident: Incident, delay: float) -> None:
        def start() -> None:
            if self._restarts.get(worker) is incident:
                self.running.add(worker)
                self._backend.start(worker)

        self._kill(worker)
        incident.end, self._restarts[worker] = math.inf, incident
        self.later(delay, start)

    def _require_named_servers(self) -> None:
        """A fault on a server that nobody uses would seem to have been survived. Code with no Redis does survive it."""
        default = [faults.DEFAULT_SERVER] if self.uses_default_server or not self.redirected else []
        used = sorted({*default, *self.redirected})
        for fault in self.scenario.faults:
            if isinstance(fault, faults.OnServers) and not any(map(fault.hits, used)):
                server = without_passwords(str(fault.server))  # it may be a URL
                raise ScenarioError(
                    f"{type(fault).__name__} names the server {server!r}, which the code never connected to. "
                    f"Name one of {', '.join(used)}."
                )

    def trace(self, kind: type[AnyTrace], service: str, redis_size: tuple[int, int], **more: Any) -> AnyTrace:
        """The whole run, its set-up included. `more` are further fields of `kind`."""
        self._require_named_servers()
        for query in self.queries:
            if query.ended == math.inf:
                query.ended = self.ended
        self._problems.count(self.requests)
        return kind(
            service=service,
            scenario=self.scenario,
            start=self.launched,
            end=self.ended,
            requests=self.requests,
            queries=[query for query in self.queries if query.product is not None],
            listings=[query for query in self.queries if query.product is None],
            commands=self.commands,
            incidents=[incident for incident in self.scheduler.incidents if incident.start <= self.ended],
            problems=self._problems.report(),
            marks=self.marks,
            sizes=self.sizes,
            redirected=sorted(self.redirected),
            redis_keys=redis_size[0],
            redis_bytes=redis_size[1],
            **more,
        )
