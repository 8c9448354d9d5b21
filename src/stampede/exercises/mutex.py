"""One request over all workers loads a product, under a lock in Redis, and the others wait."""

from itertools import pairwise

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial, examples
from ..scenario import Scenario
from ..scenario.faults import (
    Ask,
    Cancel,
    CommandRuns,
    DatabaseFails,
    Fault,
    Kill,
    Pause,
    QueryEnds,
    QueryStarts,
    SlowDatabase,
    SlowLink,
)
from ..scenario.phases import Burst, Phase, Poll, Silence
from ..trace import Trace
from ..trace.problems import plural
from . import _locking
from ._basics import FEWEST_QUERIES, cached, fresh, heals
from ._general import ABANDONING, forgets_ids
from ._locking import COMMANDS_A_SECOND
from ._waiting import SLOW_QUERY, each_command, independent, right_for_waiters

TAKEOVER = 6  # seconds, by which any lease that keeps the promises has run out
ROOM = 1_000
NO_HERD = rules.few_at_once(each_worker=False, under=ABANDONING)

# The head start makes worker 0 the holder. Each other worker has one waiter.
HOLDER_AND_WAITERS: list[Phase] = [Burst(1, worker=0), Silence(0.03), *(Burst(1, worker=n) for n in (1, 2, 3))]


def one_query(trial: Trial) -> None:
    def play(story: str, scenario: Scenario) -> None:
        trace = trial.play(story, scenario)
        loaders = [query.request for query in trace.queries]
        happened = f"{len(trace.requests)} requests made {plural(len(loaders), 'query')}."
        trial.expect(len(loaders) <= 1, "One query over all workers.", happened, loaders[:4])
        trial.expect_answers(trace.requests, beside=loaders)

    play("Forty requests for a product that is not cached come at once, on four workers.", Scenario([Burst(40)]))
    play(
        f"Requests keep coming for a product that is not cached, and its query takes {SLOW_QUERY} s.",
        Scenario([Burst(4), Poll(0.1, 1)], query_time=SLOW_QUERY),
    )
    # Whichever command is a waiter's last look, one of these runs holds up the next until the load is over.
    for n in range(1, 7):
        play(
            f"While worker 0 loads the product, worker 1 is asked for it. After {plural(n, 'command')}, worker 1's "
            "link to Redis turns slow, by 0.3 s a command.",
            Scenario(
                [Burst(1, worker=0), Silence(0.03), Burst(1, worker=1)],
                faults=[SlowLink(at=CommandRuns(n, worker=1), out=0.3, worker=1)],
                query_time=0.25,
            ),
        )
    play(
        "Requests keep coming while worker 0 loads the product. Its link to Redis turns slow, by 0.2 s a command.",
        Scenario(
            [Burst(1, worker=0), Silence(0.03), Poll(0.05, 0.6)],
            faults=[SlowLink(at=QueryStarts(1), out=0.2, worker=0)],
        ),
    )


def killed_holder(trial: Trial) -> None:
    story = "One worker loads the product while each of the other three has a request for it."
    scenario = Scenario(HOLDER_AND_WAITERS)
    probe = trial.play(story, scenario)
    trial.expect_answers(probe.requests)
    holder = probe.queries[0].worker if probe.queries else 0
    for when, moment in [("in the middle of its query", QueryStarts(1, delay=0.04)), *each_command(probe, holder)]:
        trace = trial.play(f"{story} It is killed {when}.", scenario.but(faults=[Kill(at=moment, worker=holder)]))
        others = [request for request in trace.requests if request.worker != holder]
        trial.expect_answers(others, TAKEOVER, beside=[r for r in trace.requests if r.worker == holder])


