"""What excuses a service, and for how long.

A fault excuses anything while it is felt and for `RECOVERY` seconds after, unless a rule must hold `despite` it.
Excuses are read from the trace alone, so a rule stays fair while a failing scenario is shrunk. A rule adds only what
belongs to its own defence, such as the time that a lease has left.
"""

from bisect import bisect_right
from collections.abc import Collection
from itertools import pairwise

from ..scenario import faults
from ..trace import Incident, Request
from .history import History, Kinds, felt_until, overlapping

RECOVERY = 6.0  # seconds after a fault in which a service may still feel it: a lease of 5 s, and a query
JOINED = 0.02  # seconds in which a request has joined a load, and in which a load's end has reached its waiters

# What leaves a load unfinished, and says nothing about how long a query or a command takes.
ABANDONING = faults.Cancel | faults.Kill | faults.Restart | faults.DatabaseFails
DEATHS = faults.Kill | faults.Restart
DELAYS = faults.Pause | faults.SlowLink | faults.RedisRefuses  # what can hold up a write, or a message


def all_but(kinds: Kinds) -> Kinds:
    return lambda run, incident: not run.is_of(incident, kinds)


def brief(kind: type, seconds: float) -> Kinds:
    """The faults of this kind that last no longer than `seconds`."""
    return lambda _, incident: isinstance(incident.fault, kind) and incident.end - incident.start <= seconds + 1e-6


def slow_queries(seconds: float) -> Kinds:
    """The faults that make a query take no longer than `seconds`."""
    return lambda _, incident: isinstance(incident.fault, faults.SlowDatabase) and incident.fault.query_time <= seconds


def on(kinds: Kinds, *workers: int | None) -> Kinds:
    """The faults of these kinds that hit all workers, or one of `workers`."""
    return lambda run, incident: incident.worker in (None, *workers) and run.is_of(incident, kinds)


def ends_a_query(run: History, incident: Incident) -> bool:
    """A failure, or a cancellation in mid-query, lets a `finally` give back what was taken. Other faults may not."""
    if isinstance(incident.fault, faults.Cancel):
        return any(q.request == incident.request and q.asked < incident.start < q.ended for q in run.queries)
    return isinstance(incident.fault, faults.DatabaseFails)


# What leaves a service its way to a value that is in Redis.
BESIDE_THE_CACHE = all_but(faults.RedisFault | faults.Pause)


def recent(run: History, start: float, end: float, kinds: Kinds | None = None) -> list[Incident]:
    """The faults from which a service may not have recovered by `start`, and those that it meets until `end`."""
    return run.faults(start - RECOVERY, end, kinds)


def is_settled(run: History, product: int | None, start: float, end: float) -> bool:
    """A change to the product, or a request that timed out, excuses a load as a fault does."""
    since = start - RECOVERY
    changed = any(change.start <= end and change.end >= since for change in run.changes_of(product))
    return not changed and not any(r.outcome == "timed out" and since <= r.ended <= end for r in run.requests)


def lag(incidents: Collection[Incident]) -> float:
    """By how much the slow links among them can delay one command."""
    return sum(i.fault.out + i.fault.back for i in incidents if isinstance(i.fault, faults.SlowLink))


def is_crowded(run: History, request: Request) -> bool:
    """Whether a limit or a breaker has a reason to refuse it: a query is under way, or three others came with it."""
    if sum(request.arrived - 0.25 < other.arrived <= request.ended for other in run.neighbours(request, 3)) > 3:
        return True
    busy = overlapping((*run.queries, *run.listings), request.arrived - 0.05, request.ended)
    return any(query.request != request.number for query in busy)


def takes_turns(run: History, request: Request) -> bool:
    """A load of an id that does not exist may leave nothing in the cache, so under a lock each waiter has its own."""
    turns = run.queries_for(request.product, request.arrived, request.ended)
    return sum(not run.exists(query.product, query.asked) for query in turns) >= 5


def held_up(run: History, request: Request) -> float:
    """For how long a load from before a change may have been held up, and so have started its TTL late."""
    loads = run.queries_for(request.product, end=request.arrived - request.stale)
    delay = max((query.ended - query.asked for query in loads if query.ended <= request.ended), default=0.0)
    for incident in run.faults(0, request.arrived, faults.Pause | faults.RedisHangs | faults.SlowLink):
        delay += min(felt_until(incident), request.arrived) - incident.start
    return delay


def may_be_stale(run: History, request: Request, kinds: Kinds) -> bool:
    """An old answer may stand in during a fault. A query that hangs is no excuse once the database answers new ones."""
    return any(incident.end + RECOVERY >= request.arrived for incident in run.faults(0, request.ended, kinds))


def is_hot(run: History, request: Request) -> bool:
    """Whether its product was asked for at least once a second, during the time to recover before it."""
    since = request.arrived - RECOVERY
    times = [other.arrived for other in run.requests_for(request.product, end=request.arrived)]
    times = times[max(0, bisect_right(times, since) - 1) :]
    return times[0] <= since and all(later - earlier <= 1 + 1e-6 for earlier, later in pairwise(times))
