"""The board's columns. Each failure is the smallest scenario that still shows it, and one figure with a limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import StampedeError
from ..scenario import Scenario
from ..scenario.faults import Cancel, Change, Flush, Kill, QueryStarts, RedisRefuses, SlowDatabase
from ..scenario.keys import Unknown
from ..scenario.phases import Burst, Phase, Poll, Silence, Traffic, Warm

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


def _shop(phases: Sequence[Phase], products: int = 20, **fields: Any) -> Scenario:
    """A small catalogue, since some services load all of it in `start()`, and few steps, to halt a spin soon."""
    return Scenario(phases, products=products, max_steps=200_000, **fields)


_EACH_SECOND: list[Phase] = [Burst(50, 50), Silence(1)]
_EMPTIED = Flush(at=0)  # of whatever `start()` has loaded
_MID_QUERY = QueryStarts(1, delay=0.01)
_FIRST_IS_SLOW = SlowDatabase(0.3, at=0, until=QueryStarts(1, delay=0.005))  # so that it outlasts on_change

FAILURES = (
    Failure(
        "hot key",
        "One product is cached, and from 29.5 s to 35.5 s later it gets 400 requests a second.",
        _shop([Warm(), Silence(29.5), Poll(1 / 400, 6)]),
        "queries",
        10,
        needs_a_query=True,
    ),
    Failure(
        "avalanche",
        "50 products are cached together, and from 25 s to 36 s later all are asked for once a second.",
        _shop([Warm(50, 0.2), Silence(24.7), *_EACH_SECOND * 12], products=50),
        "at_once",
        20,
        needs_a_query=True,
    ),
    Failure(
        "repeated unknown",
        "Id -1 is asked for 50 times in 3 s.",
        _shop([Poll(0.06, 3, [-1])]),
        "queries",
        5,
    ),
    Failure(
        "endless unknowns",
        "100 ids that do not exist are asked for in 1 s, none of them twice.",
        _shop([Burst(10, Unknown()), Silence(0.1)] * 10),
        "queries",
        5,
    ),
    Failure(
        "killed worker",
        "16 requests want one missing product, and the first worker to query dies. They wait up to 6 s.",
        # A longer round trip, since waiters that poll with no pause cost a step of the simulator for each.
        _shop([Silence(0.1), Burst(16)], faults=[_EMPTIED, Kill(at=_MID_QUERY)], timeout=6, round_trip=0.005),
        "unanswered",
        0,
        needs_a_query=True,
    ),
    Failure(
        "cancelled request",
        "16 requests want one missing product, and the shopper behind the first query leaves.",
        _shop([Silence(0.1), Burst(16)], faults=[_EMPTIED, Cancel(at=_MID_QUERY)], timeout=6),
        "unanswered",
        0,
        needs_a_query=True,
    ),
    Failure(
        "slow database",
        "Queries take 1 s, and 150 missing products are asked for in 3 s, each of them once.",
        _shop([Silence(0.1), Poll(3, 3, 150)], products=150, faults=[_EMPTIED, SlowDatabase(1, at=0)]),
        "at_once",
        50,
        may_refuse=1,
    ),
    Failure(
        "price change",
        "A product that all workers have served gets a new price, and on_change is called.",
        _shop([Poll(0.1, 2), Poll(0.5, 36)], faults=[Change(1, at=0.95)]),
        "stale_s",
        1,
    ),
    Failure(
        "racing change",
        "A product gets a new price during a slow load, and on_change is called.",
        _shop([Silence(0.1), Poll(0.5, 37)], faults=[_EMPTIED, _FIRST_IS_SLOW, Change(1, at=_MID_QUERY, worker=1)]),
        "stale_s",
        1,
        needs_a_query=True,
    ),
    Failure(
        "Redis outage",
        "Four cached products get 800 requests a second, and Redis refuses connections for 0.4 s.",
        _shop([Warm(4), Silence(0.5), Traffic(800, 0.5, 4)], faults=[RedisRefuses(at=0.55, seconds=0.4)]),
        "at_once",
        20,
        may_refuse=0.01,
    ),
)


def find(name: str) -> Failure:
    for failure in FAILURES:
        if failure.name == name:
            return failure
    raise StampedeError(f"There is no failure {name!r}. Choose from: {', '.join(f.name for f in FAILURES)}.")
