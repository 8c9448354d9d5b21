"""The rules of `two-level`, and the space in which its local cache meets a rush."""

from random import Random

from ..checking import generators
from ..checking.rules import HARMFUL, RECOVERY, Rule, Violation, exists, faults_during, is_calm
from ..checking.spaces import Space
from ..scenario import Scenario
from ..scenario.faults import Change, Pause, RedisHangs, Restart, SlowLink
from ..scenario.phases import Burst, Phase, Poll, Silence
from ..trace import Incident, Request, Trace
from ._invalidation import OUTAGE, faults_on, old_answer, old_answers

SOON = 0.1  # after on_change
LATE = 5.0  # after on_change, for a worker that was cut off
STORING = 0.02  # from the end of a query until its row is in Redis, with no fault
RUSH = 2_000  # requests a second
FAULTS = (generators.KILLS, generators.FAILURES, generators.REFUSALS, generators.HANGS)


def _done_by(trace: Trace, workers: set[int | None], start: float, seconds: float, kinds: object) -> float:
    """When something that takes `seconds` must be done, if it starts afresh after each fault that holds it up."""
    lag = sum(i.fault.out + i.fault.back for i in trace.incidents if isinstance(i.fault, SlowLink))
    for incident in faults_during(trace, 0, trace.end, kinds):
        if incident.worker in (None, *workers) and incident.start <= start + seconds:
            start = max(start, incident.end + lag)
    return start + seconds


def _overtook_a_load(trace: Trace, request: Request, change: Incident) -> bool:
    """That is a stale set, which is the next exercise."""
    return any(
        query.product == request.product
        and query.asked <= change.start
        and change.start <= _done_by(trace, {query.worker}, query.ended, STORING, Pause | SlowLink | RedisHangs)
        for query in trace.queries
    )


def _promise_at_stake(trace: Trace, request: Request, change: Incident) -> str:
    if faults_on(trace, request.worker, 0, request.arrived, OUTAGE):
        return "cut-off"
    return "late-reply" if faults_on(trace, request.worker, change.start, change.end, Pause | SlowLink) else "told"


def serves_changes(promise: str) -> Rule:
    """One rule, whose violations are shared out over three promises by what had happened to the worker."""

    def rule(trace: Trace) -> Violation | None:
        for request, change in old_answers(trace, SOON):
            due = _done_by(trace, {request.worker, change.worker}, change.end, SOON, Pause | SlowLink)
            expected = f"No old answer from {SOON:g} s after on_change has returned and any pause or slow link is over."
            cut_off = faults_on(trace, request.worker, change.start - LATE, due, OUTAGE)
            starting = faults_on(trace, request.worker, change.start - 1, due, Restart)  # and perhaps not listening yet
            if cut_off or starting:
                due, expected = due + LATE, f"No old answer from {LATE:g} s after on_change has returned."
            at_stake = _promise_at_stake(trace, request, change)
            if request.arrived >= due and at_stake == promise and not _overtook_a_load(trace, request, change):
                return old_answer(trace, request, change, expected)
        return None

    return rule


def too_many_commands(trace: Trace) -> Violation | None:
    if len(trace.commands) <= 0.05 * len(trace.requests):
        return None
    senders = {command.request for command in trace.commands}
    background = sum(command.request is None for command in trace.commands)
    return Violation(
        f"At most {len(trace.requests) // 20:,} Redis commands for these {len(trace.requests):,} requests.",
        f"The workers sent {len(trace.commands):,}, of which {background:,} belonged to no request.",
        [request for request in trace.requests if request.number in senders][-4:],
    )


def stays_local(trace: Trace) -> Violation | None:
    """Judges the last second of a run that ends in a rush for products which are loaded already."""
    start = trace.scenario.seconds - 1
    rush = trace.between(start, start + 1)
    products = {request.product for request in rush.requests}
    hot = len(rush.requests) >= 0.99 * RUSH and len(products) <= 10 and all(exists(trace, p, start) for p in products)
    return (
        too_many_commands(rush)
        if hot and not rush.queries and is_calm(trace, start, start + 1, HARMFUL | Change)
        else None
    )


def _rush(rng: Random, turn: int) -> Scenario:
    keys, calm = rng.sample(generators.CATALOGUE, rng.randint(1, 2)), generators.LONGEST_FAULT + RECOVERY + 1
    everywhere = Burst(4 * len(keys), keys)
    phases: list[Phase] = [Poll(0.25, 2, keys), Silence(calm), everywhere, Silence(0.2), everywhere, Silence(0.1)]
    return Scenario([*phases, Poll(len(keys) / RUSH, 1, keys)], products=generators.CATALOGUE)


RUSHES = Space(
    "rush",
    _rush,
    [*FAULTS, generators.CANCELS, generators.RESTARTS, generators.ANNOUNCED_CHANGES],
    runs=36,
    variants=11,
    ending=generators.LONGEST_FAULT + RECOVERY + 2.3,
)
