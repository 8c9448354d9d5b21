"""Rules about how old an answer may be, and about when products are loaded again."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from statistics import mean
from typing import NamedTuple

from ...scenario.faults import DatabaseFault, Flush
from ...trace import Query, Request
from ..excuses import DEATHS, held_up, is_hot, may_be_stale, recent
from ..history import HARMFUL, History, grouped
from .rule import Rule, Violation

WINDOW = 0.1  # seconds, to which an expiry is measured


@dataclass(frozen=True)
class Fresh(Rule[Request]):
    """No answer is more than so many `seconds` behind a change of which the service was not told."""

    seconds: float
    _: KW_ONLY
    absent: float | None = None  # a limit of its own for None
    hot: bool = False  # only a product that is asked for every second counts, and any fault excuses it
    needs = "a request long after a change"

    def _limit(self, run: History, request: Request) -> float:
        return run.scale.ttls(self.seconds if self.absent is None or request.version is not None else self.absent)

    def keeps(self, run: History, request: Request) -> bool:
        limit = self._limit(run, request)
        return request.stale <= limit or request.stale <= limit + held_up(run, request)

    def applies(self, run: History, request: Request) -> bool:
        due = request.arrived - run.scale.ttls(min(self.seconds, self.absent or math.inf))
        return (
            request.outcome == "ok"
            and any(change.start < due for change in run.changes_of(request.product))
            and not may_be_stale(run, request, HARMFUL if self.hot else DatabaseFault)
            and (not self.hot or is_hot(run, request))
        )

    def explain(self, run: History, request: Request) -> Violation:
        was = "as it used to be" if request.version else "as missing"
        worst = max(other.stale for other in run.requests_for(request.product))
        happened = f"Product {request.product} was still served {was} {run.show(worst)} after the change."
        expected = f"No old answer later than {run.show(self._limit(run, request))} after the change."
        same = [other for other in run.requests_for(request.product) if other.worker == request.worker]
        copied = [other for other in same if other.version == request.version][:1]
        return Violation(expected, happened, [*run.culprits(request), *copied, request])


@dataclass(frozen=True)
class Replaced(Rule[Request]):
    """If a worker dies while it refreshes a hot product, the new row is served `within` so many seconds."""

    within: float
    needs = "requests for a hot product after its refresher was killed"

    def _lost_refresh(self, run: History, request: Request) -> tuple[Query, float] | None:
        """With when it was killed, if that was the only fault."""
        for kill in run.faults(0, request.arrived - self.within, DEATHS):
            for query in run.queries_for(request.product, kill.start, kill.start):
                if query.worker == kill.worker and recent(run, query.asked, request.ended) == [kill]:
                    return query, kill.start
        return None

    def keeps(self, run: History, request: Request) -> bool:
        lost = request.stale and self._lost_refresh(run, request)
        return not lost or request.arrived - request.stale >= lost[0].asked

    def applies(self, run: History, request: Request) -> bool:
        return bool(self._lost_refresh(run, request)) and is_hot(run, request)

    def explain(self, run: History, request: Request) -> Violation:
        lost = self._lost_refresh(run, request)
        assert lost
        expected = f"Another worker has stored the new price within {run.show(self.within)} of the kill."
        happened = f"Request {request.number} still got the old price {run.show(request.arrived - lost[1])} after it."
        return Violation(expected, happened, [lost[0].request, request])


@dataclass(frozen=True)
class MaxAge(Rule[Request]):
    """No product is served later than so many `seconds` after its last load. A fault may start its TTL late."""

    seconds: float
    needs = "a request that long after a load"

    def _load(self, run: History, request: Request, by: float) -> Query | None:
        loads = (query for query in run.queries_for(request.product) if not query.failed and query.ended <= by)
        return max(loads, key=lambda query: query.ended, default=None)

    def _is_old(self, run: History, request: Request, by: float) -> bool:
        load = self._load(run, request, by)
        return bool(load and request.arrived - load.ended > run.scale.ttls(self.seconds))

    def keeps(self, run: History, request: Request) -> bool:
        return request.outcome != "ok" or request.version is None or not self._is_old(run, request, request.ended)

    def applies(self, run: History, request: Request) -> bool:
        load = self._load(run, request, request.arrived)
        return bool(
            load and self._is_old(run, request, request.arrived) and self.is_in_force(run, load.asked, request.ended)
        )

    def explain(self, run: History, request: Request) -> Violation:
        load = self._load(run, request, request.ended)
        assert load
        age = run.show(request.arrived - load.ended)
        happened = f"Request {request.number} still got product {request.product} {age} after its last load."
        expected = f"No product is served later than {run.show(self.seconds, 'ttl')} after its load."
        return Violation(expected, happened, [load.request, request])


def reloads(run: History) -> list[Query]:
    """Each product's first query in the last phase of the run, earliest first."""
    return [queries[0] for queries in grouped(run.trace.between(run.last_phase[0]).queries, "product").values()]


