"""Plays each fault at each distinct step of a service, and then the lab's examples again after what the faults left.

The examples show which steps the service has. Two steps are the same if they look alike from outside, and the same
lines of the user's code led to them.
"""

import math
from bisect import bisect
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..scenario import Burst, Phase, Poll, Scenario, Silence
from ..scenario.faults import CallersEdit, Change, Fault, Flush, Kill, Measure, Restart
from ..trace import Trace
from .episodes import calmed, cut, episode, joined
from .kinds import SILENT_CHANGES, FaultKind
from .promises import Exercise
from .scale import Scale
from .steps import Step

MOST_REQUESTS = 400  # of an example; the rest of it is left out here
LATECOMERS = 8  # the requests that still come after a step, within a second of it
REPEATS = 12  # of a fault, which is more than any lab's limit has permits
MOST_REPEATED = 1_200  # requests in the repeats of all faults together
KEYS = "keys in Redis"  # all that a process leaves behind when it dies
QUIET = 20  # seconds between an example and the lone request that follows it


class Workload(NamedTuple):
    """An example, with the faults that may be added to it and the promises that must then hold."""

    scenario: Scenario
    kinds: Sequence[FaultKind]
    promises: frozenset[str]
    every_step: bool


class Target(NamedTuple):
    """A step of a workload, with the faults to play there."""

    workload: Workload
    step: Step
    until: float  # when the workload's traffic is cut off
    faults: Sequence[Fault]


# What a fault left behind, such as ("Semaphore._value", True) for a count that is higher than it is without the fault.
Leftover = tuple[str, bool]


def workloads(exercise: Exercise, scale: Scale, seed: int) -> list[Workload]:
    """An example counts as a scenario of the first space in which its promise is searched."""
    found: dict[str, Workload] = {}
    for promise in exercise.promises:
        if spaces := [space for space in exercise.spaces if promise.holds_in(space) and space.faults]:
            kinds = list({kind.words: kind for space in reversed(spaces) for kind in space.faults}.values())
            judged = frozenset(other.name for other in exercise.promises if other.holds_in(spaces[0]))
            for example in (example for example in promise.examples if not example.overload):
                shop = episode(scale.resolve(example.scenario).but(seed=seed + example.scenario.seed), MOST_REQUESTS)
                if shop.phases and not any(isinstance(fault, Kill | CallersEdit) for fault in shop.faults):
                    found.setdefault(repr(shop), Workload(shop, kinds, judged, example.every_step))
    return list(found.values())


def targets(surveys: Iterable[tuple[Workload, Mapping[object, Step]]]) -> list[Target]:
    """Each survey has the distinct steps of a workload. One that several have is played where that costs least."""
    places = []
    for workload, found in surveys:
        arrivals = [time for time, _, _ in workload.scenario.arrivals()] + [math.inf] * (LATECOMERS + 1)
        for path, step in found.items():
            until = min(step.time + 1, arrivals[bisect(arrivals, step.time) + LATECOMERS])
            places.append((not workload.every_step, bisect(arrivals, until), path, workload, step, until))
    tried: set[object] = set()
    result = []
    for _, _, path, workload, step, until in sorted(places, key=lambda place: place[:2]):
        kinds = [
            k
            for k in workload.kinds
            if step.place in k.places and (workload.every_step or (path, k.words) not in tried)
        ]
        tried.update((path, kind.words) for kind in kinds)
        aimed = (kind.aim(fault, step, workload.scenario) for kind in kinds for fault in kind.extremes)
        if faults := list(filter(None, aimed)):
            result.append(Target(workload, step, until, faults))
    return result


def single_faults(target: Target) -> Generator[Scenario, Trace, dict[Leftover, Scenario]]:
    """The scenario without a fault, and then with each. Returns an episode that causes each leftover."""
    shop = cut(target.workload.scenario, target.until)
    usual = _state((yield _examined(calmed(shop), target)))
    leftovers: dict[Leftover, Scenario] = {}
    for fault in target.faults:
        faulty = calmed(shop.but(faults=[*shop.faults, fault]))
        left = _state((yield _examined(faulty, target)))
        names = [] if isinstance(fault, Kill) else [KEYS] if isinstance(fault, Restart) else left.keys() | usual.keys()
        for name in names:
            if (difference := left.get(name, 0) - usual.get(name, 0)) != 0:
                leftovers.setdefault((name, difference > 0), faulty)
    return leftovers


def _state(trace: Trace) -> dict[str, int]:
    return {**trace.sizes[-1].contents, KEYS: trace.sizes[-1].redis_keys}


def _examined(shop: Scenario, target: Target) -> Scenario:
    """The step's product is asked for again, changes unannounced, and expires: before one request, and a crowd."""
    product, worker = target.step.product, target.step.worker
    changes = [fault for fault in shop.faults if isinstance(fault, Change) and fault.product == product]
    exists = product in shop.ids and not any(change.delete for change in changes)
    one, crowd = Burst(1, [product], worker=worker), Burst(2 * shop.workers, [product])
    phases: list[Phase] = [*shop.phases, one, Silence(50 if exists else 310), one, Silence(40)]
    phases += [crowd, Silence(1)] if target.workload.every_step else []
    faults: list[Fault] = [*shop.faults, Measure(at=round(sum(phase.seconds for phase in phases), 4))]
    if exists or SILENT_CHANGES in target.workload.kinds:
        faults.append(Change(product, at=round(shop.seconds + 1, 4), notify=False))
    return shop.but(phases=phases, faults=faults)


def sequels(
    workloads: Sequence[Workload], harmful: Mapping[Leftover, Scenario]
) -> list[tuple[Workload, list[Scenario]]]:
    """For each shop, the episodes of one run: the `harmful` ones several times over, and then the shop's examples."""
    repeated, distinct = [], {repr(harmful[leftover]): harmful[leftover] for leftover in sorted(harmful)}
    for shop in sorted(distinct.values(), key=lambda shop: not _wipes(shop)):
        requests = round(1 + sum(phase.requests for phase in shop.phases))
        times = min(REPEATS, max(1, MOST_REPEATED // len(distinct) // requests))
        repeated += [cut(shop, shop.seconds + 40)] * times  # until its product has expired
    groups: dict[object, list[Workload]] = {}
    for workload in sorted(workloads, key=lambda workload: _wipes(workload.scenario)):
        groups.setdefault((repr(workload.scenario.but(phases=[], faults=[])), workload.promises), []).append(workload)
    return [(group[0], [*repeated, *(_with_lull(each.scenario) for each in group)]) for group in groups.values()]


def in_sequence(episodes: Sequence[Scenario], shop: Scenario) -> Generator[Scenario, Trace, None]:
    yield joined(episodes, shop)


def _wipes(shop: Scenario) -> bool:
    """Whether it would undo the harm of an earlier episode."""
    return any(isinstance(fault, Restart | Flush) for fault in shop.faults)


def _with_lull(shop: Scenario) -> Scenario:
    """After a quiet spell, with any endless fault still on, each worker gets a lone request, and later another."""
    ids = shop.ids[-2 * shop.workers :]
    lone = [Poll(2 * len(part), 2 * len(part), part) for part in (ids[::2], ids[1::2] or ids)]
    calm = calmed(shop.but(phases=[*shop.phases, Silence(QUIET), lone[0]]))
    return calm.but(phases=[*calm.phases, lone[1], Silence(40)])
