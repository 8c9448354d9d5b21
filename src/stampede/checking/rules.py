"""Rules: functions from a trace to the first violation in it, if there is one.

A rule must be fair on any trace. It reads from the trace what the faults excuse, and so stays fair while a
failing scenario is shrunk. The general rules are here, and an exercise's own are in its file.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from ..scenario import faults
from ..trace import Incident, Query, Request, Trace
from ..trace.problems import plural

RECOVERY = 6.0  # seconds after a fault in which a service may still feel it: a lease of 5 s, and a query

# What can hurt a service. Changes are the shop's ordinary business.
HARMFUL = faults.RedisFault | faults.DatabaseFault | faults.WorkerFault | faults.Cancel

Record = TypeVar("Record", Request, Query)


class Violation(NamedTuple):
    expected: str
    happened: str
    requests: Iterable[Request | int | None] = ()  # to draw, with the one that broke the rule last


Rule = Callable[[Trace], Violation | None]


def fate(request: Request) -> str:
    """What became of a request, as a sentence."""
    who = f"Request {request.number}, for product {request.product} on worker {request.worker},"
    match request.outcome:
        case "ok":
            return f"{who} was answered after {request.latency:.3f} s."
        case "wrong":
            return f"{who} got {request.detail}."
        case "failed" | "refused":
            return f"{who} raised {request.detail.rstrip('.')}."
        case "timed out":
            return f"{who} was still waiting after {request.latency:g} s."
    return f"{who} was {request.outcome}."


def felt_until(incident: Incident) -> float:
    """A slow query or command that set out during a fault is still under way when the fault ends."""
    match fault := incident.fault:
        case faults.SlowDatabase():
            return incident.end + fault.query_time
        case faults.SlowLink():
            return incident.end + fault.out + fault.back
    return incident.end


def faults_during(trace: Trace, start: float, end: float, kinds: Any = HARMFUL) -> list[Incident]:
    """The faults of these `kinds` that held at some time from `start` to `end`."""
    return [i for i in trace.incidents if i.start <= end and isinstance(i.fault, kinds) and felt_until(i) >= start]


def is_calm(trace: Trace, start: float, end: float, kinds: Any = HARMFUL) -> bool:
    """Whether a service has had its time to recover by `start`, and meets no fault until `end`."""
    return not faults_during(trace, start - RECOVERY, end, kinds)


def changes_of(trace: Trace, product: int | None) -> list[Incident]:
    return [i for i in trace.incidents if isinstance(i.fault, faults.Change) and i.fault.product == product]


def exists(trace: Trace, product: int | None, time: float) -> bool:
    earlier: list[Any] = [change.fault for change in changes_of(trace, product) if change.start <= time]
    return not earlier[-1].delete if earlier else product in trace.scenario.ids


def by_product(records: Iterable[Record]) -> dict[Any, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.product].append(record)
    return groups


def overlapping(queries: Sequence[Query], start: float, end: float) -> list[Query]:
    return [query for query in queries if query.asked <= end and query.ended >= start]


def before(trace: Trace, number: int) -> Sequence[Request]:
    """The requests before the one with this number. Numbers count the warm-up too, which is not among them."""
    return trace.requests[: max(0, number - trace.requests[0].number)]


def request_behind(trace: Trace, query: Query) -> Request | None:
    place = -1 if query.request is None or not trace.requests else query.request - trace.requests[0].number
    return trace.requests[place] if place >= 0 else None


def culprits(trace: Trace, request: Request) -> list[int | None]:
    """The requests that faults hit before `request`, and the last one that loaded its product."""
    hit = [incident.request for incident in trace.incidents if incident.start <= request.ended]
    lost = [r.number for r in before(trace, request.number) if r.outcome in ("lost", "failed")]
    loads = [query.request for query in trace.queries if query.product == request.product]
    return [*hit[:2], *lost[:2], *[load for load in loads if load is not None and load < request.number][-1:]]


def never_wrong(trace: Trace) -> Violation | None:
    for request in trace.requests:
        if request.outcome == "wrong" and not faults_during(trace, 0, request.ended, faults.CallersEdit):
            expected = "The product as the database has had it, None only for no such product, or an exception."
            return Violation(expected, fate(request), [*culprits(trace, request), request])
    return None


def own_copy(trace: Trace) -> Violation | None:
    for request in trace.requests:
        spoilt = request.outcome == "wrong" and not request.detail.startswith("None")  # no edit makes a dict None
        if spoilt and faults_during(trace, 0, request.ended, faults.CallersEdit):
            expected = "What one caller does to its dict is seen by no other."
            return Violation(expected, fate(request), [*culprits(trace, request), request])
    return None


def is_crowded(trace: Trace, request: Request) -> bool:
    """Whether a limit or a breaker has a reason to refuse it: a query is under way, or three others came with it."""
    place = len(before(trace, request.number))
    near = trace.requests[max(0, place - 3) : place + 4]
    rush = sum(request.arrived - 0.25 < other.arrived <= request.ended for other in near) > 3
    others = [query for query in (*trace.queries, *trace.listings) if query.request != request.number]
    return rush or bool(overlapping(others, request.arrived - 0.05, request.ended))


def takes_turns(trace: Trace, request: Request) -> bool:
    """A load of an id that does not exist may leave nothing in the cache, so under a lock each waiter has its own."""
    turns = [
        query
        for query in overlapping(trace.queries, request.arrived, request.ended)
        if query.product == request.product
    ]
    return sum(not exists(trace, query.product, query.asked) for query in turns) >= 5


def heals(*, may_refuse: bool = False) -> Rule:
    """With `may_refuse`, `Unavailable` will do for a request that meets a crowd."""

    def rule(trace: Trace) -> Violation | None:
        for request in trace.requests:
            if request.outcome not in ("failed", "timed out", "refused"):
                continue
            if not is_calm(trace, request.arrived, request.ended):
                continue
            if request.outcome == "timed out" and takes_turns(trace, request):
                continue
            if may_refuse and request.outcome == "refused" and is_crowded(trace, request):
                continue
            if past := faults_during(trace, 0, request.arrived):
                when = f"It came {request.arrived - max(map(felt_until, past)):.1f} s after the last fault had ended."
            else:
                when = "There had been no fault."
            expected = f"Every request is answered, except during a fault and for {RECOVERY:g} s after it."
            return Violation(expected, f"{fate(request)} {when}", [*culprits(trace, request), request])
        return None

    return rule


def delay_of(trace: Trace, request: Request) -> float:
    """For how long a load from before the change may have been held up, and so have started its TTL late."""
    changed = request.arrived - request.stale
    loads = [
        q for q in trace.queries if q.product == request.product and q.asked <= changed and q.ended <= request.ended
    ]
    delay = max((query.ended - query.asked for query in loads), default=0.0)
    for incident in faults_during(trace, 0, request.arrived, faults.Pause | faults.RedisHangs | faults.SlowLink):
        delay += min(felt_until(incident), request.arrived) - incident.start
    return delay


def is_hot(trace: Trace, request: Request, every: float) -> bool:
    """Whether its product was asked for at least every so many seconds, during the time to recover before it."""
    since = request.arrived - RECOVERY
    times = [r.arrived for r in before(trace, request.number + 1) if r.product == request.product]
    times = times[max(0, bisect_right(times, since) - 1) :]
    return times[0] <= since and all(later - earlier <= every + 1e-6 for earlier, later in pairwise(times))


def fresh(seconds: float, *, absent: float | None = None, hot: float | None = None) -> Rule:
    """An old answer may stand in while the database is unwell.

    `absent` is a limit of its own for None. With `hot`, only a product that is asked for that often counts.
    """

    def rule(trace: Trace) -> Violation | None:
        for request in trace.requests:
            limit = seconds if absent is None or request.version is not None else absent
            if request.stale <= limit or request.stale <= limit + delay_of(trace, request):
                continue
            # A query that hangs is no excuse once the database answers new ones.
            unwell = faults_during(trace, 0, request.ended, HARMFUL if hot else faults.DatabaseFault)
            if any(incident.end + RECOVERY >= request.arrived for incident in unwell):
                continue
            if hot is None or is_hot(trace, request, hot):
                was = "as it used to be" if request.version else "as missing"
                happened = f"Product {request.product} was still served {was} {request.stale:.1f} s after the change."
                expected = f"No old answer later than {limit:g} s after the change."
                return Violation(expected, happened, [*culprits(trace, request), request])
        return None

    return rule


def cached(seconds: float, *, absent: bool = False) -> Rule:
    """Counted from the first of the queries that overlap, since that may be the only one to store its row.

    With `absent`, it is about the ids that do not exist, in place of the products.
    """
    what = "unknown id" if absent else "product"

    def rule(trace: Trace) -> Violation | None:
        announced = [i for i in trace.incidents if isinstance(i.fault, faults.Change) and i.fault.notify]
        for product, queries in by_product(trace.queries).items():
            load, stored = queries[0], queries[0].ended
            for query in queries[1:]:
                asker, loader = request_behind(trace, query), request_behind(trace, load)
                if (asker.arrived if asker else query.asked) <= stored + 0.1:
                    stored = max(stored, query.ended)
                    continue
                if (
                    query.asked < load.asked + seconds
                    and loader
                    and loader.outcome == "ok"
                    and not load.failed
                    and exists(trace, product, load.asked) != absent
                    and is_calm(trace, load.asked, query.asked)
                    and not any(
                        change.start <= query.asked and change.end >= load.asked - RECOVERY
                        for change in (*announced, *changes_of(trace, product))
                    )
                ):
                    happened = (
                        f"{what.capitalize()} {product} was loaded on worker {load.worker}, and again "
                        f"{query.asked - load.asked:.1f} s later on worker {query.worker}."
                    )
                    expected = f"At most one query for each {what} in {seconds:g} s."
                    return Violation(expected, happened, [load.request, query.request])
                load, stored = query, query.ended
        return None

    return rule


def few_at_once(*, each_worker: bool, under: Any, spare: int = 1) -> Rule:
    """One query at a time for a product: over all workers, or with `each_worker` on each.

    Each recent fault of the kinds `under` allows `spare` more. After any other fault, a change or a timeout,
    nothing is asked.
    """

    def rule(trace: Trace) -> Violation | None:
        for product, queries in by_product(trace.queries).items():
            running: list[Query] = []
            for query in queries:
                running = [*(other for other in running if other.ended > query.asked), query]
                crowd = [other for other in running if not each_worker or other.worker == query.worker]
                if len(crowd) == 1:
                    continue
                since = crowd[0].asked - RECOVERY
                recent = faults_during(trace, since, query.asked)
                left = any(r.outcome == "timed out" and since <= r.ended <= query.asked for r in trace.requests)
                changed = any(
                    change.start <= query.asked and change.end >= since for change in changes_of(trace, product)
                )
                excused = changed or left or not all(isinstance(incident.fault, under) for incident in recent)
                if not excused and len(crowd) > (most := 1 + spare * len(recent)):
                    where = f" on worker {query.worker}" if each_worker else ""
                    expected = f"At most {plural(most, 'query')} at once for a product{' on a worker' * each_worker}"
                    expected += f", after {plural(len(recent), 'fault')}." if recent else "."
                    happened = f"At {query.asked:.2f} s, product {product} had {len(crowd)}{where}."
                    hit = [r for r in trace.requests if r.product == product and r.outcome in ("lost", "cancelled")]
                    return Violation(expected, happened, [*hit[:1], *(other.request for other in crowd[:5])])
        return None

    return rule


def independent(trace: Trace) -> Violation | None:
    """A request that has its product to itself waits for little else than that product's queries."""
    slow = [request for request in trace.requests if request.outcome in ("ok", "timed out") and request.latency > 0.5]
    for request in slow:
        start, end = request.arrived, request.ended
        queries = overlapping(trace.queries, start, end)
        others = [query for query in queries if query.product != request.product]
        own = sum(min(end, q.ended) - max(start, q.asked) for q in queries if q.product == request.product)
        rivals = (r for r in trace.requests if r.product == request.product and r.arrived <= end and r.ended >= start)
        if others and request.latency - own > 0.5 and len(list(rivals)) == 1 and is_calm(trace, start, end):
            happened = (
                f"{fate(request)} For {request.latency - own:.2f} s of that, only other products were being loaded."
            )
            expected = "No request waits more than 0.5 s for the loads of other products."
            return Violation(expected, happened, [*(query.request for query in others[:3]), request])
    return None


