"""Each request refreshes early with a chance that grows towards the expiry, so no lock is needed."""

from dataclasses import replace
from random import Random

from ..checking import Example, Exercise, Promise, Space, Ttl, generators, rules
from ..checking.excuses import BESIDE_THE_CACHE
from ..checking.rules.selections import ANY_END, NO_OWN_QUERY
from ..scenario import Burst, Phase, Poll, Scenario, Silence, Traffic, Warm
from ..scenario.faults import DatabaseFails, Fault, Pause, Restart, SlowDatabase, SlowLink
from .shared.promises import cached, fresh, heals, no_growth, right

ROOM = 200
BUSY = 100  # requests a second in the generated runs
AHEAD = rules.RefreshesAhead(6, life=15)


def busy(query_time: float, products: int, *more: int) -> Example:
    """So many `products`, and then `more` of them, until there are enough for a verdict."""
    return Example(
        f"{products} products are loaded. From {{10:ttl}} to {{38:ttl}}, each is asked for {{200:rate}} times a "
        f"second. A query takes {{{query_time}:s}}.",
        Scenario(
            [Warm(products), Silence(Ttl(10)), Traffic(200 * products, Ttl(28), products)],
            query_time=query_time,
            pool=1000,
        ),
        then=lambda run: [busy(query_time, *more)] if more and not AHEAD.is_tested_by(run) else [],
    )


def _lifetimes(rng: Random, turn: int) -> Scenario:
    """A busy product with a slow query: for two lifetimes, after a restart of all workers, or after a bad start."""
    workers, at = rng.randint(2, 4), rng.randint(2, 8)
    histories: list[list[Fault]] = [
        [],
        [Restart(at=at, worker=worker) for worker in range(workers)],
        [DatabaseFails(at=0, seconds=0.5)],
    ]
    phases: list[Phase] = [Poll(1.5, 3), Silence(7), Traffic(BUSY, 30 if turn % 3 else 62)]
    return Scenario(phases, faults=histories[turn % 3], workers=workers, query_time=rng.choice((0.8, 1)), pool=1000)


EXERCISE = Exercise(
    "xfetch",
    "07-refresh-ahead",
    [
        right(),
        replace(
            # A load that was held up makes the head starts longer, for as long as the service remembers it.
            cached(15, until=SlowDatabase | SlowLink | Pause),
            hints=[
                "If the second request found the value and still made a query, the early refresh came far too early.",
                "Check the units and the direction: delta is in seconds, the expiry is time.time() + 30, and a "
                "request refreshes when the time that is left is smaller than its random head start.",
            ],
        ),
        fresh(),
        heals(),
        Promise(
            "no-lock",
            "There is no lock, and no request waits for another.",
            rule=rules.NoLock(),
            also=[rules.Answered(of=NO_OWN_QUERY, ending=ANY_END, within=0.1, despite=BESIDE_THE_CACHE)],
            examples=[
                Example(
                    "Eight requests find the cache empty, and the product is then asked for {20:rate} times a second "
                    "for {38:s}. A query takes {1:s}.",
                    Scenario([Burst(8), Silence(2), Poll(0.05, 38)], query_time=1, pool=1000),
                )
            ],
            hints=[
                "In XFetch each request decides alone, from the value that it read and a random number.",
                "Take out the SET NX and any shared future. On a miss, or on an early draw, simply load the product.",
            ],
        ),
        Promise(
            "ahead",
            "A key at {200:rate} req/s is refreshed before it expires, at {most} queries or fewer per lifetime.",
            rule=AHEAD,
            examples=[busy(0.05, 2, 8, 20)],
            hints=[
                "Did the requests on the timeline miss? Then nobody went early. Did they all hit? Then all went at "
                "the same moment. If the lifetimes were too short, the head starts are too long.",
                "Each request draws its own head start. The logarithm of a number below 1 is negative, so mind the "
                "sign.",
                "Refresh if time.time() + delta * random.expovariate(1) >= expiry, with delta and expiry stored "
                "beside the product.",
            ],
            spaces=[],
        ),
        Promise(
            "slow-query",
            "With a query of {1:s}, a lifetime still costs {most} queries or fewer, and lasts {life:ttl} or more.",
            rule=AHEAD,
            examples=[busy(1, 2, 8, 20)],
            hints=[
                "A head start that suits a query of 50 ms is no use for one that takes 1 s. How can you know which "
                "you have?",
                "Time db.fetch with time.monotonic(), and store that as delta in the value, where every worker finds "
                "it. Keep beta near 1.",
            ],
            spaces=["lifetimes"],
        ),
        no_growth(ROOM),
    ],
    part=2,
    spaces=[
        # Head starts grow with the query. At 0.2 s and beta = 2, one in 10^16 is long enough to break `cached`.
        generators.everyday(query_times=generators.QUICK_QUERIES, runs=40),
        Space("lifetimes", _lifetimes, runs=3, exclusive=True),
        generators.many_ids(ROOM),
    ],
    longest_ttl=3_600,
)
