"""The mutex's rules, and its own space. Any lease from 1 to 5 s is right, so each rule allows for both ends."""

from collections import Counter
from itertools import combinations, pairwise
from random import Random

from ..checking import generators, rules
from ..checking.rules import RECOVERY, Violation, fate
from ..checking.spaces import Space
from ..scenario import Scenario
from ..scenario.faults import Cancel, DatabaseFails, Kill, Pause, RedisFault, Restart, SlowLink
from ..scenario.phases import Burst, Phase, Silence, Traffic
from ..trace import Incident, Query, Request, Trace
from ._waiting import SLOW_QUERY

COMMANDS_A_SECOND = 300


def _changed(trace: Trace, product: int | None, start: float, end: float) -> bool:
    return any(change.start <= end and change.end >= start - RECOVERY for change in rules.changes_of(trace, product))


def _outlasts_its_query(trace: Trace, query: Query) -> bool:
    """A holder that left in mid-query has freed its lock, though the database runs on."""
    request = rules.request_behind(trace, query)
    return bool(request and request.ended >= query.ended and query.ended - query.asked <= SLOW_QUERY + 1e-3)


def looks_again(trace: Trace) -> Violation | None:
    """No query follows one that has just loaded the product, even over a link that is a little slow."""
    for product, queries in rules.by_product(trace.queries).items():
        for first, second in pairwise(queries):
            if not 0 <= second.asked - first.ended < 1 or first.failed or not rules.exists(trace, product, first.asked):
                continue
            recent = [i.fault for i in rules.faults_during(trace, first.asked - RECOVERY, second.asked)]
            delay = sum(fault.out + fault.back if isinstance(fault, SlowLink) else 1 for fault in recent)
            in_time = first.ended - first.asked + 5 * delay <= SLOW_QUERY + 1e-3
            if (
                in_time
                and _outlasts_its_query(trace, first)
                and not _changed(trace, product, first.asked, second.asked)
            ):
                happened = (
                    f"Product {product} was loaded again {second.asked - first.ended:.3f} s after its query ended."
                )
                return Violation("One query over all workers.", happened, [first.request, second.request])
    return None


def keeps_its_lock(trace: Trace) -> Violation | None:
    """Whatever befalls other holders, two that are unharmed do not query together."""
    for product, queries in rules.by_product(trace.queries).items():
        for first, second in combinations(queries, 2):
            if second.asked >= first.ended or not _outlasts_its_query(trace, first):
                continue
            recent = rules.faults_during(trace, first.asked - RECOVERY, second.asked)
            harmed = any(
                isinstance(i.fault, RedisFault | Pause) and i.worker in (None, first.worker, second.worker)
                for i in recent
            )
            if recent and not harmed and not _changed(trace, product, first.asked, second.asked):
                return Violation(
                    f"Request {first.request} keeps the lock while its query runs.",
                    f"Request {second.request} started a query {second.asked - first.asked:.2f} s into that of "
                    f"request {first.request}, so no lock was holding it back.",
                    [*(query.request for query in queries if query.asked < first.asked), first.request, second.request][
                        -4:
                    ],
                )
    return None


def _waits_for_a_lock(trace: Trace, request: Request, seconds: float) -> bool:
    """Whether it took longer than `seconds` and one query. Requests for an absent id take turns, so do not count."""
    late = request.outcome in ("ok", "timed out") and request.latency > seconds + trace.scenario.query_time
    return (
        late
        and rules.exists(trace, request.product, request.ended)
        and not _changed(trace, request.product, request.arrived, request.ended)
    )


def takes_over(trace: Trace) -> Violation | None:
    for request in trace.requests:
        if _waits_for_a_lock(trace, request, RECOVERY):
            recent = rules.faults_during(trace, request.arrived - RECOVERY, request.ended)
            if len(recent) == 1 and isinstance(recent[0].fault, Kill | Restart):
                expected = f"After one kill, a request waits at most {RECOVERY:g} s for the next query to start."
                return Violation(expected, fate(request), [*rules.culprits(trace, request), request])
    return None


def lets_go(trace: Trace) -> Violation | None:
    """After a load that left nothing, a new request is soon answered, or sees a query under way."""

    def leaves_no_lock(incident: Incident) -> bool:
        if isinstance(incident.fault, Cancel):
            return any(q.request == incident.request and q.asked <= incident.start < q.ended for q in trace.queries)
        return isinstance(incident.fault, DatabaseFails | SlowLink)

    for request in (request for request in trace.requests if request.latency > 0.5):
        recent = rules.faults_during(trace, request.arrived - RECOVERY, request.ended)
        lag = sum(i.fault.out + i.fault.back for i in recent if isinstance(i.fault, SlowLink))
        due = request.arrived + 0.5 + 10 * lag
        loads = [query for query in trace.queries if query.product == request.product and query.asked <= due]
        if request.ended <= due or not loads or not all(map(leaves_no_lock, recent)):
            continue
        left_nothing = loads[-1].failed or any(incident.request == loads[-1].request is not None for incident in recent)
        timeouts = any(
            r.outcome == "timed out" and request.arrived - RECOVERY <= r.ended <= due for r in trace.requests
        )
        loaded = any(
            not q.failed and _outlasts_its_query(trace, q) and q.ended > request.arrived - RECOVERY for q in loads
        )
        if left_nothing and not (timeouts or loaded or rules.overlapping(loads, request.arrived, due)):
            expected = "The lock is free again, so a query starts within 0.5 s of a new request."
            return Violation(expected, fate(request), [loads[-1].request, request])
    return None


def _contention(rng: Random, turn: int) -> Scenario:
    """Requests keep coming for one cold product, so there are waiters at every step when its lock changes hands."""
    failing = [DatabaseFails(at=0, seconds=rng.choice((0.3, 1)))] * (turn % 2)
    phases: list[Phase] = [Burst(rng.randint(1, 12)), Traffic(30, 1.5), Silence(1)]
    return Scenario(phases, faults=failing, workers=rng.randint(1, 4), query_time=rng.choice((0.02, 0.05, 0.2)))


_FAULTS = (generators.CANCELS, generators.FAILURES, generators.SLOW_LINKS, generators.SLOW_LINKS, generators.KILLS)
CONTENTION = Space("contention", _contention, _FAULTS, runs=32, variants=3, most_faults=2)


def waits_calmly(trace: Trace) -> Violation | None:
    """While Redis is away a client may retry at once, so that is left out."""
    sent = Counter(command.request for command in trace.commands)
    for request in trace.requests:
        hurried = sent[request.number] > COMMANDS_A_SECOND * max(request.latency, SLOW_QUERY)
        if (
            hurried
            and request.outcome == "ok"
            and not rules.faults_during(trace, request.arrived, request.ended, RedisFault)
        ):
            return Violation(
                f"At most {COMMANDS_A_SECOND} Redis commands for each second of waiting.",
                f"Request {request.number} sent {sent[request.number]:,} commands in {request.latency:.2f} s.",
                [*rules.culprits(trace, request), request],
            )
    return None
