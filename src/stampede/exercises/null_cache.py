"""Remember that a product does not exist, but only if that is so, and not for long."""

import math
from dataclasses import replace

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial
from ..checking.rules import Violation, fate
from ..scenario import Scenario
from ..scenario.faults import Cancel, Change, DatabaseFails, Fault, QueryStarts
from ..scenario.phases import Burst, Poll, Silence
from ..trace import Query, Trace
from ..trace.problems import plural
from . import _absence
from ._absence import NULL_AGE, ask_everywhere, expect_changes_return, expect_products, fresh_products
from ._basics import ABSENT, cached, heals, right
from ._expiries import first_misses

NEW = 5_000
CACHED = cached()
FAULTS = (*generators.EVERYDAY, generators.ANNOUNCED_CHANGES, generators.SILENT_CHANGES)


def none_is_from_the_database(trace: Trace) -> Violation | None:
    """After a fault, None for a product that exists needs an earlier query that found none."""
    queries = rules.by_product(trace.queries)
    for request in filter(_absence.got_none, trace.requests):
        if (request.stale or request.outcome == "wrong") and rules.faults_during(trace, 0, request.ended):
            earlier = [query for query in queries.get(request.product, ()) if query.asked <= request.ended]
            if earlier and not trace.listings and not any(_found_none(trace, query) for query in earlier):
                expected = "The product or an exception, since the database never said that there is no such product."
                return _absence.denial(trace, request, None)._replace(expected=expected)
    return None


def _found_none(trace: Trace, query: Query) -> bool:
    """Of a query and a change in the same instant, either may have come first."""
    tied = any(change.start == query.asked for change in rules.changes_of(trace, query.product))
    return not query.failed and (tied or not rules.exists(trace, query.product, query.asked))


def served_at_once(trace: Trace) -> Violation | None:
    for request in filter(_absence.got_none, trace.requests):
        change = _absence.creation(trace, request)
        announced = change and _absence.is_announced(trace, change, request)
        if change and announced and not _absence.is_raced(trace, change, request.product):
            return _absence.denial(trace, request, change)
    return _absence.changes_return(trace)


def cached_despite_a_change(trial: Trial) -> None:
    CACHED.test(trial)
    trace = trial.play(
        f"Eight products are asked for. Then product {NEW} is created, and the eight are asked for again.",
        Scenario([Burst(8, 8), Silence(2), Burst(8, 8)], faults=[Change(NEW, at=1)]),
    )
    trial.expect_answers(trace.requests)
    again = [query for query in trace.between(1).queries if query.product != NEW]
    trial.expect(
        not again,
        "on_change for one product leaves the others in the cache.",
        f"They cost {plural(len(again), 'query')} more.",
        [query.request for query in again],
    )


def remembers(trial: Trial) -> None:
    trace = trial.play(
        "Four ids that do not exist are each asked for once a second for 70 s, on each worker in turn.",
        Scenario([Poll(1, 70, [-1, 0, NEW, ABSENT])]),
    )
    trial.expect_answers(trace.requests)
    asked = {request.number: request.product for request in trace.requests}
    latest: dict[int, Query] = {}
    for query in sorted([*trace.queries, *trace.listings], key=lambda query: query.asked):
        # A listing is charged to the id whose request made it.
        product = asked[query.request] if query.request is not None else query.product
        if product is None:
            continue
        if before := latest.get(product):
            trial.expect(
                query.asked - before.asked >= 9.9,
                "At most one query for each id in 10 s. A call of db.ids is a query too.",
                f"Id {product} cost a query on worker {before.worker}, and another "
                f"{query.asked - before.asked:.1f} s later on worker {query.worker}.",
                [before.request, query.request],
            )
        latest[product] = query


