"""A mutex whose waiters sleep until Redis tells them that the load is over."""

from random import Random

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial, examples
from ..checking.rules import RECOVERY, Violation, fate
from ..checking.spaces import Space
from ..scenario import Scenario
from ..scenario.faults import Cancel, CommandRuns, DatabaseFails, QueryStarts, SlowLink
from ..scenario.phases import Burst, Phase, Poll, Silence
from ..trace import Request, Trace
from ..trace.problems import plural
from . import mutex
from ._basics import ABSENT, cached, fresh, heals
from ._challenges import LAB, ends_a_query_cleanly, is_settled, queries_for
from ._waiting import SLOW_QUERY, right_for_waiters

MOST_COMMANDS = 15
WAKE, HANDOVER = 0.03, 0.1  # seconds

WAITING = Scenario(mutex.HOLDER_AND_WAITERS, query_time=SLOW_QUERY)
LOADS = f"Worker 0 runs a query of {SLOW_QUERY} s while each of the other three has a request for the product."


def _waiters(trace: Trace, longer_than: float) -> list[Request]:
    """The slow requests that met no fault, and waited for a product that exists."""
    return [
        request
        for request in trace.requests
        if request.latency > longer_than
        and rules.is_calm(trace, request.arrived, request.ended)
        and rules.exists(trace, request.product, request.arrived)
        and is_settled(trace, request.product, request.arrived, request.ended - 1e-6)
    ]


def does_not_poll(trace: Trace) -> Violation | None:
    """A worker's commands are shared out among its requests, since one task may listen for them all."""
    for request in _waiters(trace, 0.1):
        start, end, worker = request.arrived, request.ended, request.worker
        sent = sum(command.worker == worker and start <= command.sent <= end for command in trace.commands)
        company = sum(r.worker == worker and r.arrived <= end and r.ended >= start - 0.1 for r in trace.requests)
        if sent > MOST_COMMANDS * company:
            happened = f"Worker {worker} sent {sent} commands in the {request.latency:.2f} s that request "
            happened += f"{request.number} took" + (f", for {company} requests." if company > 1 else ".")
            loaders = [query.request for query in queries_for(trace, request, start, end)]
            return Violation(f"At most {MOST_COMMANDS} commands for each request.", happened, [*loaders, request])
    return None


def is_woken(trace: Trace) -> Violation | None:
    """Waiters may wake one another in turn, so each of the others adds a few round trips."""
    for request in _waiters(trace, WAKE):
        loads = queries_for(trace, request, request.arrived - WAKE, request.ended)
        late = request.ended - max([request.arrived, *(query.ended for query in loads)])
        if late <= WAKE:
            continue
        same = (r for r in trace.requests if r.product == request.product and r is not request)
        if late > WAKE + 0.003 * sum(r.arrived <= request.ended and r.ended >= request.arrived for r in same):
            expected = f"A waiter has the product within {WAKE * 1000:g} ms of the end of its query."
            happened = f"{fate(request)} For the last {late * 1000:,.0f} ms of that, no query was running."
            return Violation(expected, happened, [*(query.request for query in loads), request])
    return None


def hands_over(trace: Trace) -> Violation | None:
    """Counted from the query's end even if its request left earlier, since a shielded load runs on."""
    for request in (request for request in trace.requests if request.latency > HANDOVER):
        queries = queries_for(trace, request, request.arrived, request.ended)
        for query in queries:
            due = query.ended + HANDOVER
            if request.ended <= due or any(other.asked <= due and other.ended > query.ended for other in queries):
                continue
            faults = rules.faults_during(trace, query.asked - RECOVERY, due)
            if not all(ends_a_query_cleanly(trace, incident) for incident in faults):
                continue
            left_nothing = faults or not rules.exists(trace, query.product, query.asked)
            if left_nothing and is_settled(trace, request.product, query.asked, due):
                expected = f"Within {HANDOVER} s of the end of a query, a waiter has an answer or another query runs."
                return Violation(expected, fate(request), [query.request, request])
    return None


def woken(trial: Trial) -> None:
    examples(is_woken, (LOADS, WAITING))(trial)
    # Whichever command begins the wait, one of these runs holds it up until the holder has spoken.
    for n in range(1, 6):
        trace = trial.play(
            f"Worker 1 is asked for the product 20 ms before worker 0 has loaded it. After {plural(n, 'command')}, "
            "worker 1's next takes 60 ms to reach Redis.",
            Scenario(
                [Burst(1, worker=0), Silence(0.03), Burst(1, worker=1)],
                faults=[SlowLink(at=CommandRuns(n, worker=1), seconds=0.003, out=0.06, worker=1)],
                workers=2,
            ),
        )
        trial.expect_answers(trace.requests[1:], 0.15, beside=[0])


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


_FAULTS = (generators.CANCELS, generators.FAILURES, generators.KILLS)

EXERCISE = Exercise(
    "woken-waiters",
    LAB,
    [
        right_for_waiters(),
        cached(),
        fresh(),
        heals(),
        mutex.EXERCISE.promise("one-query"),
        mutex.EXERCISE.promise("killed-holder"),
        Promise(
            "no-polling",
            f"A request that waits for a query of up to {SLOW_QUERY} s costs at most {MOST_COMMANDS} Redis commands.",
            examples(does_not_poll, (LOADS, WAITING)),
            [
                "The waiter keeps asking whether the load is over. Who knows that first, and how could they say so?",
                "Let the holder PUBLISH on a channel for the product when it is done, and let the waiter sleep until "
                "a message comes. A blocking command such as BLPOP can do the same.",
                "async with self.redis.pubsub() as news: await news.subscribe(channel). Then "
                "await news.get_message(timeout=2) sleeps until a message comes, or gives None after 2 s.",
            ],
            seeds=1,
            rule=does_not_poll,
        ),
        Promise(
            "woken",
            f"A waiter has the product within {WAKE * 1000:g} ms of the end of its query.",
            woken,
            [
                "The holder's message reaches only those who are listening at that moment. When did this waiter begin "
                "to listen? And what did it find when it woke?",
                "Listen first and look afterwards: what happened before you subscribed shows in Redis, and what "
                "happens later comes as a message. The holder stores, releases, and only then publishes.",
                "subscribe() returns before Redis has acted on it. Await the confirmation, which is the first "
                "message, and only then try for the lock.",
            ],
            seeds=1,
            rule=is_woken,
        ),
        Promise(
            "hands-over",
            f"When a load leaves nothing in the cache, a waiter takes over or is answered within {HANDOVER} s.",
            examples(
                hands_over,
                (f"{LOADS} The query fails.", WAITING.but(faults=[DatabaseFails(queries=1)])),
                (f"{LOADS} Its shopper leaves.", WAITING.but(faults=[Cancel(at=QueryStarts(1, delay=0.7))])),
                ("Three requests come at once for an id that does not exist.", Scenario([Burst(3, [ABSENT])])),
            ),
            [
                "The lock was free, and the waiters slept on. On which ways out of the load do you tell them?",
                'Publish in the finally, after the release. The message means "look again", and not "it is there".',
            ],
            seeds=1,
            rule=hands_over,
        ),
    ],
    part=2,
    spaces=[
        generators.everyday(crowd=8, runs=32),
        generators.cancellations(),
        Space("waits", _waits, _FAULTS, runs=36, variants=2, most_faults=2),
    ],
)
