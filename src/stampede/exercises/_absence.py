"""What the two defences against unknown ids must never do: deny a product that exists."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from random import Random

from ..checking import generators, rules
from ..checking.promises import Promise, Trial
from ..checking.rules import Violation
from ..checking.spaces import FaultKind, Space
from ..scenario import Scenario
from ..scenario.faults import Ask, Change, Pause, RedisRefuses, SlowLink
from ..scenario.phases import Burst, Phase, Poll, Silence
from ..trace import Incident, Request, Trace
from ._basics import fresh
from ._changes import asks_after

GRACE = 0.01  # seconds after on_change, in which a message reaches the other workers
NULL_AGE = 301  # seconds for which a cached None may hide a product
DELAYS = Pause | SlowLink | RedisRefuses  # what can hold up a write, or a message to another worker


def fresh_products(products: int | None = None) -> Promise:
    """How long None may be out of date is a promise of its own."""
    statement = "No product is served more than 36 s behind the database."
    return replace(fresh(products=products), statement=statement, rule=rules.fresh(36, absent=math.inf))


def ask_everywhere(product: int, change: int = 1) -> list[Ask]:
    """Just after the `change`-th on_change, and at once, so that no worker is saved by what another has cached."""
    return asks_after(product, GRACE, change=change)


def expect_products(trial: Trial, requests: Sequence[Request], beside: Iterable[Request | int] = ()) -> None:
    """Each of `requests` got its product. For a new product a trace counts None as stale, but here it will not do."""
    denied = list(filter(got_none, requests))
    if denied:
        first = denied[0]
        trial.expect(
            False,
            "Every request for a product that exists gets that product.",
            f"{len(denied):,} of {len(requests):,} got None. The first was request {first.number}, for product "
            f"{first.product} on worker {first.worker}, at {first.arrived:.3f} s.",
            [*beside, *denied[:3]],
        )
    trial.expect_answers(requests)


def expect_changes_return(trial: Trial) -> None:
    assert trial.trace, "play a scenario first"
    broken = any(problem.kind == "on_change" for problem in trial.trace.problems)
    trial.expect(not broken, "on_change returns.", "It raised or timed out.")


def got_none(request: Request) -> bool:
    return request.outcome == "ok" and request.version is None or request.detail == "None"


def creation(trace: Trace, request: Request) -> Incident | None:
    """The change that created the request's product, if it has not been deleted since."""
    created, there = None, request.product in trace.scenario.ids
    for change in rules.changes_of(trace, request.product):
        assert isinstance(change.fault, Change)
        if change.start <= request.ended:
            created = None if change.fault.delete else created if there else change
            there = not change.fault.delete
    return created


def is_announced(trace: Trace, change: Incident, request: Request) -> bool:
    """Whether on_change had returned in time for the request, with no other call for that product beside it.

    One that never returned counts as never called.
    """
    assert isinstance(change.fault, Change)
    others = [other for other in rules.changes_of(trace, request.product) if other is not change]
    overtaken = any(o.start <= change.start <= min(o.end, o.start + trace.scenario.timeout) for o in others)
    return change.fault.notify and change.end + GRACE <= request.arrived + 1e-9 and not overtaken


def is_raced(trace: Trace, change: Incident, product: int) -> bool:
    """Whether a None from before the change could still be stored after it. Lesson 09 is about that race."""
    if not rules.is_calm(trace, change.start, change.end + GRACE, DELAYS):
        return True
    return any(q.product == product for q in rules.overlapping(trace.queries, change.start - GRACE, change.start))


def denial(trace: Trace, request: Request, change: Incident | None) -> Violation:
    happened = rules.fate(request)
    if got_none(request):
        happened = f"Request {request.number}, for product {request.product} on worker {request.worker}, got None."
    if change:
        happened += f" It came {request.arrived - change.end:.3f} s after on_change had returned."
    expected = "Every request for a product that exists gets that product."
    return Violation(expected, happened, [*rules.culprits(trace, request), request])


def changes_return(trace: Trace) -> Violation | None:
    for change in trace.incidents:
        stuck = isinstance(change.fault, Change) and change.end == math.inf
        if stuck and rules.is_calm(trace, change.start, change.start + trace.scenario.timeout):
            return Violation(
                "on_change returns.", "It raised or timed out, with no fault to blame.", trace.requests[:1]
            )
    return None


def lifetimes(kinds: Sequence[FaultKind], *, silent: float, runs: int) -> Space:
    """Two ids are asked for, created, repriced, deleted and created again, and then watched for over five minutes.

    `silent` is the share of the changes that come without on_change. If there are any, both ids exist in the end.
    """

    def draw(rng: Random, turn: int) -> Scenario:
        keys = [rng.choice(generators.ABSENT), rng.choice((*generators.CATALOGUE, *range(6_000, 6_008)))]
        there = {key: key in generators.CATALOGUE for key in keys}
        workers, phases, changes = rng.randint(1, 4), list[Phase](), []
        for _ in range(rng.randint(1, 5)):
            key, notify = keys[rng.random() < 0.8], rng.random() >= silent
            phases += [*generators.stretch(rng, keys, 6), Burst(rng.randint(1, workers), [key])]
            phases.append(Silence(rng.choice((0.02, 0.3, 0.3, 5))))
            at, delete = round(sum(phase.seconds for phase in phases), 4), there[key] and rng.random() < 0.6
            changes.append(Change(key, at=at, delete=delete, notify=notify, worker=rng.randrange(workers) * notify))
            there[key] = not delete
            phases += [Silence(rng.choice((0.02, 0.3))), Burst(workers, [key])]
        phases.append(Silence(rng.choice((1, 20))))
        if silent:
            at = round(sum(phase.seconds for phase in phases), 4)
            changes += [Change(key, at=at, notify=False) for key in keys if not there[key]]
        phases += [Poll(rng.choice((25, 55, 160)), 320, keys), Burst(2 * workers, keys)]
        shop = Scenario(phases, faults=changes, workers=workers, products=generators.CATALOGUE, pool=100)
        return shop.but(query_time=rng.choice((0.005, 0.05, 0.2)))

    return Space("lifetimes", draw, kinds, runs, ending=320)
