"""A mutex whose waiters sleep until Redis tells them that the load is over."""

from random import Random

from ..checking import Example, Exercise, Promise, Space, generators, kinds, rules
from ..checking.excuses import brief, ends_a_query
from ..checking.rules.waiting import abandoned_queries, absent_ids, failed_queries
from ..scenario import Burst, Cancel, CommandRuns, DatabaseFails, Phase, Poll, QueryStarts, Scenario, Silence, SlowLink
from ..trace.problems import plural
from . import mutex
from .shared.promises import basics_with_waiters
from .shared.traffic import ABSENT, SLOW_QUERY, waiting

WAITING = waiting(SLOW_QUERY)
LATE = Example(
    "Worker 1 is asked for the product {0.02:ms} before worker 0 has loaded it.",
    Scenario([Burst(1, worker=0), Silence(0.03), Burst(1, worker=1)], workers=2),
)


def _late_comers(query_time: float, worker: int, early: float) -> Scenario:
    """Worker 0 loads twenty products. A request for each comes to `worker`, at twenty moments around the loads' end."""
    late = Poll(0.005, 0.005, 20, worker=worker)
    return Scenario([Burst(20, 20, worker=0), Silence(query_time - early), late], query_time=query_time, pool=100)


def _waits(rng: Random, turn: int) -> Scenario:
    query_time = rng.choice((0.05, 0.2, round(rng.uniform(0.5, SLOW_QUERY), 3)))
    if turn % 3 == 0:
        return _late_comers(query_time, rng.randrange(2), rng.choice((0.001, 0.002, 0.004)))
    keys = [rng.choice((1, 1, 1, ABSENT))]
    phases: list[Phase] = [Burst(rng.randint(1, 3), keys), Silence(0.03), Poll(query_time / 3, query_time, keys)]
    return Scenario(phases, workers=rng.randint(1, 6), query_time=query_time)


EXERCISE = Exercise(
    "woken-waiters",
    "14-challenges",
    [
        *basics_with_waiters(),
        *map(mutex.EXERCISE.promise, ("one-query", "killed-holder")),
        Promise(
            "no-polling",
            "A request that waits for a query of up to {0.8:s} costs at most {most} Redis commands.",
            rule=rules.FewCommands(15),
            examples=[WAITING],
            hints=[
                "The waiter keeps asking whether the load is over. Who knows that first, and how could they say so?",
                "Let the holder PUBLISH on a channel for the product when it is done, and let the waiter sleep until "
                "a message comes. A blocking command such as BLPOP can do the same.",
                "async with self.redis.pubsub() as news: await news.subscribe(channel). Then "
                "await news.get_message(timeout=2) sleeps until a message comes, or gives None after 2 s.",
            ],
        ),
        Promise(
            "woken",
            "A waiter has the product within {within:ms} of the end of its query.",
            rule=rules.Woken(0.03, despite=brief(SlowLink, 0.003)),
            examples=[
                WAITING,
                # Whichever command begins the wait, one of these runs holds it up until the holder has spoken.
                *(
                    LATE.but(
                        f"After {plural(n, 'command')}, worker 1's next takes {{0.06:ms}} to reach Redis.",
                        SlowLink(at=CommandRuns(n, worker=1), seconds=0.003, out=0.06, worker=1),
                    )
                    for n in range(1, 6)
                ),
            ],
            hints=[
                "The holder's message reaches only those who are listening at that moment. When did this waiter begin "
                "to listen? And what did it find when it woke?",
                "Listen first and look afterwards: what happened before you subscribed shows in Redis, and what "
                "happens later comes as a message. The holder stores, releases, and only then publishes.",
                "subscribe() returns before Redis has acted on it. Await the confirmation, which is the first "
                "message, and only then try for the lock.",
            ],
        ),
        Promise(
            "hands-over",
            "When a load leaves nothing in the cache, a waiter takes over or is answered within {within:s}.",
            rule=rules.TakesOver(0.1, [failed_queries, abandoned_queries, absent_ids], despite=ends_a_query),
            examples=[
                WAITING.but("The query fails.", DatabaseFails(queries=1)),
                WAITING.but("Its shopper leaves.", Cancel(at=QueryStarts(1, delay=0.7))),
                Example("Three requests come at once for an id that does not exist.", Scenario([Burst(3, [ABSENT])])),
            ],
            hints=[
                "The lock was free, and the waiters slept on. On which ways out of the load do you tell them?",
                'Publish in the finally, after the release. The message means "look again", and not "it is there".',
            ],
        ),
    ],
    part=2,
    spaces=[
        generators.everyday(crowd=8, runs=24),
        Space("waits", _waits, [kinds.CANCELS, kinds.FAILURES, kinds.KILLS], runs=36, variants=2, most_faults=2),
    ],
)
