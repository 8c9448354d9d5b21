"""Send the database no more than it can answer in time, and refuse the rest at once."""

import math
from random import Random

from ..checking import Example, Exercise, Promise, Space, generators, rules
from ..checking.rules.selections import ALONE, ANSWER_OR_REFUSAL, ANY_END, REFUSED
from ..scenario import Burst, Cancel, DatabaseFails, Fault, Flush, Phase, Restart, Scenario, Silence, Traffic, Warm
from .shared.promises import basics
from .shared.traffic import NO_SUCH_IDS, PRODUCTS, crowd, misses, shoppers_leave

FLOOD = 500  # misses in one instant, which the database needs 1.25 s for
SINGLES = misses(4, 2, 5_000)

SPELL = misses(200, 4)
WORN = Example(
    "For {4:s}, {200:rate} requests a second miss the cache. After {7:s} of quiet, twelve more come, one at a time.",
    Scenario([SPELL, Silence(7), misses(4, 3, 5_000)], products=PRODUCTS, timeout=1),
)


def flushed(seconds: float) -> Example:
    story = (
        "Redis is flushed, and {2000:rate} requests a second ask for 2,000 products. A request times out after {1:s}."
    )
    return Example(story, Scenario([Traffic(2_000, seconds, 2_000)], faults=[Flush(at=0)], timeout=1), overload=True)


def _overloads(rng: Random, turn: int) -> Scenario:
    """Something wears on the limit, an overload follows, and last come single requests.

    The shop is always the lab's, since the learner's numbers are chosen for it.
    """

    def overload(first: int) -> Phase:
        shapes: list[Phase] = [
            crowd(FLOOD, first),
            crowd(FLOOD, first, worker=rng.randrange(4)),
            Burst(FLOOD, [first]),
            crowd(FLOOD, NO_SUCH_IDS + first),
            misses(2_000, 0.3, first),
            misses(1_000, 0.8, first),
        ]
        return rng.choice(shapes)

    before: Phase = misses(4, 1)
    faults: list[Fault] = []
    match turn % 6:
        case 1:
            before = overload(1)
        case 2:
            before, faults = misses(250, 2), [DatabaseFails(at=0, seconds=2)]
        case 3:
            before = misses(100, 1)
            faults += shoppers_leave(before)
        case 4:
            before = misses(200, 1, NO_SUCH_IDS)
        case 5:
            before = misses(400, 0.3)
            faults += [Restart(at=0.2, worker=worker) for worker in range(4)]
    quiet = rng.choice((7, 40, 400) if turn % 6 in (0, 2, 5) else (0.1, 0.9, 7, 40))
    phases = [before, Silence(quiet), overload(2_000), Silence(7), SINGLES]
    return Scenario(phases, faults=faults, products=PRODUCTS, timeout=1)


EXERCISE = Exercise(
    "load-shedding",
    "08-breaker",
    [
        *basics(may_refuse=True),
        Promise(
            "at-once",
            "Under overload no request times out. What is refused is refused at once, with Unavailable.",
            rule=rules.Answered(ending=ANSWER_OR_REFUSAL, despite=Flush | Cancel),
            also=[rules.Answered(of=REFUSED, ending=ANY_END, within=0.05, despite=Flush | Cancel)],
            in_examples=[rules.Right()],
            examples=[flushed(3)],
            hints=[
                "Where did the request wait? A queue in your worker is as long as one in the database.",
                "Decide before you wait: if this worker has too many queries under way, raise Unavailable. And nothing "
                "that came before may raise the limit: a bucket needs a size, and a place is given back only once.",
                "Count the running queries on self. If the count is at the limit, raise Unavailable, and otherwise "
                "add one for as long as db.fetch takes.",
            ],
            spaces=["everyday", "overloads"],
        ),
        Promise(
            "recovers",
            "After a flush at {2000:rate} req/s over 2,000 products, {share:.0%} succeed again within {20:s}.",
            rule=rules.Served(0.99, span=(20, math.inf)),
            examples=[flushed(21)],
            hints=[
                "Are the requests timing out, or being refused? The first means too loose a limit. The second means "
                "too tight a one, or one in the wrong place.",
                "Limit the queries, and let every hit through. The four workers share 20 connections, which can "
                "answer 400 queries a second.",
            ],
            spaces=[],
        ),
        Promise(
            "ordinary-day",
            "On a warm cache at {500:rate} req/s, at most 0.1% are refused.",
            rule=rules.Served(0.999),
            examples=[
                Example(
                    "2,000 products are loaded over {30:s}. Then {500:rate} requests a second ask for them, while "
                    "their keys expire one after another.",
                    Scenario([Warm(2_000, seconds=30), Traffic(500, 14, 2_000)], timeout=1),
                )
            ],
            hints=[
                "Keys expire on a good day too, and the misses do not arrive evenly.",
                "Leave room for a cluster of misses: at least 5 queries at once on each worker, or a bucket that "
                "holds at least 5 tokens.",
            ],
            spaces=[],
        ),
        Promise(
            "no-leak",
            "Failed queries and cancelled requests do not use up the limit.",
            rule=rules.Answered(of=ALONE),
            examples=[
                WORN.but("In the first spell, every query fails.", DatabaseFails(at=0, until=SPELL.seconds)),
                WORN.but("In the first spell, every shopper leaves in mid-query.", *shoppers_leave(SPELL)),
            ],
            hints=[
                "Nothing was running, yet the request was refused. What does your count say after a query that raised?",
                "Give the place back in a finally, or use async with. CancelledError is not an Exception.",
            ],
            spaces=["everyday", "overloads"],
        ),
    ],
    part=2,
    spaces=[
        generators.everyday(query_times=generators.QUICK_QUERIES, crowd=8, runs=24),
        Space("overloads", _overloads, runs=12, exclusive=True),
    ],
)
