"""A live run's trace, and whether its traffic was sent as planned.

A command that got no connection is not recorded, and `postgres_queries` lacks queries that left the queue unserved.
"""

import math
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..scenario import Scenario
from ..scenario.access_log import AccessLog
from ..scenario.faults import Pause
from ..scenario.phases import Poll, Traffic
from ..trace import Incident, Query, Request, Trace

LATE = 0.02  # seconds after its planned arrival
TOO_MANY = 0.05  # late, of a phase's requests
TOO_FEW = 0.8  # sent while a query was under way, of those planned for then
CHANCE = 5  # so many requests prove nothing

Sending = tuple[float, float]  # when a request should have begun, and when it did


@dataclass(frozen=True)
class Shortfall:
    planned: float  # requests a second
    reached: float
    detail: str

    @property
    def rates(self) -> str:
        return f"reached {self.reached:,.0f} of {self.planned:,.0f} requests a second{self.detail}"

    def __str__(self) -> str:
        return (
            f"The load generator fell behind: it {self.rates}. "
            "Latencies may look longer than they are, and a stampede smaller. "
            "Lower the rate, or give the run a quieter machine."
        )


@dataclass(frozen=True, repr=False, eq=False)
class LiveTrace(Trace):
    postgres_queries: int = 0  # as counted inside the server, over the whole run with its set-up
    shortfall: Shortfall | None = None

    def summary(self) -> dict[str, Any]:
        behind = self.shortfall
        return super().summary() | {
            "postgres_queries": self.postgres_queries,
            "fell_behind": behind and {"planned_rate": round(behind.planned), "reached_rate": round(behind.reached)},
        }

    def __repr__(self) -> str:
        behind = f"\n  load generator    fell behind: {self.shortfall.rates}" if self.shortfall else ""
        return super().__repr__() + behind


def sendings(requests: Sequence[Request], began: Mapping[int, float], incidents: Sequence[Incident]) -> list[Sending]:
    """A request is sent when its `get` begins. One that a fault kept from beginning counts as on time."""
    pauses = [incident for incident in incidents if isinstance(incident.fault, Pause)]

    def sent(request: Request) -> float:
        time = began.get(request.number, math.inf)
        held = any(p.worker == request.worker and p.start <= time and request.arrived <= p.end for p in pauses)
        return request.arrived if held or request.outcome == "lost" else time

    return [(request.arrived, sent(request)) for request in requests]


def shortfall(scenario: Scenario, sent: Sequence[Sending], queries: Sequence[Query]) -> Shortfall | None:
    """The worst of the steady phases, each as a whole and during its queries, which is when a stampede forms."""
    found, end, querying = [], 0.0, _during(queries)
    for phase in scenario.phases:
        start, end = end, end + phase.seconds
        if isinstance(phase, Traffic | Poll | AccessLog) and (
            times := [pair for pair in sent if start < pair[0] < end]
        ):
            rate = len(times) / phase.seconds
            late = sum(actual - planned > LATE for planned, actual in times)
            due, made = (sum(map(querying, column)) for column in zip(*times, strict=True))
            if late > max(CHANCE, TOO_MANY * len(times)):
                reached = sum(actual < end for _, actual in times) / phase.seconds
                detail = f", with {late / len(times):.0%} of them over {LATE * 1000:.0f} ms late"
                found.append(Shortfall(rate, reached, detail))
            if made < min(due - CHANCE, TOO_FEW * due):
                found.append(Shortfall(rate, rate * made / due, " while queries were under way"))
    return min(found, key=lambda each: each.reached / each.planned, default=None)


def _during(queries: Sequence[Query]) -> Callable[[float], bool]:
    """Tells whether a query was running or queued at a time."""
    starts, ends = sorted(query.asked for query in queries), sorted(query.ended for query in queries)
    return lambda time: bisect(starts, time) > bisect(ends, time)
