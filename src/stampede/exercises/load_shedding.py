"""Send the database no more than it can answer in time, and refuse the rest at once."""

from bisect import bisect_left
from random import Random

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial, examples
from ..checking.rules import Violation, fate
from ..checking.spaces import Space
from ..scenario import Scenario
from ..scenario.faults import DatabaseFails, DatabaseFault, Fault, Flush, RedisRefuses, Restart, WorkerFault
from ..scenario.phases import Burst, Phase, Silence, Traffic, Warm
from ..trace import Trace
from ._basics import cached, fresh, heals, right
from ._hits import unanswered
from ._misses import NO_SUCH_IDS, PRODUCTS, misses, shoppers_leave

KEYS = 2_000
BACK_WITHIN = 20
AT_ONCE = 0.05
FLOOD = 500  # misses in one instant, which the database needs 1.25 s for
SINGLES = misses(4, 2, 5_000)
CALM = generators.LONGEST_FAULT + rules.RECOVERY + 2


def _flush(seconds: float) -> tuple[str, Scenario]:
    return (
        f"Redis is flushed, and 2,000 requests a second ask for {KEYS:,} products. A request times out after 1 s.",
        Scenario([Traffic(2_000, seconds, KEYS)], faults=[Flush(at=0)], timeout=1),
    )


def at_once(trace: Trace) -> Violation | None:
    """A flush or a cancellation excuses nothing."""
    for request in trace.requests:
        if (
            request.outcome in ("ok", "cancelled", "lost")
            or request.outcome == "refused"
            and request.latency <= AT_ONCE
        ):
            continue
        if rules.is_calm(trace, request.arrived, request.ended, DatabaseFault | WorkerFault | RedisRefuses):
            took = f" That took {request.latency:.3f} s." if request.outcome == "refused" else ""
            expected = f"Each request gets its product, or raises Unavailable within {AT_ONCE:g} s."
            return Violation(expected, fate(request) + took, [request])
    return None


def limit_is_free(trace: Trace) -> Violation | None:
    """A limit may remember a crowd for as long as a fault."""
    arrivals = [request.arrived for request in trace.requests]
    for request in unanswered(trace):
        lately = bisect_left(arrivals, request.ended) - bisect_left(arrivals, request.arrived - rules.RECOVERY)
        if (
            lately <= 12
            and rules.is_calm(trace, request.arrived, request.ended)
            and not rules.is_crowded(trace, request)
        ):
            expected = (
                f"From {rules.RECOVERY:g} s after a fault or an overload, a request that comes alone is answered."
            )
            return Violation(expected, fate(request), [*rules.culprits(trace, request), request])
    return None