def only_absence(trial: Trial) -> None:
    mishaps: dict[str, Fault] = {
        "its first query fails": DatabaseFails(at=0, product=1, queries=1),
        "the first shopper leaves in mid-query": Cancel(at=QueryStarts(1, delay=0.02)),
    }
    for mishap, fault in mishaps.items():
        trace = trial.play(
            f"Product 1 exists, but {mishap}. It is asked for again on each worker, and once more after 10 s.",
            Scenario([Poll(0.03, 0.24), Silence(10), Burst(1)], faults=[fault]),
        )
        for request in trace.requests:
            expected = "The product or an exception, since the database never said that there is no such product."
            trial.expect(request.outcome != "wrong", expected, fate(request), [0, request])
        trial.expect_answers(trace.requests[-1:], beside=[0])


def forgets(trial: Trial) -> None:
    ids = range(NEW, NEW + 20)
    trace = trial.play(
        "Twenty unknown ids are asked for on every worker. At 0.3 s they become products, with no call of "
        "on_change. They are asked for every 5 s, and on every worker just over 301 s after their creation.",
        Scenario(
            [Burst(80, ids), Silence(0.35), Poll(5, 300, ids), Silence(1), Burst(80, ids)],
            faults=[Change(product, at=0.3, notify=False) for product in ids],
        ),
    )
    expect_products(trial, trace.requests[-80:])


def at_once(trial: Trial) -> None:
    trace = trial.play(
        f"Id {NEW} is asked for on every worker. At 1 s it becomes a product, and on_change runs on worker 2. "
        "When that has returned, every worker is asked again.",
        Scenario([Poll(0.2, 0.8, [NEW]), Silence(1)], faults=[Change(NEW, at=1, worker=2), *ask_everywhere(NEW)]),
    )
    expect_changes_return(trial)
    expect_products(trial, trace.requests[4:], beside=[0])


EXERCISE = Exercise(
    "null-cache",
    "05-null-caching",
    [
        right(),
        replace(CACHED, test=cached_despite_a_change),
        fresh_products(),
        heals(),
        Promise(
            "remembers",
            "An unknown id, asked again and again on any worker, costs at most one query in 10 s.",
            remembers,
            [
                "Look at the second request on the timeline. Did its read find nothing, or did it find something "
                "and query anyway?",
                "A key that is not there and a key that says 'no such product' must take different branches. "
                "Both b'' and a decoded null are false in an `if`.",
                "Store json.dumps(None) with ex=60. Test `cached is not None` on the bytes, before you decode them.",
            ],
            seeds=1,
            rule=rules.cached(9.9, absent=True),
        ),
        Promise(
            "only-absence",
            "A failed query is never remembered as absence.",
            only_absence,
            [
                "A query can end in three ways: a product, None, or no answer at all. Which of them reach your set?",
                "Look for an except or a finally that stores something, or a null written before the query ends.",
                "Let the exception out, and write to Redis only after db.fetch has returned.",
            ],
            rule=none_is_from_the_database,
        ),
        Promise(
            "forgets",
            "A product created later is served within 301 s, even if nobody tells your service.",
            forgets,
            [
                "How long can your record of an absence live, at the very most?",
                "Give it a TTL of 10 to 300 s, any jitter included, and do not renew that when the record is read.",
            ],
            rule=rules.fresh(math.inf, absent=NULL_AGE),
            by_ttl=True,
        ),
        Promise(
            "at-once",
            "A new product is served at once after on_change, on every worker.",
            at_once,
            [
                "on_change runs on one worker only. Where is the absence recorded, and can that worker reach it?",
                "Keep absences in Redis and nowhere else, and remove the very key that get reads.",
                "Add `async def on_change(self, product_id)`, and in it await self.redis.delete(key).",
            ],
            rule=served_at_once,
        ),
    ],
    spaces=[
        generators.everyday(FAULTS, runs=96),
        _absence.lifetimes(FAULTS, silent=0.2, runs=208),
        first_misses(NEW, NULL_AGE, FAULTS, runs=96),
    ],
)
