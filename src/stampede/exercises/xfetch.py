"""Each request refreshes early with a chance that grows towards the expiry, so no lock is needed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import mean

from ..checking.promises import Exercise, Promise, Trial
from ..checking.rules import fate
from ..scenario import Scenario
from ..scenario.phases import Burst, Poll, Silence, Traffic, Warm
from ..trace import Query, Trace
from ._basics import cached, fresh, right

RATE = 200
MOST_QUERIES = 6
SHORTEST_LIFE = 15


@dataclass
class Refresh:
    after: float  # seconds since the product's previous load
    queries: list[Query]  # the first, and those that were sent before its answer could be in Redis


def _refreshes(trace: Trace, product: int) -> Iterator[Refresh]:
    queries, loaded = [query for query in trace.queries if query.product == product], 0.0
    while queries:
        first = queries[0]
        together = [query for query in queries if query.asked < first.ended + 0.05]
        yield Refresh(first.asked - loaded, together)
        queries, loaded = queries[len(together) :], first.asked


def ahead(query_time: float, trial: Trial) -> None:
    """XFetch's queries per refresh are geometric, so two products settle a clear case and ten a close one.

    At beta = 1, ten average more than 6 about once in 5,000 runs.
    """
    refreshes: list[Refresh] = []
    for products in (2, 8):
        trace = trial.play(
            f"{products} products are loaded. From 10 s to 38 s, each is asked for {RATE} times a second. "
            f"A query takes {query_time:g} s.",
            Scenario(
                [Warm(products), Silence(10), Traffic(RATE * products, 28, products)], query_time=query_time, pool=1000
            ),
        )
        trial.expect_answers(trace.requests)
        latest = [refresh for product in range(1, products + 1) for refresh in _refreshes(trace, product)]
        trial.expect(latest, "The products are refreshed.", "None was ever loaded again.", trace.requests[-1:])
        refreshes += latest
        size, life = mean(len(r.queries) for r in refreshes), mean(r.after for r in refreshes)
        if size <= 4 and life >= SHORTEST_LIFE or size > 15 or life < 10:
            break
    largest = max(latest, key=lambda refresh: len(refresh.queries))
    trial.expect(
        life >= SHORTEST_LIFE,
        f"A product stays cached for {SHORTEST_LIFE} s or more, on average.",
        f"Products were loaded again after {life:.1f} s on average.",
        [refresh.queries[0].request for refresh in latest],
    )
    trial.expect(
        size <= MOST_QUERIES,
        f"At most {MOST_QUERIES} queries for each refresh, on average.",
        f"The average was {size:.1f}. At {largest.queries[0].asked:.2f} s, product {largest.queries[0].product} "
        f"was loaded {len(largest.queries)} times at once.",
        [query.request for query in largest.queries],
    )


def no_lock(trial: Trial) -> None:
    trace = trial.play(
        "Eight requests find the cache empty, and the product is then asked for 20 times a second for 38 s. "
        "A query takes 1 s.",
        Scenario([Burst(8), Silence(2), Poll(0.05, 38)], query_time=1, pool=1000),
    )
    trial.expect_answers(trace.requests)
    loaded = {query.request: query.ended for query in reversed(trace.queries)}
    for command in trace.commands:
        trial.expect(
            command.name != "SET NX" or command.sent >= loaded.get(command.request, trace.end),
            "No lock: nobody asks for permission to load.",
            f"At {command.sent:.2f} s, worker {command.worker} sent SET NX with no loaded product to store.",
            [command.request],
        )
    for request in trace.requests:
        trial.expect(
            request.number in loaded or request.latency <= 0.1,
            "A request is answered within 0.1 s, unless it makes a query of its own.",
            f"{fate(request)} It made no query.",
            [0, request],
        )


EXERCISE = Exercise(
    "xfetch",
    "07-refresh-ahead",
    [
        right(),
        replace(
            cached(SHORTEST_LIFE),
            hints=[
                "If the second request found the value and still made a query, the early refresh came far too early.",
                "Check the units and the direction: delta is in seconds, the expiry is time.time() + 30, and a "
                "request refreshes when the time that is left is smaller than its random head start.",
            ],
        ),
        fresh(),
        Promise(
            "no-lock",
            "There is no lock, and no request waits for another.",
            no_lock,
            [
                "In XFetch each request decides alone, from the value that it read and a random number.",
                "Take out the SET NX and any shared future. On a miss, or on an early draw, simply load the product.",
            ],
            seeds=1,
        ),
        Promise(
            "ahead",
            f"A key at {RATE} req/s is refreshed before it expires, at {MOST_QUERIES} queries or fewer per lifetime.",
            partial(ahead, 0.05),
            [
                "Did the requests on the timeline miss? Then nobody went early. Did they all hit? Then all went at "
                "the same moment. If the lifetimes were too short, the head starts are too long.",
                "Each request draws its own head start. The logarithm of a number below 1 is negative, so mind the "
                "sign.",
                "Refresh if time.time() + delta * random.expovariate(1) >= expiry, with delta and expiry stored "
                "beside the product.",
            ],
            seeds=1,
        ),
        Promise(
            "slow-query",
            f"With a query of 1 s, a lifetime still costs {MOST_QUERIES} queries or fewer, and lasts "
            f"{SHORTEST_LIFE} s or more.",
            partial(ahead, 1.0),
            [
                "A head start that suits a query of 50 ms is no use for one that takes 1 s. How can you know which "
                "you have?",
                "Time db.fetch with time.monotonic(), and store that as delta in the value, where every worker finds "
                "it. Keep beta near 1.",
            ],
            seeds=1,
        ),
    ],
    part=2,
)
