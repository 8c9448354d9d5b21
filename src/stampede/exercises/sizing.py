"""A lease, a limit and a value that are sized for one shop's tail, cores and memory."""

from itertools import pairwise
from random import Random
from statistics import NormalDist

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial, examples
from ..checking.rules import Violation, fate
from ..checking.spaces import Space
from ..scenario import Scenario
from ..scenario.faults import RedisErrors, SlowDatabase
from ..scenario.phases import Burst, Poll, Silence, Traffic
from ..trace import Trace
from ..trace.problems import plural
from . import mutex
from ._basics import cached, fresh, heals, right
from ._misses import PRODUCTS, misses

P50, P99 = 0.1, 1.0  # of a query on a bad day
P999 = round(P50 * (P99 / P50) ** (NormalDist().inv_cdf(0.999) / NormalDist().inv_cdf(0.99)), 2)
CORES, WORK = 4, 0.02  # of the database, and the seconds of one core that a query needs
SLOWEST = 0.1  # seconds
BUSY = 170  # queries a second, of the 200 that the cores can do
MEMORY = 160_000  # bytes, for 1,000 products


def keeps_its_lock(trace: Trace) -> Violation | None:
    for product, queries in rules.by_product(trace.queries).items():
        for first, second in pairwise(queries):
            if second.asked < min(first.ended, first.asked + P999):
                expected = f"A load keeps its lock for as long as 99.9% of the queries take, which is {P999:.2f} s."
                happened = f"Product {product} was queried again {second.asked - first.asked:.2f} s into its load."
                return Violation(expected, happened, [first.request, second.request])
    return None


def _tail(rng: Random, turn: int) -> Scenario:
    return Scenario([Traffic(rng.choice((20, 60)), 4, 8)], query_time=P50, query_p99=P99, workers=rng.randint(1, 4))


def _overload(rate: int) -> Scenario:
    return Scenario([misses(rate, 2)], products=PRODUCTS, query_time=WORK, db_cores=CORES, pool=200, timeout=1)


def is_quick(trace: Trace) -> Violation | None:
    """Only for the shop that the limit was sized for, and for misses that share no load."""
    shop, products = trace.scenario, {request.product for request in trace.requests}
    if (shop.query_time, shop.db_cores) != (WORK, CORES) or len(products) < len(trace.requests):
        return None
    for request in trace.requests:
        if request.latency > SLOWEST or request.outcome not in ("ok", "refused"):
            others = len(rules.overlapping(trace.queries, request.arrived, request.arrived))
            happened = f"{fate(request)} When it came, {plural(others, 'query')} shared the {CORES} cores."
            return Violation(
                f"Each request ends in its product or Unavailable within {SLOWEST} s.", happened, [request]
            )
    return None


def _overloaded(rng: Random, turn: int) -> Scenario:
    """Every other time Redis is full too, so that no lock can be taken."""
    return _overload(rng.choice((250, 400, 600))).but(faults=[RedisErrors("OOM", at=0)] * (turn % 2))


def busy(trial: Trial) -> None:
    trace = trial.play(
        f"For 2 s, 400 requests a second miss the cache. The database has {CORES} cores.", _overload(400)
    )
    refused = [request for request in trace.requests if request.outcome != "ok"]
    expected = f"At least {BUSY} of them a second are answered."
    trial.expect(trace.ok >= 2 * BUSY, expected, f"{trace.ok / 2:.0f} a second were.", refused[-3:])


def fits(trial: Trial) -> None:
    story = f"Redis has {MEMORY:,} bytes. 1,000 products are loaded in 10 s, and all are asked for again."
    trace = trial.play(story, Scenario([Poll(10, 20, 1_000)], maxmemory=MEMORY, query_time=0.005))
    trial.expect_answers(trace.requests)
    again = trace.between(10).queries
    happened = f"Redis had room for {trace.redis_keys:,} keys, and the second round cost {plural(len(again), 'query')}."
    trial.expect(not again, "All 1,000 are still cached.", happened, [query.request for query in again[:3]])


def answers_when_full(trace: Trace) -> Violation | None:
    for request in trace.requests:
        if request.outcome != "ok" and not (request.outcome == "refused" and rules.is_crowded(trace, request)):
            return Violation("A full Redis fails no request.", fate(request), [request])
    return None


