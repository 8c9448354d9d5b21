"""One request over all workers loads a product, under a lock in Redis. Any lease from 1 to 5 s is right."""

from dataclasses import replace
from functools import partial
from random import Random

from ..checking import Example, Exercise, Promise, Space, at_each_step, generators, kinds, rules
from ..checking.excuses import BESIDE_THE_CACHE, DEATHS, ends_a_query
from ..checking.rules.selections import WAITERS
from ..checking.rules.waiting import abandoned_queries, failed_queries
from ..scenario import Ask, Burst, Phase, Poll, Scenario, Silence, Traffic
from ..scenario.faults import Cancel, DatabaseFails, Fault, Kill, Pause, QueryEnds, QueryStarts, SlowDatabase, SlowLink
from .shared import promises
from .shared.traffic import SLOW_QUERY, waiting

ROOM = 1_000
ONE_REQUEST = Example("Worker 0 is asked for a product.", Scenario([Burst(1, worker=0)]))
LOST_LOADS: list[tuple[str, Fault, QueryEnds | QueryStarts]] = [
    ("Its query fails", DatabaseFails(queries=1), QueryEnds(1, delay=0.03)),
    ("The request is cancelled in mid-query", Cancel(at=QueryStarts(1, delay=0.01)), QueryStarts(1, delay=0.04)),
]
# A late holder that stores the product hides whose lock it frees, so its query fails.
FAILING_THEN_SLOW = [DatabaseFails(at=0, until=6), SlowDatabase(SLOW_QUERY, at=6)]


def _contention(rng: Random, turn: int) -> Scenario:
    """Requests keep coming for one cold product, so there are waiters at every step when its lock changes hands."""
    failing = [DatabaseFails(at=0, seconds=rng.choice((0.3, 1)))] * (turn % 2)
    phases: list[Phase] = [Burst(rng.randint(1, 12)), Traffic(30, 1.5), Silence(1)]
    return Scenario(phases, faults=failing, workers=rng.randint(1, 4), query_time=rng.choice((0.02, 0.05, 0.2)))


_FAULTS = (kinds.CANCELS, kinds.FAILURES, kinds.SLOW_LINKS, kinds.SLOW_LINKS, kinds.KILLS)

