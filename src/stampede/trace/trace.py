"""A whole run, with its figures."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from ..scenario import Scenario
from .problems import Problem
from .records import Command, Incident, Mark, Outcome, Query, Request, Size


@dataclass(frozen=True, repr=False, eq=False)
class Trace:
    service: str
    scenario: Scenario
    start: float
    end: float
    requests: Sequence[Request]
    queries: Sequence[Query]  # calls of `db.fetch`
    listings: Sequence[Query]  # calls of `db.ids`
    commands: Sequence[Command]
    incidents: Sequence[Incident]
    problems: Sequence[Problem] = ()
    marks: Sequence[Mark] = ()
    sizes: Sequence[Size] = ()
    redis_keys: int = 0  # at the end of the run
    redis_bytes: int = 0  # of the keys' names and values, at the end of the run
    redirected: Sequence[str] = ()  # the addresses that the code's own Redis clients named
    live: bool = False
    _setup: "Trace | None" = field(default=None)
    _code: Any = field(default=None)  # the simulated service, with which `watch` plays the run again

    def between(self, start: float = -math.inf, end: float = math.inf) -> Self:
        """The requests, queries and commands that began from `start` until before `end`."""
        return replace(
            self,
            start=max(start, self.start),
            end=min(end, self.end),
            requests=[r for r in self.requests if start <= r.arrived < end],
            queries=[q for q in self.queries if start <= q.asked < end],
            listings=[q for q in self.listings if start <= q.asked < end],
            commands=[c for c in self.commands if start <= c.sent < end],
            marks=[m for m in self.marks if start <= m.time < end],
            incidents=[i for i in self.incidents if i.start < end and i.end >= start],
        )

    def opened(self) -> Self:
        """A whole run with everything before the scenario's opening moved to `setup`."""
        opening = self.scenario.opening
        return replace(self.between(opening), _setup=self.between(end=opening))

    @property
    def setup(self) -> "Trace":
        """What `start()` and the warm-up did."""
        return self._setup or self.between(end=self.start)

    @property
    def db_queries(self) -> int:
        return len(self.queries)

    @cached_property
    def outcomes(self) -> Counter[Outcome]:
        return Counter(request.outcome for request in self.requests)

    @property
    def ok(self) -> int:
        return self.outcomes["ok"]

    @cached_property
    def _latencies(self) -> list[float]:
        return sorted(request.latency for request in self.requests)

    def percentile_ms(self, percent: float) -> float:
        """The latency that `percent` of all requests kept to, however they ended. 0 with no requests."""
        rank = max(1, math.ceil(len(self.requests) * percent / 100))
        return round(1000 * self._latencies[rank - 1], 2) if self.requests else 0.0

    @property
    def p50_ms(self) -> float:
        return self.percentile_ms(50)

    @property
    def p99_ms(self) -> float:
        return self.percentile_ms(99)

    @property
    def staleness(self) -> float:
        """How many seconds the most outdated answer was behind the database."""
        return max((request.stale for request in self.requests), default=0.0)

    @property
    def peak_queries(self) -> int:
        """The most queries that were running or queued at one moment."""
        return most_at_once((query.asked, query.ended) for query in self.queries)

    @property
    def peak_queue(self) -> int:
        """The most queries that were waiting for a connection at one moment."""
        return most_at_once((q.asked, q.ended if q.started is None else q.started) for q in self.queries)

    @property
    def warning(self) -> str:
        """Why this run's figures are distorted, or "" if it was played as planned. A slice has its whole run's."""
        return " ".join(problem.text for problem in self.problems if problem.kind == "runner")

    def summary(self) -> dict[str, Any]:
        """The figures that `stampede run --json` prints."""
        return {
            "requests": len(self.requests),
            "ok": self.ok,
            "db_queries": self.db_queries,
            "p50_ms": self.p50_ms,
            "p99_ms": self.p99_ms,
            "redis_commands": len(self.commands),
            "outcomes": dict(sorted(self.outcomes.items())),
            "problems": [problem.text for problem in self.problems],
        }

    def tally(self) -> str:
        """How the requests ended, in words."""
        return ", ".join(f"{count:,} {outcome}" for outcome, count in self.outcomes.most_common()) or "none"

    def __repr__(self) -> str:
        return (
            f"{self.service}{' (live)' if self.live else ''}\n"
            f"  requests          {len(self.requests):,} ({self.tally()})\n"
            f"  database queries  {self.db_queries:,}\n"
            f"  Redis commands    {len(self.commands):,}\n"
            f"  latency           p50 {self.p50_ms:,.1f} ms, p99 {self.p99_ms:,.1f} ms"
        )


def most_at_once(spans: Iterable[tuple[float, float]]) -> int:
    """The largest number of spans that overlap. One that ends as another starts does not overlap it."""
    now = most = 0
    for _, step in sorted(edge for start, end in spans for edge in ((start, 1), (end, -1))):
        now += step
        most = max(most, now)
    return most
