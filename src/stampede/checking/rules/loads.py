"""Rules about a second query for the same product."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from ...scenario.faults import Change, DatabaseFails, Pause, RedisFault, SlowLink
from ...trace import Query
from ..excuses import DEATHS, JOINED, RECOVERY, all_but, is_settled, lag, on, recent
from ..history import OUTAGE, History, Kinds, grouped
from .changes import announcements
from .rule import Rule, Violation


class Pair(NamedTuple):
    first: Query
    second: Query | None  # a later one for the same product, if there was any


@dataclass(frozen=True)
class OneQuery(Rule[Pair]):
    """While somebody waits for a product's query, no other begins: on any worker, or with `each_worker` on its own."""

    _: KW_ONLY
    each_worker: bool = False
    then: float = 0.0  # nor for so many seconds after it has loaded the product
    longest: float = math.inf  # seconds of a query that a lease has to cover
    refreshes: bool = False  # only the queries count that no request waited for
    others_harmed: bool = False  # it applies only after a fault, and none on these workers' way to their lock
    needs = "a request for a product that was being loaded"

    def cases(self, run: History) -> Iterator[Pair]:
        counted = (query for query in run.queries if not self.refreshes or _is_a_refresh(run, query))
        for queries in grouped(counted, "product", *["worker"] * self.each_worker).values():
            for place, first in enumerate(queries, 1):
                yield from [Pair(first, second) for second in queries[place : place + 3]] or [Pair(first, None)]

    def keeps(self, run: History, pair: Pair) -> bool:
        return not pair.second or pair.second.asked >= pair.first.ended + run.scale.ttls(self.then)

    def _exclusive_until(self, run: History, query: Query) -> float:
        """The database runs on with a query that nobody waits for, and no service can prevent that."""
        waiters = run.possible_askers(query)
        if waiters and self.each_worker:
            joined = run.requests_for(query.product, query.asked, waiters[0].ended - JOINED)
            waiters += [request for request in joined if request.worker == query.worker]
        answered = any(request.outcome == "ok" for request in waiters)
        awaited = math.inf if answered else max((request.ended for request in waiters), default=math.inf)
        deaths = [i.start for i in run.faults(query.asked, query.ended, on(DEATHS, query.worker))]
        # A slow link uses up the lease: two commands may come before the query, and three after it.
        slow = on(SlowLink, query.worker)
        delay = 2 * lag(recent(run, query.asked, query.asked - 1e-6, slow))
        delay += 3 * lag(recent(run, query.asked, query.ended + self.longest, slow))
        until = min(awaited, *deaths, query.asked + self.longest - delay + 1e-3)
        stored = answered and until >= query.ended and not query.failed and run.exists(query.product, query.asked)
        return query.ended + run.scale.ttls(self.then) if stored else min(until, query.ended)

    def applies(self, run: History, pair: Pair) -> bool:
        first, second = pair
        end = first.ended if self.keeps(run, pair) or not second else second.asked
        rule = self
        if self.others_harmed:
            rule = replace(self, after=all_but(on(RedisFault | Pause, first.worker, (second or first).worker)))
        if not rule.is_in_force(run, first.asked, end) or not is_settled(run, first.product, first.asked, end):
            return False
        until = self._exclusive_until(run, first)
        if not self.keeps(run, pair):
            return end < until
        rivals = [r for r in run.requests_for(first.product, first.asked, until) if r.number != first.request]
        return any(request.worker == first.worker or not self.each_worker for request in rivals)

    def explain(self, run: History, pair: Pair) -> Violation:
        first, second = pair
        assert second
        when = f"{run.show(second.asked - first.asked)} into that query"
        if second.asked >= first.ended:
            when = f"{run.show(second.asked - first.ended)} after that query had ended"
        expected = f"One query for the product {'on a worker' if self.each_worker else 'over all workers'}"
        if self.others_harmed:
            expected = f"{_asker(first)} keeps the lock while its query runs"
        elif self.longest < math.inf and not self.refreshes and first.asked + 0.1 < second.asked < first.ended:
            expected += f", with a lock that lasts through a query of up to {run.show(self.longest)}"
        loads = [query.request for query in run.queries_for(first.product, end=first.asked - 1e-9)]
        happened = (
            f"{_asker(first)} asked the database for product {first.product} at {run.show(first.asked)}. "
            f"{_asker(second)} did so again {when}."
        )
        if (count := len(run.queries_for(first.product, first.asked, first.ended))) > 2:
            happened += f" In all, {count:,} queries for it overlapped."
        return Violation(f"{expected}.", happened, [*loads[-2:] * self.others_harmed, first.request, second.request])


def _is_a_refresh(run: History, query: Query) -> bool:
    return not (asker := run.asker(query)) or asker.outcome == "ok" and asker.ended < query.ended


def _asker(query: Query) -> str:
    return f"Worker {query.worker}" if query.request is None else f"Request {query.request} on worker {query.worker}"


