"""A lock with a short lease, which its holder renews for as long as its query runs, and no longer."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from random import Random

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial, examples
from ..checking.rules import RECOVERY, Rule, Violation, fate
from ..checking.spaces import FaultKind, Moment, Space
from ..scenario import Scenario
from ..scenario.faults import (
    Cancel,
    DatabaseFails,
    Fault,
    Kill,
    Pause,
    QueryStarts,
    RedisFault,
    RedisRefuses,
    Restart,
    SlowDatabase,
)
from ..scenario.phases import Burst, Phase, Poll, Silence
from ..trace import Incident, Query, Trace
from . import mutex
from ._basics import cached, fresh, heals
from ._challenges import LAB, awaited_until, is_settled, queries_for
from ._waiting import right_for_waiters

# All in seconds.
LONG_QUERY = 5
TAKEOVER = 2
HUNG = 8
BLIP = 0.1

FROM_THE_MUTEX = ("one-query", "calm-waiters", "lets-go")  # their rules expect queries that fit into any lease
CROWD = Scenario(mutex.HOLDER_AND_WAITERS, query_time=LONG_QUERY, timeout=60)
LOADS = f"Worker 0 runs a query of {LONG_QUERY} s while each of the other three has a request for the product."


def _faults(trace: Trace, start: float, end: float) -> list[Incident]:
    """Those that may still be felt at `start`, or come before `end`. A query that is merely long is none."""
    found = rules.faults_during(trace, start - RECOVERY, end)
    return [i for i in found if not (isinstance(i.fault, SlowDatabase) and i.fault.query_time <= LONG_QUERY)]


def _alone(applies: Callable[[list[Incident], Query, Query], bool]) -> Rule:
    """No query begins while another is awaited, if `applies` says so of the recent faults and the two queries."""

    def rule(trace: Trace) -> Violation | None:
        for product, queries in rules.by_product(trace.queries).items():
            for first, second in combinations(queries, 2):
                if (
                    second.asked < awaited_until(trace, first)
                    and first.ended - first.asked <= LONG_QUERY + 1e-3
                    and applies(_faults(trace, first.asked, second.asked), first, second)
                    and is_settled(trace, product, first.asked, second.asked)
                ):
                    return Violation(
                        f"Request {first.request} keeps the lock while its query runs.",
                        f"Request {second.request} started a query {second.asked - first.asked:.2f} s into that of "
                        f"request {first.request}, so no lock was holding it back.",
                        [query.request for query in queries if query.asked <= second.asked][-4:],
                    )
        return None

    return rule


def _one_blip(faults: list[Incident], first: Query, second: Query) -> bool:
    blips = [i for i in faults if isinstance(i.fault, RedisRefuses) and i.end - i.start <= BLIP + 1e-6]
    return len(faults) == len(blips) == 1 and blips[0].start > first.asked


def _others_harmed(faults: list[Incident], first: Query, second: Query) -> bool:
    ours = (None, first.worker, second.worker)
    return bool(faults) and not any(isinstance(i.fault, RedisFault | Pause) and i.worker in ours for i in faults)


keeps_its_lease = _alone(lambda faults, first, second: not faults)
survives_a_blip = _alone(_one_blip)
leaves_its_successor = _alone(_others_harmed)


def takes_over(trace: Trace) -> Violation | None:
    for kill in (incident for incident in trace.incidents if isinstance(incident.fault, Kill | Restart)):
        due = kill.start + TAKEOVER
        for request in trace.requests if _faults(trace, kill.start, due) == [kill] else ():
            if request.arrived <= kill.start and request.ended > due:
                running = queries_for(trace, request, kill.start, due)
                dead = [query for query in running if query.worker == kill.worker and query.asked <= kill.start]
                if running == dead and is_settled(trace, request.product, kill.start, due):
                    expected = f"Another query starts within {TAKEOVER} s of the kill."
                    return Violation(expected, fate(request), [*(query.request for query in dead), request])
    return None


def gives_up(trace: Trace) -> Violation | None:
    for hung in (query for query in trace.queries if query.ended - query.asked > HUNG):
        for request in trace.requests:
            due = max(hung.asked + HUNG, request.arrived + TAKEOVER)
            if request.product != hung.product or request.number == hung.request or request.ended <= due:
                continue
            only_slow = all(isinstance(incident.fault, SlowDatabase) for incident in _faults(trace, hung.asked, due))
            if only_slow and queries_for(trace, request, hung.asked, due) == [hung] and hung.ended > due:
                expected = f"Another query starts within {HUNG} s of the one that hangs."
                return Violation(expected, fate(request), [hung.request, request])
    return None


def goes_quiet(trace: Trace) -> Violation | None:
    spans = [(r.arrived, r.ended) for r in trace.requests] + [(query.asked, query.ended) for query in trace.queries]
    spans.sort(reverse=True)
    busy_until = max(trace.start, 0)
    for command in trace.commands:
        while spans and spans[-1][0] <= command.sent:
            busy_until = max(busy_until, spans.pop()[1])
        if (idle := command.sent - busy_until) > RECOVERY and rules.is_calm(trace, command.sent, command.sent):
            happened = f"Worker {command.worker} sent {command.name} when all had been over for {idle:.1f} s."
            return Violation("No command once the shop is idle.", happened, [command.request])
    return None


def missed_renewal(trial: Trial) -> None:
    probe = trial.play(LOADS, CROWD.but(phases=[Burst(1)]))
    renewals = [c.sent for c in probe.commands for query in probe.queries[:1] if query.asked + 0.06 < c.sent < 4]
    for time in renewals[:2] or [1.0]:
        blip = RedisRefuses(at=round(time - BLIP / 2, 3), seconds=BLIP, worker=0)
        story = f"{LOADS} At {blip.at} s, Redis refuses worker 0 for {BLIP} s."
        examples(survives_a_blip, (story, CROWD.but(faults=[blip])))(trial)


def hung_query(trial: Trial) -> None:
    story = "Worker 0's query hangs. Each of the other three has a request for the product, and waits up to a minute."
    trace = trial.play(story, CROWD.but(query_time=0.05, faults=[SlowDatabase(600, at=0, seconds=1)]))
    if violation := gives_up(trace):
        trial.expect(False, *violation)
    trial.expect_answers(trace.requests[1:], beside=[0])


def _long_loads(rng: Random, turn: int) -> Scenario:
    """A few requests for one product, spread over its slow load. They are patient, or they would end it themselves."""
    query_time = rng.choice((1.2, 2.5, LONG_QUERY))
    phases: list[Phase] = [Burst(rng.randint(1, 2)), Silence(rng.choice((0.03, 0.7))), Poll(query_time / 2, query_time)]
    failing = [DatabaseFails(at=0, queries=1)] * (turn % 3 == 2)
    return Scenario(
        [*phases, Silence(40)], faults=failing, workers=rng.randint(2, 3), query_time=query_time, timeout=60
    )


def _blip(rng: Random, moment: Moment, trace: Trace) -> Fault:
    return RedisRefuses(at=round(max(0, moment.time - BLIP / 2), 4), seconds=BLIP, worker=moment.worker)


_FAULTS = (
    FaultKind(generators.REFUSALS.words, _blip),
    generators.CANCELS,
    generators.KILLS,
    generators.RESTARTS,
    generators.PAUSES,
    generators.HUNG_QUERIES,
)
_SUCCESSION = Scenario(
    [Burst(1, worker=0), Silence(0.5), Burst(1, worker=1), Silence(3), Burst(1, worker=2)],
    faults=[DatabaseFails(queries=1), Pause(at=0.2, seconds=3, worker=0)],
    query_time=4,
    timeout=60,
)
_ALONE = Scenario([Burst(1), Silence(12)], query_time=1.2)

EXERCISE = Exercise(
    "renewed-lease",
    LAB,
    [
        right_for_waiters(),
        cached(),
        fresh(),
        heals(),
        *(replace(mutex.EXERCISE.promise(name), spaces=["everyday"]) for name in FROM_THE_MUTEX),
        Promise(
            "long-query",
            f"A query of up to {LONG_QUERY} s is the only one for its product, over all workers.",
            examples(keeps_its_lease, (LOADS, CROWD)),
            [
                "The lease ran out while the holder was awaiting its query. Who else could have extended it?",
                "Start a task when you get the lock. It sleeps for a part of the lease, sets the lease afresh, and "
                "goes round again.",
                "renewer = asyncio.create_task(self.renew(lock, token)). With a lease of 1 s, it sleeps for 0.25 s and "
                "then runs a script that calls PEXPIRE if the lock still holds your token.",
            ],
            seeds=1,
            rule=keeps_its_lease,
        ),
        Promise(
            "quick-takeover",
            f"If the loading worker is killed, another starts a query within {TAKEOVER} s.",
            examples(
                takes_over,
                *(
                    (f"{LOADS} It is killed after {at} s.", CROWD.but(faults=[Kill(at=at, worker=0)]))
                    for at in (0.04, 3.1)
                ),
            ),
            [
                "A dead worker renews nothing. How much of its lease was left when it died?",
                "Take a lease of about 1 s. A renewal sets it back to 1 s, and does not add to what is left.",
            ],
            seeds=1,
            rule=takes_over,
        ),
        Promise(
            "missed-renewal",
            f"A holder that Redis refuses for {BLIP} s keeps its lock.",
            missed_renewal,
            [
                "One renewal raised. What became of the task that sent it? And when would the next have been due?",
                "Catch RedisError inside the loop, and renew at least three times in each lease, so that one can fail.",
            ],
            seeds=1,
            rule=survives_a_blip,
        ),
        Promise(
            "own-lock",
            "A holder that lost its lease neither takes nor frees its successor's lock.",
            examples(
                leaves_its_successor,
                (
                    "Worker 0 is paused for 3 s in a query of 4 s, which then fails. Meanwhile request 1 takes over on "
                    "worker 1, and request 2 comes to worker 2.",
                    _SUCCESSION,
                ),
            ),
            [
                "Worker 0 woke up and carried on as if the lock were still its own. Which of its commands did harm?",
                "Renew as you release: in a script that first compares the token. A plain SET puts your token over "
                "your successor's.",
            ],
            seeds=1,
            rule=leaves_its_successor,
        ),
        Promise(
            "hung-query",
            f"A query that hangs holds up its product for at most {HUNG} s.",
            hung_query,
            [
                "The holder is alive, so it renews. What would make it stop?",
                f"Give the load a deadline between {LONG_QUERY} and {HUNG} s, with asyncio.timeout, or count the "
                "renewals and let the lease run out.",
            ],
            seeds=1,
            rule=gives_up,
        ),
        Promise(
            "goes-quiet",
            f"From {RECOVERY:g} s after the last request, query and fault, no worker sends a command.",
            examples(
                goes_quiet,
                ("One request loads a product.", _ALONE),
                ("One request's query fails.", _ALONE.but(faults=[DatabaseFails(queries=1)])),
                ("One shopper leaves in mid-query.", _ALONE.but(faults=[Cancel(at=QueryStarts(1, delay=0.5))])),
            ),
            [
                "A task does not end with the request that made it. Who stops the one that renews?",
                "Cancel it in the finally that releases the lock, and do that first, since the release can raise.",
            ],
            seeds=1,
            rule=goes_quiet,
        ),
    ],
    spaces=[
        generators.everyday(crowd=8, runs=48),
        Space("long loads", _long_loads, _FAULTS, runs=24, variants=5, most_faults=2, ending=30),
    ],
)
