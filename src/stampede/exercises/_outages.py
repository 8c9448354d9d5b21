"""The rules of `redis-down`, and its spaces of outages."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any

from ..checking import generators, rules
from ..checking.rules import HARMFUL, RECOVERY, Rule, Violation, fate, faults_during
from ..checking.spaces import Space
from ..scenario import Scenario
from ..scenario.faults import Change, Fault, RedisErrors, RedisHangs, RedisRefuses
from ..scenario.phases import Burst, Phase, Poll, Silence, Traffic
from ..trace import Request, Trace
from ._invalidation import OUTAGE, faults_on

HOT = 20  # the products from 1 to this one
MISSED = 60  # of the requests for hot products in one outage: 1% of those that come in 10 s
RESUMES = 5.0  # seconds
OUTAGES = (generators.REFUSALS, generators.HANGS, generators.ERRORS)


def _only_outages(trace: Trace, start: float, end: float) -> bool:
    return all(isinstance(incident.fault, OUTAGE) for incident in faults_during(trace, start - RECOVERY, end, HARMFUL))


def hot_unserved(hot: Sequence[Request], allowed: float) -> Violation | None:
    bad = [request for request in hot if request.outcome != "ok" or request.latency > 0.2]
    if len(bad) <= allowed:
        return None
    typical = bad[len(bad) // 2]
    alike = [r for r in hot if (r.product, r.worker) == (typical.product, typical.worker)]
    place = alike.index(typical)
    return Violation(
        f"99% of the {len(hot):,} requests for hot products succeed within 200 ms.",
        f"{len(bad):,} did not, which is {len(bad) / len(hot):.1%}. {fate(typical)}",
        alike[max(0, place - 3) : place + 2],
    )


def _unanswered(trace: Trace, request: Request, within: float) -> bool:
    if request.outcome == "refused" and rules.is_crowded(trace, request):
        return request.latency > within
    return request.outcome in ("failed", "timed out", "refused") or request.latency > within


def stays_open(kind: Any) -> Rule:
    """In an outage of this kind, hot products are served and no request fails.

    A product is hot on a worker that served it in the 2 s before. Each change of Redis's state allows some misses.
    """

    def rule(trace: Trace) -> Violation | None:
        for outage in faults_during(trace, 0, trace.end, kind):
            if not _only_outages(trace, outage.start, min(outage.end, trace.end)):
                continue
            asked = [r for r in trace.requests if outage.start <= r.arrived < outage.end]
            before = (r for r in trace.requests if outage.start - 2 <= r.ended < outage.start and r.outcome == "ok")
            served = {(r.product, r.worker) for r in before if 0 < r.product <= HOT}
            hot = [request for request in asked if (request.product, request.worker) in served]
            outages = faults_during(trace, outage.start - RECOVERY, outage.end, OUTAGE)
            if violation := hot_unserved(hot, max(0.01 * len(hot), MISSED * len(outages))):
                return violation
            for request in (r for r in asked if r.outcome == "failed" and outage.worker in (None, r.worker)):
                if _only_outages(trace, request.arrived, request.ended):
                    return Violation("Trouble with Redis fails no request.", fate(request), [request])
        return None

    return rule


def answers_mid_request(trace: Trace) -> Violation | None:
    """It is asked of a request that has its product to itself, since another's lock may be stuck in Redis."""
    for outage in faults_during(trace, 0, trace.end, OUTAGE):
        for request in trace.requests:
            hit = request.arrived <= outage.start < request.ended and outage.worker in (None, request.worker)
            if hit and _unanswered(trace, request, 0.5) and _only_outages(trace, request.arrived, request.ended):
                rivals = (r for r in trace.requests if r.product == request.product and r is not request)
                if not any(r.arrived <= request.ended and r.ended >= request.arrived - RECOVERY for r in rivals):
                    return Violation("The request gets the right answer within 0.5 s.", fate(request), [request])
    return None


def queue_is_short(trace: Trace) -> Violation | None:
    """Only an outage for all workers counts, since a limit may apply only to those that have lost Redis."""
    for outage in faults_on(trace, None, 0, trace.end, OUTAGE):
        during = trace.between(outage.start, outage.end)
        backlog = trace.between(end=outage.start).peak_queue > 0
        if backlog or not _only_outages(trace, outage.start, trace.end):
            continue
        if during.peak_queue >= 100:
            longest = sorted(during.queries, key=lambda query: query.asked - (query.started or query.ended))
            expected = "Fewer than 100 queries wait for a connection at any moment."
            return Violation(expected, f"Up to {during.peak_queue:,} did.", [query.request for query in longest[:4]])
        for request in during.requests:
            if request.latency > 1 and request.product > HOT:
                return Violation("Each request gets its product or Unavailable within 1 s.", fate(request), [request])
    return None


