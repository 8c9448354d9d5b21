"""Rules about requests that wait for a load: who takes over when it is lost, and how soon they hear of its end."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from ...trace import Query, Request
from ..excuses import DEATHS, JOINED, RECOVERY, is_crowded, is_settled, lag, recent
from ..history import History, overlapping
from .rule import Rule, Violation
from .selections import is_a_waiter


class Loss(NamedTuple):
    """A load that left nothing in the cache."""

    words: str
    time: float
    product: int | None  # None for whatever the worker was loading
    worker: int | None
    queries: Sequence[Query]  # that are of no use to anybody


Losses = Callable[[History], Iterator[Loss]]


def kills(run: History) -> Iterator[Loss]:
    for kill in run.faults(0, run.trace.end, DEATHS):
        dead = [query for query in run.queries if query.worker == kill.worker and query.asked <= kill.start]
        yield Loss("the kill", kill.start, None, kill.worker, dead)


def _ended(words: str, is_lost: Callable[[History, Query], bool]) -> Losses:
    """Counted from the query's end even if its request left earlier, since a shielded load runs on."""
    return lambda run: (Loss(words, q.ended, q.product, q.worker, [q]) for q in run.queries if is_lost(run, q))


def _was_left(run: History, query: Query) -> bool:
    return (asker := run.asker(query)) is not None and asker.outcome == "cancelled" and asker.ended < query.ended


failed_queries = _ended("the end of a failed query", lambda run, query: query.failed)
abandoned_queries = _ended("the end of a query whose shopper left", _was_left)
absent_ids = _ended("the end of a query that found nothing", lambda run, q: not run.exists(q.product, q.asked))


def hung_queries(seconds: float) -> Losses:
    def losses(run: History) -> Iterator[Loss]:
        for query in (query for query in run.queries if query.ended - query.asked > seconds):
            words = f"a query's having hung for {run.show(seconds)}"
            yield Loss(words, query.asked + seconds, query.product, query.worker, [query])

    return losses


class Wait(NamedTuple):
    request: Request
    loss: Loss

    @property
    def since(self) -> float:
        return max(self.request.arrived, self.loss.time)

    @property
    def is_new(self) -> bool:
        """Whether the request came when the load was over."""
        return self.request.arrived > self.loss.time + JOINED


@dataclass(frozen=True)
class TakesOver(Rule[Wait]):
    """`within` so many seconds of one of the `losses`, a request for the product has ended or sees a new query."""

    within: float
    losses: Sequence[Losses]
    _: KW_ONLY
    newcomers: bool = False  # only the requests count that come when the load is over
    each_worker: bool = False  # only the requests count on the worker that lost the load
    needs = "a request for a product whose load was lost"

    def cases(self, run: History) -> Iterator[Wait]:
        for loss in (loss for losses in self.losses for loss in losses(run)):
            own = {query.request for query in loss.queries}
            begun = (q.asked for q in run.queries_for(loss.product, loss.time) if q.asked >= loss.time)
            waiting = run.requests_for(loss.product, loss.time, next(begun, run.trace.end))
            for request in run.requests if loss.product is None else waiting:
                wait = Wait(request, loss)
                is_over = request.ended < loss.time or request.outcome in ("cancelled", "lost")
                is_left_out = self.each_worker and request.worker != loss.worker or request.number in own
                if not is_over and not is_left_out and not (self.newcomers and self._came_early(run, wait)):
                    yield wait

    def _came_early(self, run: History, wait: Wait) -> bool:
        left = [asker.ended for query in wait.loss.queries if (asker := run.asker(query))]
        return wait.request.arrived < min(wait.loss.time, *left)

    def _due(self, run: History, wait: Wait) -> float:
        return wait.since + self.within + 10 * lag(recent(run, wait.since, wait.request.ended))

    def keeps(self, run: History, wait: Wait) -> bool:
        request, loss = wait
        due = self._due(run, wait)
        if request.ended <= due and (request.outcome in ("ok", "wrong") or self._may_raise(run, wait)):
            return True
        return any(query not in loss.queries for query in run.queries_for(request.product, loss.time, due))

    def _may_raise(self, run: History, wait: Wait) -> bool:
        """A load's failure may reach those who shared it, and a limit or a breaker may refuse."""
        request, loss = wait
        faults = recent(run, request.arrived, request.ended)
        failures = [
            query for query in overlapping(run.queries, request.arrived - RECOVERY, request.ended) if query.failed
        ]
        shared = not wait.is_new and (request.worker == loss.worker or bool(failures))
        return (
            shared or len(failures) > 1 or lag(faults) > 0 or request.outcome == "refused" and is_crowded(run, request)
        )

    def applies(self, run: History, wait: Wait) -> bool:
        request, loss = wait
        lost = [query.asked for query in loss.queries if query.product == loss.product and not wait.is_new]
        start, due = min([wait.since, *lost]), self._due(run, wait)
        return self.is_in_force(run, start, due) and is_settled(run, request.product, start, due)

    def explain(self, run: History, wait: Wait) -> Violation:
        request, loss = wait
        since = "its arrival" if request.arrived > loss.time else loss.words
        came = f" It came {run.show(request.arrived - loss.time)} after {loss.words}." * (request.arrived > loss.time)
        return Violation(
            f"Within {run.show(self.within)} of {since}, a request is answered, or a new query for its product begins.",
            f"{run.fate(request)}{came} No query began in those {run.show(self.within)}.",
            [*[query.request for query in loss.queries if query.product == request.product][-1:], request],
        )


