"""The records of a run. Times are in seconds on the scenario's clock, so whatever `start()` did has negative times."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..scenario.faults import Fault, RedisErrors

Outcome = Literal["ok", "wrong", "refused", "failed", "timed out", "cancelled", "lost", "pending"]
TIMES = ("arrived", "asked", "started", "ended", "sent", "ran", "time", "start", "end")  # the fields that hold one


@dataclass(slots=True)
class Request:
    number: int
    product: int
    worker: int
    arrived: float
    ended: float = math.inf
    outcome: Outcome = "pending"  # "lost" is with its worker; no finished trace has a pending request
    # The version of the product that was served. It is None for "no such product", and 0 for any other wrong answer.
    version: int | None = None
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
    name: str  # as sent, or "SET NX", "SET NX GET", "SET XX", or "BITFIELD GET" for one that only reads
    key: Any  # its first argument, as given
    worker: int
    request: int | None
    sent: float
    ran: float | None = None  # when it took effect, if it did
    found: bool = False  # the reply was something other than nothing, a list of nothings, 0 or an error
    rejected: bool = False  # the reply was an error, or the command was in a transaction that did not run


@dataclass(slots=True)
class Mark:
    """What a service said of itself, through `stampede.mark`."""

    time: float
    worker: int
    text: str


# Whether it is Redis's or the workers', and its name: that of an attribute, say.
Sum = tuple[Literal["redis", "workers"], str]


@dataclass(slots=True)
class Size:
    """What a `Measure` found."""

    time: float
    references: int  # that the workers' services, modules and tasks hold: at least one for each entry of a table
    redis_keys: int
    contents: Mapping[Sum, int] = field(default_factory=dict, repr=False)  # in which a leak shows


@dataclass(slots=True)
class Race:
    """A thread gave way between two lines, and other code of its worker ran meanwhile."""

    lane: str
    rival: str  # the other code's lane
    after: str  # empty at its first line, and within a loop on one line
    before: str
    meanwhile: str  # of the lines that ran, the likeliest to conflict with those two


@dataclass(slots=True)
class Incident:
    """A fault as it was played."""

    fault: Fault
    start: float
    end: float  # infinite if it never ended; for a Change, when `on_change` returned; for a Restart, `start()`
    worker: int | None = None
    request: int | None = None

    @property
    def label(self) -> str:
        if isinstance(self.fault, RedisErrors):
            return f"{self.fault.label} ({self.fault.error})"
        if self.worker is None or "product" in self.fault.label:
            return self.fault.label
        if "worker" in self.fault.label:
            return self.fault.label.replace("worker", f"worker {self.worker}")
        return f"{self.fault.label} (worker {self.worker})"


def shift(records: Iterable[Query | Command | Mark | Incident], seconds: float) -> None:
    """Move what was recorded during `start()` onto the scenario's clock."""
    for record in records:
        for name in TIMES:
            if (time := getattr(record, name, None)) is not None:
                setattr(record, name, time + seconds)
