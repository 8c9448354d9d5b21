"""A whole run, with its figures."""

import math
from array import array
from bisect import bisect, bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from heapq import merge
from itertools import compress, islice
from operator import attrgetter, sub
from typing import Any, Self

from ..scenario import Scenario
from .problems import Problem
from .records import Command, Incident, Mark, Outcome, Query, Race, Request, Size
from .table import Table, column

# The field that says when a record of each table began.
BEGAN = {"requests": "arrived", "queries": "asked", "listings": "asked", "commands": "sent", "marks": "time"}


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
    redis_evictions: int = 0  # keys that Redis gave up for room, in the whole run
    redirected: Sequence[str] = ()  # the addresses that the code's own Redis clients named
    live: bool = False
    _setup: "Trace | None" = field(default=None)
    _races: Mapping[str, Race | None] = field(default_factory=dict)  # by the lines before which threads gave way
    _code: Any = field(default=None)  # the simulated service, with which `watch` plays the run again

    def between(self, start: float = -math.inf, end: float = math.inf) -> Self:
        """The requests, queries and commands that began from `start` until before `end`."""

        def part(records: Any, began: str) -> Any:
            if isinstance(records, Table):
                return records.between(began, start, end)
            return list(compress(records, [start <= time < end for time in map(attrgetter(began), records)]))

        tables = {name: part(getattr(self, name), began) for name, began in BEGAN.items()}
        incidents = [i for i in self.incidents if i.start < end and i.end >= start]
        return replace(self, start=max(start, self.start), end=min(end, self.end), incidents=incidents, **tables)

    def opened(self) -> Self:
        """A whole run with everything before the scenario's opening moved to `setup`."""
        opening, bare = self.scenario.opening, replace(self, **dict.fromkeys(BEGAN, ()))  # type: ignore[arg-type]
        tables = {name: getattr(self, name) for name in BEGAN}  # each in order of time
        cuts = {name: bisect_left(tables[name], opening, key=attrgetter(began)) for name, began in BEGAN.items()}
        setup = replace(bare.between(end=opening), **{name: tables[name][:cut] for name, cut in cuts.items()})
        return replace(bare.between(opening), _setup=setup, **{name: tables[name][cut:] for name, cut in cuts.items()})

    @property
    def setup(self) -> "Trace":
        """What `start()` and the warm-up did."""
        return self._setup or self.between(end=self.start)

    @property
    def db_queries(self) -> int:
        return len(self.queries)

    @property
    def hit_ratio(self) -> float:
        """The share of the requests that the database was spared: 1 less the queries for each request."""
        return max(0.0, 1 - len(self.queries) / len(self.requests)) if self.requests else 0.0

    @cached_property
    def outcomes(self) -> Counter[Outcome]:
        return Counter(column(self.requests, "outcome"))

    @property
    def ok(self) -> int:
        return self.outcomes["ok"]

    @cached_property
    def _latencies(self) -> Sequence[float]:
        return _sorted(map(sub, column(self.requests, "ended"), column(self.requests, "arrived")))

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
        return float(max(column(self.requests, "stale"), default=0.0))

    @property
    def peak_queries(self) -> int:
        """The most queries that were running or queued at one moment."""
        return _most_at_once(column(self.queries, "asked"), column(self.queries, "ended"))

    @property
    def peak_queue(self) -> int:
        """The most queries that were waiting for a connection at one moment."""
        times = zip(column(self.queries, "started"), column(self.queries, "ended"), strict=True)
        return _most_at_once(
            column(self.queries, "asked"), (ended if started is None else started for started, ended in times)
        )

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
            "hit_ratio": round(self.hit_ratio, 4),
            "p50_ms": self.p50_ms,
            "p99_ms": self.p99_ms,
            "redis_commands": len(self.commands),
            "redis_evictions": self.redis_evictions,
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
        ) + f"\n  evicted keys      {self.redis_evictions:,}" * bool(self.scenario.maxmemory)


def most_at_once(spans: Iterable[tuple[float, float]]) -> int:
    """The largest number of spans that overlap. One that ends as another starts does not overlap it."""
    listed = list(spans)
    return _most_at_once((start for start, _ in listed), (end for _, end in listed))


def _most_at_once(starts: Iterable[float], ends: Iterable[float]) -> int:
    over = _sorted(ends)
    return max((begun - bisect(over, start) for begun, start in enumerate(_sorted(starts), 1)), default=0)


def _sorted(times: Iterable[float]) -> Sequence[float]:
    """A million at a time, since a list of floats takes four times the memory of an array."""
    rest = iter(times)
    blocks = list(iter(lambda: array("d", sorted(islice(rest, 1_000_000))), array("d")))
    return blocks[0] if len(blocks) == 1 else array("d", merge(*blocks))
