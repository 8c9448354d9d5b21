"""The rules and the space of `breaker`. A breaker learns from queries, so the rules judge only steady misses."""

from collections.abc import Iterator
from itertools import pairwise
from random import Random

from ..checking import generators, rules
from ..checking.rules import Rule, Violation, fate
from ..checking.spaces import FaultKind, Moment, Space
from ..scenario import Scenario
from ..scenario.faults import Cancel, DatabaseFails, Fault, QueryStarts, SlowDatabase
from ..scenario.keys import Mix
from ..scenario.phases import Burst, Phase, Silence, Traffic
from ..trace import Incident, Query, Request, Trace
from ._hits import due_hits, unanswered
from ._misses import NO_SUCH_IDS, PRODUCTS, misses

OPEN_WITHIN = 2
MISSES_TO_OPEN = 60  # what a worker sees in that time, at the rate of the chosen example
BACK_WITHIN = 6
AT_ONCE = 0.05
STRAGGLER = 0.39  # seconds, just within the time limit of the lab's own `query`
LONGEST_GAP = 0.25  # seconds between the misses on a worker, for them to count as steady


def sent(trace: Trace, worker: int | None = None) -> list[Query]:
    """`db.ids` would do as a probe too."""
    queries = (query for query in (*trace.queries, *trace.listings) if worker in (None, query.worker))
    return sorted(queries, key=lambda query: query.asked)


def _steady_misses(trace: Trace) -> Iterator[list[Request]]:
    """Each unbroken run of misses on one worker. The first request for a product is a miss in any design."""
    firsts = [requests[0] for requests in rules.by_product(trace.requests).values()]
    for worker in range(trace.scenario.workers):
        run: list[Request] = []
        for request in (request for request in firsts if request.worker == worker):
            if run and request.arrived - run[-1].arrived > LONGEST_GAP:
                yield run
                run = []
            run.append(request)
        if run:
            yield run


def _is_stray(incident: Incident) -> bool:
    return isinstance(incident.fault, DatabaseFails) and incident.fault.queries == 1


def _is_straggler(incident: Incident, outage: Incident) -> bool:
    """A slow query from before the outage, whose success comes in just after it has begun."""
    early = incident.end <= outage.start and rules.felt_until(incident) <= outage.start + STRAGGLER + 0.01
    return isinstance(incident.fault, SlowDatabase) and early


def _while_open(trace: Trace) -> Iterator[tuple[list[Request], list[Query]]]:
    """A worker's misses and queries from when its breaker must be open until the outage's end, or another fault."""
    for outage in (incident for incident in trace.incidents if isinstance(incident.fault, DatabaseFails)):
        others = [i for i in rules.faults_during(trace, outage.start, outage.end) if not _is_straggler(i, outage)]
        end = min([outage.end, *(i.start for i in others if not isinstance(i.fault, Cancel | DatabaseFails))])
        for run in _steady_misses(trace):
            during = [request for request in run if outage.start <= request.arrived < end - AT_ONCE]
            if len(during) > MISSES_TO_OPEN:
                start = max(during[0].arrived + OPEN_WITHIN, during[MISSES_TO_OPEN].arrived)
                start += trace.scenario.query_time
                if late := [request for request in during if request.arrived >= start]:
                    queries = sent(trace, run[0].worker)
                    yield late, [query for query in queries if start <= query.asked < late[-1].arrived + AT_ONCE]


def _without_cancelled(trace: Trace, queries: list[Query]) -> list[Query]:
    """A probe whose shopper has left may be followed by another at once."""
    left = {incident.request for incident in trace.incidents if isinstance(incident.fault, Cancel)}
    return [query for query in queries if query.request not in left]


def opens(trace: Trace) -> Violation | None:
    for requests, queries in _while_open(trace):
        seconds, probes = requests[-1].arrived - requests[0].arrived, _without_cancelled(trace, queries)
        if len(probes) > seconds + 2:
            expected = f"From {OPEN_WITHIN} s after the first failure, each worker sends at most one query a second."
            happened = (
                f"From {requests[0].arrived:.1f} s, worker {probes[0].worker} sent {len(probes)} in {seconds:.1f} s."
            )
            return Violation(expected, happened, [query.request for query in probes])
        askers = {query.request for query in queries}
        for request in requests:
            refused = request.outcome == "refused" and request.latency <= AT_ONCE
            if not refused and request.number not in askers and request.outcome not in ("cancelled", "lost"):
                expected = f"A miss that is not the probe raises Unavailable within {AT_ONCE:g} s."
                return Violation(expected, f"{fate(request)} That took {request.latency:.3f} s.", [request])
    return None


def overlap(queries: list[Query]) -> Violation | None:
    for first, second in pairwise(queries):
        if second.asked < first.ended:
            happened = f"Worker {first.worker} sent one at {first.asked:.2f} s and another at {second.asked:.2f} s."
            expected = "A worker sends no query while its probe is running."
            return Violation(expected, happened, [first.request, second.request])
    return None


def one_probe(trace: Trace) -> Violation | None:
    return next(filter(None, (overlap(_without_cancelled(trace, queries)) for _, queries in _while_open(trace))), None)


def serves_hits(trace: Trace) -> Violation | None:
    for request, load in due_hits(trace, unanswered(trace), 25):
        happened = f"{fate(request)} The product had been loaded {request.arrived - load.ended:.1f} s before."
        return Violation("A cached product is served, whatever the breaker's state.", happened, [load.request, request])
    return None


