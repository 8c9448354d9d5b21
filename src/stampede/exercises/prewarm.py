"""Fill the cache before the sale, without flooding the database then or thirty seconds later."""

from typing import Any

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial, examples
from ..scenario import Scenario
from ..scenario.faults import DatabaseFails
from ..scenario.phases import Burst, Phase, Poll, Silence
from . import _warming
from ._basics import cached, fresh, heals, right
from ._expiries import WINDOW, expect_spread, first_misses, reloads
from ._warming import PRODUCTS

IDS = range(1_007, 1_007 + 7 * PRODUCTS, 7)  # only db.ids can tell them
READY = rules.all_of(_warming.starts_in_time, _warming.opens_warm)
# A warmer may write a batch of rows together, and then a slow query would age the others.
FAULTS = [kind for kind in (*generators.EVERYDAY, generators.SILENT_CHANGES) if kind is not generators.SLOW_QUERIES]


def shop(*phases: Phase, **fields: Any) -> Scenario:
    return Scenario(phases, products=IDS, **fields)


def ready(trial: Trial) -> None:
    trace = trial.play(
        "The shop starts with 200 products. All are asked for as the sale opens, and again until 10 s into it.",
        shop(Burst(PRODUCTS, IDS), Poll(2.45, 9.8, IDS), Silence(0.15), Burst(PRODUCTS, IDS)),
    )
    if violation := READY(trace):
        trial.expect(False, *violation)
    trial.expect_answers(trace.requests)


def with_connections_to_spare(query_time: float) -> tuple[str, Scenario]:
    story = f"The shop starts with 200 products and connections to spare. A query takes {query_time * 1000:.0f} ms."
    return story, shop(Burst(1, IDS), Silence(1), pool=1_000, query_time=query_time)


def spread(trial: Trial) -> None:
    story = "The shop starts with 200 products, which are watched from 9 to 37 s into the sale."
    queries = reloads(trial, story, shop(Silence(9)), every=1, seconds=28)
    first, last = queries[0], queries[-1]
    trial.expect(
        last.asked - first.asked >= 4 - WINDOW,
        "At least 4 s between the first expiry and the last.",
        f"All of them came within {last.asked - first.asked:.1f} s.",
        [first.request, last.request],
    )
    expect_spread(trial, queries, PRODUCTS, 15)


def carries_on(trial: Trial) -> None:
    """With several workers, the others' warming would cover for one that gave up."""
    sale = shop(Burst(PRODUCTS, IDS), workers=1)
    warming = trial.play("A shop with one worker starts, and all 200 products are asked for.", sale).setup.queries
    unlucky = warming[0].product if warming else IDS[0]
    trace = trial.play(
        f"A shop with one worker starts, and the first query for product {unlucky} fails. Then all 200 are asked for.",
        sale.but(faults=[DatabaseFails(product=unlucky, queries=1, until=0)]),
    )
    trial.expect_answers(trace.requests)
    if violation := _warming.carries_on(trace):
        trial.expect(False, *violation)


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
            "With 200 products, start() ends within 15 s, and the sale's first 10 s cost no query.",
            ready,
            [
                "Traffic waits for start() to return, and for nothing else. Is every product in Redis by then?",
                "await self.db.ids() lists the products. Load each under the key that get reads, and await the "
                "loads: a background task is still running when the sale opens.",
                "The shortest version is: for product_id in await self.db.ids(): await self.load(product_id). "
                "If one worker warms for all, give its lock a lease, and let the others take over when that ends.",
            ],
            seeds=1,
            rule=READY,
        ),
        Promise(
            "gentle",
            "Warming holds at most 5 connections per worker.",
            examples(_warming.gentle, with_connections_to_spare(0.05), with_connections_to_spare(0.2)),
            [
                "How many of your queries can be running at one moment? Does that change when they get slower?",
                "gather starts everything at once, and a pause between starts limits the rate but not the number "
                "in progress. Count the running ones.",
                "Make one asyncio.Semaphore(5) in start(), and put each load inside `async with` that semaphore.",
            ],
            seeds=1,
            rule=_warming.gentle,
            spaces=["openings", "slow openings", "restarts"],
        ),
        Promise(
            "spread",
            "The warmed products' expiries span at least 4 s, with at most 15% in any 100 ms.",
            spread,
            [
                "Products that are warmed together are about to expire together. Which TTL does warming give them?",
                "Store warmed products through the same method as any others, with a TTL drawn in milliseconds.",
            ],
            seeds=1,
            by_ttl=True,
        ),
        Promise(
            "carries-on",
            "One failed query does not stop the warming of the rest.",
            carries_on,
            [
                "Follow the DatabaseError upwards from db.fetch. What does it end on its way?",
                "A try around the whole loop, or around gather, leaves start() at the first failure. Catch the "
                "error for each product by itself.",
                "In the coroutine that warms one product: try: await self.load(product_id), and except "
                "DatabaseError: pass. The first shopper to ask will load that one.",
            ],
            seeds=1,
            rule=_warming.carries_on,
            spaces=["unlucky openings"],
        ),
    ],
    part=2,
    spaces=[
        generators.everyday(FAULTS, query_times=(0.005, 0.05), runs=32),
        first_misses(1, 36, FAULTS, runs=64),
        _warming.OPENINGS,
        _warming.UNLUCKY_OPENINGS,
        _warming.SLOW_OPENINGS,
        _warming.RESTARTS,
    ],
)
