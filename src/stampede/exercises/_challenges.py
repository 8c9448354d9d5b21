"""What the rules of the three challenges share."""

from ..checking import rules
from ..checking.rules import RECOVERY
from ..scenario.faults import Cancel, DatabaseFails
from ..trace import Incident, Query, Request, Trace

LAB = "14-challenges"


def is_settled(trace: Trace, product: int | None, start: float, end: float) -> bool:
    """Whether, from the time to recover before `start` until `end`, it did not change and no request timed out."""
    since = start - RECOVERY
    changed = any(change.start <= end and change.end >= since for change in rules.changes_of(trace, product))
    return not changed and not any(r.outcome == "timed out" and since <= r.ended <= end for r in trace.requests)


def ends_a_query_cleanly(trace: Trace, incident: Incident) -> bool:
    """A failure, or a cancellation in mid-query, lets a `finally` give back what was taken. Others may not."""
    if isinstance(incident.fault, Cancel):
        return any(q.request == incident.request and q.asked < incident.start < q.ended for q in trace.queries)
    return isinstance(incident.fault, DatabaseFails)


def awaited_until(trace: Trace, query: Query) -> float:
    """The database runs on with a query whose request has ended, and no service can prevent that."""
    request = rules.request_behind(trace, query)
    return min(query.ended, request.ended) if request else query.ended


def queries_for(trace: Trace, request: Request, start: float, end: float) -> list[Query]:
    return [query for query in rules.overlapping(trace.queries, start, end) if query.product == request.product]