@dataclass(frozen=True)
class Spread(Rule[list[Query]]):
    """In a run's last phase, at most a `share` of the products expire in any `WINDOW`, and all `over` so many seconds.

    A product has expired when asking for it costs a query, so it takes a hit just before that to tell the moment.
    """

    share: float
    over: float = 0.0
    needs = "most products expiring while they were watched"

    def cases(self, run: History) -> Iterator[list[Query]]:
        since = 1.1 * WINDOW
        measured = [q for q in reloads(run) if len(run.requests_for(q.product, q.asked - since, q.asked)) > 1]
        if len(measured) > len(run.catalogue) / 2:
            yield measured

    def _crowd(self, expiries: list[Query]) -> list[Query]:
        times = [query.asked for query in expiries]
        return max((expiries[n : bisect_left(times, time + WINDOW)] for n, time in enumerate(times)), key=len)

    def _is_wide(self, expiries: list[Query]) -> bool:
        return expiries[-1].asked - expiries[0].asked >= self.over - WINDOW

    def keeps(self, run: History, expiries: list[Query]) -> bool:
        return self._is_wide(expiries) and len(self._crowd(expiries)) <= self.share * len(run.catalogue)

    def explain(self, run: History, expiries: list[Query]) -> Violation:
        first, last, products, window = expiries[0], expiries[-1], len(run.catalogue), run.show(WINDOW, "ms")
        if not self._is_wide(expiries):
            expected = f"At least {run.show(self.over)} between the first expiry and the last."
            happened = f"All of them came within {run.show(last.asked - first.asked)}."
            return Violation(expected, happened, [first.request, last.request])
        crowd = self._crowd(expiries)
        return Violation(
            f"At most {self.share * products:.0f} of the {products:,} products ({self.share:.0%}) expire in any "
            f"{window}.",
            f"{len(crowd):,} had to be loaded again within the same {window}.",
            [query.request for query in crowd],
        )


class Refresh(NamedTuple):
    load: Query  # the one before it
    queries: list[Query]  # the first, and those that were sent before its answer could be in Redis


class Sample(NamedTuple):
    refreshes: list[Refresh]
    size: float  # their queries, on average
    life: float  # the seconds since the load before, on average


@dataclass(frozen=True)
class RefreshesAhead(Rule[Sample]):
    """On average, a busy product costs at `most` so many queries for a refresh, and lasts `life` seconds.

    XFetch's queries for a refresh are geometric, so a few refreshes settle only a clear case. With these bounds it
    breaks the rule about once in 50,000 checks at beta = 1.
    """

    most: int
    life: float
    needs = "enough refreshes of busy products for a verdict"

    def _refreshes(self, run: History) -> Iterator[Refresh]:
        """Those that no fault met, nor the load before, of products that were busy from 10 s after that load."""
        for product in grouped(run.queries, "product"):
            queries, arrivals = run.queries_for(product), Counter(int(r.arrived) for r in run.requests_for(product))
            load = None
            while queries:
                together = [query for query in queries if query.asked < queries[0].ended + 0.05]
                if load and self._is_undisturbed(run, load, first := together[0]):
                    seconds = range(math.ceil(load.ended + run.scale.ttls(10)), int(first.asked))
                    if arrivals[int(first.asked)] + arrivals[int(first.asked) - 1] >= 50 and all(
                        arrivals[s] >= 50 for s in seconds
                    ):
                        yield Refresh(load, together)
                load, queries = together[-1], queries[len(together) :]

    def _is_undisturbed(self, run: History, load: Query, refresh: Query) -> bool:
        met = run.faults(load.asked, load.ended + 0.1) or run.faults(load.asked, refresh.ended, Flush)
        return not load.failed and not met and self.is_in_force(run, refresh.asked, refresh.ended)

    def cases(self, run: History) -> Iterator[Sample]:
        if refreshes := list(self._refreshes(run)):
            life = mean(refresh.queries[0].asked - refresh.load.asked for refresh in refreshes)
            yield Sample(refreshes, mean(len(refresh.queries) for refresh in refreshes), life)

    def keeps(self, run: History, sample: Sample) -> bool:
        return sample.size <= self.most and sample.life >= run.scale.ttls(self.life)

    def applies(self, run: History, sample: Sample) -> bool:
        """Whether the sample is large enough for its distance from the limits."""
        count = len(sample.refreshes)
        kept, broken = (0, 40) if count < 2 else (4, 15) if count < 8 else (self.most, 9 if count < 20 else self.most)
        is_short = sample.life < run.scale.ttls(self.life if count >= 20 else 10)
        return sample.size <= kept and self.keeps(run, sample) or sample.size > broken or is_short

    def explain(self, run: History, sample: Sample) -> Violation:
        if sample.life < run.scale.ttls(self.life):
            expected = f"A product stays cached for {run.show(self.life, 'ttl')} or more, on average."
            happened = f"Products were loaded again after {run.show(sample.life)} on average."
            return Violation(expected, happened, [refresh.queries[0].request for refresh in sample.refreshes])
        herd = max((refresh.queries for refresh in sample.refreshes), key=len)
        return Violation(
            f"At most {self.most} queries for each refresh, on average.",
            f"The average was {sample.size:.1f}. At {run.show(herd[0].asked)}, product {herd[0].product} was loaded "
            f"{len(herd)} times at once.",
            [query.request for query in herd],
        )
