"""One sale with everything in it. It is played once for all its promises, and the search adds small scenarios."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..checking import rules
from ..checking.promises import Exercise, Promise, Trial, examples
from ..checking.rules import Rule, fate
from ..scenario import Scenario
from ..scenario.faults import Ask, Change, Fault, Flush, Kill, RedisHangs, SlowDatabase
from ..scenario.keys import Mix, Unknown, Zipf
from ..scenario.phases import Burst, Silence, Traffic
from ..trace import Trace
from ..trace.problems import plural
from ._basics import cached, fresh, heals, right
from ._general import forgets_ids, own_copy
from ._outages import until_an_outage
from ._sale_rules import MISSES, ROOM, SPACES, no_exceptions, serves_changes

PRODUCTS = 500
KETTLE, DELETED = 1, 9
ORPHANS = range(400, 403)  # their loader dies; several, since a shopper may happen to load one first
NEW, STAR = 70_001, 70_002  # these are created during the sale
RACING = range(301, 305)  # these change a second time, while they are being loaded
SHOPPERS = Zipf(PRODUCTS, 1.1)

# From when until when, in seconds.
ACTS = {
    "cold opening": (0, 4),
    "unknown ids": (4, 8),
    "price changes": (8, 14),
    "killed worker": (14, 21),
    "slow database": (21, 25),
    "lull": (25, 30),
    "peak": (30, 32),
    "Redis outage": (32, 35),
    "empty Redis": (35, 38),
}


def _asked_everywhere(product: int, at: float) -> list[Fault]:
    return [Ask(product, at=at + 0.1 * worker, worker=worker) for worker in range(4)]


def _price_changes() -> list[Fault]:
    faults: list[Fault] = [Change(KETTLE, at=8), Change(DELETED, at=8.2, delete=True, worker=1)]
    faults += [*_asked_everywhere(NEW, 8), Change(NEW, at=8.6, worker=2), *_asked_everywhere(NEW, 10.7)]
    for worker, product in enumerate(RACING):
        faults += [Change(product, at=11, worker=worker), Ask(product, at=11.1, worker=worker)]
        faults += [Change(product, at=11.12, worker=(worker + 1) % 4), *_asked_everywhere(product, 13.3)]
    # These can join a load that the change has outdated. Only two, since a second load would mend a stale set.
    return [*faults, *(Ask(product, at=11.135, worker=worker) for worker, product in enumerate(RACING[:2]))]


SALE = Scenario(
    [
        Traffic(1_000, 4, SHOPPERS),
        Traffic(1_000, 4, Mix([(0.5, SHOPPERS), (0.4, Unknown()), (0.1, [-1])])),
        Traffic(1_000, 22, SHOPPERS),
        Traffic(10_000, 2, Mix([(0.5, SHOPPERS), (0.5, [STAR])])),
        Traffic(1_000, 6, SHOPPERS),
    ],
    faults=[
        *_price_changes(),
        *(Change(product, at=14) for product in ORPHANS),
        *(Ask(product, at=14.1, worker=3) for product in ORPHANS),
        Kill(at=14.12, worker=3),
        *(ask for product in ORPHANS for ask in _asked_everywhere(product, 20.2)),
        SlowDatabase(0.8, at=21, seconds=3),
        *(Change(product, at=21, worker=product % 3) for product in range(101, PRODUCTS + 1)),
        Change(STAR, at=27),
        Change(STAR, at=31),
        RedisHangs(at=32, seconds=3),
        Flush(at=35),
    ],
    products=PRODUCTS,
    timeout=2,
)

STORY = (
    "The sale: a cold opening, unknown ids at 4 s, changes from 8 s, a killed worker at 14 s, a slow database "
    "at 21 s, the peak at 30 s and a Redis outage at 32 s."
)


def _promise(
    name: str, statement: str, judge: Callable[[Trial, Trace], None], *hints: str, rule: Rule | None = None
) -> Promise:
    def test(trial: Trial) -> None:
        judge(trial, trial.play(STORY, SALE, shared=True))

    return Promise(name, statement, test, hints, seeds=1, group="sale", rule=rule)


def _act(time: float) -> str:
    return next(act for act, (start, _) in reversed(ACTS.items()) if start <= time)


def _hot_key(trial: Trial, sale: Trace) -> None:
    queries = [query for query in sale.between(*ACTS["peak"]).queries if query.product == STAR]
    trial.expect(
        len(queries) <= 20,
        f"At most 20 queries for product {STAR}, the star, from 30 s to 32 s.",
        f"It cost {len(queries):,}.",
        [query.request for query in queries[:4]],
    )


def _unknown_ids(trial: Trial, sale: Trace) -> None:
    def unknown(product: int | None) -> bool:
        return product not in SALE.ids and product not in (NEW, STAR)

    asked = sum(unknown(request.product) for request in sale.requests)
    queries = [query for query in sale.queries if unknown(query.product)]
    repeated = sum(query.product == -1 for query in queries)
    trial.expect(
        len(queries) <= 0.05 * asked,
        f"At most {int(0.05 * asked)} queries for the {asked:,} requests for ids that do not exist.",
        f"They cost {len(queries):,}: {repeated:,} for id -1, and {len(queries) - repeated:,} for ids that "
        "never came again.",
        [query.request for query in queries[:4]],
    )


def _changes(trial: Trial, sale: Trace) -> None:
    worst = max(sale.requests, key=lambda request: request.stale)
    changed = worst.arrived - worst.stale
    loads = [query.request for query in sale.queries if query.product == worst.product and query.asked <= changed]
    trial.expect(
        worst.stale <= 2,
        "No old answer later than 2 s after a change.",
        f"Product {worst.product} changed at {changed:.2f} s, and {worst.stale:.1f} s later worker {worst.worker} "
        f"still {'served the old one' if worst.version else 'said that there is no such product'}.",
        [*loads[-1:], worst],
    )


def _killed_worker(trial: Trial, sale: Trace) -> None:
    orphaned = [request for request in sale.between(14.1, 21).requests if request.product in ORPHANS]
    trial.expect_answers([request for request in orphaned if request.arrived > 20.12], beside=orphaned[:3])


def _short_queue(trial: Trial, sale: Trace) -> None:
    longest = sorted(sale.queries, key=lambda query: (query.started or query.ended) - query.asked)[-3:]
    worst = max(ACTS, key=lambda act: sale.between(*ACTS[act]).peak_queue)
    trial.expect(
        sale.peak_queue <= 40,
        "At most 40 queries in the database's queue at any moment.",
        f'The queue reached {sale.peak_queue:,}, and was longest in the act "{worst}".',
        [query.request for query in longest],
    )


def _few_queries(trial: Trial, sale: Trace) -> None:
    counts = {act: sale.between(*times).db_queries for act, times in ACTS.items()}
    trial.expect(
        sale.db_queries <= 4_000,
        "At most 4,000 queries, not counting those of start().",
        f"There were {sale.db_queries:,}: " + ", ".join(f"{act} {count:,}" for act, count in counts.items()) + ".",
        [query.request for query in sale.between(*ACTS[max(counts, key=counts.__getitem__)]).queries[-4:]],
    )


def _no_errors(trial: Trial, sale: Trace) -> None:
    bad = [request for request in sale.requests if request.outcome in ("wrong", "failed")]
    if bad:
        trial.expect(
            False,
            "No wrong answer, and no exception but Unavailable.",
            f'{plural(len(bad), "request")} had one, the first in the act "{_act(bad[0].arrived)}". {fate(bad[0])}',
            bad[:3],
        )


def _answered(trial: Trial, sale: Trace) -> None:
    parts = [(f'the act "{act}"', sale.between(*times), 0.8) for act, times in ACTS.items()]
    for name, part, share in [*parts, ("the whole sale", sale, 0.97)]:
        if missed := [request for request in part.requests if request.outcome != "ok"]:
            trial.expect(
                part.ok >= share * len(part.requests),
                f"At least {share:.0%} of the requests in {name} get their answer.",
                f"{part.ok / len(part.requests):.1%} did ({part.tally()}). {fate(missed[len(missed) // 2])}",
                missed[len(missed) // 2 :][:3],
            )


def _fast(trial: Trial, sale: Trace) -> None:
    slow = [request for request in sale.requests if request.latency > 0.3]
    worst = max(ACTS, key=Counter(_act(request.arrived) for request in slow).__getitem__)
    trial.expect(
        sale.p99_ms <= 300,
        "99% of the requests end within 300 ms, with an answer or a refusal.",
        f"The p99 was {sale.p99_ms:,.0f} ms. {len(slow):,} requests took longer than 300 ms, most often in the "
        f'act "{worst}".',
        [request for request in slow if _act(request.arrived) == worst][:3],
    )


_PROMISES: Sequence[Promise] = [
    _promise(
        "hot-key",
        "In the 2 s of the peak, the star product costs at most 20 queries.",
        _hot_key,
        "The star gets 5,000 requests a second from 30 s, and a new price at 31 s. "
        "What do its requests do while it is being loaded?",
        "Let a worker's requests for one product share one load, as in lesson 03. That is one query for each "
        "worker, so you need no lock.",
    ),
    _promise(
        "unknown-ids",
        "At most 5% of the requests for ids that do not exist cost a query.",
        _unknown_ids,
        "Remembering absence helps with id -1. What can help with an id that never comes twice?",
        "Read db.ids() in start(), into a set or a Bloom filter, and look there before anything else. Every "
        "worker must learn of a new product, though on_change runs on one.",
    ),
    _promise(
        "changes",
        "No answer is more than 2 s behind a change for which on_change was called.",
        _changes,
        "List every place that holds a product, or the fact that there is none. Which of them hear of a change?",
        "on_change runs on one worker. Delete the key in Redis first, then publish the id, and let each worker "
        "drop its local copy and its flight, and note the id as known.",
        "Products 301 to 304 change while they are being loaded. A load that began before the change must store "
        "nothing, in Redis or in memory: use lesson 09's leases. Nor may a later request join it and keep the result.",
        rule=serves_changes,
    ),
    _promise(
        "killed-worker",
        "A product whose loader was killed is served again 6 s later.",
        _killed_worker,
        "Worker 3 dies in the middle of a query. What did it leave in Redis, and who is waiting for that to go?",
        "Give any lock a lease of at most 5 s in the command that takes it. Or let nobody wait for another worker.",
    ),
    _promise(
        "short-queue",
        "Never do more than 40 queries wait for a database connection.",
        _short_queue,
        "Sharing loads does nothing when 400 different products are missing and each query takes 0.8 s.",
        "Put a semaphore in front of db.fetch, with about 5 places on each worker. Raise Unavailable when no "
        "place comes free soon, and keep the place until the query has ended.",
    ),
    _promise(
        "few-queries",
        "The whole sale costs at most 4,000 queries.",
        _few_queries,
        "Look at the counts for each act. The 500 products need loading about four times each, and no more.",
        "Workers must share what they load, through Redis, and go back to Redis soon after the outage.",
    ),
    _promise(
        "no-errors",
        "Every request ends in the right answer or Unavailable, unless it times out or its worker dies.",
        _no_errors,
        "An error from Redis is no reason to fail a request, and a busy database is no reason to answer None.",
        "Treat a Redis error or timeout as a miss when you read, and ignore it when you store. When you cannot "
        "load a product, raise Unavailable.",
        rule=no_exceptions,
    ),
    _promise(
        "answered",
        "At least 97% of all requests get their answer, and at least 80% in each act.",
        _answered,
        "Which act is it? While Redis hangs, the database can serve 400 of the 1,000 requests a second at the most.",
        "Give each Redis command a timeout of about 100 ms, and keep popular products in the worker's own "
        "memory. Put the limit next to the database, so that it never refuses what a cache could answer.",
    ),
    _promise(
        "fast",
        "The p99 of the whole sale is at most 300 ms.",
        _fast,
        "A refusal is as good as an answer here, if it comes soon. Where do requests wait with no limit?",
        "Bound both waits: about 100 ms for a Redis command, and about 200 ms for a turn at the database. After "
        "a timeout, leave Redis alone for a second.",
    ),
]


def _fresh() -> Promise:
    """A product that is created unannounced has five minutes to appear, which is longer than most generated runs."""
    usual, rule = fresh(products=50), rules.fresh(36, absent=301)
    story = f"Product {NEW} is created, and your service is not told. Five minutes later each worker is asked for it."
    created = Scenario([Silence(310), Burst(4, [NEW])], faults=[Change(NEW, at=1, notify=False)], products=50)

    def test(trial: Trial) -> None:
        usual.test(trial)
        examples(rule, (story, created))(trial)

    return replace(usual, test=test, rule=rule)


EXERCISE = Exercise(
    "flash-sale",
    "11-flash-sale",
    [
        right(may_refuse=True, products=50),
        replace(cached(products=50), rule=until_an_outage(rules.cached(25))),
        _fresh(),
        heals(may_refuse=True, products=50),
        *_PROMISES,
        own_copy(),
        forgets_ids(ROOM, MISSES),
    ],
    spaces=SPACES,
)
