"""The spaces that several exercises search."""

from collections.abc import Sequence
from random import Random

from ..scenario import Burst, Phase, Poll, Scenario, Silence, Traffic, faults, total_requests, total_seconds
from ..scenario.faults import Cancel, Change, CommandRuns, Fault, QueryStarts, RedisRefuses, Restart
from .excuses import RECOVERY
from .kinds import (
    ANNOUNCED_CHANGES,
    CANCELS,
    EVERYDAY,
    FAILURES,
    LONGEST_FAULT,
    PAUSES,
    REFUSALS,
    RESTARTS,
    SILENT_CHANGES,
    SLOW_LINKS,
    FaultKind,
)
from .spaces import Space

CATALOGUE = (1, 2, 3, 11, 12, 21, 112, 4_000_000_007)  # small, since start() may load it all
ABSENT = (-1, 0, 5_000)
QUICK_QUERIES = (0.005, 0.05, 0.2)  # seconds, for an exercise whose promises leave no room for a slower query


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


def handovers() -> Space:
    """Each request leaves in the instant in which the next hears from Redis, so their steps interleave in any order."""

    def draw(rng: Random, turn: int) -> Scenario:
        count = rng.randint(2, 5)
        replies = [CommandRuns(rng.choice((1, 1, 2)), delay=0.0001, request=n) for n in range(1, count)]
        leaving = [Cancel(at=reply, request=n) for n, reply in enumerate(replies)]
        shop = Scenario([Poll(0.01, 0.01 * count), Silence(2)], faults=leaving, workers=1, products=CATALOGUE)
        return shop.but(shuffle=True)

    return Space("handovers", draw, runs=16)


def steady(kinds: Sequence[FaultKind], *, runs: int) -> Space:
    """A product or two, asked for at least once a second through several TTLs, with prices that keep changing."""

    def draw(rng: Random, turn: int) -> Scenario:
        keys, seconds = rng.sample(CATALOGUE, rng.choice((1, 1, 2))), rng.choice((90, 130))
        changes = [
            Change(key, at=round(at + rng.random(), 2), notify=False) for key in keys for at in range(1, seconds, 31)
        ]
        shop = Scenario([Poll(rng.choice((0.7, 1)), seconds, keys)], faults=changes, products=CATALOGUE, pool=100)
        return shop.but(workers=rng.randint(1, 4), query_time=rng.choice((0.02, 0.05, 0.2)))

    return Space("steady", draw, kinds, runs, ending=40)


def _endurance(rng: Random, turn: int) -> Scenario:
    """Runs with no fault, so long or so broad that the code meets its own timers and expiries at any moment."""
    shop = Scenario([], workers=rng.randint(2, 4), products=200, query_time=0.01, pool=100)
    match turn % 4:
        case 0:  # a hot key lives through five times the longest TTL of any lab
            changes = [Change(1, at=round(at + rng.random(), 2), notify=False) for at in range(1, 1_500, 47)]
            return shop.but(phases=[Poll(1, 500)] * 3, faults=changes)
        case 1:  # hundreds of keys come due together
            changes = [Change(product, at=2.5, notify=False) for product in range(1, 201)]
            return shop.but(phases=[Poll(2, 2, 200), Silence(27), Poll(1, 15, 200)], faults=changes)
        case 2:  # another worker is told of a change to each product, at every age at which one may expire
            changes = [Change(product, at=round(24 + 0.3 * product, 1)) for product in range(1, 49)]
            return shop.but(phases=[Poll(2, 2, 48), Silence(20), Traffic(72, 18, 48, worker=1)], faults=changes)
        case _:  # one id is loaded again and again, since it does not exist
            return shop.but(phases=[Traffic(8, 70, [ABSENT[-1]])], workers=1, query_time=0.05)


ENDURANCE = Space("endurance", _endurance, runs=4)  # every check plays it