def lets_go(trial: Trial) -> None:
    mishaps: list[tuple[str, Fault, QueryEnds | QueryStarts]] = [
        ("A request's query fails", DatabaseFails(queries=1), QueryEnds(1, delay=0.03)),
        ("A request is cancelled mid-query", Cancel(at=QueryStarts(1, delay=0.01)), QueryStarts(1, delay=0.04)),
    ]
    for mishap, fault, afterwards in mishaps:
        for worker, where in ((1, "another"), (0, "the same")):
            trace = trial.play(
                f"{mishap}. 30 ms later, {where} worker is asked for the product.",
                Scenario([Burst(1, worker=0)], faults=[fault, Ask(1, at=afterwards, worker=worker)]),
            )
            trial.expect_answers(trace.requests[-1:], 0.5, beside=[0])


def own_lock(trial: Trial) -> None:
    """A late holder that stores the product hides whose lock it frees, so here its query fails."""
    outage = DatabaseFails(at=0, until=TAKEOVER)
    slow = SlowDatabase(SLOW_QUERY, at=TAKEOVER)
    probe = trial.play("A request's query fails.", Scenario([Burst(1, worker=0)], faults=[outage]))
    for when, moment in [("as its query starts", QueryStarts(1, worker=0)), *each_command(probe, 0)]:
        pause = Pause(at=moment, until=QueryStarts(1, worker=1, delay=0.1))
        third = Ask(1, at=QueryStarts(1, worker=1, delay=0.3), worker=2)
        trace = trial.play(
            f"Worker 0 loads the product while the database is failing, and is paused {when}. After {TAKEOVER} s "
            f"the database is back, and request 1 starts a query of {SLOW_QUERY} s. Worker 0 wakes, and then "
            "request 2 comes.",
            Scenario([Burst(1, worker=0), Silence(TAKEOVER), Burst(1, worker=1)], faults=[outage, slow, pause, third]),
        )
        _expect_successor_alone(trial, trace)
        trial.expect_answers(trace.requests[1:], beside=[0])

    # A pause stops a whole worker, so it takes a slow query to give the holder a successor on its own.
    trace = trial.play(
        f"Request 0's query hangs for just over {TAKEOVER} s and then fails. Shortly before that, request 1 comes "
        "to the same worker, and shortly after it, request 2 comes to another.",
        Scenario(
            [Burst(1, worker=0), Silence(TAKEOVER), Burst(1, worker=0), Silence(0.4), Burst(1, worker=2)],
            faults=[outage, SlowDatabase(TAKEOVER + 0.2, at=0, until=1), slow],
        ),
    )
    _expect_successor_alone(trial, trace)


def _expect_successor_alone(trial: Trial, trace: Trace) -> None:
    """The late holder's own queries are left out: it cannot know that its lease is over."""
    for successor, intruder in pairwise(query for query in trace.queries if query.request in (1, 2)):
        trial.expect(
            intruder.asked >= successor.ended,
            f"Request {successor.request} keeps the lock while its query runs, so request 2 waits.",
            f"Request {intruder.request} started a query {intruder.asked - successor.asked:.1f} s into that of "
            f"request {successor.request}, so no lock was holding it back.",
            [0, 1, 2],
        )


def calm_waiters(trial: Trial) -> None:
    trace = trial.play(
        f"One worker runs a query of {SLOW_QUERY} s while each of the other three has a request for the product.",
        Scenario(HOLDER_AND_WAITERS, query_time=SLOW_QUERY),
    )
    trial.expect_answers(trace.requests)
    for waiter in trace.requests[1:]:
        sent = sum(command.worker == waiter.worker for command in trace.between(waiter.arrived, waiter.ended).commands)
        trial.expect(
            sent <= COMMANDS_A_SECOND * max(waiter.latency, SLOW_QUERY),
            f"At most {COMMANDS_A_SECOND} Redis commands for each second of waiting.",
            f"Request {waiter.number} sent {sent:,} commands in {waiter.latency:.2f} s.",
            [0, waiter],
        )


