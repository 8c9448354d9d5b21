"""One limit on the queries of all workers together, whose permits come back when their holder dies."""

from random import Random

from ..checking import Example, Exercise, History, Promise, Space, generators, kinds, rules
from ..checking.excuses import ABANDONING, DEATHS, ends_a_query, recent
from ..checking.rules.selections import ANY_END, NO_REFUSAL, unqueried, with_room
from ..scenario import Cancel, DatabaseFails, Kill, Phase, Restart, Scenario, Silence
from ..trace import Request
from .shared.promises import basics
from .shared.traffic import SLOW_QUERY, crowd, misses

LIMIT = 10
BUSY = 8  # queries; below the limit, since a permit is also held for a few round trips around its query


def at_stake(run: History, request: Request) -> str:
    """A needless refusal counts against one of three promises, by the faults before it."""
    if run.faults(0, request.ended, DEATHS):
        return "survives-kill"
    return "gives-back" if recent(run, request.arrived, request.ended) else "whole-limit"


USES_THE_LIMIT = rules.Answered(of=with_room(BUSY), ending=NO_REFUSAL, despite=ends_a_query, at_stake=at_stake)


def _crowds(rng: Random, turn: int) -> Scenario:
    """Two crowds, and then a trickle that keeps the limit in use until a third comes."""
    workers, query_time = rng.choice((1, 2, 4, 7)), rng.choice((0.05, 0.2, SLOW_QUERY))
    second = rng.choice((crowd(14, 100), misses(round(14 / query_time), query_time, 100)))
    phases: list[Phase] = [
        crowd(rng.choice((4, 14)), 1, rng.choice((None, 0))),
        Silence(round(query_time * rng.choice((0.5, 1.5)), 3)),
        second,
        misses(1, rng.choice((9, 16)), 200),
        crowd(12, 300),
    ]
    return Scenario(phases, workers=workers, query_time=query_time)


_FAULTS = (kinds.CANCELS, kinds.FAILURES, kinds.KILLS, kinds.RESTARTS, kinds.REFUSALS)
FLOOD = Example(
    "Forty different products are asked for at once, on eight workers.",
    Scenario([crowd(40, 1)], workers=8, query_time=0.2),
)
AGAIN = Example("Ten requests come at once, and then ten more.", Scenario([crowd(10, 1), Silence(0.1), crowd(10, 100)]))

EXERCISE = Exercise(
    "shared-limit",
    "14-challenges",
    [
        *basics(may_refuse=True),
        Promise(
            "at-most",
            "All workers together have at most {most} queries under way.",
            # A permit can be lost with Redis, or run out under a holder that is held up.
            rule=rules.AtOnce(LIMIT, "awaited", despite=ABANDONING),
            examples=[
                FLOOD,
                Example(
                    "For {7:s}, {25:rate} requests a second miss the cache, and each query takes {0.8:s}.",
                    Scenario([misses(25, 7)], query_time=SLOW_QUERY),
                ),
                Example(
                    "Worker 0 has ten slow queries under way when worker 1 restarts. Then ten more requests come.",
                    Scenario(
                        [crowd(10, 1, 0), Silence(0.4), crowd(10, 100)],
                        faults=[Restart(at=0.1, worker=1)],
                        query_time=SLOW_QUERY,
                    ),
                ),
            ],
            hints=[
                "Where is the count kept? Can two workers both read 9 before either has added one? And does anything "
                "remove a permit that is still in use?",
                "Keep the permits in Redis, and count and take in one step. Do not clear them in start(), and do not "
                "compare one worker's time.monotonic() with another's.",
                "One script: drop the expired members of a sorted set, and if ZCARD is below the limit, ZADD a token "
                "of your own, with its deadline as the score.",
            ],
        ),
        Promise(
            "at-once",
            "A request that misses the cache gets its query, or is refused with Unavailable, within {within:s}.",
            rule=rules.Answered(of=unqueried(0.1), ending=ANY_END, within=0.1),
            examples=[FLOOD],
            hints=[
                "This request was waiting for a permit. A queue in your worker is as long as one in the database.",
                "Try for a permit once. If there is none, raise Unavailable.",
            ],
        ),
        Promise(
            "whole-limit",
            f"Nobody is refused while fewer than {BUSY} queries are under way.",
            rule=USES_THE_LIMIT,
            examples=[
                Example(
                    "Ten different products are asked for at once, all on one worker.", Scenario([crowd(10, 1, 0)])
                ),
                Example(
                    "Forty different products are asked for at once, and ten more when those queries are over.",
                    Scenario([crowd(40, 1), Silence(0.2), crowd(10, 100)]),
                ),
            ],
            hints=[
                "The database had room. Who held the permits: nobody, requests that were over, or refused ones?",
                "A share for each worker wastes the shares of the idle ones. Give a permit back when its query ends, "
                "and leave nothing behind when you refuse.",
            ],
        ),
        Promise(
            "gives-back",
            "A query that fails, or whose shopper leaves, gives its permit back at once.",
            rule=USES_THE_LIMIT,
            examples=[
                AGAIN.but("The first ten queries fail.", DatabaseFails(queries=10)),
                AGAIN.but(
                    "The first ten shoppers leave in mid-query.", *(Cancel(at=0.03, request=n) for n in range(10))
                ),
            ],
            hints=[
                "Those queries were over, but their permits were still taken. Which lines did not run?",
                "Give the permit back in a finally. CancelledError is not an Exception.",
            ],
        ),
        Promise(
            "survives-kill",
            "A killed worker's permits are back within {6:s}, however busy the others are.",
            rule=USES_THE_LIMIT,
            examples=[
                Example(
                    "Worker 0 is killed with six queries under way. {2:rate} requests a second keep missing the cache, "
                    "and after {7:s} ten come at once.",
                    Scenario(
                        [crowd(6, 1, 0), Silence(0.1), misses(2, 7, 100), crowd(10, 200)],
                        faults=[Kill(at=0.03, worker=0)],
                    ),
                )
            ],
            hints=[
                "A killed worker gives nothing back. If you rely on a TTL: what keeps putting it off?",
                "A counter cannot tell the dead holders from the living. Each permit needs a lease of its own, of 1 "
                "to 5 s: a key for each, or a member of a sorted set with its deadline as the score.",
            ],
        ),
    ],
    part=3,
    spaces=[
        generators.everyday(query_times=generators.QUICK_QUERIES, crowd=8, runs=16),
        Space("crowds", _crowds, _FAULTS, runs=36, variants=3, most_faults=2, ending=8),
    ],
)
