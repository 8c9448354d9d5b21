"""Rules about how much work the database gets."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

from ...scenario.faults import Flush
from ...trace import Query, Request
from ...trace.problems import plural
from ..excuses import is_settled, recent
from ..history import ALWAYS, History, Span, grouped
from .rule import Rule, Violation
from .selections import ALL, UNKNOWN_IDS, Requests


class Tally(NamedTuple):
    requests: list[Request]
    queries: list[Query]  # that they cost, calls of db.ids included


@dataclass(frozen=True)
class Queries(Rule[Tally]):
    """The requests in a `span`, or those `of` some kind, cost at `most` so many queries, or a `share` of one each."""

    most: float = math.inf
    _: KW_ONLY
    share: float = 1.0
    of: Requests = ALL
    span: Span = ALWAYS
    needs = "a query for a product, or requests for ids that do not exist"

    def cases(self, run: History) -> Iterator[Tally]:
        part = run.trace.between(*self.span)
        requests = [request for request in part.requests if self.of.includes(run, request)]
        products, numbers = {r.product for r in requests}, {r.number for r in requests}
        queries = [query for query in part.queries if query.product in products]
        yield Tally(requests, queries + [q for q in part.listings if self.share < 1 and q.request in numbers])

    def limit(self, tally: Tally) -> float:
        return min(self.most, int(self.share * len(tally.requests))) if self.share < 1 else self.most

    def keeps(self, run: History, tally: Tally) -> bool:
        return len(tally.queries) <= self.limit(tally)

    def applies(self, run: History, tally: Tally) -> bool:
        """A product that is never loaded may simply not have expired."""
        return bool(tally.queries) or any(not run.exists(request.product, request.ended) for request in tally.requests)

    def explain(self, run: History, tally: Tally) -> Violation:
        requests, queries = tally
        which = " ".join(filter(None, [f"{len(requests):,} requests", run.scale.say(self.of.words)]))
        acts = Counter(run.act(query.asked) for query in queries)
        parts = [f"{count:,}{act}" for act, count in acts.items() if len(acts) > 1]
        products = Counter(query.product for query in queries)
        if listings := products.pop(None, 0):
            parts.append(f"{listings:,} were calls of db.ids")
        happened = f"There were {len(queries):,}{': ' * bool(parts)}{', '.join(parts)}."
        for product, count in products.most_common(1) if len(products) > 1 else ():
            most = f", and id {product} had the most, with {count:,}" * (count > 1)
            happened += f" They were for {len(products):,} different ids{most}."
        return Violation(
            f"At most {self.limit(tally):,} queries for the {which}{run.act(self.span[0])}.",
            happened,
            [query.request for query in queries if run.act(query.asked) == acts.most_common()[0][0]][:4],
        )


@dataclass(frozen=True)
class Filtered(Queries):
    """`Queries`, for the unknown ids that come once and in a calm. Only a loss of data may switch a filter off.

    A sample under 1,000 cannot measure a small share, but one of 16 shows a filter that lets nearly all through.
    """

    of: Requests = UNKNOWN_IDS
    needs = "ids that do not exist"

    def cases(self, run: History) -> Iterator[Tally]:
        for requests, queries in super().cases(run):
            once = [r for r in requests if len(run.requests_for(r.product)) == 1]
            calm = {r.number: r for r in once if self.is_in_force(run, r.arrived, r.ended)}
            if len(calm) >= 16 and not run.faults(0, run.trace.end, Flush):
                background = run.listings if len(calm) >= 1_000 else []
                costs = [q for q in queries if q.request in calm] + [q for q in background if q.request is None]
                yield Tally(list(calm.values()), costs)

    def limit(self, tally: Tally) -> float:
        return super().limit(tally) if len(tally.requests) >= 1_000 else int(0.75 * len(tally.requests))


class Level(NamedTuple):
    height: int
    query: Query  # whose coming raised the count to that
    group: list[Query]  # all that are counted together


@dataclass(frozen=True)
class AtOnce(Rule[Level]):
    """At `most` so many queries at any moment: under way, or still awaited by their request, or queued."""

    most: int
    counts: Literal["under way", "awaited", "queued"] = "under way"
    _: KW_ONLY
    each: Sequence[Literal["product", "worker"]] = ()  # has a count of its own
    plus_faults: bool = False  # each recent fault allows one more
    listings: bool = False  # it counts the calls of db.ids from requests, in place of queries
    needs = "a query, among more requests than the limit"

    def _until(self, run: History, query: Query) -> float:
        if self.counts == "awaited" and (asker := run.asker(query)):
            return min(query.ended, asker.ended)
        return query.started if self.counts == "queued" and query.started is not None else query.ended

    def cases(self, run: History) -> list[Level]:
        """The highest first."""
        calls = [listing for listing in run.listings if listing.request is not None] if self.listings else run.queries
        levels = []
        for group in grouped(calls, *self.each).values():
            ends = sorted(max(query.asked, self._until(run, query)) for query in group)
            levels += [Level(begun - bisect_right(ends, q.asked), q, group) for begun, q in enumerate(group, 1)]
        return sorted(levels, key=lambda level: -level.height)

    def _crowd(self, run: History, level: Level) -> list[Query]:
        time = level.query.asked
        return [query for query in level.group if query.asked <= time < self._until(run, query)] or [level.query]

    def _limit(self, run: History, level: Level) -> int:
        faults = recent(run, self._crowd(run, level)[0].asked, level.query.asked) if self.plus_faults else []
        return self.most + len(faults)

    def keeps(self, run: History, level: Level) -> bool:
        return level.height <= self.most or level.height <= self._limit(run, level)

    def applies(self, run: History, level: Level) -> bool:
        first, end = self._crowd(run, level)[0], level.query.asked
        if not self.is_in_force(run, first.asked, end):
            return False
        if "product" not in self.each:
            return len(run.requests) > self.most
        rivals = max(level.height, len(run.requests_for(first.product, first.asked, first.ended)))
        return rivals > self.most and is_settled(run, first.product, first.asked, end)

    def explain(self, run: History, level: Level) -> Violation:
        last, crowd, most = level.query, self._crowd(run, level), self._limit(run, level)
        calls = f"{most} calls of db.ids from requests" if self.listings else plural(most, "query")
        state = "wait for a connection" if self.counts == "queued" else f"{'is' if most == 1 else 'are'} under way"
        apart = f" for each {' and '.join(self.each)}" * bool(self.each)
        excuse = f", after {plural(most - self.most, 'fault')}" * (most > self.most)
        product = f" for product {last.product}" * ("product" in self.each)
        workers = f"worker {last.worker}" if "worker" in self.each else plural(len(grouped(crowd, "worker")), "worker")
        hit = [r for r in run.requests_for(last.product) if excuse and r.outcome in ("lost", "cancelled")]
        return Violation(
            f"At most {calls} {state} at any moment{apart}{excuse}.",
            f"At {run.show(last.asked)}{run.act(last.asked)} there were {level.height:,}{product}, from {workers}.",
            [*hit[:1], *(query.request for query in (*crowd[:3], *crowd[-3:]))],
        )
