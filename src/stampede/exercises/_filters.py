"""The rules of a filter of ids, and the scenarios in which it is built while the shop is open."""

from collections import Counter
from collections.abc import Iterator
from random import Random

from ..checking import generators, rules
from ..checking.rules import Rule, Violation
from ..checking.spaces import FaultKind, Moment, Space
from ..scenario import Scenario
from ..scenario.faults import Cancel, Change, DatabaseFault, Fault, Flush, Restart, WorkerFault
from ..scenario.phases import Burst, Phase, Poll, Silence
from ..trace import Incident, Request, Trace
from . import _absence
from ._absence import DELAYS, NULL_AGE

SAMPLE = 16  # unknown ids, which are enough to tell a filter from none

# No Redis that refuses connections: on_change could then neither reach the filter nor say so.
FAULTS = (
    *(kind for kind in generators.EVERYDAY if kind is not generators.REFUSALS),
    generators.ANNOUNCED_CHANGES,
    generators.SILENT_EDITS,
)


def _refusals(trace: Trace) -> Iterator[tuple[Request, Incident | None]]:
    """Each request that was owed its product and did not get it, with the change that created the product."""
    for request in trace.requests:
        if not _absence.got_none(request):
            raised = request.outcome in ("failed", "refused", "timed out")
            excuses = DELAYS | DatabaseFault | WorkerFault | Cancel
            if not raised or not rules.is_calm(trace, request.arrived, request.ended, excuses):
                continue
        if change := _absence.creation(trace, request):
            # The news may be held up on its way to a worker, and a cache of nulls may stand behind the filter.
            late = not rules.is_calm(trace, request.arrived, request.ended, DELAYS)
            hidden = request.stale <= NULL_AGE + rules.delay_of(trace, request) and _saw_absence(trace, change, request)
            if _absence.is_announced(trace, change, request) and not late and not hidden:
                yield request, change
        elif rules.exists(trace, request.product, request.ended):
            yield request, None


def _saw_absence(trace: Trace, change: Incident, request: Request) -> bool:
    asked = any(query.product == request.product and query.asked <= change.start for query in trace.queries)
    return asked and _absence.is_raced(trace, change, request.product)


def _promise_at_stake(trace: Trace, request: Request, change: Incident | None) -> str:
    losses = [flush.start for flush in rules.faults_during(trace, 0, request.ended, Flush)]
    listings = [(listing.asked, listing.ended + _absence.GRACE) for listing in trace.listings]
    changes = [(change.start, change.end)] if change else []
    work = [*listings, *changes, (request.arrived, request.ended)]
    if any(start <= loss <= end for loss in losses for start, end in work):
        return "any-moment"
    if change and any(start <= change.end and change.start <= end for start, end in listings):
        return "any-moment"
    return "lost-filter" if losses else "new-products" if change else "every-product"


def never_refused(promise: str) -> Rule:
    """Four promises say that no product is refused. Each refusal counts against one, by what came before it."""

    def rule(trace: Trace) -> Violation | None:
        for request, change in _refusals(trace):
            if _promise_at_stake(trace, request, change) == promise:
                return _absence.denial(trace, request, change)
        return None

    return rule


def still_filters(trace: Trace) -> Violation | None:
    """A small sample cannot measure 2%, but it shows a filter that is switched off. Only a loss of data may do that."""
    if rules.faults_during(trace, 0, trace.end, Flush):
        return None
    times = Counter(request.product for request in trace.requests)
    unknown = {
        request.number
        for request in trace.requests
        if times[request.product] == 1
        and not rules.exists(trace, request.product, request.ended)
        and request.product not in trace.scenario.ids
        and rules.is_calm(trace, request.arrived, request.ended)
    }
    through = sorted({query.request or 0 for query in trace.queries if query.request in unknown})
    if len(unknown) >= SAMPLE and len(through) > 0.75 * len(unknown):
        happened = f"{len(through)} of {len(unknown)} did."
        return Violation("Hardly any unknown id reaches the database.", happened, through[:3])
    return None


def lists_once(trace: Trace) -> Violation | None:
    """Each request that finds the filter gone must not set off a build of its own."""
    for listing in trace.listings:
        running = rules.overlapping(trace.listings, listing.asked, listing.asked)
        crowd = [other.request for other in running if other.worker == listing.worker and other.request is not None]
        if len(crowd) > 2:
            happened = f"At {listing.asked:.2f} s, worker {listing.worker} had {len(crowd)}."
            return Violation("A worker's requests have at most two calls of db.ids under way.", happened, crowd)
    return None


def _while_listing(kind: FaultKind) -> FaultKind:
    """The same fault, while the service waits for `db.ids`. No command or `db.fetch` marks that time."""

    def draw(rng: Random, moment: Moment, trace: Trace) -> Fault | None:
        if not (listings := [listing for listing in trace.listings if listing.asked < 5]):
            return None
        listing = rng.choice(listings)
        time = round(rng.uniform(listing.asked, listing.ended), 4)
        return kind.draw(rng, moment._replace(at=time, time=time, worker=listing.worker), trace)

    return FaultKind(kind.words, draw)


def _rebuild(rng: Random, turn: int) -> Scenario:
    """At 1 s a worker is restarted, Redis is flushed, or both. Products are created in the moments after that."""
    ids = rng.sample(range(1, 10_000_000), 24 + 4 + SAMPLE + 4)
    old, new, unknown = ids[:24], ids[24:28], ids[28:]
    workers, query_time = rng.randint(2, 4), rng.choice((0.02, 0.05, 0.2))
    restart, flush = Restart(at=1, worker=rng.randrange(workers)), Flush(at=rng.choice((0.5, 0.999)))
    faults: list[Fault] = [*([restart], [flush], [flush, restart])[turn % 3]]
    for product in new:
        faults.append(Change(product, at=round(1 + rng.uniform(0, 1.2 * query_time), 4), worker=rng.randrange(workers)))
    if rng.random() < 0.5:
        faults.append(Change(old[-1], at=0.2, delete=True))
    asked = [old[0], *new]
    phases: list[Phase] = [
        Silence(1),
        rng.choice((Burst(1, old[:1]), Burst(3 * workers, old[1:5]), Poll(2 * query_time, 2 * query_time, old[:4]))),
        Silence(2 * query_time),
        Burst(len(asked), asked),
        Silence(rng.choice((45, 45, 400))),
        Burst(2 * len(asked), asked),
    ]
    phases += [Poll(4, 4, unknown)] * (turn % 3 == 0)
    return Scenario(phases, faults=faults, products=old, workers=workers, query_time=query_time, pool=100)


_INTERRUPTIONS = (generators.FLUSHES, generators.FLUSHES, generators.RESTARTS, generators.KILLS, generators.PAUSES)
REBUILDS = Space(
    "rebuilds", _rebuild, [*FAULTS, generators.FLUSHES, *map(_while_listing, _INTERRUPTIONS)], runs=120, ending=44
)


def _turnover(rng: Random, turn: int) -> Scenario:
    """Many products of a well-filled filter are deleted, repriced and created. Then all are asked for."""
    ids = rng.sample(range(1, 10_000_000), 500)
    old, changed = ids[:450], ids[350:]
    rng.shuffle(changed)
    changes = [Change(id, at=1 + n / 50, delete=id in old and n % 4 > 0, worker=n % 2) for n, id in enumerate(changed)]
    return Scenario([Silence(45), Poll(5, 5, ids)], faults=changes, products=old, workers=2, query_time=0.005)


TURNOVER = Space("turnover", _turnover, runs=1)
