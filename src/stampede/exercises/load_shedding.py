"""Send the database no more than it can answer in time, and refuse the rest at once."""

from ..checking.promises import Exercise, Promise, Trial
from ..checking.rules import fate
from ..scenario import Scenario
from ..scenario.faults import DatabaseFails, Flush
from ..scenario.phases import Silence, Traffic, Warm
from ..trace import Trace
from ._basics import cached, fresh, right
from ._misses import PRODUCTS, misses, shoppers_leave

KEYS = 2_000
BACK_WITHIN = 20
AT_ONCE = 0.05


def _flush(trial: Trial, seconds: float) -> Trace:
    return trial.play(
        f"Redis is flushed, and 2,000 requests a second ask for {KEYS:,} products. A request times out after 1 s.",
        Scenario([Traffic(2_000, seconds, KEYS)], faults=[Flush(at=0)], timeout=1),
    )


def at_once(trial: Trial) -> None:
    for request in _flush(trial, 3).requests:
        took = f" That took {request.latency:.3f} s." if request.outcome == "refused" else ""
        trial.expect(
            request.outcome == "ok" or request.outcome == "refused" and request.latency <= AT_ONCE,
            f"Each request gets its product, or raises Unavailable within {AT_ONCE:g} s.",
            fate(request) + took,
            [request],
        )


def _expect_share(trial: Trial, trace: Trace, share: float, when: str) -> None:
    bad = [request for request in trace.requests if request.outcome != "ok"]
    trial.expect(
        trace.ok >= share * len(trace.requests),
        f"{share * 100:g}% of the requests get their product {when}.",
        f"{trace.ok / len(trace.requests):.2%} did: {trace.tally()}.",
        bad[:3],
    )


def recovers(trial: Trial) -> None:
    trace = _flush(trial, BACK_WITHIN + 1)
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
        Promise(
            "at-once",
            "Under overload no request times out. What is refused is refused at once, with Unavailable.",
            at_once,
            [
                "Where did the request wait? A queue in your worker is as long as one in the database.",
                "Decide before you wait: if this worker has too many queries under way, raise Unavailable.",
                "Count the running queries on self. If the count is at the limit, raise Unavailable, and otherwise "
                "add one for as long as db.fetch takes.",
            ],
            seeds=1,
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
        ),
    ],
    part=2,
)