def _overloads(rng: Random, turn: int) -> Scenario:
    """Something wears on the limit, an overload follows, and last come single requests.

    The shop is always the lab's, since the learner's numbers are chosen for it.
    """

    def overload(first: int) -> Phase:
        ids = range(first, first + FLOOD)
        shapes: list[Phase] = [
            Burst(FLOOD, ids),
            Burst(FLOOD, ids, worker=rng.randrange(4)),
            Burst(FLOOD, [first]),
            Burst(FLOOD, range(NO_SUCH_IDS + first, NO_SUCH_IDS + first + FLOOD)),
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


def _crowds(rng: Random, turn: int) -> Scenario:
    """A crowd that fills the limit, so that a fault finds all its places taken. Later come single requests."""
    size, workers = rng.choice((24, 24, 60)), rng.choice((1, 1, 2))
    crowd = rng.choice((Burst(size, size), misses(1_000, size / 1_000)))
    return Scenario([crowd, Silence(CALM), SINGLES], workers=workers, products=PRODUCTS, timeout=1)


_FAULTS = (
    generators.CANCELS,
    generators.FAILURES,
    generators.SLOW_QUERIES,
    generators.REFUSALS,
    generators.RESTARTS,
)
SPACES = [
    generators.everyday(query_times=(0.005, 0.05, 0.2), crowd=8, runs=48),
    Space("overloads", _overloads, runs=12, exclusive=True),
    Space("crowds", _crowds, _FAULTS, runs=80, most_faults=2, ending=CALM + 1, exclusive=True),
]


def _expect_share(trial: Trial, trace: Trace, share: float, when: str) -> None:
    bad = [request for request in trace.requests if request.outcome != "ok"]
    trial.expect(
        trace.ok >= share * len(trace.requests),
        f"{share * 100:g}% of the requests get their product {when}.",
        f"{trace.ok / len(trace.requests):.2%} did: {trace.tally()}.",
        bad[:3],
    )


def recovers(trial: Trial) -> None:
    trace = trial.play(*_flush(BACK_WITHIN + 1))
    _expect_share(trial, trace.between(BACK_WITHIN), 0.99, f"from {BACK_WITHIN} s after the flush")


def ordinary_day(trial: Trial) -> None:
    trace = trial.play(
        f"{KEYS:,} products are loaded over 30 s. Then 500 requests a second ask for them, while their keys expire "
        "one after another.",
        Scenario([Warm(KEYS, seconds=30), Traffic(500, 14, KEYS)], timeout=1),
    )
    _expect_share(trial, trace, 0.999, "on a warm cache")


def no_leak(trial: Trial) -> None:
    spell, calm = misses(200, 4), misses(4, 3, 5_000)
    for words, faults in (
        ("every query fails", [DatabaseFails(at=0, until=spell.seconds)]),
        ("every shopper leaves in the middle of the query", shoppers_leave(spell)),
    ):
        trace = trial.play(
            f"For 4 s, 200 requests a second miss the cache, and {words}. After 7 s of quiet, twelve more come, "
            "one at a time.",
            Scenario([spell, Silence(7), calm], faults=faults, products=PRODUCTS, timeout=1),
        )
        trial.expect_answers(trace.requests[spell.requests :])


EXERCISE = Exercise(
    "load-shedding",
    "08-breaker",
    [
        right(may_refuse=True),
        cached(),
        fresh(),
        heals(may_refuse=True),
        Promise(
            "at-once",
            "Under overload no request times out. What is refused is refused at once, with Unavailable.",
            examples(at_once, _flush(3)),
            [
                "Where did the request wait? A queue in your worker is as long as one in the database.",
                "Decide before you wait: if this worker has too many queries under way, raise Unavailable. And nothing "
                "that came before may raise the limit: a bucket needs a size, and a place is given back only once.",
                "Count the running queries on self. If the count is at the limit, raise Unavailable, and otherwise "
                "add one for as long as db.fetch takes.",
            ],
            seeds=1,
            rule=at_once,
            spaces=["overloads", "crowds"],
        ),
        Promise(
            "recovers",
            f"After a flush at 2,000 req/s over {KEYS:,} products, 99% succeed again within {BACK_WITHIN} s.",
            recovers,
            [
                "Are the requests timing out, or being refused? The first means too loose a limit. The second means "
                "too tight a one, or one in the wrong place.",
                "Limit the queries, and let every hit through. The four workers share 20 connections, which can "
                "answer 400 queries a second.",
            ],
            seeds=1,
        ),
        Promise(
            "ordinary-day",
            "On a warm cache at 500 req/s, at most 0.1% are refused.",
            ordinary_day,
            [
                "Keys expire on a good day too, and the misses do not arrive evenly.",
                "Leave room for a cluster of misses: at least 5 queries at once on each worker, or a bucket that "
                "holds at least 5 tokens.",
            ],
            seeds=1,
        ),
        Promise(
            "no-leak",
            "Failed queries and cancelled requests do not use up the limit.",
            no_leak,
            [
                "Nothing was running, yet the request was refused. What does your count say after a query that raised?",
                "Give the place back in a finally, or use async with. CancelledError is not an Exception.",
            ],
            seeds=1,
            rule=limit_is_free,
            spaces=["overloads", "crowds"],
        ),
    ],
    part=2,
    spaces=SPACES,
)
