"""The faults and the traffic that most spaces are made of."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from ..scenario import Scenario, faults
from ..scenario.faults import Cancel, Change, CommandRuns, Fault, QueryStarts
from ..scenario.phases import Burst, Phase, Poll, Silence, Traffic
from ..trace import Trace
from .rules import RECOVERY, exists
from .spaces import FaultKind, Moment, Space

LONGEST_FAULT = 8.0  # seconds
CATALOGUE = (1, 2, 3, 11, 12, 21, 112, 4_000_000_007)  # small, since start() may load it all
ABSENT = (-1, 0, 5_000)


def length(rng: Random) -> float:
    """From a blip to longer than any lease."""
    return rng.choice((0.02, 0.3, 1.5, 3, LONGEST_FAULT))


def _cancel(rng: Random, moment: Moment, trace: Trace) -> Fault | None:
    """The busy request, or another that is under way."""
    others = [request.number for request in trace.requests if request.arrived <= moment.time < request.ended]
    request = rng.choice(others) if others and rng.random() < 0.3 else moment.request
    return None if request is None else faults.Cancel(at=moment.at, request=request)


def _kill(rng: Random, moment: Moment, trace: Trace) -> Fault | None:
    """One worker always survives."""
    dead = sum(isinstance(fault, faults.Kill) for fault in trace.scenario.faults)
    return faults.Kill(at=moment.at, worker=moment.worker) if dead + 1 < trace.scenario.workers else None


def _restart(rng: Random, moment: Moment, trace: Trace) -> Fault:
    worker = moment.worker if rng.random() < 0.7 else rng.randrange(trace.scenario.workers)
    return faults.Restart(at=moment.at, worker=worker, after=rng.choice((0, 0, 0.5)))


def _slow_link(rng: Random, moment: Moment, trace: Trace) -> Fault:
    way: dict[str, Any] = {rng.choice(("out", "back")): rng.choice((0.02, 0.1, 0.3))}
    return faults.SlowLink(at=moment.at, seconds=rng.choice((0.005, 0.06, 1)), worker=moment.worker, **way)


def _outage(kind: Any, rng: Random, moment: Moment, trace: Trace) -> Any:
    return kind(at=moment.at, seconds=length(rng), worker=rng.choice((None, moment.worker)))


def _failure(rng: Random, moment: Moment, trace: Trace) -> Fault:
    return faults.DatabaseFails(at=moment.at, seconds=length(rng), queries=rng.choice((None, None, 1, 3)))


def _slow_queries(
    times: Sequence[float], spells: Sequence[float], rng: Random, moment: Moment, trace: Trace
) -> Fault | None:
    """From the start of a query near the moment, since between queries it would slow none."""
    near = [
        q
        for q in trace.queries
        if q.request is not None and q.started is not None and abs(q.started - moment.time) <= 1
    ]
    if not near:
        return None
    query = min(near, key=lambda query: abs((query.started or 0) - moment.time))
    n = sum(other.request == query.request and other.asked <= query.asked for other in trace.queries)
    return faults.SlowDatabase(rng.choice(times), at=QueryStarts(n, request=query.request), seconds=rng.choice(spells))


def _change(notify: bool, creates: bool, rng: Random, moment: Moment, trace: Trace) -> Fault | None:
    """Without `creates`, a product is deleted only by its last change, since a later one would create it again."""
    changes = [f for f in trace.scenario.faults if isinstance(f, Change) and f.product == moment.product]
    if not creates and (not exists(trace, moment.product, moment.time) or any(change.delete for change in changes)):
        return None
    delete = rng.random() < 0.25 and (creates or not changes)
    worker = rng.randrange(trace.scenario.workers)
    return Change(moment.product, at=moment.at, delete=delete, notify=notify, worker=worker if notify else 0)


CANCELS = FaultKind("cancelled requests", _cancel)
KILLS = FaultKind("killed workers", _kill)
RESTARTS = FaultKind("restarted workers", _restart)
PAUSES = FaultKind("paused workers", lambda rng, m, _: faults.Pause(at=m.at, seconds=length(rng), worker=m.worker))
FAILURES = FaultKind("failing queries", _failure)
SLOW_QUERIES = FaultKind("slow queries", partial(_slow_queries, (0.5, 1.5, 4), (0.001, 2)))
HUNG_QUERIES = FaultKind("queries that hang", partial(_slow_queries, (600,), (0.001,)))
FLUSHES = FaultKind("a flushed Redis", lambda rng, m, _: faults.Flush(at=m.at))
SLOW_LINKS = FaultKind("a slow link to Redis", _slow_link)
REFUSALS = FaultKind("a Redis that refuses connections", partial(_outage, faults.RedisRefuses))
HANGS = FaultKind("a Redis that hangs", partial(_outage, faults.RedisHangs))
ERRORS = FaultKind(
    "a Redis that answers with errors",
    lambda rng, m, _: faults.RedisErrors(rng.choice(faults.RedisErrors.ERRORS), at=m.at, seconds=length(rng)),
)
ANNOUNCED_CHANGES = FaultKind("changes with on_change", partial(_change, True, True))
SILENT_CHANGES = FaultKind("changes without on_change", partial(_change, False, True))
SILENT_EDITS = FaultKind("new prices and deletions without on_change", partial(_change, False, False))

# What any service meets, whatever it defends against. Cancellations are the commonest, and count twice.
EVERYDAY = (CANCELS, CANCELS, KILLS, RESTARTS, PAUSES, FAILURES, SLOW_QUERIES, FLUSHES, SLOW_LINKS, REFUSALS)


def stretch(rng: Random, keys: Sequence[int], crowd: int) -> list[Phase]:
    """Some traffic of at most about `crowd` requests for `keys`, and the quiet after it."""
    some = rng.sample(keys, rng.randint(1, len(keys)))
    seconds = rng.choice((0.1, 0.5, 2, 8, 40))
    shapes: list[Phase] = [
        Burst(rng.randint(1, crowd), some),
        Burst(rng.randint(1, min(crowd, 4)), some[:1]),
        Traffic(round(crowd / seconds, 1), seconds, some),
        Poll(round(seconds * len(some) / crowd, 4), seconds, some),
    ]
    quiet = rng.choice((0, 0.003, 0.03, 0.3, 3, 12, 24, round(rng.uniform(27, 36), 1), 45, 400))
    return [rng.choice(shapes), Silence(quiet)]


def everyday(
    kinds: Sequence[FaultKind] = (*EVERYDAY, SILENT_CHANGES),
    *,
    query_times: Sequence[float] = (0.005, 0.05, 0.05, 0.2, 0.8),
    crowd: int = 16,
    runs: int = 256,
) -> Space:
    """A few products under stretches of any traffic. After the faults, the shop is tried out again.

    Every product is then asked for twice, changes without on_change, and meets a crowd when it must have expired.
    """
    calm = LONGEST_FAULT + RECOVERY + 2

    def draw(rng: Random, turn: int) -> Scenario:
        keys, workers = rng.sample(CATALOGUE, rng.choice((1, 1, 2, 3, 5))), rng.choice((1, 2, 2, 3, 4, 6))
        query_time, many = rng.choice(query_times), rng.choice((3, 6, crowd))
        phases = [phase for _ in range(rng.randint(1, 3)) for phase in stretch(rng, keys, many)]
        if rng.random() < 0.3:  # few, since under a lock the requests for an absent id take turns
            phases.insert(rng.randrange(len(phases)), Burst(rng.randint(1, 3), [rng.choice(ABSENT)]))
        phases += [
            Silence(calm),
            Poll(2, 4, keys),
            Silence(70),
            Burst(max(many, len(keys)), keys),
            Silence(2),
            Poll(1, 1, keys),
        ]
        shop = Scenario(phases, workers=workers, query_time=query_time, products=CATALOGUE, pool=100)
        at = round(shop.seconds - 71, 4)
        return shop.but(faults=[Change(key, at=at, delete=rng.random() < 0.2, notify=False) for key in keys])

    return Space("everyday", draw, kinds, runs, ending=calm + 77)


def cancellations() -> Space:
    """A request can be cancelled between any two of its steps, which are more places than a mix of faults reaches."""
    return replace(everyday([CANCELS], crowd=4, runs=48), name="cancellations")


def handovers() -> Space:
    """Each request leaves in the instant in which the next hears from Redis, so their steps interleave in any order."""

    def draw(rng: Random, turn: int) -> Scenario:
        count = rng.randint(2, 5)
        replies = [CommandRuns(rng.choice((1, 1, 2)), delay=0.0001, request=n) for n in range(1, count)]
        leaving = [Cancel(at=reply, request=n) for n, reply in enumerate(replies)]
        shop = Scenario([Poll(0.01, 0.01 * count), Silence(2)], faults=leaving, workers=1, products=CATALOGUE)
        return shop.but(shuffle=True)

    return Space("handovers", draw, runs=16)


def steady(kinds: Sequence[FaultKind], *, query_times: Sequence[float] = (0.02, 0.05, 0.2), runs: int = 64) -> Space:
    """A product or two, asked for at least once a second through several TTLs, with prices that keep changing."""

    def draw(rng: Random, turn: int) -> Scenario:
        keys, seconds = rng.sample(CATALOGUE, rng.choice((1, 1, 2))), rng.choice((90, 130))
        changes = [
            Change(key, at=round(at + rng.random(), 2), notify=False) for key in keys for at in range(1, seconds, 31)
        ]
        shop = Scenario([Poll(rng.choice((0.7, 1)), seconds, keys)], faults=changes, products=CATALOGUE, pool=100)
        return shop.but(workers=rng.randint(1, 4), query_time=rng.choice(query_times))

    return Space("steady", draw, kinds, runs, ending=40)


def misses(kinds: Sequence[FaultKind], *, runs: int = 64) -> Space:
    """Each request is for another product, and for a while all queries fail. Further faults meet the recovery."""

    def draw(rng: Random, turn: int) -> Scenario:
        count, workers = rng.choice((30, 60, 120)), rng.randint(1, 3)
        outage = faults.DatabaseFails(at=rng.choice((0, 1)), seconds=rng.choice((1.5, 3)))
        return Scenario([Poll(30, 30, count)], faults=[outage], products=count, workers=workers)

    return Space("misses", draw, kinds, runs, most_faults=2, ending=20)


def ageing(limit: float = 36) -> Space:
    """A product changes just after its load. Workers first ask for it at different ages, and all again at the limit.

    So each layer of a cache gets to copy it from the one behind at the worst moment.
    """

    def draw(rng: Random, turn: int) -> Scenario:
        workers, step = 7, (limit - 24) / 6
        first = round(24 + step * (turn % 4 + rng.random()) / 4, 2)
        later = [phase for worker in range(1, workers) for phase in (Burst(1, worker=worker), Silence(step))]
        phases = [
            Burst(1),
            Silence(first),
            *later[:-1],
            Silence(round(limit + 0.3 - first - 5 * step, 2)),
            Burst(workers),
        ]
        return Scenario(phases, faults=[Change(1, at=0.1, notify=False)], workers=workers, products=CATALOGUE)

    return Space("ageing", draw, runs=4)


def edited(crowd: int = 16, query_time: float = 0.05) -> Space:
    """Ordinary traffic from callers who change the dicts that they are given."""

    def draw(rng: Random, turn: int) -> Scenario:
        keys = rng.sample(CATALOGUE, rng.randint(1, 3))
        phases = [phase for _ in range(3) for phase in stretch(rng, keys, crowd)]
        shop = Scenario(phases, workers=rng.randint(1, 3), products=CATALOGUE, query_time=query_time, pool=100)
        return shop.but(faults=[faults.CallersEdit()])

    return Space("edited", draw, [FAILURES, REFUSALS, CANCELS], runs=24, variants=2, most_faults=1)


def many_ids(room: int, rate: float = 200, *, again: float = 0, outage: bool = False) -> Space:
    """One worker meets `room` ids and then 300 more, with a measurement after each lot.

    The rounds take it in turns: unknown ids, failing queries, and shoppers who leave at one step or another. With
    `again`, each lot is asked for once more, that many seconds later, and in a fourth round only those queries fail.
    With `outage`, there is a round in which Redis refuses connections during each lot.
    Round -1 has ordinary products and no fault.
    """
    more, kinds = 300, ["unknown", "failing", "leaving", *["failing later"] * bool(again), *["outage"] * outage]

    def draw(rng: Random, turn: int) -> Scenario:
        kind, phases, events = kinds[turn % len(kinds)] if turn >= 0 else "", list[Phase](), list[Fault]()
        for ids in (range(1, room + 1), range(room + 1, room + more + 1)):
            seconds = len(ids) / rate
            if kind == "outage":
                events.append(faults.RedisRefuses(at=sum(phase.seconds for phase in phases), seconds=seconds + 1))
            phases.append(lot := Poll(seconds, seconds, range(-ids.stop, -ids.start) if kind == "unknown" else ids))
            if kind == "failing later":
                events.append(faults.DatabaseFails(at=sum(phase.seconds for phase in phases) + again / 2, seconds=300))
            phases += [Silence(again), lot, Silence(400)] if again else [Silence(400)]
            events.append(faults.Measure(at=sum(phase.seconds for phase in phases) - 1))
        if kind == "failing":
            events.append(faults.DatabaseFails(at=0))
        for number in (
            range(room * (2 if again else 1), round(sum(p.requests for p in phases))) if kind == "leaving" else ()
        ):
            mid_query = QueryStarts(delay=0.005, request=number)
            events.append(Cancel(at=mid_query if number % 2 else CommandRuns(2 + number % 3, request=number)))
        return Scenario(phases, faults=events, workers=1, products=room + more, query_time=0.01, pool=100)

    return Space("many ids", draw, runs=len(kinds), exclusive=True)
