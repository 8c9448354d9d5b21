"""A blocking service shares its loads, and never lets the database take all of a worker's threads."""

from dataclasses import dataclass, replace
from functools import partial
from random import Random

from ..checking import Example, Exercise, History, Promise, Space, generators, rules
from ..checking.excuses import BESIDE_THE_CACHE
from ..checking.rules import Violation, selections
from ..checking.rules.database import Level
from ..checking.rules.waiting import failed_queries
from ..scenario import Burst, Mix, Phase, Poll, Scenario, Silence, Traffic
from ..scenario.faults import Ask, DatabaseFails, QueryEnds, SlowDatabase, SlowLink
from .shared.promises import basics, no_growth, one_per_worker, own_copy

THREADS = 8
WAITERS = 3  # that a worker must have room for, beside the request that loads
ROOM = 1_000
LAMP = 2

_shop = partial(Scenario, workers=1, threads=THREADS)


@dataclass(frozen=True)
class Blocks(rules.AtOnce):
    def explain(self, run: History, level: Level) -> Violation:
        return Violation(
            "The second request waits for the thread.", "Both were served at once, as an `async def get` does.", [0, 1]
        )


def _with_threads(space: Space) -> Space:
    return replace(space, draw=lambda rng, turn: space.draw(rng, turn).but(threads=THREADS))


def _crowd_beside_the_lamp(others: range) -> list[Phase]:
    return [Burst(1, [LAMP]), Silence(1), Traffic(60, 1.5, Mix([(1, [LAMP]), (2, others)]))]


def _meetings(rng: Random, turn: int) -> Scenario:
    """A few threads at a time meet on one worker: at a cold key, as its query ends, and as the product ages."""
    keys, phases = rng.choice(([1], [1], [1], [1, 2], [-1])), list[Phase]()
    for crowd in (2, WAITERS + 1) * 3:
        phases += [Burst(crowd, keys), Silence(rng.choice((0.3, 3, 12))), Burst(2, keys), Silence(40)]
    latecomers = [Ask(keys[0], at=QueryEnds(n)) for n in (1, 3, 5) for _ in range(2)]
    return _shop(phases, faults=latecomers, shuffle=True)


EXERCISE = Exercise(
    "threads",
    "12-threads",
    [
        *basics(may_refuse=True, threads=THREADS),
        Promise(
            "blocking",
            "Each request holds a thread from its start to its end.",
            rule=Blocks(1),
            examples=[
                Example(
                    "Two products are asked for at once, on a worker that has one thread.",
                    _shop([Burst(2, 2)], threads=1),
                )
            ],
            hints=["This is the one lab that asks for a style.", "Write `def get`, with no async and no await."],
            spaces=[],
        ),
        one_per_worker(
            examples=[
                Example("Forty requests come at once for a product that is not cached.", _shop([Burst(40)], workers=4)),
                Example(
                    "The reply to request 0's first command takes {0.3:s}. Meanwhile request 1 loads the product.",
                    _shop([Poll(0.005, 0.01)], faults=[SlowLink(at=0, seconds=0.001, back=0.3)]),
                ),
            ],
            hints=[
                "How does a thread that has missed find out that another is loading, or has just loaded? And what "
                "if it is interrupted just after it has looked?",
                "Keep a table of flights by product, and look it up and add to it under one lock. Let the thread "
                "that added the flight look in the cache again before it queries.",
            ],
        ),
        Promise(
            "shares",
            f"A request is answered unless its worker has more than {WAITERS} others.",
            rule=rules.Answered(of=selections.with_few_others(WAITERS)),
            examples=[
                Example("Four requests come to one worker for one product.", _shop([Burst(4)], query_time=0.8)),
                Example("Four requests come to one worker for four products.", _shop([Burst(4, 4)], query_time=0.8)),
                Example(
                    "For {8:s}, four requests at a time come to one worker, for ids that do not exist.",
                    _shop([Burst(4, [-1, -2]), Silence(1)] * 8),
                ),
            ],
            hints=[
                "How many threads do you let wait for the database, and does each give its permit back?",
                "Allow at least four, and release the permit in a `finally`. If you keep a count of your own, read "
                "and change it only under a lock.",
            ],
        ),
        Promise(
            "spare-threads",
            f"With {THREADS} threads, a cached product is served within {{within:s}}, however slow the database is.",
            rule=rules.Answered(of=selections.cached(25), within=0.1, despite=BESIDE_THE_CACHE),
            examples=[
                Example(
                    f"The lamp is cached. Then queries take {{0.8:s}}, while it and {words} are asked for.",
                    _shop(_crowd_beside_the_lamp(others), faults=[SlowDatabase(0.8, at=0.9)]),
                )
                for words, others in (("one other product", range(1, 2)), ("many other products", range(10, 200)))
            ],
            hints=[
                "What are the worker's eight threads doing when this request comes? A waiter holds one too.",
                "Count every thread that has missed, whether it loads or waits, and refuse a miss that would take "
                "the last few. A request that hits needs no permit.",
                "Use threading.Semaphore(6). If acquire(blocking=False) is false, raise Unavailable.",
            ],
        ),
        Promise(
            "wakes-waiters",
            "When a query fails, its waiters end or try again within {within:s}.",
            rule=rules.TakesOver(0.1, [failed_queries], each_worker=True, despite=DatabaseFails),
            examples=[
                Example(
                    "Three requests wait for a query that fails.",
                    _shop([Poll(0.01, 0.03)], faults=[DatabaseFails(at=0)]),
                )
            ],
            hints=[
                "Nothing can cancel a thread that waits for an event. Who sets it when the query raises?",
                "Set the event in a `finally`, and keep the exception in the flight for the waiters to raise.",
            ],
        ),
        own_copy(),
        no_growth(ROOM, 50),
    ],
    spaces=[
        Space("meetings", _meetings, runs=48),
        _with_threads(generators.everyday(query_times=generators.QUICK_QUERIES, runs=32)),
        _with_threads(generators.edited(runs=12)),
        _with_threads(generators.many_ids(ROOM, 50)),
    ],
)
