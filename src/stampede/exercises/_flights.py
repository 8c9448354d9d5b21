"""The rules of singleflight. A request waits for the query that its own worker runs for its product."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from ..checking.rules import RECOVERY, Violation, changes_of, exists, fate, faults_during, overlapping, request_behind
from ..checking.scale import ttls
from ..scenario.faults import Cancel, DatabaseFails, SlowLink
from ..trace import Query, Request, Trace

PROMPT = 0.02  # seconds from the end of a query to the end of its waiters
ALL_ABOARD = 0.02  # seconds in which a request has joined the load
NEXT_TRY = 0.03  # seconds after a failed query, from which a request must not get its exception


def _only(trace: Trace, start: float, end: float, kinds: Any = ()) -> bool:
    """Whether each fault that a service may feel from `start` to `end` is of these `kinds`."""
    return all(isinstance(incident.fault, kinds) for incident in faults_during(trace, start - RECOVERY, end))


def _successive(trace: Trace) -> Iterator[tuple[Query, Query]]:
    """Each query, with its worker's next for that product, unless the product changed meanwhile."""
    groups = defaultdict(list)
    for query in trace.queries:
        groups[query.worker, query.product].append(query)
    for queries in groups.values():
        for first, second in pairwise(queries):
            changes = changes_of(trace, first.product)
            if not any(first.asked - RECOVERY <= change.start <= second.asked for change in changes):
                yield first, second


def _waiters(trace: Trace, query: Query, start: float, end: float) -> list[Request]:
    """The requests that had joined the query's load by `start`, and were still there at `end`."""
    return [
        request
        for request in trace.requests
        if request.arrived + ALL_ABOARD <= start
        and request.ended >= end
        and (request.worker, request.product) == (query.worker, query.product)
    ]


def _second_query(first: Query, second: Query) -> str:
    return (
        f"Worker {first.worker} asked the database for product {first.product} at {first.asked:.3f} s, "
        f"and again at {second.asked:.3f} s."
    )


def no_late_query(trace: Trace) -> Violation | None:
    """A load that answered its request has stored the product, however slow the link to Redis."""
    for first, second in _successive(trace):
        loader = request_behind(trace, first)
        loaded = loader and loader.outcome == "ok" and exists(trace, first.product, first.asked)
        if (
            loaded
            and second.asked < first.ended + min(5, ttls(20))
            and _only(trace, first.asked, second.asked, SlowLink)
        ):
            expected = "At most one query on a worker."
            return Violation(expected, _second_query(first, second), [first.request, second.request])
    return None


def _late_waiter(trace: Trace, query: Query) -> Violation | None:
    for waiter in _waiters(trace, query, query.ended, query.ended + PROMPT):
        if _only(trace, waiter.arrived, waiter.ended, DatabaseFails if query.failed else ()):
            expected = f"Every waiter hears within {PROMPT * 1000:.0f} ms of the query's end."
            happened = f"Request {waiter.number} waited for another {(waiter.ended - query.ended) * 1000:,.0f} ms."
            return Violation(expected, happened, [query.request, waiter])
    return None


def prompt(trace: Trace) -> Violation | None:
    return next(filter(None, (_late_waiter(trace, query) for query in trace.queries if not query.failed)), None)


def _unanswered(trace: Trace, cause: type, kinds: Any) -> Iterator[Request]:
    """The requests that got no answer after a fault of the kind `cause`, with no others than `kinds` to blame."""
    for request in trace.requests:
        if request.outcome in ("failed", "refused", "timed out"):
            start, end = request.arrived, request.ended
            if faults_during(trace, start - RECOVERY, end, cause) and _only(trace, start, end, kinds):
                yield request


def shared_failure(trace: Trace) -> Violation | None:
    failed = [query for query in trace.queries if query.failed]
    for query in failed:
        for waiter in _waiters(trace, query, query.ended, query.ended):
            if waiter.outcome == "ok" and _only(trace, waiter.arrived, waiter.ended, DatabaseFails):
                expected = "A failed query is the answer for all its waiters, so each of them raises."
                return Violation(expected, fate(waiter), [query.request, waiter])
        if violation := _late_waiter(trace, query):
            return violation
    for request in _unanswered(trace, DatabaseFails, DatabaseFails | Cancel):
        own = [query for query in failed if query.product == request.product and query.asked <= request.ended]
        if not overlapping(own, request.arrived - NEXT_TRY, request.ended):
            expected = "A request that comes after a failed query tries again."
            happened = f"{fate(request)} No query for it failed while it waited."
            return Violation(expected, happened, [*(query.request for query in own[-1:]), request])
    return None


def cancel_safe(trace: Trace) -> Violation | None:
    cancels = [incident for incident in trace.incidents if isinstance(incident.fault, Cancel)]
    for request in _unanswered(trace, Cancel, Cancel):
        gone = [cancel.request for cancel in cancels if cancel.start <= request.ended]
        return Violation("A request that is not cancelled gets its answer.", fate(request), [*gone[-2:], request])
    for first, second in _successive(trace):
        during = [cancel for cancel in cancels if first.asked <= cancel.start <= second.asked < first.ended]
        # A load that nobody waits for may be dropped.
        stayed = during and _waiters(trace, first, during[0].start, second.asked)
        if stayed and _only(trace, first.asked, second.asked, Cancel):
            expected = "No second query, as long as somebody waits for the first."
            return Violation(expected, _second_query(first, second), [first.request, during[0].request, second.request])
    return None
