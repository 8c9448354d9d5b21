"""Fill the cache before the sale, without flooding the database then or thirty seconds later."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from ..checking import Example, Exercise, History, Promise, Space, generators, kinds, rules
from ..checking.rules.warming import LEFT_BEHIND, PRODUCTS
from ..scenario import Burst, DatabaseFails, Phase, Poll, Restart, Scenario, Silence
from .shared.promises import cached, fresh, heals, right
from .shared.traffic import watching_expiries

START = 15  # seconds that start() may take
IDS = range(1_007, 1_007 + 7 * PRODUCTS, 7)  # only db.ids can tell them
# A warmer may write a batch of rows together, and then a slow query would age the others.
FAULTS = [kind for kind in (*kinds.EVERYDAY, kinds.SILENT_CHANGES) if kind is not kinds.SLOW_QUERIES]

EVERYTHING = Burst(PRODUCTS, IDS)
OPENING = Example("The shop starts with 200 products.", Scenario([EVERYTHING], products=IDS))
SPARE = OPENING.but("It has connections to spare.", phases=[Burst(1, IDS), Silence(1)], pool=1_000)
# With several workers, the others' warming would cover for one that gave up.
ONE_WORKER = OPENING.but("It has one worker, and all 200 are asked for.", workers=1)


def first_query_fails(run: History) -> Iterator[Example]:
    for query in run.trace.setup.queries[:1]:
        failure = DatabaseFails(product=query.product, queries=1, until=0)
        yield ONE_WORKER.but(f"During the warming, the first query for product {query.product} fails.", failure)


def _opening(rng: Random, turn: int, sizes: Sequence[int] = (1, 2, 7, 13, 24, 53)) -> Scenario:
    ids = sorted(rng.sample(range(1, 5_000), sizes[turn % len(sizes)]))
    everything = Burst(len(ids), ids)
    return Scenario([everything, Silence(9.5), everything], products=ids, workers=rng.choice((1, 1, 2, 3, 5)))


def _unlucky_opening(rng: Random, turn: int) -> Scenario:
    shop = _opening(rng, turn)
    return shop.but(faults=[DatabaseFails(product=rng.choice(shop.ids), queries=1, until=0)])


def _slow_opening(rng: Random, turn: int) -> Scenario:
    return _opening(rng, turn, [13]).but(query_time=(0.8, 0.4)[turn % 2], workers=1, pool=100)


def _restart(rng: Random, turn: int) -> Scenario:
    """A worker is restarted, early in the sale or when all has expired. Further faults meet its warming."""
    ids, workers, quiet = range(1, rng.choice((7, 13))), rng.randint(1, 3), rng.choice((0, 20, 40, 100))
    phases: list[Phase] = [Silence(quiet), Poll(0.2, 0.8, 2), Silence(LEFT_BEHIND + START + 15), Burst(len(ids), ids)]
    restart = Restart(at=quiet + 0.05, worker=rng.randrange(workers))
    return Scenario(phases, faults=[restart], products=ids, workers=workers, pool=100)


EXERCISE = Exercise(
    "prewarm",
    "04-jitter",
    [
        right(products=PRODUCTS),
        cached(after=40, products=PRODUCTS),
        fresh(products=PRODUCTS),
        heals(products=20),
        Promise(
            "ready",
            "With 200 products, start() ends within {15:s}, and the sale's first {seconds:s} cost no query.",
            rule=rules.OpensWarm(10),
            also=[rules.StartsInTime(START)],
            examples=[
                OPENING.but(
                    "All are asked for as the sale opens, and again until {10:s} into it.",
                    phases=[EVERYTHING, Poll(2.45, 9.8, IDS), Silence(0.15), EVERYTHING],
                )
            ],
            hints=[
                "Traffic waits for start() to return, and for nothing else. Is every product in Redis by then?",
                "await self.db.ids() lists the products. Load each under the key that get reads, and await the "
                "loads: a background task is still running when the sale opens.",
                "The shortest version is: for product_id in await self.db.ids(): await self.load(product_id). "
                "If one worker warms for all, give its lock a lease, and let the others take over when that ends.",
            ],
        ),
        Promise(
            "gentle",
            "Warming holds at most {most} connections per worker.",
            rule=rules.WarmsGently(5),
            examples=[SPARE.but(f"A query takes {{{time}:ms}}.", query_time=time) for time in (0.05, 0.2)],
            hints=[
                "How many of your queries can be running at one moment? Does that change when they get slower?",
                "gather starts everything at once, and a pause between starts limits the rate but not the number "
                "in progress. Count the running ones.",
                "Make one asyncio.Semaphore(5) in start(), and put each load inside `async with` that semaphore.",
            ],
            spaces=["openings", "slow openings", "restarts"],
        ),
        Promise(
            "spread",
            "The warmed products' expiries span at least {over:s}, with at most {share:.0%} in any {0.1:ms}.",
            rule=rules.Spread(0.15, over=4),
            examples=[
                watching_expiries(
                    "The shop starts with 200 products, which are watched from {9:s} to {37:s} into the sale.",
                    Scenario([Silence(9)], products=IDS),
                    every=1,
                    seconds=28,
                )
            ],
            hints=[
                "Products that are warmed together are about to expire together. Which TTL does warming give them?",
                "Store warmed products through the same method as any others, with a TTL drawn in milliseconds.",
            ],
            spaces=[],
            by_ttl=True,
        ),
        Promise(
            "carries-on",
            "One failed query does not stop the warming of the rest.",
            rule=rules.OpensWarm(10, failures=1),
            examples=[replace(ONE_WORKER, then=first_query_fails)],
            hints=[
                "Follow the DatabaseError upwards from db.fetch. What does it end on its way?",
                "A try around the whole loop, or around gather, leaves start() at the first failure. Catch the "
                "error for each product by itself.",
                "In the coroutine that warms one product: try: await self.load(product_id), and except "
                "DatabaseError: pass. The first shopper to ask will load that one.",
            ],
            spaces=["unlucky openings"],
        ),
    ],
    part=2,
    spaces=[
        generators.everyday(FAULTS, query_times=(0.005, 0.05), runs=16),
        Space("openings", _opening, runs=6),
        Space("unlucky openings", _unlucky_opening, runs=6, exclusive=True),
        Space("slow openings", _slow_opening, runs=2, exclusive=True),
        Space("restarts", _restart, [*kinds.EVERYDAY, *[kinds.RESTARTS] * 2], runs=48, most_faults=2, ending=85),
    ],
)
