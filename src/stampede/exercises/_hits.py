"""Which requests must be served from the cache, however the database is."""

from collections.abc import Iterable, Iterator

from ..checking import rules
from ..scenario import faults
from ..trace import Query, Request, Trace


def _was_stored(trace: Trace, query: Query) -> bool:
    """A breaker's own probe stores nothing, and a service may give up on a query that meets a fault."""
    asker = rules.request_behind(trace, query)
    asked_for = asker is not None and asker.product == query.product and query.asked < asker.ended + 0.1
    return asked_for and not query.failed and not rules.faults_during(trace, query.asked - 0.01, query.ended + 0.1)


def due_hits(trace: Trace, requests: Iterable[Request], seconds: float) -> Iterator[tuple[Request, Query]]:
    """Those of `requests` that can reach a value loaded at most `seconds` ago, each with that load."""
    queries = rules.by_product(trace.queries)
    for request in requests:
        product, now = request.product, request.ended
        loads = [q for q in queries.get(product, ()) if now - seconds < q.asked and q.ended + 0.1 < request.arrived]
        loads = [q for q in loads if _was_stored(trace, q)]
        if (
            loads
            and product in trace.scenario.ids
            and not any(getattr(change.fault, "delete", False) for change in rules.changes_of(trace, product))
            and not rules.faults_during(trace, loads[-1].asked, now, faults.Flush)
            and rules.is_calm(trace, request.arrived, now, faults.RedisFault | faults.Pause)
        ):
            yield request, loads[-1]


def unanswered(trace: Trace) -> list[Request]:
    """Without those whose shopper left or whose worker died."""
    return [request for request in trace.requests if request.outcome in ("refused", "failed", "timed out")]
