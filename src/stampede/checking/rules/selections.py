"""Which requests a rule is about, and how they may end, as in `Answered(of=cached(25), ending=ANY_END)`."""

from collections.abc import Callable
from typing import NamedTuple

from ...scenario.faults import DatabaseFault, Flush, RedisFault, WorkerFault
from ...trace import Query, Request
from ..excuses import JOINED, RECOVERY, is_crowded, is_hot, is_settled
from ..history import OUTAGE, History, overlapping, under_way
from .rule import Rule

OTHER_HARM = RedisFault | DatabaseFault | WorkerFault  # than a cancellation


class Ending(NamedTuple):
    """The outcomes that will do. A wrong answer is always among them, since that is the business of `Right`."""

    verb: str
    outcomes: tuple[str, ...]


ANSWER = Ending("get an answer", ("ok", "wrong"))
ANSWER_OR_REFUSAL = Ending("get an answer or Unavailable", ("ok", "wrong", "refused"))
NO_EXCEPTION = Ending("raise nothing but Unavailable", ("ok", "wrong", "refused", "timed out"))
NO_REFUSAL = Ending("be let through", ("ok", "wrong", "failed", "timed out"))
ANY_END = Ending("end", ("ok", "wrong", "refused", "failed", "timed out", "cancelled", "lost"))


class Requests(NamedTuple):
    words: str  # that follow "request", as a template for `Scale.say`
    includes: Callable[[History, Request], bool]


def _was_stored(run: History, query: Query) -> bool:
    """A breaker's own probe stores nothing, and a service may give up on a query that meets a fault."""
    asker = run.asker(query)
    asked_for = asker.product == query.product and query.asked < asker.ended + 0.1 if asker else query.asked < 0
    return asked_for and not query.failed and not run.faults(query.asked - 0.01, query.ended + 0.1)


def cached(seconds: float, *, hot: bool = False) -> Requests:
    """Those that can reach a value that was loaded at most `seconds` ago. A `hot` product is asked for every second."""

    def includes(run: History, request: Request) -> bool:
        since, product = request.ended - run.scale.ttls(seconds), request.product
        loads = [q for q in run.queries_for(product) if since < q.asked and q.ended + 0.1 < request.arrived]
        loads = [query for query in loads if _was_stored(run, query)]
        return bool(
            loads
            and product in run.catalogue
            and not any(getattr(change.fault, "delete", False) for change in run.changes_of(product))
            and not run.faults(loads[-1].asked, request.ended, Flush)
            and (not hot or is_hot(run, request))
        )

    return Requests(f"for a {'hot ' * hot}product that was loaded in the last {{{seconds}:ttl}}", includes)


def with_few_others(most: int) -> Requests:
    def includes(run: History, request: Request) -> bool:
        others = under_way(run.requests, request.arrived, request.ended)
        return sum(other.worker == request.worker for other in others) <= most + 1

    return Requests(f"whose worker has at most {most} others", includes)


def with_room(queries: int) -> Requests:
    """Those that were let through, or were refused though fewer than so many `queries` were under way."""

    def includes(run: History, request: Request) -> bool:
        busy = overlapping(run.queries, request.arrived - JOINED, request.ended + JOINED)
        return request.outcome != "refused" or len(busy) < queries

    return Requests(f"that comes while fewer than {queries} queries are under way", includes)


def unqueried(seconds: float) -> Requests:
    def includes(run: History, request: Request) -> bool:
        return not run.queries_for(request.product, request.arrived, request.arrived + seconds)

    return Requests(f"that sees no query for its product in {{{seconds}:s}}", includes)


def _comes_alone(run: History, request: Request) -> bool:
    """A limit may remember a crowd for as long as a fault."""
    lately = [r for r in run.neighbours(request, 12) if request.arrived - RECOVERY <= r.arrived < request.ended]
    return len(lately) <= 12 and not is_crowded(run, request)


def _has_no_rival(run: History, request: Request) -> bool:
    """Another's lock may be stuck in Redis."""
    return len(run.requests_for(request.product, request.arrived - RECOVERY, request.ended)) == 1


def _meets_an_outage(run: History, request: Request) -> bool:
    outages = run.faults(request.arrived, request.ended, OUTAGE)
    begins = any(request.arrived <= i.start < request.ended and i.worker in (None, request.worker) for i in outages)
    return begins and _has_no_rival(run, request)


def _waits_for_a_product(run: History, request: Request) -> bool:
    """Requests for an id that does not exist may take turns."""
    start, end = request.arrived, request.ended
    return run.exists(request.product, start) and is_settled(run, request.product, start, end - 1e-6)


def is_a_waiter(rule: Rule[Request], run: History, request: Request) -> bool:
    """It waited for another's query, or broke the `rule` about waiters by itself, and nothing excuses that."""
    start, end = request.arrived, request.ended
    waited = request.number not in run.askers and run.queries_for(request.product, start, end)
    puts_to_the_test = waited or not rule.keeps(run, request)
    return bool(puts_to_the_test) and rule.is_in_force(run, start, end) and _waits_for_a_product(run, request)


def _sees_another_leave(run: History, request: Request) -> bool:
    """What a lost lock costs later is not counted, so a failure must come in the same instant."""
    since = request.ended - 0.01 if request.outcome == "failed" else request.arrived
    return bool(run.faults(since, request.ended)) and not run.faults(0, request.ended, OTHER_HARM)


def _meets_no_failure(run: History, request: Request) -> bool:
    return not any(query.failed for query in run.queries_for(request.product, request.arrived - JOINED, request.ended))


def _follows_the_first(run: History, request: Request) -> bool:
    """An example aims its faults at the first request."""
    return request is not run.requests[0] and _meets_no_failure(run, request)


def _is_unknown(run: History, request: Request) -> bool:
    return request.product not in run.catalogue and not run.changes_of(request.product)


ALL = Requests("", lambda run, request: True)
ALONE = Requests("that comes alone", _comes_alone)
NO_RIVAL = Requests("that has its product to itself", _has_no_rival)
MID_REQUEST = Requests("during which Redis goes away", _meets_an_outage)
WAITERS = Requests("for a product", _waits_for_a_product)
BYSTANDERS = Requests("during which another is cancelled", _sees_another_leave)
NO_FAILED_QUERY = Requests("that waits for no failing query", _meets_no_failure)
LATER = Requests("after the first", _follows_the_first)
UNKNOWN_IDS = Requests("for ids that do not exist", _is_unknown)
NO_OWN_QUERY = Requests("that makes no query of its own", lambda run, request: request.number not in run.askers)
REFUSED = Requests("that is refused", lambda run, request: request.outcome == "refused")
