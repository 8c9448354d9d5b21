"""A scenario says what happens to the shop: its traffic, its catalogue, its database and its faults."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import chain, repeat
from random import Random
from typing import Any, Self

from ..errors import ScenarioError, require_id, require_number
from .access_log import AccessLog
from .faults import Change, Fault
from .keys import products_needed, unknown_ids
from .phases import DAY, Phase, Silence, Warm, total_requests, total_seconds
from .shoppers import Arrival, Shoppers
from .source import expression

MAX_REQUESTS = 5_000_000
POLICIES = ("allkeys-lru", "volatile-lru", "noeviction")


@dataclass(frozen=True, repr=False)
class Scenario:
    """The phases follow one another from time 0, when every worker's `start()` has returned.

    Times are in seconds. `workers` share one Redis, and a database of `pool` connections that takes `query_time`
    for a query. `threads` limits the requests that a worker of a blocking service serves at once, and with
    one thread each the workers share a queue. A request is cancelled after `timeout`. `products` is a count or the ids.
    `redis_timeout` is the client's socket timeout, and `round_trip` the mean time to Redis and back. docs/model.md has
    the rest.
    """

    phases: Sequence[Phase]
    _: KW_ONLY
    faults: Sequence[Fault] = ()
    workers: int = 4
    threads: int | None = None  # of each worker, for a blocking service; else as many as it has requests
    pool: int = 20  # the database's connections
    query_time: float = 0.05
    query_p99: float | None = None  # then query times vary, and `query_time` is their median
    db_cores: int | None = None  # which the running queries share; else none slows another
    timeout: float = 10.0  # a request is cancelled after this long
    products: int | Sequence[int] | None = None  # a count or the ids; else 1,000, or as many as are asked for
    redis_timeout: float | None = None  # the Redis client's socket timeouts
    redis_rate: float | None = None  # the commands a second that Redis can run; simulator only
    maxmemory: int | None = None  # the bytes that Redis has for its keys
    maxmemory_policy: str = "allkeys-lru"
    round_trip: float = 0.0005  # the mean, to Redis and back; simulator only
    max_steps: int = 1_500_000  # of the event loop, on top of 100 a request; simulator only
    shuffle: bool = False  # things due within half a millisecond happen together, in any order; simulator only
    switches: Sequence[str] | None = None  # shuffle, with threads giving way before these lines and no others
    seed: int = 0

    def __post_init__(self) -> None:
        _require_list("phases", self.phases, Phase, "Scenario([Traffic(rate=1000, seconds=1)])")
        _require_list("faults", self.faults, Fault, "faults=[Flush(at=1)]")
        if self.switches is not None:
            _require_list("switches", self.switches, str, 'switches=["self.count = count + 1"]')
        require_number("workers", self.workers, 1, 64, whole=True)
        if self.threads is not None:
            require_number("threads", self.threads, 1, whole=True)
        require_number("pool", self.pool, 1, whole=True)
        require_number("query_time", self.query_time, 1e-6, DAY)
        require_number("timeout", self.timeout, 1e-6, DAY)
        require_number("round_trip", self.round_trip, 1e-6, 60)
        require_number("max_steps", self.max_steps, 1, whole=True)
        require_id("seed", self.seed)
        if self.redis_timeout is not None:
            require_number("redis_timeout", self.redis_timeout, 1e-6, DAY)
        self._require_capacities()
        self._require_size()
        self._require_workers()

    def _require_capacities(self) -> None:
        if self.query_p99 is not None:
            require_number("query_p99, which cannot be below query_time,", self.query_p99, self.query_time, DAY)
        if self.db_cores is not None:
            require_number("db_cores", self.db_cores, 1, whole=True)
        if self.redis_rate is not None:
            require_number("redis_rate (commands a second)", self.redis_rate, 1)
        if self.maxmemory is not None:
            require_number("maxmemory, in bytes,", self.maxmemory, 1)
        if self.maxmemory_policy not in POLICIES:
            raise ScenarioError(f"maxmemory_policy is one of {', '.join(POLICIES)}, and not {self.maxmemory_policy!r}.")

    def _require_size(self) -> None:
        requests = total_requests(self.phases)
        if requests > MAX_REQUESTS:
            raise ScenarioError(
                f"This scenario has about {requests:,.0f} requests, and the limit is {MAX_REQUESTS:,}. "
                "Lower the rate, or shorten the traffic: Silence costs nothing."
            )
        if len({str((str(log.path), log.match, log.fields)) for log in self.phases if isinstance(log, AccessLog)}) > 1:
            raise ScenarioError("Each log numbers its products in its own way. Join the files into one, and play that.")
        if self.products is not None:
            products_needed(self.products)
        if (asked := self._products_asked()) > len(self.ids):
            raise ScenarioError(
                f"The traffic asks for {asked:,} products, but the shop has {len(self.ids):,}. "
                "Raise `products` or lower `keys`."
            )

    def _require_workers(self) -> None:
        moments = [getattr(fault, name, None) for fault in self.faults for name in ("at", "until")]
        for part in (*self.phases, *self.faults, *moments):
            if (worker := getattr(part, "worker", None)) is not None:
                require_number(f"{type(part).__name__}'s worker", worker, 0, self.workers - 1, whole=True)

    def _products_asked(self) -> int:
        return max((products_needed(phase.keys) for phase in self.phases), default=0)

    def __repr__(self) -> str:
        return expression(self)

    def but(self, **changes: Any) -> Self:
        """The same scenario with some fields changed: `sale.but(workers=8)`."""
        return dataclasses.replace(self, **changes)

    @property
    def ids(self) -> Sequence[int]:
        """The catalogue at the launch."""
        if isinstance(self.products, Sequence):
            return self.products
        return range(1, 1 + (self.products or max(1000, self._products_asked())))

    @property
    def seconds(self) -> float:
        return total_seconds(self.phases)

    @property
    def opening(self) -> float:
        """When the figures start: at the first traffic after the last `Warm`, or else at 0."""
        now = opening = 0.0
        warming = False
        for phase in self.phases:
            now += phase.seconds
            warming = isinstance(phase, Warm) or warming and isinstance(phase, Silence)
            if warming:
                opening = now
        return opening

    def random(self, purpose: str) -> Random:
        """Each purpose has a stream of its own, so that compared services meet identical traffic."""
        return Random(f"{self.seed}/{purpose}")

    def arrivals(self) -> Iterator[Arrival]:
        """Every planned request, in order of time."""
        return (arrival for arrival, _ in self.plan())

    def plan(self) -> Iterator[tuple[Arrival, bool]]:
        """Each arrival, with whether its phase pins it to its worker."""
        ids = self.ids
        created = [fault.product for fault in self.faults if isinstance(fault, Change)]
        unknown = unknown_ids(chain(ids, created), self.random("unknown ids"))
        shoppers = Shoppers(ids, unknown, self.workers, self.random("arrivals"))
        start = 0.0
        for phase in self.phases:
            yield from zip(phase.arrivals(start, shoppers), repeat(phase.worker is not None))
            start += phase.seconds


def _require_list(name: str, parts: object, kind: Any, example: str) -> None:
    if not isinstance(parts, list | tuple) or not all(isinstance(part, kind) for part in parts):
        raise ScenarioError(f"A scenario takes a list of {name}, as in {example}, not {parts!r}.")
