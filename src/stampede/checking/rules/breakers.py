"""Rules about a circuit breaker. A breaker learns from queries, so they judge only steady misses."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ...scenario.faults import Cancel, DatabaseFails, SlowDatabase
from ...trace import Incident, Query, Request
from ...trace.problems import plural
from ..excuses import RECOVERY
from ..history import History, felt_until, grouped, overlapping
from .rule import Rule, Violation

OPEN_WITHIN = 2  # seconds
MISSES_TO_OPEN = 60  # what a worker sees in that time, at the rate of the chosen example
AT_ONCE = 0.05  # seconds
STRAGGLER = 0.39  # seconds, just within the time limit of the lab's own `query`
LONGEST_GAP = 0.25  # seconds between the misses on a worker, for them to count as steady


def sent(run: History, worker: int | None = None) -> list[Query]:
    """`db.ids` would do as a probe too."""
    queries = (query for query in (*run.queries, *run.listings) if worker in (None, query.worker))
    return sorted(queries, key=lambda query: query.asked)


def steady_misses(run: History) -> Iterator[list[Request]]:
    """Each unbroken series of misses on one worker. The first request for a product is a miss in any design."""
    firsts = [requests[0] for requests in grouped(run.requests, "product").values()]
    for worker in range(run.shop.workers):
        series: list[Request] = []
        for request in (request for request in firsts if request.worker == worker):
            if series and request.arrived - series[-1].arrived > LONGEST_GAP:
                yield series
                series = []
            series.append(request)
        if series:
            yield series


class OpenSpell(NamedTuple):
    """One worker, from when its breaker must be open until the outage's end or another fault."""

    misses: list[Request]
    probes: list[Query]  # without those whose shopper left, which may be followed by another at once


class _WhileOpen(Rule[OpenSpell]):
    needs = "steady misses through an outage"

    def cases(self, run: History) -> Iterator[OpenSpell]:
        left = {incident.request for incident in run.faults(0, run.trace.end, Cancel)}
        for outage in run.faults(0, run.trace.end, DatabaseFails):
            others = [i for i in run.faults(outage.start, outage.end) if not self._leaves_it_open(run, i, outage)]
            end = min([outage.end, *(incident.start for incident in others)])
            for series in steady_misses(run):
                during = [request for request in series if outage.start <= request.arrived < end - AT_ONCE]
                if len(during) > MISSES_TO_OPEN:
                    start = max(during[0].arrived + OPEN_WITHIN, during[MISSES_TO_OPEN].arrived) + run.shop.query_time
                    if late := [request for request in during if request.arrived >= start]:
                        queries = [
                            q for q in sent(run, series[0].worker) if start <= q.asked < late[-1].arrived + AT_ONCE
                        ]
                        yield OpenSpell(late, [query for query in queries if query.request not in left])

    def _leaves_it_open(self, run: History, incident: Incident, outage: Incident) -> bool:
        """A slow query from before the outage, whose success comes in just after it has begun, is no excuse either."""
        early = incident.end <= outage.start and felt_until(incident) <= outage.start + STRAGGLER + 0.01
        return run.is_of(incident, (Cancel, DatabaseFails, self.despite, SlowDatabase if early else ()))


@dataclass(frozen=True)
class Opens(_WhileOpen):
    """An open breaker sends at most one query a second, and refuses the other misses at once."""

    def _has_too_many(self, spell: OpenSpell) -> bool:
        return len(spell.probes) > spell.misses[-1].arrived - spell.misses[0].arrived + 2

    def _not_refused(self, run: History, spell: OpenSpell) -> list[Request]:
        others = [r for r in spell.misses if r.number not in run.askers and r.outcome not in ("cancelled", "lost")]
        return [request for request in others if request.outcome != "refused" or request.latency > AT_ONCE]

    def keeps(self, run: History, spell: OpenSpell) -> bool:
        return not self._has_too_many(spell) and not self._not_refused(run, spell)

    def explain(self, run: History, spell: OpenSpell) -> Violation:
        if not self._has_too_many(spell):
            request = self._not_refused(run, spell)[0]
            expected = f"A miss that is not the probe raises Unavailable within {run.show(AT_ONCE)}."
            return Violation(expected, run.fate(request), [request])
        start, end = spell.misses[0].arrived, spell.misses[-1].arrived
        return Violation(
            f"From {run.show(OPEN_WITHIN)} after the first failure, a worker sends at most one query "
            f"{run.show(1, 'per')}.",
            f"From {run.show(start)}, worker {spell.probes[0].worker} sent {len(spell.probes)} in "
            f"{run.show(end - start)}.",
            [query.request for query in spell.probes],
        )