@dataclass(frozen=True)
class Cached(Rule[Pair]):
    """A product that was loaded costs no query for so many `seconds`.

    They count from the first of the queries that overlap, since that may be the only one to store its row.
    """

    seconds: float
    _: KW_ONLY
    absent: bool = False  # it is about the ids that do not exist, for which a call of db.ids is a query too
    until: Kinds = ()  # the first of these faults excuses all that follows
    other_changes: bool = True  # on_change for another product is an excuse
    needs = "a second request for something that had been loaded"

    def cases(self, run: History) -> Iterator[Pair]:
        listings = [replace(q, product=asker.product) for q in run.listings if self.absent and (asker := run.asker(q))]
        for queries in grouped(sorted([*run.queries, *listings], key=lambda query: query.asked), "product").values():
            load, stored = queries[0], queries[0].ended
            for query in queries[1:]:
                if (asker.arrived if (asker := run.asker(query)) else query.asked) <= stored + 0.1:
                    stored = max(stored, query.ended)
                else:
                    yield Pair(load, query)
                    load, stored = query, query.ended
            yield Pair(load, None)

    def keeps(self, run: History, pair: Pair) -> bool:
        return not pair.second or pair.second.asked >= pair.first.asked + run.scale.ttls(self.seconds)

    def applies(self, run: History, pair: Pair) -> bool:
        load, again = pair
        if again and not self.keeps(run, pair):
            end = again.asked
        elif later := run.requests_for(load.product, load.ended + 0.1, load.asked + run.scale.ttls(self.seconds)):
            end = later[0].ended
        else:
            return False
        changes = (*(announcements(run) if self.other_changes else ()), *run.changes_of(load.product))
        return (
            getattr(run.asker(load), "outcome", None) == "ok"
            and not load.failed
            and run.exists(load.product, load.asked) != self.absent
            and self.is_in_force(run, load.asked, end)
            and not (self.until and run.faults(0, end, self.until))
            and not any(change.start <= end and change.end >= load.asked - RECOVERY for change in changes)
        )

    def is_tested_by(self, run: History, promise: str | None = None) -> bool:
        """A service may also load its products in `start()`, or know that an id is absent without a query."""
        hits = (r for r in run.requests if r.outcome == "ok" and not run.queries_for(r.product, r.arrived, r.ended))
        return super().is_tested_by(run, promise) or any((request.version is None) == self.absent for request in hits)

    def explain(self, run: History, pair: Pair) -> Violation:
        (load, again), what = pair, "unknown id" if self.absent else "product"
        assert again
        happened = (
            f"{what.capitalize()} {load.product} was loaded on worker {load.worker}, and again "
            f"{run.show(again.asked - load.asked)} later on worker {again.worker}."
        )
        if run.trace.redis_evictions:
            happened += f" Redis had room for {run.trace.redis_keys:,} keys, and evicted {run.trace.redis_evictions:,}."
        expected = f"At most one query for each {what} in {run.show(self.seconds, 'ttl')}."
        return Violation(expected + " A call of db.ids counts." * self.absent, happened, [load.request, again.request])


@dataclass(frozen=True, kw_only=True)
class CachedAgain(Cached):
    """`Cached`, from `within` seconds after the last outage, if each worker had misses then with which to try Redis."""

    within: float
    needs = "traffic after an outage"

    def applies(self, run: History, pair: Pair) -> bool:
        back = max((outage.end for outage in run.faults(0, run.trace.end, OUTAGE)), default=math.inf)
        if pair.first.asked < back + self.within:
            return False
        tries = run.trace.between(back, back + self.within).requests
        workers = {request.worker for request in run.trace.between(back + self.within).requests}
        has_tried = all(len({r.product for r in tries if r.worker == worker}) >= 15 for worker in workers)
        return has_tried and super().applies(run, pair)

    def is_tested_by(self, run: History, promise: str | None = None) -> bool:
        return Rule.is_tested_by(self, run, promise)

    def explain(self, run: History, pair: Pair) -> Violation:
        expected = f"From {run.show(self.within)} after Redis is back, the workers share it again: one query a product."
        return super().explain(run, pair)._replace(expected=expected)


class Setback(NamedTuple):
    product: int
    time: float  # when a change had been made, or a query had failed
    late: Query | None  # the first query that came too long after that


@dataclass(frozen=True)
class Refilled(Rule[Setback]):
    """A product that is asked for 100 times a second costs no query from `within` seconds after a change or failure."""

    within: float
    needs = "a hot product after a change or a failed query"

    def cases(self, run: History) -> Iterator[Setback]:
        for product, queries in grouped(run.queries, "product").items():
            spans = [(change.start, change.end) for change in run.changes_of(product)]
            spans = sorted([*spans, *((query.asked, query.ended) for query in queries if query.failed)])
            for place, (later, _) in enumerate([*spans[1:], (math.inf, 0)] if spans else (), 1):
                since = max(end for _, end in spans[:place])
                late = (q for q in queries if q.request is not None and since + self.within < q.asked < since + 5)
                yield Setback(product, since, next((query for query in late if query.asked < later), None))

    def keeps(self, run: History, setback: Setback) -> bool:
        return not setback.late

    def applies(self, run: History, setback: Setback) -> bool:
        product, since, late = setback
        end = late.asked if late else since + self.within
        times = [since, *(r.arrived for r in run.requests_for(product) if since < r.arrived < end), end]
        is_hot = all(later - earlier < 0.01 for earlier, later in pairwise(times))
        return is_hot and run.exists(product, end) and not run.faults(0, end, all_but(DatabaseFails | Change))

    def explain(self, run: History, setback: Setback) -> Violation:
        product, since, late = setback
        assert late
        count = len([query for query in run.queries_for(product) if late.asked <= query.asked < since + 5])
        return Violation(
            f"No more queries from {run.show(self.within)} after a change or a failed query.",
            f"Request {late.request} made one {run.show(late.asked - since)} after the last, the first of {count:,}.",
            [query.request for query in run.queries_for(product, end=late.asked)][-4:],
        )