def back(*, after_odd_probe: bool) -> Rule:
    """Judges either the requests after a cancellation or an unknown id, or those after any other fault.

    A few query times are added to the limit, since the last probe must fail and the next ones succeed.
    """

    def rule(trace: Trace) -> Violation | None:
        limit = BACK_WITHIN + 4 * trace.scenario.query_time
        troubles = [(i.start, rules.felt_until(i), isinstance(i.fault, Cancel), i.request) for i in trace.incidents]
        troubles += [(q.asked, q.ended, True, q.request) for q in trace.queries if q.product not in trace.scenario.ids]
        for run in _steady_misses(trace):
            for request in (r for r in run if r.outcome == "refused" and r.arrived > run[0].arrived + limit):
                past = [trouble[1:] for trouble in troubles if trouble[0] <= request.ended]
                if not past:
                    continue
                ended, odd, culprit = max(past, key=lambda trouble: trouble[0])
                if odd == after_odd_probe and request.arrived > ended + limit:
                    what = "the last cancellation or unknown id" if odd else "the last fault"
                    expected = f"From {BACK_WITHIN} s after {what}, every request gets its product."
                    happened = f"{fate(request)} It came {request.arrived - ended:.1f} s after."
                    earlier = [query for query in sent(trace, request.worker) if query.asked < request.arrived]
                    return Violation(expected, happened, [culprit, *(q.request for q in earlier[-2:]), request])
        return None

    return rule


def no_false_alarm(trace: Trace) -> Violation | None:
    """A breaker that has let twenty misses in a row through, well after the last outage, is closed."""
    serious = [
        i for i in rules.faults_during(trace, 0, trace.end) if not isinstance(i.fault, Cancel) and not _is_stray(i)
    ]
    failures = [query for query in trace.queries if query.failed]
    unlucky = {query.request for query in failures}
    for run in _steady_misses(trace):
        refusals = [
            n for n, request in enumerate(run) if request.outcome == "refused" and request.number not in unlucky
        ]
        for earlier, place in pairwise([-1, *refusals]):
            if place - earlier <= 20:
                continue
            request, since = run[place], run[place - 20].arrived - rules.RECOVERY
            failed = [query.request for query in rules.overlapping(failures, since, request.ended)]
            if len(failed) <= 1 and not any(i.start <= request.ended and rules.felt_until(i) >= since for i in serious):
                happened = f"{fate(request)} In the {rules.RECOVERY:g} s before, {len(failed) or 'no'} query failed."
                return Violation(
                    "With no outage, only a request whose query fails is refused.", happened, [*failed, request]
                )
    return None


def _at_a_probe(kind: FaultKind) -> FaultKind:
    """Probes are too few among the queries to be met by chance. One that follows a refusal on its worker is a probe."""

    def draw(rng: Random, moment: Moment, trace: Trace) -> Fault | None:
        askers = {query.request: query for query in trace.queries}
        probes = [
            askers[request.number]
            for run in _steady_misses(trace)
            for earlier, request in pairwise(run)
            if earlier.outcome == "refused" and request.number in askers
        ]
        if not probes:
            return None
        probe = rng.choice(probes)
        at = QueryStarts(1, request=probe.request)
        return kind.draw(rng, Moment(at, probe.asked, probe.worker, probe.request, probe.product or 0), trace)

    return FaultKind(kind.words, draw)


def _outages(rng: Random, turn: int) -> Scenario:
    """One to three outages under steady misses, with quiet, unknown ids or more misses after each.

    The rounds are few, so they take the rates and the query times in turn. In every sixth, most requests are hits,
    and in another the last queries before the outage are slow.
    """
    workers, each = ((1, 30), (1, 30), (2, 15), (1, 60), (1, 15))[turn % 5]
    rate, long = workers * each, 3.6 + MISSES_TO_OPEN / each
    phases: list[Phase] = [Burst(1), Silence(0.5)]
    faults: list[Fault] = []

    def now() -> float:
        return sum(phase.seconds for phase in phases)

    def new_ids(seconds: float) -> Phase:
        return misses(rate, seconds, 2 + round(sum(phase.requests for phase in phases)))

    def outage(seconds: float, with_hits: bool = False) -> None:
        well = rng.choice((0.4, 1, 2))
        faults.append(DatabaseFails(at=round(now() + well, 4), seconds=seconds))
        mostly_hits = Traffic(6 * rate, well + seconds, Mix([(5, [1]), (1, range(2, PRODUCTS))]))
        phases.extend([mostly_hits if with_hits else new_ids(well + seconds), Burst(1)])

    for _ in range(turn % 3):
        outage(rng.choice((0.4, 1.5, 2.5)))
        phases.append(rng.choice((Silence(rng.choice((1, 7))), Silence(7), Silence(400), new_ids(6))))
    if turn % 6 == 0:
        outage(long, with_hits=True)
    else:
        outage(long if turn % 3 == 1 else rng.choice((0.4, 1.5, 2.5, long)))
    if turn % 6 == 4:
        faults.append(SlowDatabase(STRAGGLER, at=round(now() - long - 0.1, 4), seconds=0.09))
    phases.append(rng.choice((Silence(0), Silence(0), Silence(40), misses(rate, 3, NO_SUCH_IDS))))
    phases.append(new_ids(12))
    if rng.random() < 0.5:
        faults.append(DatabaseFails(at=round(now() - 1, 4), queries=1))
    query_time = (0.05, 0.1, 0.01, 0.2)[turn % 4]
    return Scenario(phases, faults=faults, workers=workers, query_time=query_time, products=PRODUCTS, pool=100)


_ANYWHERE = (generators.CANCELS, generators.FAILURES, generators.SLOW_QUERIES, generators.REFUSALS)
OUTAGES = Space(
    "outages",
    _outages,
    [*_ANYWHERE, generators.RESTARTS, generators.PAUSES, *map(_at_a_probe, (generators.CANCELS, *_ANYWHERE))],
    runs=36,
    variants=2,
    most_faults=2,
    ending=8,
)
