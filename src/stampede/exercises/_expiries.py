"""When cached products expire, told from outside: a product has expired when asking for it costs a query."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from random import Random

from ..checking.promises import Trial
from ..checking.spaces import FaultKind, Space
from ..scenario import Scenario
from ..scenario.faults import Ask, Change
from ..scenario.phases import Burst, Phase, Poll, Silence
from ..trace import Query

WINDOW = 0.1  # seconds; also how closely an expiry is measured


def first_of_each(queries: Iterable[Query]) -> dict[int, Query]:
    """Each product's first query, earliest first."""
    first: dict[int, Query] = {}
    for query in queries:
        if query.product is not None:
            first.setdefault(query.product, query)
    return first


def reloads(trial: Trial, story: str, before: Scenario, *, every: float, seconds: float) -> list[Query]:
    """The query that follows each product's expiry, in the `seconds` after the scenario `before`, earliest first.

    Asking for everything ten times a second would be slow. So one run finds each expiry to within `every` seconds,
    and a second, which is the same until then, asks for each product only around its own.
    """
    ids, start = before.ids, before.seconds
    trace = trial.play(story, before.but(phases=[*before.phases, Poll(every, seconds, ids)])).between(start)
    trial.expect_answers(trace.requests)
    rough = first_of_each(trace.queries)
    early = [query for query in rough.values() if query.asked < start + every]
    trial.expect(
        not early,
        "Every product is still cached when the watch begins.",
        f"{len(early):,} of the {len(ids):,} products were not, so there is no expiry to measure.",
        [query.request for query in early],
    )
    trial.expect(
        len(rough) > len(ids) / 2,
        "The products expire while they are watched.",
        f"Only {len(rough):,} of the {len(ids):,} did, so there is no spread to measure.",
        trace.requests[-3:],
    )
    asks = [
        Ask(product, at=query.asked - step * WINDOW, worker=query.worker)
        for product, query in rough.items()
        for step in range(round(every / WINDOW))
    ]
    trace = trial.play(story, before.but(phases=[*before.phases, Silence(seconds)], faults=asks)).between(start)
    return list(first_of_each(trace.queries).values())


def expect_spread(trial: Trial, queries: Sequence[Query], products: int, percent: int) -> None:
    times = [query.asked for query in queries]
    crowds = (queries[n : bisect_left(times, time + WINDOW)] for n, time in enumerate(times))
    crowd = max(crowds, key=len, default=())
    most = products * percent // 100
    trial.expect(
        len(crowd) <= most,
        f"At most {most} of the {products:,} products ({percent}%) expire in any 100 ms.",
        f"{len(crowd):,} had to be loaded again within the same 100 ms.",
        [query.request for query in crowd],
    )


def first_misses(product: int, limit: float, kinds: Sequence[FaultKind], *, runs: int) -> Space:
    """One fault meets one load. The id then changes without on_change, and is asked for just over `limit` s later."""

    def draw(rng: Random, turn: int) -> Scenario:
        workers = rng.randint(1, 3)
        first, last = Burst(rng.randint(1, 2), [product]), Burst(workers, [product])
        phases: list[Phase] = [Silence(40), first, Silence(20 + limit + 1), last]
        return Scenario(phases, faults=[Change(product, at=60, notify=False)], workers=workers, products=2)

    return Space("first misses", draw, kinds, runs, variants=15, most_faults=1, ending=limit)