EXERCISE = Exercise(
    "mutex",
    "02-mutex",
    [
        *promises.basics_with_waiters(),
        Promise(
            "one-query",
            "A burst on a cold key costs one query over all workers, and all get the product.",
            rule=rules.OneQuery(then=5, longest=SLOW_QUERY, despite=SlowLink),
            in_examples=[promises.OTHERS_ANSWERED],
            examples=[
                Example(
                    "Forty requests for a product that is not cached come at once, on four workers.",
                    Scenario([Burst(40)]),
                ),
                Example(
                    "Requests keep coming for a product that is not cached, and its query takes {0.8:s}.",
                    Scenario([Burst(4), Poll(0.1, 1)], query_time=SLOW_QUERY),
                ),
                # Whichever command is a waiter's last look, one of these runs holds up the next until the load is over.
                at_each_step(
                    Example(
                        "While worker 0 loads the product, worker 1 is asked for it.",
                        Scenario([Burst(1, worker=0), Silence(0.03), Burst(1, worker=1)], query_time=0.25),
                    ),
                    "Worker 1's link to Redis turns slow, by {0.3:s} a command,",
                    partial(SlowLink, out=0.3, worker=1),
                    of=lambda run, step: step.worker == 1 and step.n <= 6,
                ),
                ONE_REQUEST.but(
                    "Requests keep coming while it loads. Its link to Redis turns slow, by {0.2:s} a command.",
                    SlowLink(at=QueryStarts(1), out=0.2, worker=0),
                    phases=[Burst(1, worker=0), Silence(0.03), Poll(0.05, 0.6)],
                ),
            ],
            hints=[
                "Find the second query on the timeline. Did its request take the lock, and what was in the cache "
                "by then? Or did the first holder still believe that it had the lock?",
                "A miss is old news by the time that you hold the lock. And the lock must last until the product "
                f"is stored, which can take {SLOW_QUERY} s.",
                "Loop: GET; if that misses, set(lock, token, nx=True, px=2000); if that fails, sleep. With the "
                "lock, GET again, and only on a second miss query and store. Release after the store.",
            ],
            seeds=2,
        ),
        promises.independent(
            "The late requests want other products than the holder does. What are they waiting for?",
            'Give each product a lock of its own, by putting the id into its name: f"lock:{product_id}".',
        ),
        Promise(
            "calm-waiters",
            "A waiter sends at most {most:rate} Redis commands a second.",
            # While Redis is away, a client may retry at once.
            rule=rules.FewCommands(300, per_second=True, despite=BESIDE_THE_CACHE),
            examples=[waiting(SLOW_QUERY)],
            hints=[
                "A round trip to Redis takes half a millisecond. How often does your loop go round?",
                "Sleep after each failed try for the lock. With two commands a round, await asyncio.sleep(0.05) "
                "makes about 40 a second.",
            ],
        ),
        Promise(
            "lets-go",
            "After a query fails or its request is cancelled, a new request is answered within {within:s}.",
            rule=rules.TakesOver(
                0.5, [failed_queries, abandoned_queries], newcomers=True, despite=(ends_a_query, SlowLink)
            ),
            in_examples=[replace(promises.OTHERS_ANSWERED, within=0.5, may_refuse=False)],
            examples=[
                ONE_REQUEST.but(
                    f"{mishap}. {{0.03:ms}} later, {where} worker is asked for it.", fault, Ask(1, at=at, worker=worker)
                )
                for mishap, fault, at in LOST_LOADS
                for worker, where in ((1, "another"), (0, "the same"))
            ],
            hints=[
                "The new request is waiting for a lock. Who holds it, and will that request ever free it?",
                "There are three ways out of a query: a result, an exception and a cancellation. "
                "`except Exception` does not catch the third.",
                "Put all that you do under the lock into a try, and release in its finally, with the lab's script. "
                "(A GET gives bytes, which never equal a str token.) Keep a waiter's sleep well under 0.5 s.",
            ],
        ),
        Promise(
            "killed-holder",
            "If the loading worker is killed, the other workers' requests are answered within {within:s}.",
            rule=rules.Answered(of=WAITERS, within=6, plus_query=True, after=DEATHS, most_faults=1),
            examples=[at_each_step(waiting(0.05), "It is killed", Kill)],
            hints=[
                "A killed worker runs no finally. What removes its lock, and who loads the product then?",
                "The lock needs a lease from the very command that creates it, since a worker can die between "
                "any two. And a waiter must keep trying for the lock, as well as for the value.",
                "Take it with set(lock, token, nx=True, px=2000), inside the waiters' loop. px is in milliseconds, "
                "and any lease from 1 to 5 s fits.",
            ],
        ),
        Promise(
            "own-lock",
            "A holder that outlived its lease does not free its successor's lock.",
            rule=rules.OneQuery(longest=SLOW_QUERY, others_harmed=True),
            in_examples=[promises.OTHERS_ANSWERED],
            examples=[
                at_each_step(
                    Example(
                        "Worker 0 loads the product while the database is failing. After {6:s} the database is back, "
                        "request 1 starts a query of {0.8:s}, and request 2 comes while that runs.",
                        Scenario(
                            [Burst(1, worker=0), Silence(6), Burst(1, worker=1)],
                            faults=[*FAILING_THEN_SLOW, Ask(1, at=QueryStarts(1, worker=1, delay=0.3), worker=2)],
                        ),
                    ),
                    "Until shortly before request 2, worker 0 is paused. That begins",
                    partial(Pause, until=QueryStarts(1, worker=1, delay=0.1)),
                ),
                # A pause stops a whole worker, so it takes a slow query to give the holder a successor on its own.
                Example(
                    "Request 0's query hangs for just over {6:s} and then fails. Shortly before that, request 1 comes "
                    "to the same worker, and shortly after it, request 2 comes to another.",
                    Scenario(
                        [Burst(1, worker=0), Silence(6), Burst(1, worker=0), Silence(0.4), Burst(1, worker=2)],
                        faults=[*FAILING_THEN_SLOW, SlowDatabase(6.2, at=0, until=1)],
                    ),
                ),
            ],
            hints=[
                "Look at the last command of request 0. Whose lock was in Redis at that moment?",
                "Store a random token in the lock, a new one for each request, and delete the lock only if it "
                "still holds yours. A worker can stand still between a GET and a DEL, so make them one step.",
                "token = uuid.uuid4().hex, as a local variable of get. Release with "
                "await self.redis.eval(RELEASE, 1, lock, token), where RELEASE is the lab's Lua script.",
            ],
        ),
        promises.no_herd(
            "A holder that is killed or cancelled, or whose query fails, is followed by one query and not by a herd.",
            "The waiters all began to wait at about the same time. What do they do when they have waited too long?",
            "A waiter may query only with the lock in its hand. One that runs out of patience can raise, but if "
            "it queries, so do all the others.",
            each=["product"],
        ),
        promises.no_growth(ROOM),
    ],
    spaces=[
        generators.everyday(runs=64),
        Space("contention", _contention, _FAULTS, runs=32, variants=3, most_faults=2),
        generators.many_ids(ROOM),
    ],
    queries_per_ttl=promises.FEWEST_QUERIES,
    for_programs=promises.FOR_PROGRAMS,
)
