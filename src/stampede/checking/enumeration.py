"""Plays each fault at each distinct step of a service, and then the lab's examples again after what the faults left.

The examples show which steps the service has. Two steps are the same if they look alike from outside, and the same
lines of the user's code led to them.
"""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..scenario import Burst, Poll, Scenario, Silence, total_requests
from ..scenario.faults import CallersEdit, Change, Fault, Flush, Kill, Measure, Restart
from ..trace import Trace
from ..trace.records import Sum
from .episodes import calmed, cut, episode, faults_among, joined
from .kinds import SILENT_CHANGES, SILENT_EDITS, FaultKind
from .promises import Exercise
from .rules import Fresh
from .scale import Scale
from .steps import CodeStep

MOST_REQUESTS = 400  # of an example; the rest of it is left out here
LATECOMERS = 8  # the requests that still come after a step, within a second of it
REPEATS = 20  # of a fault whose harm adds up
MOST_REPEATED = 800  # requests in all those repeats
QUIET = 20  # seconds between an example and the lone request that follows it
# Seconds of the course's TTL, by which a product has expired, even if its load was held up, and so has anything else.
EXPIRED, EXPIRED_LATE, ALL_EXPIRED = 40, 50, 310


class Workload(NamedTuple):
    """An example, with the faults that may be added to it and the promises that must then hold."""

    scenario: Scenario
    kinds: Sequence[FaultKind]
    promises: frozenset[str]
    every_step: bool
    scale: Scale
    none_expired: float  # seconds of the course's TTL, by which the lab wants a cached None to be gone


class Target(NamedTuple):
    """A step of a workload, with the faults to play there."""

    workload: Workload
    step: CodeStep
    until: float  # when the workload's traffic is cut off
    faults: Mapping[Fault, str]  # each with the words for its kind


# What a fault left behind, as a sum in `Size.contents`, and whether that is higher than without the fault.
Leftover = tuple[Sum, bool]


class Suspect(NamedTuple):
    """An episode whose last fault left something behind. It goes on until its products have expired."""

    episode: Scenario
    kind: str  # of the fault, in words
    leftovers: frozenset[Leftover]
    times: int = 1  # that it is played before the examples


def workloads(exercise: Exercise, scale: Scale, seed: int, left_out: Collection[type]) -> list[Workload]:
    """An example gets the faults of each space in which its promise is searched, and is judged as in the first."""
    found: dict[str, Workload] = {}
    keeps_none = any(isinstance(promise.rule, Fresh) and promise.rule.absent for promise in exercise.promises)
    none_expired = ALL_EXPIRED if keeps_none else EXPIRED_LATE
    for promise in exercise.promises:
        if spaces := [space for space in exercise.spaces if promise.holds_in(space) and space.faults]:
            kinds = [kind for space in spaces for kind in space.faults]
            judged = frozenset(other.name for other in exercise.promises if other.holds_in(spaces[0]))
            for example in (example for example in promise.examples if not example.overload):
                shop = episode(scale.resolve(example.scenario).but(seed=seed + example.scenario.seed), MOST_REQUESTS)
                if shop.phases and not faults_among(shop, [Kill, CallersEdit, *left_out]):
                    found.setdefault(repr(shop), Workload(shop, kinds, judged, example.every_step, scale, none_expired))
    return list(found.values())


def targets(surveys: Iterable[tuple[Workload, Mapping[object, CodeStep]]]) -> list[Target]:
    """Each survey has the distinct steps of a workload. One that several have is played where that costs least."""
    places = []
    for workload, found in surveys:
        arrivals = [time for time, _, _ in workload.scenario.arrivals()] + [math.inf] * (LATECOMERS + 1)
        for path, step in found.items():
            until = min(step.time + 1, arrivals[bisect(arrivals, step.time) + LATECOMERS])
            places.append((not workload.every_step, bisect(arrivals, until), path, workload, step, until))
    tried: set[tuple[object, Fault]] = set()  # a step's path, and a pattern of a fault
    result = []
    for _, _, path, workload, step, until in sorted(places, key=lambda place: place[:2]):
        faults: dict[Fault, str] = {}
        for kind in (kind for kind in workload.kinds if step.kind in kind.steps):
            for pattern in kind.extremes:
                is_due = workload.every_step or (path, pattern) not in tried
                if is_due and (fault := kind.aim(pattern, step, workload.scenario)):
                    faults.setdefault(fault, kind.words)
                    tried.add((path, pattern))
        if faults:
            result.append(Target(workload, step, until, faults))
    return result


def single_faults(target: Target) -> Generator[Scenario, Trace, list[Suspect]]:
    """The scenario without a fault, which is only measured, and then with each."""
    shop = cut(target.workload.scenario, target.until)
    usual = yield _measured(calmed(shop))
    suspects = []
    for fault, kind in target.faults.items():
        faulty = calmed(shop.but(faults=[*shop.faults, fault]))
        trace = yield _examined(faulty, target)
        differences = _leftovers(_excess(usual.sizes[-1].contents, trace.sizes[-1].contents))
        if leftovers := frozenset(leftover for leftover in differences if _can_repeat(fault, leftover)):
            expired = cut(faulty, faulty.seconds + target.workload.scale.ttls(EXPIRED))
            suspects.append(Suspect(expired, kind, leftovers))
    return suspects


def _can_repeat(fault: Fault, leftover: Leftover) -> bool:
    """A worker is killed only once. One that is restarted forgets all, and leaves only what is in Redis."""
    (holder, _), _ = leftover
    return holder == "redis" if isinstance(fault, Restart) else not isinstance(fault, Kill)


