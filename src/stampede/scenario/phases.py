"""The shapes of traffic. A scenario plays its phases one after another."""

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from math import floor, log

from ..errors import ScenarioError, require_number
from .access_log import AccessLog
from .keys import Keys, listed, products_needed
from .shoppers import Arrival, Shoppers

DAY = 86_400
LONGEST = 3_650 * DAY  # of a phase or a fault, since a check plays through many TTLs


def _count(keys: Keys) -> int:
    needed = products_needed(keys)
    ids = listed(keys, range(needed))
    if ids is None:
        raise ScenarioError(f"This phase goes through its keys in order, so give a number or ids, not {keys}.")
    return len(ids)


@dataclass(frozen=True)
class Traffic:
    """`rate` requests a second at random moments, which do not slow down when the shop does."""

    rate: float
    seconds: float
    keys: Keys = 1
    _: KW_ONLY
    worker: int | None = None

    def __post_init__(self) -> None:
        require_number("rate (requests a second)", self.rate)
        require_number("seconds", self.seconds, 0, LONGEST)
        products_needed(self.keys)

    @property
    def requests(self) -> float:
        return self.rate * self.seconds

    def arrivals(self, start: float, shoppers: Shoppers) -> Iterator[Arrival]:
        pick, draw, worker = shoppers.at_random(self.keys), shoppers.rng.random, self.worker
        now, end, rate = start, start + self.seconds, self.rate
        while rate and (now := now - log(1.0 - draw()) / rate) < end:  # the gaps are exponential
            yield now, pick(), floor(draw() * shoppers.workers) if worker is None else worker


@dataclass(frozen=True)
class Burst:
    """`requests` requests in one instant, dealt out in turn over the keys and the workers."""

    requests: int
    keys: Keys = 1
    _: KW_ONLY
    worker: int | None = None
    seconds = 0.0

    def __post_init__(self) -> None:
        require_number("The size of a burst", self.requests, 0, 50_000, whole=True)
        products_needed(self.keys)

    def arrivals(self, start: float, shoppers: Shoppers) -> Iterator[Arrival]:
        return ((start, *turn) for turn in shoppers.in_turn(self.keys, self.requests, self.worker))


@dataclass(frozen=True)
class Poll:
    """Each key once every `every` seconds, evenly spaced and on each worker in turn."""

    every: float
    seconds: float
    keys: Keys = 1
    _: KW_ONLY
    worker: int | None = None

    def __post_init__(self) -> None:
        require_number("every", self.every, 1e-6, LONGEST)
        require_number("seconds", self.seconds, 0, LONGEST)
        _count(self.keys)

    @property
    def requests(self) -> int:
        return round(self.seconds / self.every * _count(self.keys))

    def arrivals(self, start: float, shoppers: Shoppers) -> Iterator[Arrival]:
        gap = self.every / _count(self.keys)
        for n, turn in enumerate(shoppers.in_turn(self.keys, self.requests, self.worker)):
            yield (start + n * gap, *turn)


@dataclass(frozen=True)
class Warm:
    """One request for each key, spread over `seconds`, to fill the cache through the service's own `get`.

    What happens before the first traffic after it is left out of the figures and kept in `trace.setup`.
    """

    keys: Keys = 1
    seconds: float = 0.0
    worker = None

    def __post_init__(self) -> None:
        require_number("seconds", self.seconds, 0, LONGEST)
        _count(self.keys)

    @property
    def requests(self) -> int:
        return _count(self.keys)

    def arrivals(self, start: float, shoppers: Shoppers) -> Iterator[Arrival]:
        gap = self.seconds / self.requests
        for n, turn in enumerate(shoppers.in_turn(self.keys, self.requests, None)):
            yield (start + n * gap, *turn)


@dataclass(frozen=True)
class Silence:
    """No requests. In the simulator it costs nothing, however long it is."""

    seconds: float
    requests = 0
    keys = 1
    worker = None

    def __post_init__(self) -> None:
        require_number("seconds", self.seconds, 0, LONGEST)

    def arrivals(self, start: float, shoppers: Shoppers) -> Iterator[Arrival]:
        return iter(())


Phase = Traffic | Burst | Poll | Warm | Silence | AccessLog


def total_seconds(phases: Iterable[Phase]) -> float:
    return sum(phase.seconds for phase in phases)


def total_requests(phases: Iterable[Phase]) -> float:
    """On average, since `Traffic` comes at random."""
    return sum(phase.requests for phase in phases)
