"""One sale with everything in it. It is played once for all its promises, and the search adds small scenarios."""

from dataclasses import replace
from functools import partial

from ..checking import Example, Exercise, Promise, generators, kinds, rules
from ..checking.history import HARMFUL, OPENS_A_BREAKER
from ..checking.rules.selections import ANY_END, NO_EXCEPTION, UNKNOWN_IDS, Requests
from ..scenario import Burst, Mix, Scenario, Silence, Traffic, Unknown, Zipf
from ..scenario.faults import Ask, Change, Fault, Flush, Kill, RedisHangs, RedisRefuses, SlowDatabase
from .shared.promises import cached, fresh, heals, no_growth, own_copy, right

ROOM = 5_000
MISSES = 25  # a second, that each worker must be able to load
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
    "The sale: a cold opening, unknown ids at {4:s}, changes from {8:s}, a killed worker at {14:s}, a slow database "
    "at {21:s}, the peak at {30:s} and a Redis outage at {32:s}."
)
THE_SALE = Example(STORY, SALE, acts=ACTS, overload=True)
in_the_sale = partial(Promise, examples=[THE_SALE], spaces=[])

FOR_THE_STAR = Requests(f"for the star, product {STAR},", lambda run, request: request.product == STAR)
ORPHANED = Requests(
    "for a product whose loader was killed {6:s} before",
    lambda run, request: request.product in ORPHANS and 20.12 < request.arrived < 21,
)
# A product that is created unannounced has five minutes to appear, which is longer than most generated runs.
FRESH = fresh(absent=301, products=50)
UNANNOUNCED = Example(
    f"Product {NEW} is created, and your service is not told. {{309:s}} later each worker is asked for it.",
    Scenario([Silence(310), Burst(4, [NEW])], faults=[Change(NEW, at=1, notify=False)], products=50),
)
AFTER_AN_ERROR = Example(
    "Product 1 is cached. Redis refuses worker 0 for {0.1:s}, just as it wants product 2. Once Redis is back, "
    "product 1 gets a new price, and on_change is called on that worker. {7:s} later each worker is asked for it.",
    Scenario(
        [Burst(4), Silence(1), Burst(1, [2], worker=0), Silence(7.2), Burst(4)],
        faults=[RedisRefuses(at=0.95, seconds=0.1, worker=0), Change(1, at=1.2, worker=0)],
        products=50,
    ),
)