def _excess(usual: Mapping[Sum, int], other: Mapping[Sum, int]) -> dict[Sum, int]:
    return {name: other.get(name, 0) - usual.get(name, 0) for name in {*usual, *other}}


def _leftovers(excess: Mapping[Sum, int]) -> set[Leftover]:
    return {(name, amount > 0) for name, amount in excess.items() if amount}


def _examined(shop: Scenario, target: Target) -> Scenario:
    """The shop is measured. The step's product is then asked for, changes unannounced, and is asked for much later."""
    product, workload = target.step.product, target.workload
    one = Burst(1, [product], worker=target.step.worker)
    change = Change(product, at=round(shop.seconds + 1, 4), notify=False)
    exists = SILENT_EDITS.allows(change, shop)
    may_change = exists or SILENT_CHANGES in workload.kinds and SILENT_CHANGES.allows(change, shop)
    wait = Silence(workload.scale.ttls(EXPIRED_LATE if exists else workload.none_expired))
    return shop.but(phases=[*shop.phases, one, wait, one], faults=[*_measured(shop).faults, *[change] * may_change])


def _measured(shop: Scenario) -> Scenario:
    return shop.but(faults=[*shop.faults, Measure(at=round(shop.seconds - 0.1, 4))])


def chosen(suspects: Iterable[Suspect]) -> list[Suspect]:
    """One for each kind of fault and leftover: the shortest, and of those the one with the fewest other leftovers.

    A fault that merely cuts the work short changes many sums together. One that puts two out of step changes few.
    """
    covered: dict[str, set[Leftover]] = defaultdict(set)
    found = []
    for suspect in sorted(suspects, key=lambda each: (total_requests(each.episode.phases), len(each.leftovers))):
        if new := suspect.leftovers - covered[suspect.kind]:
            found.append(suspect._replace(leftovers=new))
            covered[suspect.kind] |= new
    return sorted(found, key=lambda each: _wipes(each.episode), reverse=True)


def repeated(suspect: Suspect) -> Generator[Scenario, Trace, list[Suspect]]:
    """Returns it with its `times`: none if its leftovers expire with the products, and many if one adds up.

    The episode is played twice over, with its fault and without, since a sum may also grow with the traffic alone.
    """
    shop = suspect.episode
    usual = yield joined([_measured(shop.but(faults=shop.faults[:-1]))] * 2, shop)
    faulty = yield joined([_measured(shop)] * 2, shop)
    once, twice = (_excess(a.contents, b.contents) for a, b in zip(usual.sizes, faulty.sizes, strict=True))
    if suspect.leftovers & _leftovers(_excess(once, twice)):
        return [suspect._replace(times=min(REPEATS, max(2, MOST_REPEATED // round(1 + total_requests(shop.phases)))))]
    return [suspect._replace(times=1 if suspect.leftovers & _leftovers(once) else 0)]


def with_leftovers(suspects: Iterable[Suspect], workload: Workload, examples: Sequence[Scenario]) -> list[Scenario]:
    """The examples, after an episode for each leftover on new workers and those of every kind of fault on used ones.

    One episode may undo the harm of another, so each leftover then also meets the largest crowd at once.
    """
    suspects = [suspect for suspect in suspects if suspect.times]
    early = [suspect.episode for suspect in chosen(suspect._replace(kind="any") for suspect in suspects)]
    idle = workload.scenario.but(phases=[Silence(workload.scale.ttls(ALL_EXPIRED))], faults=[])
    late = [suspect.episode for suspect in suspects for _ in range(suspect.times)]
    before = [*early, _with_lull(workload._replace(scenario=idle)), *late] if suspects else []
    crowd = max(examples, key=_opening_burst)
    after = [each for episode in early for each in (episode, crowd)] if _opening_burst(crowd) > 1 else []
    return [*before, *examples, *after]


def _opening_burst(shop: Scenario) -> int:
    return shop.phases[0].requests if isinstance(shop.phases[0], Burst) else 0


def sequels(workloads: Sequence[Workload]) -> list[tuple[Workload, list[Scenario]]]:
    """The examples that can share a run, since they have the same shop and promises: the first, and their episodes."""
    groups: dict[object, list[Workload]] = {}
    for workload in sorted(workloads, key=lambda workload: _wipes(workload.scenario)):
        groups.setdefault((repr(workload.scenario.but(phases=[], faults=[])), workload.promises), []).append(workload)
    return [(group[0], list(map(_with_lull, group))) for group in groups.values()]


def in_sequence(episodes: Sequence[Scenario], shop: Scenario) -> Generator[Scenario, Trace, None]:
    yield joined(episodes, shop)


def _wipes(shop: Scenario) -> tuple[bool, bool]:
    """Whether it would undo the harm of an earlier episode in Redis, and in a worker."""
    return bool(faults_among(shop, [Flush])), bool(faults_among(shop, [Restart]))


def _with_lull(workload: Workload) -> Scenario:
    """After a quiet spell, with any endless fault still on, each worker gets a lone request, and later another."""
    shop = workload.scenario
    ids = shop.ids[-2 * shop.workers :]
    lone = [Poll(2 * len(part), 2 * len(part), part) for part in (ids[::2], ids[1::2] or ids)]
    calm = calmed(shop.but(phases=[*shop.phases, Silence(QUIET), lone[0]]))
    return calm.but(phases=[*calm.phases, lone[1], Silence(workload.scale.ttls(EXPIRED))])
