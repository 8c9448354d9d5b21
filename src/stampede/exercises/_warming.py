"""The rules of warming, and the scenarios in which a shop opens or a worker comes back."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from random import Random

from ..checking import generators
from ..checking.rules import Violation, faults_during, felt_until
from ..checking.spaces import Space
from ..scenario import Scenario
from ..scenario.faults import DatabaseFails, Restart
from ..scenario.phases import Burst, Phase, Poll, Silence
from ..trace import Query, Trace, most_at_once
from ..trace.problems import plural

PRODUCTS = 200
START = 15  # seconds that start() may take
LEFT_BEHIND = 60  # seconds for which a fault may hold up a start(), as by the lock of a warmer that died
CONNECTIONS = 5


def _has_time_to_warm(trace: Trace) -> bool:
    return len(trace.scenario.ids) <= PRODUCTS and trace.scenario.query_time <= 0.05


def starts_in_time(trace: Trace) -> Violation | None:
    if not _has_time_to_warm(trace):
        return None
    expected = f"start() returns within {START} s on every worker"
    if (took := -trace.setup.start) > START:
        return Violation(f"{expected}.", f"It took {took:.1f} s.", [0])
    for restart in trace.incidents:
        if isinstance(restart.fault, Restart):
            began, ended = restart.start + restart.fault.after, min(restart.end, trace.end)
            others = [incident for incident in faults_during(trace, 0, ended) if incident is not restart]
            # Two workers that wait for ever must not excuse each other, so a restart counts from its beginning.
            over = [i.start if isinstance(i.fault, Restart) else felt_until(i) for i in others]
            if ended > max([began, *(time + LEFT_BEHIND for time in over)]) + START:
                expected += f", or {LEFT_BEHIND + START} s after another fault." if others else "."
                happened = f"Worker {restart.worker} was still not back {ended - began:.1f} s after its restart."
                return Violation(expected, happened, trace.requests[-1:])
    return None


def _cold(trace: Trace) -> list[Query]:
    """The queries of the sale's first 10 s, unless a fault or an id that is no product can explain them."""
    sale = trace.between(end=10)
    if not _has_time_to_warm(trace) or any(incident.start >= 0 for incident in sale.incidents):
        return []
    return [*(query for query in sale.queries if query.product in trace.scenario.ids), *sale.listings]


def opens_warm(trace: Trace) -> Violation | None:
    if (cold := _cold(trace)) and not any(query.failed for query in trace.setup.queries):
        happened = f"The database got {plural(len(cold), 'query')}."
        return Violation("No query in the sale's first 10 s.", happened, [query.request for query in cold])
    return None


def carries_on(trace: Trace) -> Violation | None:
    unlucky = [query.product for query in trace.setup.queries if query.failed]
    if len(unlucky) == 1 and (cold := [query for query in _cold(trace) if query.product not in (*unlucky, None)]):
        expected = f"All products but {unlucky[0]} are cached when the sale opens."
        happened = f"{len({query.product for query in cold})} of them still had to be loaded."
        return Violation(expected, happened, [query.request for query in cold])
    return None


def gentle(trace: Trace) -> Violation | None:
    """Each process is counted by itself, since the queries of one that has died run on."""
    if len(trace.scenario.ids) > PRODUCTS:
        return None  # more than the lab asks anybody to warm
    if any(problem.kind == "restart" for problem in trace.problems):
        return None  # a start() raised, and the trace does not say when the next process took over
    processes = defaultdict(list)
    for query in (query for part in (trace.setup, trace) for query in (*part.queries, *part.listings)):
        restarts = [i.start for i in trace.incidents if isinstance(i.fault, Restart) and i.worker == query.worker]
        if query.request is None and query.asked not in restarts:
            processes[query.worker, bisect_left(restarts, query.asked)].append((query.asked, query.ended))
    for (worker, restarted), spans in processes.items():
        if (held := most_at_once(spans)) > CONNECTIONS:
            happened = f"Worker {worker} ran {held}{' after its restart' * bool(restarted)}."
            return Violation(f"At most {CONNECTIONS} queries at once from each worker.", happened)
    return None


def _opening(rng: Random, turn: int, sizes: Sequence[int] = (1, 2, 7, 13, 24, 53)) -> Scenario:
    ids = sorted(rng.sample(range(1, 5_000), sizes[turn % len(sizes)]))
    everything = Burst(len(ids), ids)
    return Scenario([everything, Silence(9.5), everything], products=ids, workers=rng.choice((1, 1, 2, 3, 5)))


def _unlucky_opening(rng: Random, turn: int) -> Scenario:
    shop = _opening(rng, turn)
    return shop.but(faults=[DatabaseFails(product=rng.choice(shop.ids), queries=1, until=0)])


def _slow_opening(rng: Random, turn: int) -> Scenario:
    return _opening(rng, turn, [13]).but(query_time=(0.8, 0.4)[turn % 2], workers=1, pool=100)


def _restart(rng: Random, turn: int) -> Scenario:
    """A worker is restarted, early in the sale or when all has expired. Further faults meet its warming."""
    ids, workers, quiet = range(1, rng.choice((7, 13))), rng.randint(1, 3), rng.choice((0, 20, 40, 100))
    phases: list[Phase] = [Silence(quiet), Poll(0.2, 0.8, 2), Silence(LEFT_BEHIND + START + 15), Burst(len(ids), ids)]
    restart = Restart(at=quiet + 0.05, worker=rng.randrange(workers))
    return Scenario(phases, faults=[restart], products=ids, workers=workers, pool=100)


OPENINGS = Space("openings", _opening, runs=6)
UNLUCKY_OPENINGS = Space("unlucky openings", _unlucky_opening, runs=6, exclusive=True)
SLOW_OPENINGS = Space("slow openings", _slow_opening, runs=2, exclusive=True)
RESTARTS = Space(
    "restarts",
    _restart,
    [*generators.EVERYDAY, generators.RESTARTS, generators.RESTARTS],
    runs=48,
    most_faults=2,
    ending=LEFT_BEHIND + START + 10,
)