def misses(kinds: Sequence[FaultKind], *, runs: int) -> Space:
    """Each request is for another product, and for a while all queries fail. Further faults meet the recovery."""

    def draw(rng: Random, turn: int) -> Scenario:
        count, workers = rng.choice((30, 60, 120)), rng.randint(1, 3)
        outage = faults.DatabaseFails(at=rng.choice((0, 1)), seconds=rng.choice((1.5, 3)))
        return Scenario([Poll(30, 30, count)], faults=[outage], products=count, workers=workers)

    return Space("misses", draw, kinds, runs, most_faults=2, ending=20)


def ageing() -> Space:
    """A product changes just after its load. Workers first ask for it at different ages, and all again at 36 s.

    So each layer of a cache gets to copy it from the one behind at the worst moment.
    """

    def draw(rng: Random, turn: int) -> Scenario:
        workers, step = 7, 2.0
        first = round(24 + step * (turn % 4 + rng.random()) / 4, 2)
        later = [phase for worker in range(1, workers) for phase in (Burst(1, worker=worker), Silence(step))]
        phases = [
            Burst(1),
            Silence(first),
            *later[:-1],
            Silence(round(36.3 - first - 5 * step, 2)),
            Burst(workers),
        ]
        return Scenario(phases, faults=[Change(1, at=0.1, notify=False)], workers=workers, products=CATALOGUE)

    return Space("ageing", draw, runs=4)


def edited(*, runs: int = 24) -> Space:
    """Ordinary traffic from callers who change the dicts that they are given."""

    def draw(rng: Random, turn: int) -> Scenario:
        keys = rng.sample(CATALOGUE, rng.randint(1, 3))
        phases = [phase for _ in range(3) for phase in stretch(rng, keys, 16)]
        shop = Scenario(phases, workers=rng.randint(1, 3), products=CATALOGUE, pool=100)
        return shop.but(faults=[faults.CallersEdit()])

    return Space("edited", draw, [FAILURES, REFUSALS, CANCELS], runs=runs, variants=2, most_faults=1)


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
                events.append(faults.RedisRefuses(at=total_seconds(phases), seconds=seconds + 1))
            phases.append(lot := Poll(seconds, seconds, range(-ids.stop, -ids.start) if kind == "unknown" else ids))
            if kind == "failing later":
                events.append(faults.DatabaseFails(at=total_seconds(phases) + again / 2, seconds=300))
            phases += [Silence(again), lot, Silence(400)] if again else [Silence(400)]
            events.append(faults.Measure(at=total_seconds(phases) - 1))
        if kind == "failing":
            events.append(faults.DatabaseFails(at=0))
        if kind == "leaving":
            for number in range(room * (2 if again else 1), round(total_requests(phases))):
                mid_query = QueryStarts(delay=0.005, request=number)
                events.append(Cancel(at=mid_query if number % 2 else CommandRuns(2 + number % 3, request=number)))
        return Scenario(phases, faults=events, workers=1, products=room + more, query_time=0.01, pool=100)

    return Space("many ids", draw, runs=len(kinds), exclusive=True)


def lifetimes(kinds: Sequence[FaultKind], *, silent: float, runs: int) -> Space:
    """Two ids are asked for, created, repriced, deleted and created again, and then watched for over five minutes.

    `silent` is the share of the changes that come without on_change. If there are any, both ids exist in the end.
    """

    def draw(rng: Random, turn: int) -> Scenario:
        keys = [rng.choice(ABSENT), rng.choice((*CATALOGUE, *range(6_000, 6_008)))]
        there = {key: key in CATALOGUE for key in keys}
        workers, phases, changes = rng.randint(1, 4), list[Phase](), []
        for _ in range(rng.randint(1, 5)):
            key, notify = keys[rng.random() < 0.8], rng.random() >= silent
            phases += [*stretch(rng, keys, 6), Burst(rng.randint(1, workers), [key])]
            phases.append(Silence(rng.choice((0.02, 0.3, 0.3, 5))))
            at, delete = round(total_seconds(phases), 4), there[key] and rng.random() < 0.6
            changes.append(Change(key, at=at, delete=delete, notify=notify, worker=rng.randrange(workers) * notify))
            there[key] = not delete
            phases += [Silence(rng.choice((0.02, 0.3))), Burst(workers, [key])]
        phases.append(Silence(rng.choice((1, 20))))
        if silent:
            at = round(total_seconds(phases), 4)
            changes += [Change(key, at=at, notify=False) for key in keys if not there[key]]
        phases += [Poll(rng.choice((25, 55, 160)), 320, keys), Burst(2 * workers, keys)]
        shop = Scenario(phases, faults=changes, workers=workers, products=CATALOGUE, pool=100)
        return shop.but(query_time=rng.choice((0.005, 0.05, 0.2)))

    return Space("lifetimes", draw, kinds, runs, ending=320)


