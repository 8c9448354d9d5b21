"""A lease, a limit and a value that are sized for one shop's tail, cores and memory."""

from random import Random
from statistics import NormalDist

from ..checking import Example, Exercise, Promise, Space, generators, rules
from ..checking.rules.selections import ANSWER_OR_REFUSAL, NO_RIVAL
from ..scenario import Burst, Poll, RedisErrors, Scenario, Silence, SlowDatabase, Traffic
from . import mutex
from .shared.promises import basics
from .shared.traffic import PRODUCTS, misses

P50, P99 = 0.1, 1.0  # of a query on a bad day
P999 = round(P50 * (P99 / P50) ** (NormalDist().inv_cdf(0.999) / NormalDist().inv_cdf(0.99)), 2)
CORES, WORK = 4, 0.02  # of the database, and the seconds of one core that a query needs


def overload(rate: int) -> Example:
    story = f"For {{2:s}}, {{{rate}:rate}} requests a second miss the cache. The database has {CORES} cores."
    shop = Scenario([misses(rate, 2)], products=PRODUCTS, query_time=WORK, db_cores=CORES, pool=200, timeout=1)
    return Example(story, shop, overload=True)


def _overloaded(rng: Random, turn: int) -> Scenario:
    """Every other time Redis is full too, so that no lock can be taken."""
    return overload(rng.choice((250, 400, 600))).scenario.but(faults=[RedisErrors("OOM", at=0)] * (turn % 2))


def _tail(rng: Random, turn: int) -> Scenario:
    return Scenario([Traffic(rng.choice((20, 60)), 4, 8)], query_time=P50, query_p99=P99, workers=rng.randint(1, 4))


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
        *basics(may_refuse=True),
        *map(mutex.EXERCISE.promise, ("one-query", "calm-waiters", "lets-go")),
        Promise(
            "lease",
            "With queries of {0.1:s} at the median and {1:s} at the p99, 99.9% of loads keep their lock.",
            rule=rules.OneQuery(longest=P999, despite=SlowDatabase),
            examples=[
                Example(
                    "Every worker keeps asking for a product whose query takes as long as the slowest in a thousand.",
                    Scenario([Burst(1), Silence(0.01), Poll(0.1, 2.5)], faults=[SlowDatabase(P999, at=0)]),
                )
            ],
            hints=[
                "A lease as long as the p99 is outlasted by one load in a hundred. How much longer is the p99.9?",
                "The logarithms of the times are normal. The p99 lies 2.33 standard deviations above the median, "
                "and the p99.9 lies 3.09 above it.",
                "That is 0.1 * 10 ** (3.09 / 2.33) seconds. Round it up, and keep it within the 5 s of `heals`.",
            ],
            spaces=["tails"],
        ),
        Promise(
            "quick",
            "With 4 cores and queries of {0.02:ms}, no overload holds a request for {within:s}.",
            rule=rules.Answered(of=NO_RIVAL, ending=ANSWER_OR_REFUSAL, within=0.1, despite=RedisErrors),
            examples=[overload(600)],
            hints=[
                "The pool will not protect this database. How long does a query take while 20 others run beside it?",
                "With n queries on 4 cores, each takes n / 4 * 20 ms. The four workers each get a quarter of that n.",
                "Count the queries that this worker has under way, and raise Unavailable at the limit. Three on each "
                "worker make 12 in all, which take 60 ms.",
            ],
            spaces=["overloads"],
        ),
        Promise(
            "busy",
            "Under that overload, at least {rate:rate} misses a second are still answered.",
            rule=rules.Throughput(170),  # of the 200 that the cores can do
            examples=[overload(400)],
            hints=[
                "The cores can do 200 a second, but only while each of them has a query.",
                "A limit of one on each worker leaves a core idle between one request and the next. Allow a few more.",
            ],
            spaces=[],
        ),
        Promise(
            "fits",
            "1,000 products fit into 160,000 bytes of keys and values.",
            rule=rules.Cached(25),
            examples=[
                Example(
                    "Redis has 160,000 bytes for keys and values. 1,000 products are loaded in {10:s}, and all are "
                    "asked for again.",
                    Scenario([Poll(10, 20, 1_000)], maxmemory=160_000, query_time=0.005),
                )
            ],
            hints=[
                "A key costs about 100 bytes before its value. What is in each value that need not be?",
                "Every product has the same four fields, so store their values only. A value of up to 28 bytes "
                "takes 48, and one of up to 44 takes 64.",
                "The id is in the key. Store json.dumps([name, price, version]), and make the dict when you read.",
            ],
            spaces=[],
        ),
        Promise(
            "full",
            "When Redis is full and may not evict, requests are still answered.",
            rule=rules.Answered(may_refuse=True, despite=RedisErrors),
            examples=[Example("Thirty products are asked for, in room for ten.", _full(1_600, "noeviction"))],
            hints=[
                "Which of your commands need memory? The lock is a key too.",
                "Catch redis.exceptions.OutOfMemoryError. If the lock cannot be written, query without it, but within "
                "your limit. If the product cannot be stored, return it all the same.",
            ],
            spaces=["full Redis"],
        ),
    ],
    spaces=[
        generators.everyday(query_times=generators.QUICK_QUERIES, runs=40),
        Space("tails", _tail, runs=8, exclusive=True),
        Space("overloads", _overloaded, runs=2, exclusive=True, fixed=["query_time", "pool"]),
        Space("full Redis", _fills_up, runs=12, exclusive=True),
    ],
)