def until_an_outage(rule: Rule) -> Rule:
    """A breaker may need traffic to find out that Redis is back, so time alone does not end an outage for it."""

    def judge(trace: Trace) -> Violation | None:
        outages = faults_during(trace, 0, trace.end, OUTAGE)
        return rule(trace.between(end=outages[0].start) if outages else trace)

    return judge


def caching_resumes(trace: Trace) -> Violation | None:
    """After the last outage, if each worker then had misses with which to try Redis."""
    if not (outages := faults_during(trace, 0, trace.end, OUTAGE)):
        return None
    back = max(outage.end for outage in outages)
    meanwhile, later = trace.between(back, back + RESUMES), trace.between(back + RESUMES)
    for worker in {request.worker for request in later.requests}:
        if len({request.product for request in meanwhile.requests if request.worker == worker}) < 15:
            return None
    violation = rules.cached(25)(replace(later, incidents=[i for i in trace.incidents if i not in outages]))
    expected = f"From {RESUMES:g} s after Redis is back, the workers share it again: one query for each product."
    return violation and violation._replace(expected=expected)


def _any_outage(rng: Random, turn: int, at: float, seconds: float | None = None) -> Fault:
    """The rounds take the three kinds in turn."""
    if turn % 3 == 2:
        return RedisErrors(rng.choice(RedisErrors.ERRORS), at=at, seconds=seconds)
    return (RedisRefuses, RedisHangs)[turn % 3](at=at, seconds=seconds)


def _crowd(rng: Random, turn: int) -> Scenario:
    """Light traffic, among which come the first faults. Then an outage, under a crowd for hot products or others."""
    others = range(HOT + 1, 2_001)
    phases: list[Phase] = [Poll(1, 1, HOT), Traffic(30, 1, others), Silence(generators.LONGEST_FAULT + RECOVERY)]
    phases += [Poll(1, 1, HOT), Poll(0.25, 1, HOT), Silence(0.1)]
    outage = _any_outage(rng, turn, sum(phase.seconds for phase in phases))
    crowd = Traffic(800, 0.7, others) if turn % 2 else Traffic(600, 1, HOT)
    return Scenario([*phases, crowd], faults=[outage], products=others[-1], timeout=2)


def _return(rng: Random, turn: int) -> Scenario:
    """Through an outage and its end, each second brings new products, which are asked for on two workers each."""
    seconds, workers = rng.choice((0.3, 3, 10, 16, 22, 28)), rng.choice((2, 2, 3))
    lasts, each = int(seconds + generators.LONGEST_FAULT + RESUMES + 3), 2 * workers
    phases = [Poll(0.5, 1, list(range(first, first + each))) for first in range(1, lasts * each, each)]
    return Scenario(phases, faults=[_any_outage(rng, turn, 1, seconds)], workers=workers, products=lasts * each)


def _long_outage(rng: Random, turn: int) -> Scenario:
    """It begins at any age of the cached products, whose prices change before it and during it."""
    keys, workers, begins = rng.sample(generators.CATALOGUE, 2), rng.randint(1, 3), rng.randint(1, 60)
    changes = [Change(key, at=at + 0.6, notify=False) for key in keys for at in (0, rng.randint(1, 60))]
    faults = [*changes, _any_outage(rng, turn, begins, rng.choice((20, 45, None)))]
    phases: list[Phase] = [Burst(2, keys), Silence(0.3), Poll(rng.choice((1, 2)), 110, keys)]
    return Scenario(phases, faults=faults, workers=workers, products=generators.CATALOGUE)


_MISHAPS = (generators.CANCELS, generators.RESTARTS, generators.FAILURES)
CROWDS = Space("crowds", _crowd, [*OUTAGES, *_MISHAPS], runs=12, variants=1, exclusive=True)
RETURNS = Space("returns", _return, [*OUTAGES, generators.CANCELS], runs=18, variants=2, ending=14)
LONG_OUTAGES = Space("long outages", _long_outage, OUTAGES, runs=12, variants=1, exclusive=True)
