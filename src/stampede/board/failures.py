"""The board's columns. Each failure is the smallest scenario that still shows it, and one figure with a limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..errors import StampedeError
from ..scenario import Scenario
from ..scenario.faults import Cancel, Change, Flush, Kill, QueryStarts, RedisRefuses, SlowDatabase
from ..scenario.keys import Unknown
from ..scenario.phases import Burst, Phase, Poll, Silence, Traffic, Warm
from ..scenario.timings import QUERY_TIME, Timings

UNITS = {"queries": "queries", "at_once": "at once", "unanswered": "unanswered", "stale_s": "stale, s"}


@dataclass(frozen=True)
class Failure:
    name: str
    story: str
    scenario: Scenario
    figure: str  # the one of `Figures` that the board shows
    limit: float  # a service holds if that figure stays within this
    may_refuse: float = 0.0  # and if it refuses no more than this share of the requests, and fails none
    needs_a_query: bool = False  # without one, the failure has not taken place

    @property
    def unit(self) -> str:
        return UNITS[self.figure]


_EMPTIED = Flush(at=0)  # of whatever `start()` has loaded


@cache
def failures_for(timings: Timings) -> tuple[Failure, ...]:
    """What depends on an expiry is stretched by `t` with the TTL, and all else by `q` with the time of a query."""
    timings.require_queries_per_ttl(50, "The scoreboard")
    t, q = timings.ttl_factor, timings.query_factor

    def shop(phases: Sequence[Phase], products: int = 20, timeout: float = 10, **fields: Any) -> Scenario:
        """A small catalogue, since some services load all of it in `start()`, and few steps, to halt a spin soon."""
        times: dict[str, Any] = {"query_time": QUERY_TIME * q, "timeout": timeout * q}
        return Scenario(phases, products=products, max_steps=round(200_000 * max(t, q)), **times, **fields)

    rounds: list[Phase] = [Burst(50, 50), Silence(t)]
    mid_query = QueryStarts(1, delay=0.01 * q)
    first_is_slow = SlowDatabase(0.3 * q, at=0, until=QueryStarts(1, delay=0.005 * q))  # so that it outlasts on_change
    return (
        Failure(
            "hot key",
            f"One product is cached, and from {29.5 * t:g} s to {35.5 * t:g} s later it gets {400 / q:g} requests a "
            "second.",
            shop([Warm(), Silence(29.5 * t), Poll(q / 400, 6 * t + 0.1 * (q - 1))]),
            "queries",
            10,
            needs_a_query=True,
        ),
        Failure(
            "avalanche",
            f"50 products are cached together, and from {25 * t:g} s to {36 * t:g} s later all are asked for "
            + ("once a second." if t == 1 else f"every {t:g} s."),
            shop([Warm(50, 0.2 * min(t, q)), Silence(24.7 * t), *rounds * 12], products=50),
            "at_once",
            20,
            needs_a_query=True,
        ),
        Failure(
            "repeated unknown",
            f"Id -1 is asked for 50 times in {3 * q:g} s.",
            shop([Poll(0.06 * q, 3 * q, [-1])]),
            "queries",
            5,
        ),
        Failure(
            "endless unknowns",
            f"100 ids that do not exist are asked for in {q:g} s, none of them twice.",
            shop([Burst(10, Unknown()), Silence(0.1 * q)] * 10),
            "queries",
            5,
        ),
        Failure(
            "killed worker",
            f"16 requests want one missing product, and the first worker to query dies. They wait up to {6 * q:g} s.",
            # A longer round trip, since waiters that poll with no pause cost a step of the simulator for each.
            shop([Silence(0.1), Burst(16)], faults=[_EMPTIED, Kill(at=mid_query)], timeout=6, round_trip=0.005),
            "unanswered",
            0,
            needs_a_query=True,
        ),
        Failure(
            "cancelled request",
            "16 requests want one missing product, and the shopper behind the first query leaves.",
            shop([Silence(0.1), Burst(16)], faults=[_EMPTIED, Cancel(at=mid_query)], timeout=6),
            "unanswered",
            0,
            needs_a_query=True,
        ),
        Failure(
            "slow database",
            f"Queries take {q:g} s, and 150 missing products are asked for in {3 * q:g} s, each of them once.",
            shop([Silence(0.1), Poll(3 * q, 3 * q, 150)], products=150, faults=[_EMPTIED, SlowDatabase(q, at=0)]),
            "at_once",
            50,
            may_refuse=1,
        ),
        Failure(
            "price change",
            "A product that all workers have served gets a new price, and on_change is called.",
            shop([Poll(0.1 * q, 2 * q), Poll(0.5 * q, 36 * t)], faults=[Change(1, at=0.95 * q)]),
            "stale_s",
            min(q, 10 * t),
        ),
        Failure(
            "racing change",
            "A product gets a new price during a slow load, and on_change is called.",
            shop(
                [Silence(0.1), Poll(0.5 * q, 36 * t + q)],
                faults=[_EMPTIED, first_is_slow, Change(1, at=mid_query, worker=1)],
            ),
            "stale_s",
            min(q, 10 * t),
            needs_a_query=True,
        ),
        Failure(
            "Redis outage",
            f"Four cached products get {800 / q:g} requests a second, and Redis refuses connections for {0.4 * q:g} s.",
            shop(
                [Warm(4), Silence(0.5 * q), Traffic(800 / q, 0.5 * q, 4)],
                faults=[RedisRefuses(at=0.55 * q, seconds=0.4 * q)],
            ),
            "at_once",
            20,
            may_refuse=0.01,
        ),
    )


FAILURES = failures_for(Timings())


def repeats(timings: Timings) -> Scenario:
    """Each worker is asked twice for one product, which shows whether the service has a cache at all."""
    q = timings.query_factor
    return Scenario([Poll(0.1 * q, 0.8 * q)], products=20, query_time=QUERY_TIME * q, timeout=q, max_steps=200_000)


def find(name: str, failures: Sequence[Failure] = FAILURES) -> Failure:
    for failure in failures:
        if failure.name == name:
            return failure
    raise StampedeError(f"There is no failure {name!r}. Choose from: {', '.join(f.name for f in FAILURES)}.")