class Waiter(NamedTuple):
    request: Request
    query: Query  # that it waited for, on its own worker


@dataclass(frozen=True)
class SharesQuery(Rule[Waiter]):
    """The requests that wait for their worker's query end `within` so many seconds of it, and as it did."""

    within: float
    failed: bool = False  # it is about the queries that fail, in place of those that succeed
    needs = "a request that waited for such a query"

    def cases(self, run: History) -> Iterator[Waiter]:
        for query in (query for query in run.queries if query.failed == self.failed):
            for request in run.requests_for(query.product, query.ended, query.ended - JOINED):
                if request.worker == query.worker:
                    yield Waiter(request, query)

    def keeps(self, run: History, waiter: Waiter) -> bool:
        request, query = waiter
        return request.ended <= query.ended + self.within and not (query.failed and request.outcome == "ok")

    def applies(self, run: History, waiter: Waiter) -> bool:
        return self.is_in_force(run, waiter.request.arrived, waiter.request.ended)

    def explain(self, run: History, waiter: Waiter) -> Violation:
        request, query = waiter
        expected = f"Every waiter {'raises' if query.failed else 'hears'} within {run.show(self.within, 'ms')} of the "
        expected += "end of a failed query." if query.failed else "query's end."
        happened = f"{run.fate(request)} That was {run.show(request.ended - query.ended, 'ms')} after the query's end."
        return Violation(expected, happened, [query.request, request])


@dataclass(frozen=True)
class Woken(Rule[Request]):
    """A request has its product `within` so many seconds of the end of its query, on whichever worker that ran."""

    within: float
    needs = "a request that waited for a query"

    def _late(self, run: History, request: Request) -> float:
        loads = run.queries_for(request.product, request.arrived - self.within, request.ended)
        return request.ended - max([request.arrived, *(query.ended for query in loads)])

    def keeps(self, run: History, request: Request) -> bool:
        """Waiters may wake one another in turn, so each of the others adds a few round trips."""
        if request.latency <= self.within:
            return True
        others = len(run.requests_for(request.product, request.arrived, request.ended)) - 1
        delay = 2 * lag(recent(run, request.arrived, request.ended))
        return self._late(run, request) <= self.within + 0.003 * others + delay

    def applies(self, run: History, request: Request) -> bool:
        return request.latency > self.within and is_a_waiter(self, run, request)

    def explain(self, run: History, request: Request) -> Violation:
        loads = run.queries_for(request.product, request.arrived - self.within, request.ended)
        return Violation(
            f"A waiter has the product within {run.show(self.within, 'ms')} of the end of its query.",
            f"{run.fate(request)} For the last {run.show(self._late(run, request), 'ms')} of that, no query was "
            "running.",
            [*(query.request for query in loads), request],
        )


@dataclass(frozen=True)
class Independent(Rule[Request]):
    """A request that has its product to itself waits at most so many `seconds` while only others are being loaded."""

    seconds: float = 0.5
    needs = "a request that came while another product was being loaded"

    def _idle(self, run: History, request: Request) -> float:
        start, end = request.arrived, request.ended
        own = run.queries_for(request.product, start, end)
        return request.latency - sum(min(end, query.ended) - max(start, query.asked) for query in own)

    def _others(self, run: History, request: Request) -> list[Query]:
        return [q for q in overlapping(run.queries, request.arrived, request.ended) if q.product != request.product]

    def keeps(self, run: History, request: Request) -> bool:
        return request.latency <= self.seconds or self._idle(run, request) <= self.seconds

    def applies(self, run: History, request: Request) -> bool:
        start, end = request.arrived, request.ended
        alone = len(run.requests_for(request.product, start, end)) == 1
        return alone and self.is_in_force(run, start, end) and bool(self._others(run, request))

    def explain(self, run: History, request: Request) -> Violation:
        return Violation(
            f"No request waits more than {run.show(self.seconds)} for the loads of other products.",
            f"{run.fate(request)} For {run.show(self._idle(run, request))} of that, it had no query of its own.",
            [*(query.request for query in self._others(run, request)[:3]), request],
        )
