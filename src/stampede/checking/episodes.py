"""Scenarios as episodes, which can be cut short and played after one another in one shop."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, islice
from typing import Any

from ..scenario import Burst, Phase, Poll, Scenario, Silence, Warm
from ..scenario.faults import Ask, Event, Fault, Lasting
from .excuses import RECOVERY
from .kinds import HUNG


def episode(shop: Scenario, most_requests: int) -> Scenario:
    """The scenario's beginning, with no warm-up that rules would leave out, and with its products named by id."""
    phases = [_plain(phase, shop) for phase in shop.phases]
    faults = [_moved(fault, 0, 0, shop.opening) for fault in shop.faults]
    whole = shop.but(phases=phases, faults=faults, products=shop.products or len(shop.ids))
    beyond = next(islice(whole.arrivals(), most_requests, None), None)
    end = max([whole.seconds, *(fault.at for fault in faults if isinstance(fault.at, int | float))])
    return cut(whole, beyond[0] - 1e-4 if beyond else end)


def _plain(phase: Any, shop: Scenario) -> Any:
    if isinstance(phase.keys, int) and not isinstance(phase, Silence):
        phase = replace(phase, keys=shop.ids[: phase.keys] if phase.keys > 3 else list(shop.ids[: phase.keys]))
    if not isinstance(phase, Warm):
        return phase
    return Poll(phase.seconds, phase.seconds, phase.keys) if phase.seconds else Burst(phase.requests, phase.keys)


def cut(shop: Scenario, seconds: float) -> Scenario:
    """What happens in so many `seconds`, to which a shorter scenario is filled up with silence."""
    phases: list[Phase] = []
    left = seconds = round(max(0, seconds), 4)
    for phase in shop.phases:
        if left > -1e-4:
            phases.append(phase if phase.seconds <= left + 1e-4 else replace(phase, seconds=round(max(0, left), 4)))  # type: ignore[arg-type]
            left -= phase.seconds
    faults = [fault for fault in shop.faults if not isinstance(fault.at, int | float) or fault.at <= seconds]
    return shop.but(phases=[*phases, Silence(round(max(0, left), 4))], faults=faults)


def calmed(shop: Scenario) -> Scenario:
    """Its faults end with its traffic, and silence follows until the service has had its time to recover."""
    faults, felt = list[Any](), 0.0
    for fault in shop.faults:
        if isinstance(fault, Lasting):
            if isinstance(fault.until, Event) or isinstance(fault.at, Event) and fault.seconds:
                fault = replace(fault, seconds=fault.seconds or RECOVERY)
                felt = max(felt, fault.seconds or 0)
            elif fault.seconds:
                felt = max(felt, (fault.at or 0) + fault.seconds - shop.seconds)  # type: ignore[operator]
            else:
                fault = replace(fault, until=round(min(fault.until or math.inf, shop.seconds), 4))
        faults.append(fault)
    slowest = max((min(getattr(fault, "query_time", 0), HUNG) for fault in faults), default=0)
    return shop.but(phases=[*shop.phases, Silence(round(felt + slowest + RECOVERY + 0.5, 1))], faults=faults)


def joined(episodes: Sequence[Scenario], shop: Scenario) -> Scenario:
    """The episodes after one another, with the workers, the database and the catalogue of `shop`."""
    fold = partial(rebuilt, worker=lambda worker: worker % shop.workers)
    phases = [fold(phase) for each in episodes for phase in each.phases]
    whole = shop.but(phases=phases, faults=[])
    arrivals, faults, asks = [time for time, _, _ in whole.arrivals()], [], 0
    for start, each in zip(accumulate((each.seconds for each in episodes), initial=0.0), episodes, strict=False):
        earlier = bisect_left(arrivals, start - 1e-6) + asks
        faults += [fold(_moved(fault, start, earlier)) for fault in each.faults]
        asks += sum(isinstance(fault, Ask) for fault in each.faults)
    steps = shop.max_steps * math.ceil(0.1 + whole.seconds / 1_000)  # a service may poll all the while
    return whole.but(faults=faults, max_steps=steps)


def faults_among(shop: Scenario, kinds: Collection[type]) -> list[Fault]:
    return [fault for fault in shop.faults if isinstance(fault, tuple(kinds))]


def rebuilt(part: Any, **changes: Callable[[Any], Any]) -> Any:
    """A phase or a fault, and its events too, with each of the fields that it has passed through a function."""
    given = {name: value for name in ("at", "until", *changes) if (value := getattr(part, name, None)) is not None}
    events = {name: rebuilt(value, **changes) for name, value in given.items() if isinstance(value, Event)}
    changed = {name: changes[name](given[name]) for name in changes.keys() & given.keys() - events.keys()}
    return replace(part, **events, **changed)


def _moved(fault: Any, seconds: float, requests: int, opening: float = 0) -> Any:
    """So many seconds and requests later. Its events were counted from `opening`."""

    def later(time: float) -> float:
        """What opened an episode stays ahead of its first request."""
        return round(time + seconds - (1e-6 if seconds and not time else 0), 6)

    fault = rebuilt(replace(fault, at=0) if fault.at is None and seconds else fault, request=lambda n: n + requests)
    return rebuilt(fault, at=later, until=later, since=lambda time: later(max(time, opening)))
