"""A blocking service shares its loads, and never lets the database take all of a worker's threads."""

from dataclasses import replace
from random import Random

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial, examples
from ..checking.rules import Violation, fate
from ..checking.spaces import Space
from ..scenario import Scenario
from ..scenario.faults import DatabaseFails, Fault, SlowDatabase, SlowLink
from ..scenario.keys import Mix
from ..scenario.phases import Burst, Phase, Poll, Silence, Traffic
from ..trace import Trace
from ..trace.problems import plural
from . import _flights
from ._basics import cached, fresh, heals, right
from ._general import forgets_ids, own_copy
from ._hits import due_hits

THREADS = 8
WAITERS = 3  # that a worker must have room for, beside the request that loads
AT_ONCE = 0.1  # seconds
ROOM = 1_000
LAMP = 2
ONE_EACH = rules.all_of(rules.few_at_once(each_worker=True, under=()), _flights.no_late_query)


def _shop(*phases: Phase, faults: tuple[Fault, ...] = (), workers: int = 1, query_time: float = 0.05) -> Scenario:
    return Scenario(phases, faults=faults, workers=workers, threads=THREADS, query_time=query_time)


def _with_threads(space: Space) -> Space:
    return replace(space, draw=lambda rng, turn: space.draw(rng, turn).but(threads=THREADS))


def blocks(trial: Trial) -> None:
    trace = trial.play(
        "Two products are asked for at once, on a worker that has one thread.", _shop(Burst(2, 2)).but(threads=1)
    )
    expected = "The second request waits for the thread."
    trial.expect(trace.peak_queries == 1, expected, "Both were served at once, as an `async def get` does.", [0, 1])


def spare_threads(trace: Trace) -> Violation | None:
    slow = (request for request in trace.requests if request.latency > AT_ONCE or request.outcome == "refused")
    for request, load in due_hits(trace, slow, 25):
        earlier = (r for r in trace.requests if r.worker == request.worker and r.number < request.number)
        busy = [r for r in earlier if r.ended > request.arrived]
        happened = f"{fate(request)} Its worker had {plural(len(busy), 'other request')} when it came."
        return Violation(
            f"A cached product is served within {AT_ONCE} s.", happened, [load.request, *busy[:4], request]
        )
    return None


def shares(trace: Trace) -> Violation | None:
    """A thread whose shopper has left is still busy, so requests count only while there has been no fault."""
    for request in trace.requests:
        calm = rules.is_calm(trace, request.arrived, request.ended)
        if request.outcome in ("refused", "failed", "timed out") and calm:
            own = (r for r in trace.requests if r.worker == request.worker and r is not request)
            others = [r for r in own if r.arrived <= request.ended and r.ended >= request.arrived]
            if len(others) <= WAITERS:
                expected = f"A request is answered unless its worker has more than {WAITERS} others."
                happened = f"{fate(request)} Its worker had {len(others) or 'no other'}."
                return Violation(expected, happened, [*others, request])
    return None


def wakes_waiters(trace: Trace) -> Violation | None:
    for query in (query for query in trace.queries if query.failed):
        later = [q for q in trace.queries if (q.worker, q.product) == (query.worker, query.product)]
        for request in trace.requests:
            waits = request.arrived < query.ended and request.ended > query.ended + AT_ONCE
            if waits and (request.worker, request.product) == (query.worker, query.product):
                retried = any(query.ended <= other.asked <= query.ended + AT_ONCE for other in later)
                others = rules.faults_during(trace, request.arrived - rules.RECOVERY, request.ended)
                if not retried and all(isinstance(incident.fault, DatabaseFails) for incident in others):
                    expected = f"Within {AT_ONCE} s of a failed query, its waiters have ended or a new query has begun."
                    return Violation(expected, fate(request), [query.request, request])
    return None


def _crowd_beside_the_lamp(others: range) -> list[Phase]:
    return [Burst(1, [LAMP]), Silence(1), Traffic(60, 1.5, Mix([(1, [LAMP]), (2, others)]))]


def _slow_spell(rng: Random, turn: int) -> Scenario:
    """The lamp is cached. Then the database turns slow under a crowd, and later come a few requests together."""
    crowd = _crowd_beside_the_lamp(range(10, 10 + (1, 3, 200)[turn % 3]))
    slow = SlowDatabase(rng.choice((0.3, 0.8, 3)), at=0.9, seconds=2)
    return _shop(*crowd, Silence(24), Burst(WAITERS + 1, [500]), faults=(slow,))


