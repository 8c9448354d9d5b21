"""What happened in a run. Both runners write a Trace; charts and checks read nothing else.

Times are in seconds on the scenario's clock, so whatever `start()` did has negative times.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from .faults import Fault
from .scenario import Scenario

Outcome = Literal["ok", "wrong", "refused", "failed", "timed out", "cancelled", "lost", "pending"]


@dataclass(slots=True)
class Request:
    number: int
    product: int
    worker: int
    arrived: float
    ended: float = math.inf
    outcome: Outcome = "pending"  # "lost" is with its worker; no finished trace has a pending request
    version: int | None = None  # of the product that was served; None for "no such product"
    stale: float = 0.0  # for how long the answer had been out of date when the request arrived
    detail: str = ""  # a wrong answer, or what was raised

    @property
    def latency(self) -> float:
        return self.ended - self.arrived


@dataclass(slots=True)
class Query:
    product: int | None  # None for `db.ids`
    worker: int
    request: int | None  # None in `start()`, `on_change` and the tasks that they create
    asked: float
    started: float | None = None  # None if its caller left while it was in the queue
    ended: float = math.inf
    failed: bool = False


@dataclass(slots=True)
class Command:
    name: str  # as sent, except that a SET with NX is "SET NX"
    key: Any  # its first argument, as given
    worker: int
    request: int | None
    sent: float
    ran: float | None = None  # when it took effect, if it did
    found: bool = False  # the reply was something other than nothing, 0 or an error


@dataclass(slots=True)
class Mark:
    """What a service said of itself, through `stampede.mark`."""

    time: float
    worker: int
    text: str


@dataclass(slots=True)
class Incident:
    """A fault as it was played."""

    fault: Fault
    start: float
    end: float  # infinite if it never ended; for a Change, when `on_change` returned
    worker: int | None = None
    request: int | None = None

    @property
    def label(self) -> str:
        if self.worker is None or "product" in self.fault.label:
            return self.fault.label
        if "worker" in self.fault.label:
            return self.fault.label.replace("worker", f"worker {self.worker}")
        return f"{self.fault.label} (worker {self.worker})"


@dataclass(frozen=True)
class Problem:
    """The first example of something that the author of the service must get to see."""

    kind: Literal["failed", "wrong", "timed out", "on_change", "background", "runner"]
    text: str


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
    redis_keys: int = 0  # at the end of the run
    redis_bytes: int = 0  # of the keys' names and values, at the end of the run
    live: bool = False
    _setup: "Trace | None" = field(default=None)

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


def command_name(args: Sequence[Any]) -> str:
    """The name under which a command's arguments go into a trace."""
    name: str = (args[0].decode() if isinstance(args[0], bytes) else args[0]).upper()
    if name == "SETNX" or name == "SET" and any(arg in ("NX", b"NX", "nx", b"nx") for arg in args[3:]):
        return "SET NX"
    return name


def was_found(reply: object) -> bool:
    """A `Command`'s `found`, from the reply."""
    return bool(reply or reply == b"") and not isinstance(reply, Exception)


def shift(records: Iterable[Query | Command | Mark | Incident], seconds: float) -> None:
    """Move what was recorded during `start()` onto the scenario's clock."""
    for record in records:
        for name in ("asked", "started", "ended", "sent", "ran", "time", "start", "end"):
            if (time := getattr(record, name, None)) is not None:
                setattr(record, name, time + seconds)