def changing(kinds: Sequence[FaultKind], *, runs: int) -> Space:
    """Products are repriced, deleted and created amid their requests, among delays and the faults of `kinds`.

    Every worker is then asked for every product, at growing intervals. After the faults, each changes twice more.
    """
    intervals = (0.12, 0.4, 1.6, 4, LONGEST_FAULT + RECOVERY - 4)
    last = (0.62, 0.5, 2)  # before each of the last rounds of requests

    def draw(rng: Random, turn: int) -> Scenario:
        keys, workers = rng.sample((*CATALOGUE[:4], 77), rng.choice((1, 1, 2))), rng.randint(1, 4)
        everywhere, query_time = Burst(len(keys) * workers, keys), rng.choice((0.005, 0.05, 0.05, 0.2))
        phases: list[Phase] = [Silence(0.2)]
        changes: list[Fault] = []

        def change(key: int, at: float) -> None:
            changes.append(Change(key, at=round(at, 4), delete=rng.random() < 0.35, worker=rng.randrange(workers)))

        for _ in range(rng.randint(1, 3)):
            now = total_seconds(phases)
            single, every = Burst(1, keys[:1], worker=rng.randrange(workers)), rng.choice((0.01, 0.04, 0.15))
            phases.append(rng.choice((single, single, everywhere, Poll(every, 8 * every, keys))))
            phases.append(Silence(rng.choice((0.01, 0.1, 0.4, 0.4, 1, 5.5))))
            at = rng.uniform(now, total_seconds(phases))
            for _ in range(rng.choice((0, 0, 1, 1, 2, 3))):
                change(rng.choice(keys), at)
                at += rng.choice((0, 0.001, 0.02, 0.08))
        phases += [phase for seconds in intervals for phase in (Silence(seconds), everywhere)]
        settled = total_seconds(phases)
        for key in keys:
            change(key, settled + 0.5)
            change(key, settled + 0.9)  # once it has been loaded again
        if workers > 1 and turn % 3:  # a deployment: the last changes meet a worker that has heard of no earlier one
            at, worker = round(settled - RECOVERY - 1, 4), rng.randrange(workers)
            changes += [Change(keys[0], at=round(at - 1, 4), delete=turn % 3 == 1), Restart(at=at, worker=worker)]
            if REFUSALS in kinds and rng.random() < 0.5:  # and it starts with no Redis
                changes.append(RedisRefuses(at=round(at - 0.1, 4), seconds=0.6, worker=worker))
        phases += [phase for seconds in last for phase in (Silence(seconds), everywhere)]
        shop = Scenario(phases, faults=changes, workers=workers, products=CATALOGUE, pool=100)
        return shop.but(query_time=query_time)

    delays = (SLOW_LINKS, SLOW_LINKS, PAUSES, RESTARTS, CANCELS)
    ending = sum(intervals[2:]) + sum(last) - 0.01
    return Space("changing", draw, [*[ANNOUNCED_CHANGES] * 3, *delays, *kinds], runs, most_faults=4, ending=ending)
