"""The requests of one worker share one load of a product.

A service which also takes a lock in Redis is judged fairly: a request is compared only with its own worker's queries.
"""

from ..checking import Example, Exercise, Promise, at_each_step, generators, rules
from ..checking.rules.selections import NO_FAILED_QUERY
from ..scenario import Ask, Burst, Cancel, DatabaseFails, Poll, QueryEnds, QueryStarts, Scenario, Silence, SlowLink
from .shared import promises

ROOM = 1_000
# Short enough for six workers to take turns under a lock within the shortest deadline that the lab allows.
QUERY_TIMES = (0.005, 0.05, 0.05, 0.2)

LATECOMER = Example(
    "Three requests come to one worker at once, and a fourth late in their query.",
    Scenario([Burst(3)], faults=[Ask(1, at=QueryStarts(1, delay=0.15))], workers=1, query_time=0.2),
)
MID_QUERY = QueryStarts(1, delay=0.1)
FAILURE = Example(
    "A query fails. {0.03:ms} later another request comes to its worker, and the database is well.",
    Scenario(
        [Burst(5), Silence(0.2)], faults=[DatabaseFails(queries=1), Ask(1, at=QueryEnds(1, delay=0.03))], workers=1
    ),
)


def late_misses(instant: float, soon: float, later: float) -> list[Example]:
    """A slow link that lasts an `instant` holds up one command. The next request comes `soon` or `later`."""
    return [
        Example(
            "Forty requests for a product that is not cached come at once, on four workers, and more follow.",
            Scenario([Burst(40), Poll(0.002, 0.1)]),
        ),
        Example(
            "Requests keep coming to one worker while it loads the product. Meanwhile Redis's replies take {0.1:s}.",
            Scenario([Poll(0.03, 0.9)], faults=[SlowLink(back=0.1, until=QueryEnds(1))], workers=1, query_time=0.3),
        ),
        Example(
            "The reply to request 0's first command takes {0.3:s}. Meanwhile request 1 comes to the same worker.",
            Scenario([Poll(soon, 2 * soon)], faults=[SlowLink(at=0, seconds=instant, back=0.3)], workers=1),
        ),
        Example(
            "The first command after the query takes {0.3:s} to reach Redis. Meanwhile the worker is asked again.",
            Scenario(
                [Burst(1)],
                faults=[SlowLink(at=QueryEnds(1), seconds=instant, out=0.3), Ask(1, at=QueryEnds(1, delay=later))],
                workers=1,
            ),
        ),
    ]


EXERCISE = Exercise(
    "singleflight",
    "03-singleflight",
    [
        *promises.basics_with_waiters(),
        promises.one_per_worker(
            in_examples=[promises.OTHERS_ANSWERED],
            examples=late_misses(instant=0.001, soon=0.005, later=0.03),
            hints=[
                "Find the second query on the timeline. When did its request look in the cache, and was the first "
                "load still in your table when the reply came?",
                "Keep a dict from id to task, with no await between looking in it and adding to it. A miss may be "
                "old news, and a load is not over until Redis has the product.",
                "Let the task do three things in order: GET once more, query only if that misses, and await the "
                "SET. Take it out of the dict when it is done, and not before.",
            ],
            seeds=2,
        ),
        promises.independent(
            "The late requests want other products than the first does. What are they waiting for?",
            "Key the table by product id, and hold no lock while a load runs. The table needs none, since "
            "nothing else runs on a worker between two awaits.",
        ),
        Promise(
            "prompt",
            "Waiters are answered within {within:ms} of the query's end.",
            rule=rules.SharesQuery(0.02),
            examples=[
                Example(
                    "Thirty requests come to one worker, one every {0.007:ms}, during a query of {0.33:s}.",
                    Scenario([Poll(0.007, 0.21)], workers=1, query_time=0.33),
                )
            ],
            hints=[
                "What is the slowest request doing after the query has ended?",
                "Do not sleep and look again. Any number of requests can await one task, and all of them wake "
                "with its result as soon as it is done.",
            ],
            seeds=2,
        ),
        Promise(
            "shared-failure",
            "A failed query fails all its waiters at once, and the next request tries again.",
            rule=rules.SharesQuery(0.02, failed=True, despite=DatabaseFails),
            also=[rules.Answered(of=NO_FAILED_QUERY, after=DatabaseFails, despite=Cancel)],
            examples=[
                FAILURE.but("Five requests had been waiting for that query."),
                FAILURE.but(
                    "The only request for that query had been cancelled.",
                    Cancel(at=QueryStarts(1, delay=0.02)),
                    phases=[Burst(1), Silence(0.2)],
                ),
            ],
            hints=[
                "How does a waiter learn of the exception? And what is in your table after it?",
                "Awaiting a task raises its exception in every waiter. The task must leave the table however it "
                "ends, even if no request is left to take it out.",
                "When you create the task: task.add_done_callback(lambda _: self.flights.pop(product_id)).",
            ],
        ),
        Promise(
            "cancel-safe",
            "Cancelling any caller, the first included, harms no other and causes no second query.",
            rule=rules.Answered(after=Cancel),
            also=[rules.OneQuery(each_worker=True, then=5, after=Cancel)],
            examples=[
                *(
                    LATECOMER.but(f"Request {n} is cancelled in mid-query.", Cancel(at=MID_QUERY, request=n))
                    for n in range(3)
                ),
                at_each_step(LATECOMER, "The request that is at work is cancelled", Cancel),
                Example(
                    "A load's only request is cancelled in the middle of the query, and then another comes.",
                    LATECOMER.but("", Cancel(at=MID_QUERY), phases=[Burst(1)]).scenario,
                ),
            ],
            hints=[
                "Cancelling a request also cancels whatever it is awaiting. Who else needed that?",
                "The load must be a task of its own, which no caller can cancel or take out of the table.",
                "Keep the bare task in the table. Every caller, the first too, ends with a shield of its own: return "
                "await asyncio.shield(task). Clear the table from the task's done callback, not in a caller's finally.",
            ],
        ),
        promises.no_herd(
            "A load that is killed, cancelled or fails is followed by one query on a worker, and not by a herd.",
            "All the waiters learn in the same instant that their load is gone. What does each of them do next?",
            "A waiter must never query by itself. It raises, or it goes back to the table, where the first to "
            "come starts a new load and the others join that.",
            each=["product", "worker"],
        ),
        promises.own_copy(),
        promises.no_growth(ROOM),
    ],
    spaces=[
        generators.everyday(query_times=QUERY_TIMES, runs=64),
        generators.handovers(),
        generators.edited(),
        generators.many_ids(ROOM),
    ],
    queries_per_ttl=promises.FEWEST_QUERIES,
    for_programs={
        **promises.FOR_PROGRAMS,
        "one-per-worker": {"examples": late_misses(instant=0.08, soon=0.1, later=0.1)},
        "prompt": "Its limit is finer than a run in real time can measure.",
        "shared-failure": {"rule": rules.SharesQuery(0.2, failed=True, despite=DatabaseFails)},
    },
)
