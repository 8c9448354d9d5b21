"""The rules and the spaces of `logical-expiry`."""

from itertools import pairwise
from random import Random

from ..checking import generators, rules
from ..checking.rules import Violation, fate
from ..checking.spaces import Space
from ..scenario import Scenario
from ..scenario.faults import Change, DatabaseFails, Fault, Kill, Pause, Restart, SlowDatabase
from ..scenario.phases import Phase, Poll, Silence
from ..trace import Query, Trace
from ._hits import due_hits, unanswered

FRESH = 40
REPLACED_WITHIN = 6
AT_ONCE = 0.1
SERVED_UNTIL = 240  # seconds after the load
GONE_AFTER = 300 + FRESH + 5  # the five minutes may count from the load or from the logical expiry


def _refreshes(trace: Trace) -> list[Query]:
    """The queries that no request waited for."""
    askers = ((query, rules.request_behind(trace, query)) for query in trace.queries)
    return [query for query, asker in askers if asker and asker.outcome == "ok" and asker.ended < query.ended]


def no_waiting(trace: Trace) -> Violation | None:
    slow = (request for request in trace.requests if request.latency > AT_ONCE)
    for request, load in due_hits(trace, slow, SERVED_UNTIL):
        if rules.is_hot(trace, request, 1):
            expected = f"A hot product that has been loaded is served within {AT_ONCE:g} s."
            happened = f"{fate(request)} The product had been loaded {request.arrived - load.ended:.1f} s before."
            return Violation(expected, happened, [load.request, request])
    return None


def one_refresh(trace: Trace) -> Violation | None:
    for product, refreshes in rules.by_product(_refreshes(trace)).items():
        for first, second in pairwise(refreshes):
            undisturbed = rules.exists(trace, product, first.asked) and rules.is_calm(trace, first.asked, second.asked)
            if second.asked - first.asked <= 20 and undisturbed:
                return twice(first, second)
    return None


def twice(first: Query, second: Query) -> Violation:
    when = "while that query ran" if second.asked < first.ended else "although that query had ended"
    happened = (
        f"Worker {first.worker} refreshed the product at {first.asked:.2f} s, and worker {second.worker} did "
        f"so again at {second.asked:.2f} s, {when}."
    )
    return Violation("One query for each expiry, over all workers.", happened, [first.request, second.request])


def replaced(trace: Trace) -> Violation | None:
    for refresh in _refreshes(trace):
        for kill in rules.faults_during(trace, refresh.asked, refresh.ended, Kill | Restart):
            for request in trace.requests if kill.worker == refresh.worker else ():
                if (
                    request.product == refresh.product
                    and request.arrived > kill.start + REPLACED_WITHIN
                    and request.stale > request.arrived - refresh.asked
                    and rules.faults_during(trace, refresh.asked - rules.RECOVERY, request.ended) == [kill]
                    and rules.is_hot(trace, request, 1)
                ):
                    expected = f"Another worker has stored the new price within {REPLACED_WITHIN} s of the kill."
                    late = request.arrived - kill.start
                    happened = f"Request {request.number} still got the old price {late:.1f} s after it."
                    return Violation(expected, happened, [refresh.request, request])
    return None


def serves_stale(trace: Trace) -> Violation | None:
    for request, load in due_hits(trace, unanswered(trace), SERVED_UNTIL):
        if rules.faults_during(trace, request.arrived, request.ended, DatabaseFails | SlowDatabase):
            expected = f"While the database is down, a value is served for {SERVED_UNTIL} s after its load."
            happened = f"{fate(request)} The product had been loaded {request.arrived - load.ended:.0f} s before."
            return Violation(expected, happened, [load.request, request])
    return None


def hard_limit(trace: Trace) -> Violation | None:
    """A paused worker stores its product late, and the five minutes may count from then."""
    loads = rules.by_product(query for query in (*trace.setup.queries, *trace.queries) if not query.failed)
    for request in trace.requests:
        if request.outcome != "ok" or request.version is None or request.arrived < GONE_AFTER:
            continue
        ends = [query.ended for query in loads.get(request.product, ()) if query.ended <= request.ended]
        age = request.arrived - max(ends, default=request.arrived)
        if age > GONE_AFTER and not rules.faults_during(trace, request.arrived - GONE_AFTER, request.ended, Pause):
            expected = f"No value is served later than {GONE_AFTER} s after its load."
            happened = f"Request {request.number} got a value that had been loaded {age:.0f} s before."
            return Violation(expected, happened, [*rules.culprits(trace, request), request])
    return None


def _long_absence(rng: Random, turn: int) -> Scenario:
    """A hot product goes for minutes without a good refresh, as queries fail or hang or nobody asks. Then it is hot."""
    start, seconds = rng.choice((5, 33, 45)), 370 if turn // 3 % 2 else rng.choice((100, 225))
    faults: list[Fault] = [Change(1, at=start + 0.5, notify=False)]
    absence: list[Phase] = [Poll(1, 50), Poll(5, seconds - 60), Poll(1, 10)]
    match turn % 3:
        case 0:
            faults.append(DatabaseFails(at=start, seconds=seconds))
        case 1:
            faults.append(SlowDatabase(3600, at=start, seconds=seconds))
        case _:
            absence = [Silence(400)]
    shop = Scenario([Poll(1, start), *absence, Poll(1, 15)], faults=faults, products=generators.CATALOGUE, pool=1000)
    return shop.but(workers=rng.randint(1, 4), query_time=rng.choice((0.02, 0.2)))


LONG_ABSENCE = Space(
    "long absence", _long_absence, [generators.CANCELS, generators.RESTARTS, generators.REFUSALS], runs=24, variants=3
)
