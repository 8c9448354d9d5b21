"""Which products the traffic asks for."""

from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import floor
from random import Random

from ..errors import ScenarioError, require_id, require_number

MAX_PRODUCTS = 1_000_000


@dataclass(frozen=True)
class Zipf:
    """The first `products` products, of which the k-th is asked in proportion to 1 / k ** alpha."""

    products: int
    alpha: float = 1.0

    def __post_init__(self) -> None:
        require_number("Zipf's products", self.products, 1, MAX_PRODUCTS, whole=True)
        require_number("alpha", self.alpha, 0, 10)


@dataclass(frozen=True)
class Weights:
    """Products that are asked for in proportion to `weights`: a list for the first so many, or a dict by id."""

    weights: Sequence[float] | Mapping[int, float]

    def __post_init__(self) -> None:
        if isinstance(self.weights, str | bytes) or not isinstance(self.weights, Collection):
            raise ScenarioError("Weights takes a list or a dict, as in Weights([5, 3, 1]) or Weights({7: 9, 8: 1}).")
        products_needed(list(self.weights) if isinstance(self.weights, Mapping) else len(self.weights))
        for weight in self.values:
            require_number("A weight", weight)
        if not any(self.values):
            raise ScenarioError("All the weights are 0. Give at least one product a weight above that.")

    @property
    def values(self) -> Iterable[float]:
        return self.weights.values() if isinstance(self.weights, Mapping) else self.weights


@dataclass(frozen=True)
class Unknown:
    """Ids that the shop does not have, none of them twice."""


@dataclass(frozen=True)
class Mix:
    """Several kinds of keys with their shares: `Mix([(0.9, Zipf(1000)), (0.1, Unknown())])`."""

    parts: Sequence[tuple[float, "Keys"]]

    def __post_init__(self) -> None:
        if not self.parts or not all(isinstance(part, tuple) and len(part) == 2 for part in self.parts):
            raise ScenarioError("Mix takes (share, keys) pairs, as in Mix([(0.9, 100), (0.1, Unknown())]).")
        for share, keys in self.parts:
            require_number("A share of the mix", share, 1e-9)
            products_needed(keys)


# A number n means the catalogue's first n products. A list or a range gives the ids themselves.
Keys = int | Sequence[int] | Zipf | Weights | Unknown | Mix


def products_needed(keys: Keys) -> int:
    """How large a catalogue `keys` assumes. Refuses what is not keys."""
    match keys:
        case Zipf():
            return keys.products
        case Weights():
            return 0 if isinstance(keys.weights, Mapping) else len(keys.weights)
        case Mix():
            return max(products_needed(part) for _, part in keys.parts)
        case Unknown():
            return 0
        case Sequence() if not isinstance(keys, str | bytes):
            require_number("The number of ids", len(keys), 1, MAX_PRODUCTS, whole=True)
            if not isinstance(keys, range) and set(map(type, keys)) != {int}:  # each copy of a scenario comes here
                for product in keys:
                    require_id("A product id", product)
            return 0
    require_number("keys, unless it is a list of ids,", keys, 1, MAX_PRODUCTS, whole=True)
    return int(keys)


def listed(keys: Keys, ids: Sequence[int]) -> Sequence[int] | None:
    """The ids, if `keys` can be gone through in order."""
    if isinstance(keys, Zipf | Weights | Unknown | Mix):
        return None
    return keys if isinstance(keys, Sequence) else ids[:keys]


def picker(keys: Keys, ids: Sequence[int], unknown: Iterator[int], rng: Random) -> Callable[[], int]:
    """A function that draws the next id."""
    draw = rng.random
    match keys:
        case Unknown():
            return unknown.__next__
        case Zipf():
            return _weighted(ids, (rank**-keys.alpha for rank in range(1, keys.products + 1)), draw)
        case Weights():
            return _weighted(list(keys.weights) if isinstance(keys.weights, Mapping) else ids, keys.values, draw)
        case Mix():
            pickers = [picker(part, ids, unknown, rng) for _, part in keys.parts]
            shares = list(accumulate(share for share, _ in keys.parts))
            return lambda: pickers[bisect(shares, draw() * shares[-1], 0, len(shares) - 1)]()
    even = keys if isinstance(keys, Sequence) else ids[:keys]
    count = len(even)
    return lambda: even[floor(draw() * count)]


def _weighted(ids: Sequence[int], weights: Iterable[float], draw: Callable[[], float]) -> Callable[[], int]:
    sums = list(accumulate(weights))
    return lambda: ids[bisect(sums, draw() * sums[-1], 0, len(sums) - 1)]


def unknown_ids(known: Iterable[int], rng: Random) -> Iterator[int]:
    """Ids that are not in `known`. They lie among the known ones, so no range test tells them apart."""
    taken = set(known)
    top = max(10 * MAX_PRODUCTS, *taken)
    while True:
        product = rng.randint(1, top)
        if product not in taken:
            taken.add(product)
            yield product