EXERCISE = Exercise(
    "mutex",
    "02-mutex",
    [
        right_for_waiters(),
        cached(),
        fresh(),
        heals(),
        Promise(
            "one-query",
            "A burst on a cold key costs one query over all workers, and all get the product.",
            one_query,
            [
                "Find the second query on the timeline. Did its request take the lock, and what was in the cache "
                "by then? Or did the first holder still believe that it had the lock?",
                "A miss is old news by the time that you hold the lock. And the lock must last until the product "
                f"is stored, which can take {SLOW_QUERY} s.",
                "Loop: GET; if that misses, set(lock, token, nx=True, px=2000); if that fails, sleep. With the "
                "lock, GET again, and only on a second miss query and store. Release after the store.",
            ],
            rule=rules.all_of(rules.few_at_once(each_worker=False, under=()), _locking.looks_again),
        ),
        independent(
            "The late requests want other products than the holder does. What are they waiting for?",
            'Give each product a lock of its own, by putting the id into its name: f"lock:{product_id}".',
        ),
        Promise(
            "calm-waiters",
            f"A waiter sends at most {COMMANDS_A_SECOND} Redis commands a second.",
            calm_waiters,
            [
                "A round trip to Redis takes half a millisecond. How often does your loop go round?",
                "Sleep after each failed try for the lock. With two commands a round, await asyncio.sleep(0.05) "
                "makes about 40 a second.",
            ],
            seeds=1,
            rule=_locking.waits_calmly,
        ),
        Promise(
            "lets-go",
            "After a query fails or its request is cancelled, a new request is answered within 0.5 s.",
            lets_go,
            [
                "The new request is waiting for a lock. Who holds it, and will that request ever free it?",
                "There are three ways out of a query: a result, an exception and a cancellation. "
                "`except Exception` does not catch the third.",
                "Put all that you do under the lock into a try, and release in its finally, with the lab's script. "
                "(A GET gives bytes, which never equal a str token.) Keep a waiter's sleep well under 0.5 s.",
            ],
            seeds=1,
            rule=_locking.lets_go,
        ),
        Promise(
            "killed-holder",
            f"If the loading worker is killed, the other workers' requests are answered within {TAKEOVER} s.",
            killed_holder,
            [
                "A killed worker runs no finally. What removes its lock, and who loads the product then?",
                "The lock needs a lease from the very command that creates it, since a worker can die between "
                "any two. And a waiter must keep trying for the lock, as well as for the value.",
                "Take it with set(lock, token, nx=True, px=2000), inside the waiters' loop. px is in milliseconds, "
                "and any lease from 1 to 5 s fits.",
            ],
            seeds=1,
            rule=_locking.takes_over,
        ),
        Promise(
            "own-lock",
            "A holder that outlived its lease does not free its successor's lock.",
            own_lock,
            [
                "Look at the last command of request 0. Whose lock was in Redis at that moment?",
                "Store a random token in the lock, a new one for each request, and delete the lock only if it "
                "still holds yours. A worker can stand still between a GET and a DEL, so make them one step.",
                "token = uuid.uuid4().hex, as a local variable of get. Release with "
                "await self.redis.eval(RELEASE, 1, lock, token), where RELEASE is the lab's Lua script.",
            ],
            seeds=1,
            rule=_locking.keeps_its_lock,
        ),
        Promise(
            "no-herd",
            "A holder that is killed or cancelled, or whose query fails, is followed by one query and not by a herd.",
            examples(
                NO_HERD,
                (
                    "Forty requests come at once for a product that is not cached. The worker that loads it is killed.",
                    Scenario([Burst(40)], faults=[Kill(at=QueryStarts(1))]),
                ),
            ),
            [
                "The waiters all began to wait at about the same time. What do they do when they have waited too long?",
                "A waiter may query only with the lock in its hand. One that runs out of patience can raise, but if "
                "it queries, so do all the others.",
            ],
            seeds=1,
            rule=NO_HERD,
        ),
        forgets_ids(ROOM),
    ],
    spaces=[generators.everyday(runs=160), _locking.CONTENTION, generators.cancellations(), generators.many_ids(ROOM)],
    queries_per_ttl=FEWEST_QUERIES,
)