_UNKNOWN_IDS: list[Phase] = [Burst(4, [-1, -2]), Silence(1)]
_SLOW = (SlowDatabase(0.8, at=0.9),)
_LATE_REPLY = (SlowLink(at=0, seconds=0.001, back=0.3),)
_FAULTS = (generators.FAILURES, generators.FAILURES, generators.CANCELS)

EXERCISE = Exercise(
    "threads",
    "12-threads",
    [
        right(may_refuse=True, threads=THREADS),
        cached(threads=THREADS),
        fresh(threads=THREADS),
        heals(may_refuse=True, threads=THREADS),
        Promise(
            "blocking",
            "Each request holds a thread from its start to its end.",
            blocks,
            ["This is the one lab that asks for a style.", "Write `def get`, with no async and no await."],
            seeds=1,
        ),
        Promise(
            "one-per-worker",
            "A cold key costs at most one query per worker, even when a miss comes back late.",
            examples(
                ONE_EACH,
                ("Forty requests come at once for a product that is not cached.", _shop(Burst(40), workers=4)),
                (
                    "The reply to request 0's first command takes 0.3 s. Meanwhile request 1 loads the product.",
                    _shop(Burst(1), Silence(0.005), Burst(1), faults=_LATE_REPLY),
                ),
            ),
            [
                "How does a thread that has missed find out that another is loading, or has just loaded?",
                "Keep a table of flights by product, and look it up and add to it under one lock. Let the thread "
                "that added the flight look in the cache again before it queries.",
            ],
            seeds=1,
            rule=ONE_EACH,
        ),
        Promise(
            "shares",
            f"A request is answered unless its worker has more than {WAITERS} others.",
            examples(
                shares,
                ("Four requests come to one worker for one product.", _shop(Burst(WAITERS + 1), query_time=0.8)),
                ("Four requests come to one worker for four products.", _shop(Burst(4, 4), query_time=0.8)),
                (
                    "For 8 s, four requests at a time come to one worker, for ids that do not exist.",
                    _shop(*_UNKNOWN_IDS * 8),
                ),
            ),
            [
                "How many threads do you let wait for the database, and does each give its permit back?",
                "Allow at least four, and release the permit in a `finally`.",
            ],
            seeds=1,
            rule=shares,
        ),
        Promise(
            "spare-threads",
            f"With {THREADS} threads, a cached product is served within {AT_ONCE} s, however slow the database is.",
            examples(
                spare_threads,
                (
                    "The lamp is cached. Then queries take 0.8 s, while it and one other product are asked for.",
                    _shop(*_crowd_beside_the_lamp(range(1, 2)), faults=_SLOW),
                ),
                (
                    "The lamp is cached. Then queries take 0.8 s, while it and many other products are asked for.",
                    _shop(*_crowd_beside_the_lamp(range(10, 200)), faults=_SLOW),
                ),
            ),
            [
                "What are the worker's eight threads doing when this request comes? A waiter holds one too.",
                "Count every thread that has missed, whether it loads or waits, and refuse a miss that would take "
                "the last few. A request that hits needs no permit.",
                "Use threading.Semaphore(6). If acquire(blocking=False) is false, raise Unavailable.",
            ],
            seeds=1,
            rule=spare_threads,
        ),
        Promise(
            "wakes-waiters",
            f"When a query fails, its waiters end or try again within {AT_ONCE} s.",
            examples(
                wakes_waiters,
                ("Three requests wait for a query that fails.", _shop(Poll(0.01, 0.03), faults=(DatabaseFails(at=0),))),
            ),
            [
                "Nothing can cancel a thread that waits for an event. Who sets it when the query raises?",
                "Set the event in a `finally`, and keep the exception in the flight for the waiters to raise.",
            ],
            seeds=1,
            rule=wakes_waiters,
        ),
        own_copy(),
        forgets_ids(ROOM, 50),
    ],
    spaces=[
        _with_threads(generators.everyday(query_times=(0.005, 0.05, 0.2), runs=64)),
        Space("slow spells", _slow_spell, _FAULTS, runs=18, variants=2, most_faults=2, ending=24),
        _with_threads(replace(generators.edited(), runs=12)),
        _with_threads(generators.many_ids(ROOM, 50)),
    ],
)
