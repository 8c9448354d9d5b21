"""The steps of a run: the places in a service's work at which a fault can strike."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from ..scenario.faults import Change, CommandRuns, Event, QueryEnds, QueryStarts, When
from ..trace import Trace

StepKind = Literal["arrival", "command", "query", "wait", "wake"]
SHORTEST_WAIT = 0.0045  # seconds, which is longer than any round trip to Redis


class CodeStep(NamedTuple):
    """A call arrives, a command has run, a query starts, a query or another wait is half over, or it ends."""

    kind: StepKind
    time: float
    began: float  # when its command was sent, or its query asked for
    since: float  # the time of the step before, of the same request or of the worker's own work
    worker: int
    request: int | None
    product: int
    signature: object  # the same for steps that look alike from outside
    event: type[Event] | None = None  # the latest of its request, or of its worker if it has none
    n: int = 0
    delay: float = 0.0

    @property
    def at(self) -> When:
        """A run on the same seed is the same up to this moment."""
        if not self.event:
            return round(max(0, self.time), 6)
        whose: dict[str, Any] = {"worker": self.worker} if self.request is None else {"request": self.request}
        return self.event(self.n, delay=round(self.delay, 4), **whose)

    def later(self, kind: StepKind, delay: float) -> "CodeStep":
        return self._replace(kind=kind, time=self.time + delay, delay=self.delay + delay)


def _recorded(trace: Trace) -> Iterator[tuple[StepKind, float, float, int, int | None, object, type[Event] | None]]:
    for request in trace.requests:
        yield "arrival", request.arrived - 1e-6, request.arrived, request.worker, request.number, None, None
    for change in trace.incidents:
        if isinstance(change.fault, Change) and change.fault.notify:
            yield "arrival", change.start - 1e-6, change.start, change.worker or 0, None, None, None
    for c in trace.commands:
        if c.ran is not None:
            yield "command", c.ran, c.sent, c.worker, c.request, (c.name, c.found), CommandRuns
    for q in (*trace.queries, *trace.listings):
        if q.started is not None:
            is_fetch = q.product is not None  # db.ids causes no event
            yield "query", q.started, q.asked, q.worker, q.request, is_fetch, QueryStarts if is_fetch else None
            yield "wake", q.ended, q.asked, q.worker, q.request, q.failed, QueryEnds if is_fetch else None


def steps(trace: Trace) -> list[CodeStep]:
    """In order of time. A long gap between two records of one request, or of a worker's own work, is a wait."""
    requests = {request.number: request for request in (*trace.setup.requests, *trace.requests)}
    loaders, product = {query.request for query in trace.queries}, trace.scenario.ids[0]
    counts: Counter[object] = Counter()
    failed: dict[int, bool] = {}  # whether each worker's latest query did
    recovering: dict[int | None, bool] = {}  # whether a request loads after a failed query, as a breaker's probe does
    lanes: dict[object, list[CodeStep]] = defaultdict(list)
    for kind, time, began, worker, request, detail, event in sorted(_recorded(trace), key=lambda record: record[1]):
        counts[event, worker, None] += 1
        counts[event, worker, request] += request is not None
        lane, product = lanes[worker, request], product if request is None else requests[request].product
        if request not in recovering:
            recovering[request] = request in loaders and failed.get(worker, False)
        signature, n = (
            (detail, request is None, request in loaders, recovering[request]),
            counts[event, worker, request],
        )
        if event is QueryEnds:
            failed[worker] = bool(detail)
        since = lane[-1].time if lane else began
        step = CodeStep(kind, time, began, since, worker, request, product, signature, event, n)
        if lane and kind != "arrival":
            lane += _waits(lane[-1], time if kind == "wake" else began, wakes=kind != "wake")
        lane.append(step)
    for lane in lanes.values():
        if (request := lane[-1].request) is not None:
            lane += _waits(lane[-1], requests[request].ended, wakes=True)
    return sorted((step for lane in lanes.values() for step in lane), key=lambda step: step.time)


def _waits(before: CodeStep, until: float, wakes: bool) -> Iterator[CodeStep]:
    if (length := until - before.time) > SHORTEST_WAIT:
        waiting = before._replace(since=before.time)
        yield waiting.later("wait", length / 2)
        if wakes:
            yield waiting.later("wake", length - 0.001)