@dataclass(frozen=True)
class OneProbe(_WhileOpen):
    """An open breaker sends no query while its probe is running."""

    def _overlaps(self, spell: OpenSpell) -> list[tuple[Query, Query]]:
        return [(first, second) for first, second in pairwise(spell.probes) if second.asked < first.ended]

    def keeps(self, run: History, spell: OpenSpell) -> bool:
        return not self._overlaps(spell)

    def applies(self, run: History, spell: OpenSpell) -> bool:
        return bool(spell.probes)

    def explain(self, run: History, spell: OpenSpell) -> Violation:
        first, second = self._overlaps(spell)[0]
        happened = f"Worker {first.worker} sent one at {run.show(first.asked)} and another at {run.show(second.asked)}."
        return Violation(
            "A worker sends no query while its probe is running.", happened, [first.request, second.request]
        )


class Trouble(NamedTuple):
    start: float
    end: float
    request: int | None
    is_odd: bool  # a cancellation or an unknown id, which may have ended a probe in neither success nor failure


def last_trouble(run: History, request: Request) -> Trouble | None:
    faults = [Trouble(i.start, felt_until(i), i.request, isinstance(i.fault, Cancel)) for i in run.incidents]
    unknown = [Trouble(q.asked, q.ended, q.request, True) for q in run.queries if q.product not in run.catalogue]
    return max((t for t in (*faults, *unknown) if t.start <= request.ended), key=lambda t: t.end, default=None)


@dataclass(frozen=True)
class Closes(Rule[Request]):
    """From `within` so many seconds after the last trouble, no steady miss is refused.

    A few query times are added to the limit, since the last probe must fail and the next ones succeed.
    """

    within: float
    needs = "steady misses well after a fault"

    def _limit(self, run: History) -> float:
        return self.within + 4 * run.shop.query_time

    def cases(self, run: History) -> Iterator[Request]:
        return (r for series in steady_misses(run) for r in series if r.arrived > series[0].arrived + self._limit(run))

    def keeps(self, run: History, request: Request) -> bool:
        return request.outcome != "refused"

    def applies(self, run: History, request: Request) -> bool:
        trouble = last_trouble(run, request)
        return trouble is not None and request.arrived > trouble.end + self._limit(run)

    def explain(self, run: History, request: Request) -> Violation:
        trouble = last_trouble(run, request)
        assert trouble
        what = "the last cancellation or unknown id" if trouble.is_odd else "the last fault"
        earlier = [query.request for query in sent(run, request.worker) if query.asked < request.arrived]
        return Violation(
            f"From {run.show(self.within)} after {what}, every request gets its product.",
            f"{run.fate(request)} It came {run.show(request.arrived - trouble.end)} after.",
            [trouble.request, *earlier[-2:], request],
        )


class Miss(NamedTuple):
    request: Request
    since: float | None  # from when its breaker had let every miss through; None if that is less than twenty


@dataclass(frozen=True)
class StaysClosed(Rule[Miss]):
    """A breaker that has met no outage, or has let twenty misses in a row through well after one, refuses nobody."""

    needs = "steady misses with no outage"

    def cases(self, run: History) -> Iterator[Miss]:
        unlucky = {query.request for query in run.queries if query.failed}
        for series in steady_misses(run):
            through = 0
            for place, request in enumerate(series):
                if request.number not in unlucky:
                    yield (miss := Miss(request, series[place - 20].arrived if through >= 20 else None))
                    through = through if self.keeps(run, miss) else -1
                through += 1

    def keeps(self, run: History, miss: Miss) -> bool:
        return miss.request.outcome not in ("refused", "failed", "timed out")

    def _failures(self, run: History, miss: Miss) -> list[Query]:
        since = 0 if miss.since is None else miss.since - RECOVERY
        return [query for query in overlapping(run.queries, since, miss.request.ended) if query.failed]

    def applies(self, run: History, miss: Miss) -> bool:
        """A stray error fails one query, about a second or more after the last. A service may have a limit too."""
        running = overlapping(run.queries, miss.request.arrived, miss.request.ended)
        if miss.since is None and sum(query.worker == miss.request.worker for query in running) >= 4:
            return False
        faults = run.faults(0 if miss.since is None else miss.since - RECOVERY, miss.request.ended)
        if not all(isinstance(i.fault, Cancel) or getattr(i.fault, "queries", None) == 1 for i in faults):
            return False
        return all(later.asked - earlier.asked >= 0.9 for earlier, later in pairwise(self._failures(run, miss)))

    def explain(self, run: History, miss: Miss) -> Violation:
        failed = [query.request for query in self._failures(run, miss)]
        before = f"Only {plural(len(failed), 'query')} had failed lately" if failed else "No query had failed"
        before += ", one at a time" * (len(failed) > 1)
        expected = "With no outage, only a request whose query fails is refused."
        return Violation(expected, f"{run.fate(miss.request)} {before}.", [*failed[-2:], miss.request])