def cancel_safe(trace: Trace) -> Violation | None:
    for leaving in faults_during(trace, 0, trace.end, faults.Cancel):
        for request in trace.requests:
            dragged = (
                request.outcome == "failed" and request.arrived <= leaving.start <= request.ended < leaving.start + 0.01
            )
            if dragged and all(isinstance(i.fault, faults.Cancel) for i in faults_during(trace, 0, request.ended)):
                return Violation("A shopper who leaves fails nobody else.", fate(request), [leaving.request, request])
    return None


def no_growth(room: int) -> Rule:
    """Between two `Measure`s, once a worker has met `room` ids. That leaves space for a cache of that size."""

    def rule(trace: Trace) -> Violation | None:
        arrivals = [request.arrived for request in trace.requests]
        outages = faults_during(trace, 0, trace.end, faults.RedisRefuses)
        # A service may have one bounded cache for outages and another for other times, and each must be full first.
        if outages and not all(any(o.start <= time <= o.end for o in outages) for time in arrivals):
            return None
        for earlier, after in pairwise(trace.sizes):
            first, last = (bisect_left(arrivals, size.time) for size in (earlier, after))
            known = {request.product for request in trace.requests[:first] if request.outcome == "ok" or not outages}
            new = {request.product for request in trace.requests[first:last]} - known
            settled = all(at and arrivals[at - 1] < size.time - 360 for at, size in ((first, earlier), (last, after)))
            if len(known) >= room * trace.scenario.workers and len(new) >= 100 and settled:
                grown = {"The workers held": (after.references - earlier.references, "reference", 0.45)}
                grown["Redis held"] = after.redis_keys - earlier.redis_keys, "key", 0.1
                for who, (more, unit, share) in grown.items():
                    if more >= share * len(new):
                        expected = "Six minutes after its last request, an id takes up no room."
                        happened = f"{who} {plural(more, unit)} more after {len(new):,} further ids."
                        return Violation(expected, happened, trace.requests[last - 2 : last])
        return None

    return rule


def all_of(*rules: Rule) -> Rule:
    return lambda trace: next((violation for rule in rules if (violation := rule(trace))), None)
