"""A run as rules read it: in the course's seconds, with look-ups by product and by time."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from types import UnionType
from typing import Any, TypeVar

from ..scenario import Scenario, faults
from ..trace import Command, Incident, Query, Request, Trace
from ..trace.steps import every_incident
from .scale import Scale

Record = TypeVar("Record", Request, Query, Incident)
Span = tuple[float, float]  # from when until when
# Some faults: a class of them, a union of classes, a test of an incident, or a tuple of any of these.
Kinds = type | UnionType | Callable[["History", Incident], bool] | tuple["Kinds", ...]

# What can hurt a service. Changes are the shop's ordinary business.
HARMFUL = faults.RedisFault | faults.DatabaseFault | faults.WorkerFault | faults.Cancel
OUTAGE = faults.RedisRefuses | faults.RedisHangs | faults.RedisErrors
# What can open a breaker in front of Redis. A breaker may need traffic to close, so waiting does not end the excuse.
OPENS_A_BREAKER = OUTAGE | faults.SlowLink | faults.Pause
ALWAYS: Span = (-math.inf, math.inf)


def grouped(records: Iterable[Record], *fields: str) -> dict[Any, list[Record]]:
    """By the value of their `fields`, such as "product". With none, all are one group."""
    groups, key = defaultdict(list), attrgetter(*fields) if fields else lambda record: None
    for record in records:
        groups[key(record)].append(record)
    return groups


def overlapping(queries: Iterable[Query], start: float, end: float) -> list[Query]:
    return [query for query in queries if query.asked <= end and query.ended >= start]


def under_way(requests: Iterable[Request], start: float, end: float) -> list[Request]:
    return [request for request in requests if request.arrived <= end and request.ended >= start]


def felt_until(incident: Incident) -> float:
    """A slow query or command that set out during a fault is still under way when the fault ends."""
    match fault := incident.fault:
        case faults.SlowDatabase():
            return incident.end + fault.query_time
        case faults.SlowLink():
            return incident.end + fault.out + fault.back
    return incident.end


class History:
    """`requests` and `queries` leave out the warm-up, which no rule judges. The look-ups include it."""

    def __init__(
        self,
        real: Trace,
        scenario: Scenario | None = None,
        scale: Scale = Scale(),  # noqa: B008
        acts: Mapping[str, Span] | None = None,
    ) -> None:
        """`real` is the run of `scenario` as `scale` stretches it. `acts` give names to parts of it."""
        self.real, self.scale, self.acts = real, scale, acts or {}
        self.trace = trace = scale.shrink(real, scenario or real.scenario)
        self.shop, self.incidents, self.show = trace.scenario, every_incident(trace), scale.show
        self.requests, self.queries, self.listings = list(trace.requests), list(trace.queries), list(trace.listings)

    @cached_property
    def _all_requests(self) -> list[Request]:
        return [*self.trace.setup.requests, *self.requests]

    @cached_property
    def _requests(self) -> dict[Any, list[Request]]:
        return grouped(self._all_requests, "product")

    @cached_property
    def _queries(self) -> dict[Any, list[Query]]:
        return grouped((*self.trace.setup.queries, *self.queries), "product")

    @cached_property
    def _changes(self) -> dict[Any, list[Incident]]:
        return grouped((i for i in self.incidents if isinstance(i.fault, faults.Change)), "fault.product")

    @cached_property
    def _harmful(self) -> list[Incident]:
        return [incident for incident in self.incidents if isinstance(incident.fault, HARMFUL)]

    @cached_property
    def askers(self) -> set[int | None]:
        """The numbers of the requests that made a query."""
        return {query.request for query in (*self.queries, *self.listings)}

    @cached_property
    def catalogue(self) -> Sequence[int] | set[int]:
        """The ids at the launch."""
        return self.shop.ids if isinstance(self.shop.ids, range) else set(self.shop.ids)

    @property
    def last_phase(self) -> Span:
        return self.shop.seconds - self.shop.phases[-1].seconds, self.shop.seconds

    def requests_for(self, product: int | None, start: float = -math.inf, end: float = math.inf) -> list[Request]:
        return under_way(self._requests.get(product, ()), start, end)

    def queries_for(self, product: int | None, start: float = -math.inf, end: float = math.inf) -> list[Query]:
        return overlapping(self._queries.get(product, ()), start, end)

    def queries_before(self, change: Incident) -> list[Query]:
        """Those that may have read the product's old row. What its own `on_change` asks for is not among them."""
        queries = self.queries_for(getattr(change.fault, "product", None), end=change.start)
        return [q for q in queries if (q.asked, q.worker, q.request) != (change.start, change.worker, None)]

    def commands_sent(self, start: float, end: float) -> Sequence[Command]:
        commands, time = self.trace.commands, attrgetter("sent")
        return commands[bisect_left(commands, start, key=time) : bisect_right(commands, end, key=time)]

    def changes_of(self, product: int | None) -> Sequence[Incident]:
        return self._changes.get(product, ())

    def neighbours(self, request: Request, count: int) -> list[Request]:
        """The request, with `count` of those before it and `count` of those after it."""
        return self._all_requests[max(0, request.number - count) : request.number + count + 1]

    def asker(self, query: Query) -> Request | None:
        return None if query.request is None else self._all_requests[query.request]

    def possible_askers(self, query: Query) -> list[Request]:
        """A program does not say which request a query is for, so it may be any that its worker has for the product."""
        if (asker := self.asker(query)) or not self.real.live:
            return [asker] if asker else []
        return [r for r in self.requests_for(query.product, query.asked, query.asked) if r.worker == query.worker]

    def exists(self, product: int | None, time: float) -> bool:
        earlier: list[Any] = [change.fault for change in self.changes_of(product) if change.start <= time]
        return not earlier[-1].delete if earlier else product in self.catalogue

    def is_of(self, incident: Incident, kinds: Kinds) -> bool:
        if isinstance(kinds, tuple):
            return any(self.is_of(incident, kind) for kind in kinds)
        return isinstance(incident.fault, kinds) if isinstance(kinds, type | UnionType) else kinds(self, incident)

    def faults(self, start: float, end: float, kinds: Kinds | None = None) -> list[Incident]:
        """The harmful faults, or those of these `kinds`, that were felt at some time from `start` to `end`."""
        found = (i for i in (self.incidents if kinds else self._harmful) if i.start <= end and felt_until(i) >= start)
        return [incident for incident in found if not kinds or self.is_of(incident, kinds)]

    # For the words of a violation.

    def fate(self, request: Request) -> str:
        """What became of a request, as a sentence."""
        who = f"Request {request.number}, for product {request.product} on worker {request.worker},"
        match request.outcome:
            case "ok":
                answer = "was answered" if request.version else "got None"
                return f"{who} {answer} after {self.show(request.latency)}."
            case "wrong":
                return f"{who} got {request.detail}."
            case "failed" | "refused":
                waited = f"waited {self.show(request.latency)} and " * (request.latency >= 0.01)
                return f"{who} {waited}raised {request.detail.rstrip('.')}."
            case "timed out":
                return f"{who} was still waiting after {self.show(request.latency)}."
        return f"{who} was {request.outcome}."

    def culprits(self, request: Request) -> list[int | None]:
        """The requests that faults hit before `request`, and the last one that loaded its product."""
        hit = [incident.request for incident in self.incidents if incident.start <= request.ended]
        lost = [r.number for r in self._all_requests[: request.number] if r.outcome in ("lost", "failed")]
        loads = [query.request for query in self.queries_for(request.product)]
        return [*hit[:2], *lost[:2], *[load for load in loads if load is not None and load < request.number][-1:]]

    def act(self, time: float) -> str:
        """Words that name the act at that time, to follow a clause. They are empty if the run has no acts."""
        return next(
            (f' in the act "{act}"' for act, (start, _) in reversed(list(self.acts.items())) if start <= time), ""
        )
