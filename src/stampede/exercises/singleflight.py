"""The requests of one worker share one load of a product.

A service which also takes a lock in Redis is judged fairly: a request is compared only with its own worker's queries.
"""

from collections import Counter
from collections.abc import Sequence

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial, examples
from ..scenario import Scenario
from ..scenario.faults import Ask, Cancel, DatabaseFails, Event, Fault, Kill, QueryEnds, QueryStarts, SlowLink
from ..scenario.phases import Burst, Poll, Silence
from ..trace import Trace
from . import _flights
from ._basics import FEWEST_QUERIES, cached, fresh, heals
from ._flights import ALL_ABOARD, PROMPT
from ._general import ABANDONING, forgets_ids, own_copy
from ._waiting import each_command, independent, right_for_waiters

ROOM = 1_000
NO_HERD = rules.few_at_once(each_worker=True, under=ABANDONING)
# Short enough for six workers to take turns under a lock within the shortest deadline that the lab allows.
QUERY_TIMES = (0.005, 0.05, 0.05, 0.2)


def _expect_one_query_each(trial: Trial, trace: Trace, beside: Sequence[int] = ()) -> None:
    for worker, count in Counter(query.worker for query in trace.queries).items():
        loaders = [query.request for query in trace.queries if query.worker == worker]
        happened = f"Worker {worker} made {count} queries."
        trial.expect(count == 1, "At most one query on a worker.", happened, [*beside, *loaders[:4]])


def one_per_worker(trial: Trial) -> None:
    def play(story: str, scenario: Scenario) -> None:
        trace = trial.play(story, scenario)
        _expect_one_query_each(trial, trace)
        trial.expect_answers(trace.requests)

    play(
        "Forty requests for a product that is not cached come at once, on four workers, and more follow.",
        Scenario([Burst(40), Poll(0.002, 0.1)]),
    )
    play(
        "Requests keep coming to one worker while it loads the product. Meanwhile Redis's replies take 0.1 s.",
        Scenario([Poll(0.03, 0.9)], faults=[SlowLink(back=0.1, until=QueryEnds(1))], workers=1, query_time=0.3),
    )
    play(
        "The reply to request 0's first command takes 0.3 s. Meanwhile request 1 comes to the same worker.",
        Scenario([Burst(1), Silence(0.005), Burst(1)], faults=[SlowLink(at=0, seconds=0.001, back=0.3)], workers=1),
    )
    slow_write = SlowLink(at=QueryEnds(1), seconds=0.001, out=0.3)
    play(
        "The first command after the query takes 0.3 s to reach Redis. Meanwhile the worker is asked again.",
        Scenario([Burst(1)], faults=[slow_write, Ask(1, at=QueryEnds(1, delay=0.03))], workers=1),
    )


def prompt(trial: Trial) -> None:
    trace = trial.play(
        "Thirty requests come to one worker, one every 7 ms, during a query of 0.33 s.",
        Scenario([Poll(0.007, 0.21)], workers=1, query_time=0.33),
    )
    trial.expect_answers(trace.requests)
    if violation := _flights.prompt(trace):
        trial.expect(False, *violation)


def cancel_safe(trial: Trial) -> None:
    story = "Three requests come to one worker at once, and a fourth late in their query."
    latecomer = Ask(1, at=QueryStarts(1, delay=0.15))
    scenario = Scenario([Burst(3)], faults=[latecomer], workers=1, query_time=0.2)
    probe = trial.play(story, scenario)
    trial.expect_answers(probe.requests)
    first = next((query.request for query in probe.queries), None) or 0
    cancellations: list[tuple[int, str, Event]] = [
        *((number, "in the middle of the query", QueryStarts(1, delay=0.1)) for number in range(3)),
        *((first, when.replace("its", "the worker's"), moment) for when, moment in each_command(probe, 0)),
    ]
    for number, when, moment in cancellations:
        faults: list[Fault] = [latecomer, Cancel(at=moment, request=number)]
        trace = trial.play(f"{story} Request {number} is cancelled {when}.", scenario.but(faults=faults))
        trial.expect_answers([r for r in trace.requests if r.number != number], beside=[first, number])
        # Until the others' misses are back, the first is alone, and a load that nobody waits for may be dropped.
        if all(cancellation.start > ALL_ABOARD for cancellation in trace.incidents):
            _expect_one_query_each(trial, trace, beside=[number])

    trace = trial.play(
        "A load's only request is cancelled in the middle of the query, and then another comes.",
        scenario.but(phases=[Burst(1)], faults=[Cancel(at=QueryStarts(1, delay=0.1)), latecomer]),
    )
    trial.expect_answers(trace.requests[-1:], beside=[0])


