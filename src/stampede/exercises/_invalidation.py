"""What the searches of the exercises about `on_change` share: a space of changes, and the old answers in a trace."""

import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from ..checking import generators
from ..checking.rules import RECOVERY, Violation, changes_of, faults_during, felt_until, is_calm
from ..checking.spaces import FaultKind, Moment, Space
from ..scenario import Scenario
from ..scenario.faults import Change, Fault, Kill, Pause, RedisErrors, RedisHangs, RedisRefuses, Restart, SlowLink
from ..scenario.phases import Burst, Phase, Poll, Silence
from ..trace import Incident, Request, Trace

OUTAGE = RedisRefuses | RedisHangs | RedisErrors
NEW = 77  # not in the catalogue
_ROUNDING = 1e-6


def faults_on(trace: Trace, worker: int | None, start: float, end: float, kinds: Any) -> list[Incident]:
    """As `faults_during`, without those that hit only another worker."""
    return [incident for incident in faults_during(trace, start, end, kinds) if incident.worker in (None, worker)]


def announcements(trace: Trace) -> list[Incident]:
    return [incident for incident in trace.incidents if isinstance(incident.fault, Change) and incident.fault.notify]


def got_through(trace: Trace, change: Incident, grace: float) -> bool:
    """An `on_change` counts as never called if a fault kept it from returning, or took its worker or its Redis away."""
    if change.end == math.inf:
        return is_calm(trace, change.start, change.start + trace.scenario.timeout)
    return not faults_on(trace, change.worker, change.start, change.end + grace, OUTAGE | Kill | Restart)


def old_answers(trace: Trace, grace: float = 0) -> Iterator[tuple[Request, Incident]]:
    """Each old answer, with each earlier change whose `on_change` should have done away with it."""
    told = [change for change in announcements(trace) if got_through(trace, change, grace)]
    for request in (request for request in trace.requests if request.stale):
        outdated = request.arrived - request.stale - _ROUNDING
        for change in changes_of(trace, request.product):
            if change in told and outdated <= change.start < request.arrived:
                yield request, change


def old_answer(trace: Trace, request: Request, change: Incident, expected: str) -> Violation:
    got = "None" if request.version is None else f"version {request.version}"
    event, since = ("the change", change.start) if change.end > request.arrived else ("on_change returned", change.end)
    happened = (
        f"Request {request.number} arrived {request.arrived - since:.3f} s after {event}, on worker {request.worker}, "
        f"and got product {request.product} as it used to be ({got})."
    )
    loads = [q.request for q in trace.queries if q.product == request.product and q.asked <= change.start]
    earlier = [r for r in trace.requests if r.product == request.product and r.arrived <= change.end]
    same_worker = [r for r in earlier if r.worker == request.worker and r.number < request.number]
    return Violation(expected, happened, [*loads[-1:], *same_worker[-1:], request])


def slow_return(trace: Trace, seconds: float) -> Violation | None:
    """With no fault about, `on_change` returns within `seconds`."""
    for change in announcements(trace):
        if change.end > change.start + seconds and is_calm(trace, change.start, change.start + seconds):
            happened = f"It was called at {change.start:.2f} s, and {seconds:g} s later it had not returned."
            return Violation(f"on_change returns within {seconds:g} s.", happened, trace.requests[:1])
    return None


def _change_meanwhile(rng: Random, moment: Moment, trace: Trace) -> Fault | None:
    """While a command or a worker is held up, or hard on the heels of another change."""
    recent = faults_during(trace, moment.time - 1, moment.time + 1, SlowLink | Pause | Restart | Change)
    if not recent:
        return generators.ANNOUNCED_CHANGES.draw(rng, moment, trace)
    held = rng.choice(recent)
    at = round(held.start + rng.random() * min(felt_until(held) - held.start + 0.005, 0.3), 4)
    return generators.ANNOUNCED_CHANGES.draw(rng, moment._replace(at=at, time=at), trace)


_CHANGES = (generators.ANNOUNCED_CHANGES, *[FaultKind(generators.ANNOUNCED_CHANGES.words, _change_meanwhile)] * 2)
_DELAYS = (*[generators.SLOW_LINKS] * 2, generators.PAUSES, generators.RESTARTS, generators.CANCELS)


def changing(kinds: Sequence[FaultKind], *, runs: int) -> Space:
    """Products are repriced, deleted and created amid their requests, among delays and the faults of `kinds`.

    Every worker is then asked for every product, at growing intervals. After the faults, each changes twice more.
    """
    intervals = (0.12, 0.4, 1.6, 4, generators.LONGEST_FAULT + RECOVERY - 4)
    last = (0.62, 0.5, 2)  # before each of the last rounds of requests

    def draw(rng: Random, turn: int) -> Scenario:
        keys, workers = rng.sample((*generators.CATALOGUE[:4], NEW), rng.choice((1, 1, 2))), rng.randint(1, 4)
        everywhere, query_time = Burst(len(keys) * workers, keys), rng.choice((0.005, 0.05, 0.05, 0.2))
        phases: list[Phase] = [Silence(0.2)]
        changes: list[Fault] = []

        def change(key: int, at: float) -> None:
            changes.append(Change(key, at=round(at, 4), delete=rng.random() < 0.35, worker=rng.randrange(workers)))

        for _ in range(rng.randint(1, 3)):
            now = sum(phase.seconds for phase in phases)
            single, every = Burst(1, keys[:1], worker=rng.randrange(workers)), rng.choice((0.01, 0.04, 0.15))
            phases.append(rng.choice((single, single, everywhere, Poll(every, 8 * every, keys))))
            phases.append(Silence(rng.choice((0.01, 0.1, 0.4, 0.4, 1, 5.5))))
            at = rng.uniform(now, sum(phase.seconds for phase in phases))
            for _ in range(rng.choice((0, 0, 1, 1, 2, 3))):
                change(rng.choice(keys), at)
                at += rng.choice((0, 0.001, 0.02, 0.08))
        phases += [phase for seconds in intervals for phase in (Silence(seconds), everywhere)]
        settled = sum(phase.seconds for phase in phases)
        for key in keys:
            change(key, settled + 0.5)
            change(key, settled + 0.9)  # once it has been loaded again
        if (
            workers > 1 and rng.random() < 0.6
        ):  # a deployment: the last changes meet a worker that has heard of no earlier one
            at, worker = round(settled - RECOVERY - 1, 4), rng.randrange(workers)
            changes.append(Restart(at=at, worker=worker))
            if generators.REFUSALS in kinds and rng.random() < 0.5:  # and it starts with no Redis
                changes.append(RedisRefuses(at=round(at - 0.1, 4), seconds=0.6, worker=worker))
        phases += [phase for seconds in last for phase in (Silence(seconds), everywhere)]
        shop = Scenario(phases, faults=changes, workers=workers, products=generators.CATALOGUE, pool=100)
        return shop.but(query_time=query_time)

    ending = sum(intervals[2:]) + sum(last) - 0.01
    return Space("changing", draw, [*_CHANGES, *_DELAYS, *kinds], runs, most_faults=4, ending=ending)
