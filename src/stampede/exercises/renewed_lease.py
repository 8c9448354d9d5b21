"""A lock with a short lease, which its holder renews for as long as its query runs, and no longer."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from ..checking import Example, Exercise, History, Promise, Space, generators, kinds, rules
from ..checking.excuses import DEATHS, brief, slow_queries
from ..checking.history import overlapping
from ..checking.rules.waiting import hung_queries, kills
from ..scenario import Burst, Phase, Poll, Scenario, Silence
from ..scenario.faults import Cancel, DatabaseFails, Kill, Pause, QueryStarts, RedisRefuses, SlowDatabase
from ..trace import Incident
from . import mutex
from .shared.promises import OTHERS_ANSWERED, basics_with_waiters
from .shared.traffic import waiting

LONG_QUERY, TAKEOVER, HUNG, BLIP = 5, 2, 8, 0.1  # seconds
FROM_THE_MUTEX = ("one-query", "calm-waiters", "lets-go")  # their rules expect queries that fit into any lease

CROWD = waiting(LONG_QUERY, timeout=60)
ONE_REQUEST = Example("One request loads a product.", Scenario([Burst(1), Silence(12)], query_time=1.2))


def is_a_blip(run: History, incident: Incident) -> bool:
    """A short refusal in the middle of a query."""
    is_short = run.is_of(incident, brief(RedisRefuses, BLIP))
    return is_short and bool(overlapping(run.queries, incident.start, incident.start - 1e-6))


def at_a_renewal(run: History) -> Iterator[Example]:
    sent = [
        c.sent for c in run.trace.commands for q in run.queries[:1] if c.worker == 0 and q.asked + 0.06 < c.sent < 4
    ]
    for time in sent[:2] or [1.0]:
        blip = RedisRefuses(at=round(time - BLIP / 2, 3), seconds=BLIP, worker=0)
        yield CROWD.but(f"At {{{blip.at}:s}}, Redis refuses worker 0 for {{{BLIP}:s}}.", blip)


def _long_loads(rng: Random, turn: int) -> Scenario:
    """A few requests for one product, spread over its slow load. They are patient, or they would end it themselves."""
    query_time = rng.choice((1.2, 2.5, LONG_QUERY))
    phases: list[Phase] = [Burst(rng.randint(1, 2)), Silence(rng.choice((0.03, 0.7))), Poll(query_time / 2, query_time)]
    failing = [DatabaseFails(at=0, queries=1)] * (turn % 3 == 2)
    return Scenario(
        [*phases, Silence(40)], faults=failing, workers=rng.randint(2, 3), query_time=query_time, timeout=60
    )


_BLIPS = replace(kinds.REFUSALS, extremes=[RedisRefuses(seconds=BLIP, worker=0)], others=())
_FAULTS = (_BLIPS, kinds.CANCELS, kinds.KILLS, kinds.RESTARTS, kinds.PAUSES, kinds.HUNG_QUERIES)

EXERCISE = Exercise(
    "renewed-lease",
    "14-challenges",
    [
        *basics_with_waiters(),
        *(replace(mutex.EXERCISE.promise(name), spaces=["everyday"]) for name in FROM_THE_MUTEX),
        Promise(
            "long-query",
            "A query of up to {longest:s} is the only one for its product, over all workers.",
            rule=rules.OneQuery(longest=LONG_QUERY, despite=slow_queries(LONG_QUERY)),
            examples=[CROWD],
            hints=[
                "The lease ran out while the holder was awaiting its query. Who else could have extended it?",
                "Start a task when you get the lock. It sleeps for a part of the lease, sets the lease afresh, and "
                "goes round again.",
                "renewer = asyncio.create_task(self.renew(lock, token)). With a lease of 1 s, it sleeps for 0.25 s and "
                "then runs a script that calls PEXPIRE if the lock still holds your token.",
            ],
        ),
        Promise(
            "quick-takeover",
            "If the loading worker is killed, another starts a query within {within:s}.",
            rule=rules.TakesOver(TAKEOVER, [kills], after=DEATHS, most_faults=1, despite=slow_queries(LONG_QUERY)),
            examples=[CROWD.but(f"It is killed after {{{at}:s}}.", Kill(at=at, worker=0)) for at in (0.04, 3.1)],
            hints=[
                "A dead worker renews nothing. How much of its lease was left when it died?",
                "Take a lease of about 1 s. A renewal sets it back to 1 s, and does not add to what is left.",
            ],
        ),
        Promise(
            "missed-renewal",
            "A holder that Redis refuses for {0.1:s} keeps its lock.",
            rule=rules.OneQuery(longest=LONG_QUERY, after=is_a_blip, most_faults=1, despite=slow_queries(LONG_QUERY)),
            examples=[replace(CROWD, then=at_a_renewal)],
            hints=[
                "One renewal raised. What became of the task that sent it? And when would the next have been due?",
                "Catch RedisError inside the loop, and renew at least three times in each lease, so that one can fail.",
            ],
        ),
        Promise(
            "own-lock",
            "A holder that lost its lease neither takes nor frees its successor's lock.",
            rule=rules.OneQuery(longest=LONG_QUERY, others_harmed=True),
            examples=[
                Example(
                    "Worker 0 is paused for {3:s} in a query of {4:s}, which then fails. Meanwhile request 1 takes "
                    "over on worker 1, and request 2 comes to worker 2.",
                    Scenario(
                        [Burst(1, worker=0), Silence(0.5), Burst(1, worker=1), Silence(3), Burst(1, worker=2)],
                        faults=[DatabaseFails(queries=1), Pause(at=0.2, seconds=3, worker=0)],
                        query_time=4,
                        timeout=60,
                    ),
                )
            ],
            hints=[
                "Worker 0 woke up and carried on as if the lock were still its own. Which of its commands did harm?",
                "Renew as you release: in a script that first compares the token. A plain SET puts your token over "
                "your successor's.",
            ],
        ),
        Promise(
            "hung-query",
            "A query that hangs holds up its product for at most {8:s}.",
            rule=rules.TakesOver(TAKEOVER, [hung_queries(HUNG - TAKEOVER)], despite=SlowDatabase),
            in_examples=[OTHERS_ANSWERED],
            examples=[
                Example(
                    "Worker 0's query hangs. Each of the other three has a request for the product, and waits up to "
                    "{60:s}.",
                    CROWD.scenario.but(query_time=0.05, faults=[SlowDatabase(600, at=0, seconds=1)]),
                )
            ],
            hints=[
                "The holder is alive, so it renews. What would make it stop?",
                f"Give the load a deadline between {LONG_QUERY} and {HUNG} s, with asyncio.timeout, or count the "
                "renewals and let the lease run out.",
            ],
        ),
        Promise(
            "goes-quiet",
            "From {6:s} after the last request, query and fault, no worker sends a command.",
            rule=rules.GoesQuiet(),
            examples=[
                ONE_REQUEST,
                ONE_REQUEST.but("Its query fails.", DatabaseFails(queries=1)),
                ONE_REQUEST.but("Its shopper leaves in mid-query.", Cancel(at=QueryStarts(1, delay=0.5))),
            ],
            hints=[
                "A task does not end with the request that made it. Who stops the one that renews?",
                "Cancel it in the finally that releases the lock, and do that first, since the release can raise.",
            ],
        ),
    ],
    spaces=[
        generators.everyday(crowd=8, runs=24),
        Space("long loads", _long_loads, _FAULTS, runs=24, variants=5, most_faults=2, ending=30),
    ],
)