def shared_failure(trial: Trial) -> None:
    faults: list[Fault] = [DatabaseFails(queries=1), Ask(1, at=QueryEnds(1, delay=0.03))]
    trace = trial.play(
        "Five requests wait on one worker for a query that fails. 30 ms later comes a sixth, and the database is well.",
        Scenario([Burst(5)], faults=faults, workers=1),
    )
    if violation := _flights.shared_failure(trace):
        trial.expect(False, *violation)
    trial.expect_answers(trace.requests[-1:], beside=[query.request for query in trace.queries])

    trace = trial.play(
        "A load's only request is cancelled, and then its query fails. 30 ms later comes another request, and the "
        "database is well.",
        Scenario([Burst(1), Silence(0.2)], faults=[*faults, Cancel(at=QueryStarts(1, delay=0.02))], workers=1),
    )
    trial.expect_answers(trace.requests[-1:], beside=[0])


EXERCISE = Exercise(
    "singleflight",
    "03-singleflight",
    [
        right_for_waiters(),
        cached(),
        fresh(),
        heals(),
        Promise(
            "one-per-worker",
            "A cold key costs at most one query per worker, even when a miss comes back late.",
            one_per_worker,
            [
                "Find the second query on the timeline. When did its request look in the cache, and was the first "
                "load still in your table when the reply came?",
                "Keep a dict from id to task, with no await between looking in it and adding to it. A miss may be "
                "old news, and a load is not over until Redis has the product.",
                "Let the task do three things in order: GET once more, query only if that misses, and await the "
                "SET. Take it out of the dict when it is done, and not before.",
            ],
            rule=rules.all_of(rules.few_at_once(each_worker=True, under=()), _flights.no_late_query),
        ),
        independent(
            "The late requests want other products than the first does. What are they waiting for?",
            "Key the table by product id, and hold no lock while a load runs. The table needs none, since "
            "nothing else runs on a worker between two awaits.",
        ),
        Promise(
            "prompt",
            f"Waiters are answered within {PROMPT * 1000:.0f} ms of the query's end.",
            prompt,
            [
                "What is the slowest request doing after the query has ended?",
                "Do not sleep and look again. Any number of requests can await one task, and all of them wake "
                "with its result as soon as it is done.",
            ],
            rule=_flights.prompt,
        ),
        Promise(
            "shared-failure",
            "A failed query fails all its waiters at once, and the next request tries again.",
            shared_failure,
            [
                "How does a waiter learn of the exception? And what is in your table after it?",
                "Awaiting a task raises its exception in every waiter. The task must leave the table however it "
                "ends, even if no request is left to take it out.",
                "When you create the task: task.add_done_callback(lambda _: self.flights.pop(product_id)).",
            ],
            seeds=1,
            rule=_flights.shared_failure,
        ),
        Promise(
            "cancel-safe",
            "Cancelling any caller, the first included, harms no other and causes no second query.",
            cancel_safe,
            [
                "Cancelling a request also cancels whatever it is awaiting. Who else needed that?",
                "The load must be a task of its own, which no caller can cancel or take out of the table.",
                "Keep the bare task in the table. Every caller, the first too, ends with a shield of its own: return "
                "await asyncio.shield(task). Clear the table from the task's done callback, not in a caller's finally.",
            ],
            seeds=1,
            rule=_flights.cancel_safe,
        ),
        Promise(
            "no-herd",
            "A load that is killed, cancelled or fails is followed by one query on a worker, and not by a herd.",
            examples(
                NO_HERD,
                (
                    "Forty requests come at once for a product that is not cached. One loading worker is killed.",
                    Scenario([Burst(40)], faults=[Kill(at=QueryStarts(1))]),
                ),
                (
                    "Ten such requests come to one worker. The one that began the load is cancelled in mid-query.",
                    Scenario([Burst(10)], faults=[Cancel(at=QueryStarts(1, delay=0.03))], workers=1),
                ),
            ),
            [
                "All the waiters learn in the same instant that their load is gone. What does each of them do next?",
                "A waiter must never query by itself. It raises, or it goes back to the table, where the first to "
                "come starts a new load and the others join that.",
            ],
            seeds=1,
            rule=NO_HERD,
        ),
        own_copy(),
        forgets_ids(ROOM),
    ],
    spaces=[
        generators.everyday(query_times=QUERY_TIMES, runs=192),
        generators.handovers(),
        generators.edited(),
        generators.many_ids(ROOM),
    ],
    queries_per_ttl=FEWEST_QUERIES,
)