def _full(memory: int, policy: str) -> Scenario:
    return Scenario([Poll(10, 20, 30)], maxmemory=memory, maxmemory_policy=policy)


def _fills_up(rng: Random, turn: int) -> Scenario:
    """Its own keys fill Redis, so that a product finds no room. Or others' keys do, and then a lock finds none."""
    if turn % 3 == 2:
        return Scenario([Poll(10, 20, 30)], faults=[RedisErrors("OOM", at=rng.uniform(0, 9))])
    return _full(rng.randint(1, 3_000), rng.choice(("noeviction", "noeviction", "volatile-lru")))


EXERCISE = Exercise(
    "sizing",
    "13-sizing",
    [
        right(may_refuse=True),
        cached(),
        fresh(),
        heals(may_refuse=True),
        *map(mutex.EXERCISE.promise, ("one-query", "calm-waiters", "lets-go")),
        Promise(
            "lease",
            f"With queries of {P50:g} s at the median and {P99:g} s at the p99, 99.9% of loads keep their lock.",
            examples(
                keeps_its_lock,
                (
                    "Every worker keeps asking for a product whose query takes as long as the slowest in a thousand.",
                    Scenario([Burst(1), Silence(0.01), Poll(0.1, 2.5)], faults=[SlowDatabase(P999, at=0)]),
                ),
            ),
            [
                "A lease as long as the p99 is outlasted by one load in a hundred. How much longer is the p99.9?",
                "The logarithms of the times are normal. The p99 lies 2.33 standard deviations above the median, "
                "and the p99.9 lies 3.09 above it.",
                "That is 0.1 * 10 ** (3.09 / 2.33) seconds. Round it up, and keep it within the 5 s of `heals`.",
            ],
            seeds=1,
            rule=keeps_its_lock,
            spaces=["tails"],
        ),
        Promise(
            "quick",
            f"With {CORES} cores and queries of {WORK * 1000:g} ms, no overload holds a request for {SLOWEST} s.",
            examples(is_quick, ("For 2 s, 600 requests a second miss the cache.", _overload(600))),
            [
                "The pool will not protect this database. How long does a query take while 20 others run beside it?",
                "With n queries on 4 cores, each takes n / 4 * 20 ms. The four workers each get a quarter of that n.",
                "Count the queries that this worker has under way, and raise Unavailable at the limit.",
            ],
            seeds=1,
            rule=is_quick,
            spaces=["overloads"],
        ),
        Promise(
            "busy",
            f"Under that overload, at least {BUSY} misses a second are still answered.",
            busy,
            [
                "The cores can do 200 a second, but only while each of them has a query.",
                "A limit of one on each worker leaves a core idle between one request and the next. Allow a few more.",
            ],
            seeds=1,
        ),
        Promise(
            "fits",
            f"1,000 products fit into a Redis of {MEMORY:,} bytes.",
            fits,
            [
                "A key costs about 100 bytes before its value. What is in each value that need not be?",
                "Every product has the same four fields, so store their values only. A value of up to 28 bytes "
                "takes 48, and one of up to 44 takes 64.",
                "The id is in the key. Store json.dumps([name, price, version]), and make the dict when you read.",
            ],
            seeds=1,
        ),
        Promise(
            "full",
            "When Redis is full and may not evict, requests are still answered.",
            examples(
                answers_when_full, ("Thirty products are asked for, in room for ten.", _full(1_600, "noeviction"))
            ),
            [
                "Which of your commands need memory? The lock is a key too.",
                "Catch redis.exceptions.OutOfMemoryError. If the lock cannot be written, query without it, but within "
                "your limit. If the product cannot be stored, return it all the same.",
            ],
            seeds=1,
            rule=answers_when_full,
            spaces=["full Redis"],
        ),
    ],
    spaces=[
        generators.everyday(query_times=(0.005, 0.05, 0.2), runs=96),
        generators.cancellations(),
        Space("tails", _tail, runs=8, exclusive=True),
        Space("overloads", _overloaded, runs=2, exclusive=True),
        Space("full Redis", _fills_up, runs=12, exclusive=True),
    ],
)
