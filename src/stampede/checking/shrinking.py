"""Shrinks a failing scenario to the fewest faults, requests and workers that still fail."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import groupby, islice
from typing import Any

from ..errors import ScenarioError
from ..scenario import Scenario
from ..scenario.faults import Cancel, CommandRuns, Event, Fault, Kill, Lasting, QueryEnds, QueryStarts, Restart
from ..scenario.phases import Burst, Phase, Poll, Silence, Traffic, total_requests, total_seconds
from .episodes import joined, rebuilt

BUDGET = 120_000  # of work, which is a count so that any machine gets the same result
MOST_SINGLES = 150  # requests that are worth taking apart
MOST_PHASES = 14  # that a scenario which was taken apart may end with

# Plays a scenario. Gives whether it still fails, and the work that it took: about one for each request and command.
Attempt = Callable[[Scenario], tuple[bool, int]]


def shrink(
    scenario: Scenario, attempt: Attempt, *, fixed: Collection[str], episodes: Sequence[Scenario] = ()
) -> Scenario:
    """The `fixed` fields do not go back to their defaults. Any `episodes` are the parts of the scenario."""
    budget, tried = BUDGET, set()

    def fails(candidate: Scenario) -> bool:
        nonlocal budget
        if budget <= 0 or (key := repr(candidate)) in tried:
            return False
        tried.add(key)
        failed, work = attempt(candidate)
        budget -= work
        return failed

    def descend(best: Scenario, *steps: Callable[[Scenario], Candidates]) -> Scenario:
        before = None
        while best is not before and budget > 0:
            before = best
            for step in steps:
                place = 0  # a success does not send the step back to its first candidate
                while budget > 0 and (make := next(islice(step(best), place, None), None)):
                    if candidate := next(filter(fails, _with_other_seeds(_valid(make))), None):
                        best = candidate
                    else:
                        place += 1
        return best

    place = 1
    while span := next(islice(_spans(len(episodes)), place, None), None):
        fewer = [*episodes[: span[0]], *episodes[span[1] :]]
        if budget > 0 and fails(shorter := joined(fewer, scenario)):
            scenario, episodes, place = shorter, fewer, 1
        else:
            place += 1
    steps: list[Callable[[Scenario], Candidates]] = [partial(_plainer, fixed), _fewer_faults, _fewer_phases]
    steps += [_fewer_switches, _fewer_products, _fewer_workers, _smaller_phases]
    best = descend(scenario, *steps)
    if total_requests(best.phases) <= MOST_SINGLES and fails(singles := _as_singles(best)):
        smallest = descend(descend(singles, *steps), _moved_faults, *steps)
        bursts = _as_bursts(smallest)
        smallest = bursts if attempt(bursts)[0] else smallest
        if len(smallest.phases) <= MOST_PHASES:
            best = smallest
    for tidy in [_default_phases] if "products" in fixed else [_default_shop, _default_phases]:
        if (candidate := _valid(partial(tidy, best))) and attempt(candidate)[0]:
            best = candidate
    return best


Candidates = Iterator[Callable[[], Scenario]]  # each is built only when its turn comes, and may be invalid


def _valid(make: Callable[[], Scenario]) -> Scenario | None:
    try:
        return make()
    except ScenarioError:
        return None


def _with_other_seeds(scenario: Scenario | None) -> Iterator[Scenario]:
    """A race needs threads in a certain order, and any change to the scenario draws that order anew."""
    if scenario:
        yield scenario
        yield from (scenario.but(seed=seed) for seed in range(3 if scenario.switches else 0))


def _spans(count: int) -> Iterator[tuple[int, int]]:
    """Halves, quarters and so on, down to single items, the latest first."""
    size = count
    while size:
        for end in range(count, 0, -size):
            yield max(0, end - size), end
        size = (size + 1) // 2 if size > 1 else 0


def _fewer_faults(scenario: Scenario) -> Candidates:
    for start, end in _spans(len(faults := list(scenario.faults))):
        yield partial(scenario.but, faults=faults[:start] + faults[end:])


def _fewer_switches(scenario: Scenario) -> Candidates:
    for start, end in _spans(len(lines := list(scenario.switches or ()))):
        yield partial(scenario.but, switches=lines[:start] + lines[end:])


def _fewer_phases(scenario: Scenario) -> Candidates:
    """Traffic is first replaced by silence, which moves nothing else."""
    busy = [place for place, phase in enumerate(scenario.phases) if not isinstance(phase, Silence)]
    for start, end in _spans(len(busy)):
        gone = set(busy[start:end])
        phases = [Silence(phase.seconds) if place in gone else phase for place, phase in enumerate(scenario.phases)]
        yield partial(_with_phases, scenario, phases)


def _smaller_phases(scenario: Scenario) -> Candidates:
    for place, phase in enumerate(scenario.phases):
        for smaller in _smaller(phase):
            yield partial(_with_phases, scenario, [*scenario.phases[:place], *smaller, *scenario.phases[place + 1 :]])
        if isinstance(phase, Silence):
            for seconds in (0, 0.01, 0.1, 1, 7, 40, round(phase.seconds), round(phase.seconds, 2)):
                if seconds < phase.seconds:
                    yield partial(_shortened, scenario, place, seconds)


def _smaller(phase: Phase) -> Iterator[Sequence[Phase]]:
    if isinstance(phase, Burst):
        for requests in (n for n in sorted({1, phase.requests // 2, phase.requests - 1}) if 0 < n < phase.requests):
            yield [replace(phase, requests=requests)]
    elif isinstance(phase, Traffic | Poll) and phase.requests > 2:
        half, rest = replace(phase, seconds=round(phase.seconds / 2, 4)), Silence(round(phase.seconds / 2, 4))
        yield from ([half, rest], [rest, half])
        yield [
            replace(phase, rate=phase.rate // 2)
            if isinstance(phase, Traffic)
            else replace(phase, every=2 * phase.every)
        ]


def _fewer_products(scenario: Scenario) -> Candidates:
    def only(key: int, phase: Any) -> Any:
        if not isinstance(phase.keys, list | tuple):
            return phase
        return replace(phase, keys=[key]) if key in phase.keys else Silence(phase.seconds)

    lists = [phase.keys for phase in scenario.phases if isinstance(phase.keys, list | tuple)]
    asked = list(dict.fromkeys(key for keys in lists for key in keys))
    for key in asked[:8] if len(asked) > 1 else ():
        yield partial(_with_phases, scenario, [only(key, phase) for phase in scenario.phases])


def _moved_faults(scenario: Scenario) -> Candidates:
    """Two requests, with a fault moved to a step of the first. Where it was, the others gave it its timing."""
    if not 2 < len(requests := list(scenario.arrivals())) <= 10:
        return
    last = len(requests) - 1
    singles = [place for place, phase in enumerate(scenario.phases) if not isinstance(phase, Silence)]
    for kept in range(last if len(singles) == len(requests) else 0):
        gone = set(singles) - {singles[kept], singles[last]}
        pair = _with_phases(scenario, [phase for place, phase in enumerate(scenario.phases) if place not in gone])
        for place, fault in enumerate(pair.faults):
            events = [*(CommandRuns(n, request=0) for n in range(1, 6)), QueryStarts(request=0), QueryEnds(request=0)]
            for at in events if isinstance(fault, Cancel | Kill | Restart) else ():
                yield partial(pair.but, faults=[*pair.faults[:place], replace(fault, at=at), *pair.faults[place + 1 :]])


def _fewer_workers(scenario: Scenario) -> Candidates:
    """Workers are folded onto those that stay, or one that nothing names is left out. One always survives."""
    kills = sum(isinstance(fault, Kill) for fault in scenario.faults)
    everyone = range(scenario.workers)
    for workers in range(kills + 1, scenario.workers):
        yield partial(_renumbered, scenario, workers, [worker % workers for worker in everyone])
    for gone in range(scenario.workers if scenario.workers > kills + 1 else 0):
        yield partial(
            _renumbered, scenario, scenario.workers - 1, [max(0, worker - (worker >= gone)) for worker in everyone]
        )


def _renumbered(scenario: Scenario, workers: int, new: Sequence[int]) -> Scenario:
    moved = partial(rebuilt, worker=lambda worker: new[worker])
    return scenario.but(
        phases=list(map(moved, scenario.phases)), faults=list(map(moved, scenario.faults)), workers=workers
    )


def _plainer(fixed: Collection[str], scenario: Scenario) -> Candidates:
    """Settings go back to their defaults, and the catalogue and the faults get smaller."""
    for field in fields(scenario):
        value = getattr(scenario, field.name)
        wanted = field.name in ("shuffle", "switches", "seed", "query_time", "max_steps")
        wanted |= field.name == "pool" and total_requests(scenario.phases) <= 20
        if wanted and field.name not in fixed and value != field.default:
            yield partial(scenario.but, **{field.name: field.default})
    if isinstance(scenario.products, list | tuple):
        asked = {product for _, product, _ in scenario.arrivals()} | {
            getattr(f, "product", None) for f in scenario.faults
        }
        if 0 < len(products := [product for product in scenario.products if product in asked]) < len(scenario.products):
            yield partial(scenario.but, products=products)
    for place, fault in enumerate(scenario.faults):
        for plainer in _plainer_faults(fault):
            yield partial(scenario.but, faults=[*scenario.faults[:place], plainer, *scenario.faults[place + 1 :]])


def _plainer_faults(fault: Fault) -> Iterator[Fault]:
    if isinstance(at := fault.at, Event):
        if at.since:
            yield replace(fault, at=replace(at, since=0.0))
        if at.delay:
            yield replace(fault, at=replace(at, delay=0.0))
        for n in range(1, min(at.n, 4)):  # lets the commands before it go
            yield replace(fault, at=replace(at, n=n))
    if isinstance(fault, Lasting) and fault.seconds:
        yield from (replace(fault, seconds=seconds) for seconds in (0.02, 0.3, 1.5) if seconds < fault.seconds)
    if isinstance(fault, Restart) and fault.after:
        yield replace(fault, after=0.0)


def _default_shop(scenario: Scenario) -> Scenario:
    """Only if each id that is asked for exists there exactly if it does here."""
    usual = scenario.but(products=None)
    same = all((product in scenario.ids) == (product in usual.ids) for _, product, _ in scenario.arrivals())
    return usual if same else scenario


def _default_phases(scenario: Scenario) -> Scenario:
    """Leaves out what goes without saying."""
    phases: list[Any] = _merged(scenario.phases)
    for place, phase in enumerate(phases):
        if isinstance(phase, Burst) and isinstance(phase.keys, range) and 0 < phase.requests < 4:
            phase = phases[place] = replace(phase, keys=list(phase.keys[: phase.requests]))
        if phase.keys == [scenario.ids[0]]:
            phase = phases[place] = replace(phase, keys=1)
        if phase.worker == 0 and (scenario.workers == 1 or isinstance(phase, Burst) and phase.requests == 1):
            phases[place] = replace(phase, worker=None)
    return scenario.but(phases=phases)


def _shortened(scenario: Scenario, place: int, seconds: float) -> Scenario:
    """A silence is cut short, and the faults after it move up."""
    start = total_seconds(scenario.phases[:place])
    cut = scenario.phases[place].seconds - seconds

    def moved(time: float) -> float:
        return time if time <= start else round(max(time - cut, min(time, start + seconds / 2)), 4)

    faults = [rebuilt(fault, at=moved, until=moved, since=moved) for fault in scenario.faults]
    phases = [*scenario.phases[:place], Silence(seconds), *scenario.phases[place + 1 :]]
    return scenario.but(phases=_merged(phases), faults=faults)


def _merged(phases: Sequence[Phase]) -> list[Phase]:
    merged: list[Phase] = []
    for silent, run in groupby(phases, lambda phase: isinstance(phase, Silence)):
        if not silent:
            merged += run
        elif seconds := round(total_seconds(run), 4):
            merged.append(Silence(int(seconds) if seconds == int(seconds) else seconds))
    return merged


def _with_phases(scenario: Scenario, phases: Sequence[Phase]) -> Scenario:
    """Other traffic over the same time. A fault that names a request goes to the most similar one that is left."""
    changed = scenario.but(phases=_merged(phases))
    old, new = list(scenario.arrivals()), list(changed.arrivals())

    def nearest(number: int) -> int:
        if number >= len(old) or not new or old[: number + 1] == new[: number + 1]:
            return number
        time, product, worker = old[number]
        # Of equal requests in one instant, the one in the same place among them.
        rank = old[:number].count(old[number])
        best = min(new, key=lambda other: (other[1] != product, round(abs(other[0] - time), 3), other[2] != worker))
        equal = [n for n, arrival in enumerate(new) if arrival == best]
        return equal[min(rank, len(equal) - 1)]

    return changed.but(faults=[rebuilt(fault, request=nearest) for fault in scenario.faults])


def _as_singles(scenario: Scenario) -> Scenario:
    """The same requests, each as a phase of its own."""
    phases, now = list[Phase](), 0.0
    for time, product, worker in scenario.arrivals():
        gap = max(0.0, math.floor((time - now) * 1e4 + 0.5) / 1e4)
        phases += [Silence(gap), Burst(1, [product], worker=worker)]
        now += gap
    return scenario.but(
        phases=_merged([*phases, Silence(max(0.0, scenario.seconds - now))]),
        products=scenario.products or len(scenario.ids),
    )


def _as_bursts(scenario: Scenario) -> Scenario:
    """Single requests of one instant become a burst again, which deals them out over the workers."""
    phases: list[Phase] = []
    for silent, group in groupby(scenario.phases, lambda phase: isinstance(phase, Silence)):
        run: list[Any] = list(group)
        workers = {phase.worker for phase in run}
        if silent or len(run) < 3 and len(workers) == len(run):
            phases += run
        else:
            keys: Sequence[int] = list(dict.fromkeys(phase.keys[0] for phase in run))
            keys = (
                range(keys[0], keys[-1] + 1)
                if len(keys) > 3 and keys == list(range(keys[0], keys[0] + len(keys)))
                else keys
            )
            phases.append(Burst(len(run), keys, worker=run[0].worker if len(workers) == 1 else None))
    return _with_phases(scenario, phases)
