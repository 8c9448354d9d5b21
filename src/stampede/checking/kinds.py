"""The kinds of fault that a check adds to a scenario, and how one is aimed at a step."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..scenario import Scenario, faults
from ..scenario.faults import Cancel, Change, DatabaseFails, Fault, Kill, Pause, RedisErrors, Restart, SlowLink
from .steps import CodeStep, StepKind

LONGEST_FAULT = 8.0  # seconds, which is longer than any lease
HUNG = 600  # seconds of a query that hangs
BETWEEN_LINES: Collection[StepKind] = ("command", "wait")
BEFORE_A_COMMAND: Collection[StepKind] = ("arrival", "command", "wake")


@dataclass(frozen=True)
class FaultKind:
    """Its faults are patterns that `aim` fills in. Worker 0 stands for the step's own, and worker 1 for the next."""

    words: str  # as a lab lists it
    steps: Collection[StepKind]  # at which it can matter
    extremes: Sequence[Fault]  # each is played at each step
    others: Sequence[Fault] = ()  # the sampling draws these too
    creates: bool = True  # whether a change may create a product

    def aim(self, fault: Any, step: CodeStep, shop: Scenario) -> Fault | None:
        """None if it does not fit."""
        aimed: dict[str, Any] = {"at": step.at}
        if getattr(fault, "worker", None) is not None:
            aimed["worker"] = (step.worker + fault.worker) % shop.workers
        match fault:
            case Cancel():
                return None if step.request is None else Cancel(at=step.at, request=step.request)
            case Kill() if sum(isinstance(other, Kill) for other in shop.faults) + 1 >= shop.workers:
                return None  # one worker always survives
            case Change():
                change = replace(fault, product=step.product, **aimed)
                return change if self.allows(change, shop) else None
        return replace(fault, **aimed)  # type: ignore[no-any-return]

    def allows(self, change: Change, shop: Scenario) -> bool:
        """No id below 1 changes, since a service may turn it away."""
        others = [other for other in shop.faults if isinstance(other, Change) and other.product == change.product]
        may_create = change.product not in shop.ids or any(change.delete or other.delete for other in others)
        return change.product >= 1 and (self.creates or not may_create)


def _lasting(words: str, steps: Collection[StepKind], kind: Any, short: int | None, long: int | None) -> FaultKind:
    """From a blip to the longest fault. `short` and `long` say whom those two hit: a worker, or with None all."""
    others = [
        kind(seconds=s, worker=w) for s in (0.02, 0.3, 1.5, 3, LONGEST_FAULT) for w in dict.fromkeys((short, long))
    ]
    return FaultKind(words, steps, [kind(seconds=0.02, worker=short), kind(seconds=LONGEST_FAULT, worker=long)], others)


def _changes(words: str, notify: bool, creates: bool = True) -> FaultKind:
    """Where the service is told, it matters on which worker, and whether the product is deleted."""
    there, here, further = (Change(0, at=0, notify=notify, worker=worker) for worker in (1, 0, 2))
    changes = [there, replace(here, delete=True), here, further]
    return FaultKind(words, BETWEEN_LINES, changes[: 1 + notify], changes[1 + notify :], creates)


CANCELS = FaultKind("cancelled requests", (*BETWEEN_LINES, "wake"), [Cancel(at=0, request=0)])
KILLS = FaultKind("killed workers", BETWEEN_LINES, [Kill(at=0, worker=0)])
RESTARTS = FaultKind(
    "restarted workers",
    BETWEEN_LINES,
    [Restart(at=0, worker=0)],
    [Restart(at=0, worker=0, after=0.5), Restart(at=0, worker=1)],
)
PAUSES = _lasting("paused workers", BETWEEN_LINES, Pause, 0, 0)
FAILURES = FaultKind(
    "failing queries",
    ["query"],
    [DatabaseFails(seconds=0.02, queries=1), DatabaseFails(seconds=LONGEST_FAULT)],
    [DatabaseFails(seconds=seconds, queries=queries) for seconds in (0.3, 1.5, 3) for queries in (None, 3)],
)
SLOW_QUERIES = FaultKind(
    "slow queries",
    ["query"],
    [faults.SlowDatabase(0.5, seconds=0.001), faults.SlowDatabase(4, seconds=2)],
    [faults.SlowDatabase(time, seconds=seconds) for time, seconds in ((0.5, 2), (1.5, 0.001), (1.5, 2), (4, 0.001))],
)
HUNG_QUERIES = FaultKind("queries that hang", ["query"], [faults.SlowDatabase(HUNG, seconds=0.001)])
FLUSHES = FaultKind("a flushed Redis", BETWEEN_LINES, [faults.Flush(at=0)])
SLOW_LINKS = FaultKind(
    "a slow link to Redis",
    BEFORE_A_COMMAND,
    [SlowLink(seconds=0.005, worker=0, out=0.3), SlowLink(seconds=1, worker=0, back=0.3)],
    [
        SlowLink(seconds=seconds, worker=0, out=out, back=lag - out)
        for seconds in (0.005, 0.06, 1)
        for lag in (0.02, 0.1, 0.3)
        for out in (0, lag)
    ],
)
REFUSALS = _lasting("a Redis that refuses connections", BEFORE_A_COMMAND, faults.RedisRefuses, 0, None)
HANGS = _lasting("a Redis that hangs", BEFORE_A_COMMAND, faults.RedisHangs, 0, None)
ERRORS = FaultKind(
    "a Redis that answers with errors",
    BEFORE_A_COMMAND,
    [RedisErrors("LOADING", seconds=0.02), RedisErrors("OOM", seconds=LONGEST_FAULT)],
    [RedisErrors(error, seconds=seconds) for error in RedisErrors.ERRORS for seconds in (0.3, 1.5, 3)],
)
ANNOUNCED_CHANGES = _changes("changes with on_change", notify=True)
SILENT_CHANGES = _changes("changes without on_change", notify=False)
SILENT_EDITS = _changes("new prices and deletions without on_change", notify=False, creates=False)

# What any service meets, whatever it defends against.
EVERYDAY = (CANCELS, KILLS, RESTARTS, PAUSES, FAILURES, SLOW_QUERIES, FLUSHES, SLOW_LINKS, REFUSALS)
OUTAGES = (REFUSALS, HANGS, ERRORS)