EXERCISE = Exercise(
    "flash-sale",
    "11-flash-sale",
    [
        right(products=50),
        cached(until=OPENS_A_BREAKER, products=50),
        replace(
            FRESH,
            examples=[*FRESH.examples, UNANNOUNCED],
            hints=[
                "Nobody tells your service about this change. Which layer gave the old answer, and what would ever "
                "correct it?",
                "Every copy needs a time to live, which a hit must not extend, and the TTLs of the layers add up. A "
                "list of ids is a copy too: it says that all other products are missing.",
                "Keep a product for 26 to 30 s in Redis, and for 5 s in memory. In start(), give keep_running a "
                "second job, which sleeps for 30 s and then reads the ids again.",
            ],
        ),
        heals(may_refuse=True, products=50),
        in_the_sale(
            "hot-key",
            "In the {2:s} of the peak, the star product costs at most {most} queries.",
            rule=rules.Queries(20, of=FOR_THE_STAR, span=ACTS["peak"]),
            hints=[
                "The star gets 5,000 requests a second from 30 s, and a new price at 31 s. "
                "What do its requests do while it is being loaded?",
                "Let a worker's requests for one product share one load, as in lesson 03. That is one query for each "
                "worker, so you need no lock.",
            ],
        ),
        in_the_sale(
            "unknown-ids",
            "At most {share:.0%} of the requests for ids that do not exist cost a query.",
            rule=rules.Queries(share=0.05, of=UNKNOWN_IDS),
            hints=[
                "Remembering absence helps with id -1. What can help with an id that never comes twice?",
                "Read db.ids() in start(), into a set or a Bloom filter, and look there before anything else. Every "
                "worker must learn of a new product, though on_change runs on one.",
            ],
        ),
        in_the_sale(
            "changes",
            "No answer is more than {within:s} behind a change for which on_change was called.",
            rule=rules.ServesChangesInTime(2),
            in_examples=[rules.ServesChanges(2)],
            examples=[THE_SALE, AFTER_AN_ERROR],
            hints=[
                "List every place that holds a product, or the fact that there is none. Which of them hear of a "
                "change?",
                "on_change runs on one worker. Delete the key in Redis first, then publish the id. Send neither "
                "through the guard, which skips commands while it rests. Each worker listens, again after every "
                "outage, and for each id drops its local copy and its flight, and notes the id as known.",
                "Products 301 to 304 change while they are being loaded. A load that began before the change must "
                "store nothing, in Redis or in memory: use lesson 09's leases. Nor may a later request join it and "
                "keep the result.",
            ],
            spaces=None,
        ),
        in_the_sale(
            "killed-worker",
            "A product whose loader was killed is served again {6:s} later.",
            rule=rules.Answered(of=ORPHANED, despite=HARMFUL),
            hints=[
                "Worker 3 dies in the middle of a query. What did it leave in Redis, and who is waiting for that to "
                "go?",
                "Give any lock a lease of at most 5 s in the command that takes it. Or let nobody wait for another "
                "worker.",
            ],
        ),
        in_the_sale(
            "short-queue",
            "Never do more than {most} queries wait for a database connection.",
            rule=rules.AtOnce(40, "queued", despite=HARMFUL),
            hints=[
                "Sharing loads does nothing when 400 different products are missing and each query takes 0.8 s.",
                "Put a semaphore in front of db.fetch, with about 5 places on each worker. Raise Unavailable when no "
                "place comes free soon, and keep the place until the query has ended.",
            ],
        ),
        in_the_sale(
            "few-queries",
            "The whole sale costs at most {most:,} queries.",
            rule=rules.Queries(4_000),
            hints=[
                "Look at the counts for each act. The 500 products need loading about four times each, and no more.",
                "Workers must share what they load, through Redis, and go back to Redis soon after the outage.",
            ],
        ),
        in_the_sale(
            "no-errors",
            "Every request ends in the right answer or Unavailable, unless it times out or its worker dies.",
            rule=rules.Answered(ending=NO_EXCEPTION, despite=HARMFUL),
            in_examples=[rules.Right()],
            hints=[
                "An error from Redis is no reason to fail a request, and a busy database is no reason to answer None.",
                "Treat a Redis error or timeout as a miss when you read, and ignore it when you store. When you cannot "
                "load a product, raise Unavailable.",
            ],
            spaces=None,
        ),
        in_the_sale(
            "answered",
            "At least {share:.0%} of all requests get their answer, and at least 80% in each act.",
            rule=rules.Served(0.97),
            also=[rules.Served(0.8, span=span) for span in ACTS.values()],
            hints=[
                "Which act is it? While Redis hangs, the database can serve 400 of the 1,000 requests a second at "
                "the most.",
                "Give each Redis command a timeout of about 100 ms, and keep popular products in the worker's own "
                "memory. Put the limit next to the database, so that it never refuses what a cache could answer.",
            ],
        ),
        in_the_sale(
            "fast",
            "The p99 of the whole sale is at most {within:ms}.",
            rule=rules.Served(0.99, ending=ANY_END, within=0.3),
            hints=[
                "A refusal is as good as an answer here, if it comes soon. Where do requests wait with no limit?",
                "Bound both waits: about 100 ms for a Redis command, and about 200 ms for a turn at the database. "
                "After a timeout, leave Redis alone for a second.",
            ],
        ),
        own_copy(),
        no_growth(ROOM, MISSES),
    ],
    spaces=[
        generators.changing([*kinds.OUTAGES, kinds.KILLS, kinds.FAILURES, kinds.SLOW_QUERIES], runs=96),
        generators.everyday(
            [*kinds.EVERYDAY, *kinds.OUTAGES, kinds.ANNOUNCED_CHANGES, kinds.SILENT_EDITS],
            query_times=generators.QUICK_QUERIES,
            runs=32,
        ),
        generators.ageing(),
        generators.edited(runs=12),
        generators.many_ids(ROOM, MISSES, outage=True),
    ],
)
