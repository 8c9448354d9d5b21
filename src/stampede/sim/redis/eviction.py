"""`maxmemory`: what the keys take up, and which of them Redis 7.0 gives up for room.

Redis does not keep its keys in order of use. It samples five, keeps the sixteen idlest that it has seen, and evicts the
idlest of those. Its clock for that ticks once a second, so under heavy churn even a key that was just used can go.
"""

from collections.abc import Callable, Mapping
from random import Random
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fakeredis._core import Database

Key = tuple[int, bytes]  # with the number of its database

SAMPLES, CANDIDATES = 5, 16
_ENTRY = 32 + 12  # of a hash table, with its share of the buckets


def payload(value: Any, per_element: int = 0) -> int:
    """The bytes in a value."""
    if isinstance(value, bytes | bytearray):
        return len(value) + per_element
    if hasattr(value, "items"):
        return sum(payload(key, per_element) + payload(part) for key, part in value.items())
    if hasattr(value, "__iter__"):
        return sum(payload(part, per_element) for part in value)
    return 8 if isinstance(value, int | float) else 0


def _allocated(size: int) -> int:
    """jemalloc has four sizes between two powers of two."""
    step = 8 if size <= 8 else max(16, 1 << (size - 1).bit_length() - 3)
    return -(-size // step) * step


def _string(length: int) -> int:
    return _allocated(length + (2 if length < 32 else 4 if length < 256 else 6 if length < 65_536 else 10))


def string_footprint(key: int, value: int, expires: bool = True) -> int:
    """What a key and a string of these lengths add to Redis's `used_memory`."""
    return _overhead(key, expires) + (_allocated(value + 20) if value <= 44 else 16 + _string(value))


def _overhead(key: int, expires: bool) -> int:
    return _string(key) + _ENTRY * (1 + expires)


def footprint(key: bytes, item: Any) -> int:
    """The same for any key. For anything but a string it is a rough guess."""
    value, expires = item.value, item.expireat is not None
    if isinstance(value, bytes | bytearray):
        return string_footprint(len(key), len(value), expires)
    return _overhead(len(key), expires) + 16 + _allocated(payload(value, per_element=8) + 8)


class Memory:
    def __init__(self, limit: int, policy: str, dbs: Mapping[int, "Database"], rng: Random) -> None:
        self.evictions = 0
        self.listeners: list[Callable[[int, bytes], None]] = []  # hear of each key that has been evicted
        self._limit, self._policy, self._dbs, self._rng = limit, policy, dbs, rng
        self._used = 0
        self._sizes: dict[Key, int] = {}
        self._last_used: dict[Key, int] = {}  # the second
        self._evictable: list[Key] = []
        self._places: dict[Key, int] = {}  # in `_evictable`
        self._candidates: dict[Key, int] = {}  # with the second of their last use, as it was when they were sampled

    def touch(self, database: int, name: bytes, now: float) -> None:
        if (key := (database, name)) in self._last_used:
            self._last_used[key] = int(now)

    def update(self, database: int, name: bytes, now: float) -> None:
        """The key was written, deleted or has expired."""
        key = database, name
        self._used -= self._sizes.pop(key, 0)
        self._last_used.pop(key, None)
        if (place := self._places.pop(key, None)) is not None and (last := self._evictable.pop()) != key:
            self._evictable[place], self._places[last] = last, place
        if item := self._dbs[database]._dict.get(name):
            self._sizes[key], self._last_used[key] = footprint(name, item), int(now)
            self._used += self._sizes[key]
            if self._policy == "allkeys-lru" or self._policy == "volatile-lru" and item.expireat is not None:
                self._places[key] = len(self._evictable)
                self._evictable.append(key)

    def forget_flushed(self) -> None:
        for database, name in list(self._sizes):
            if not self._dbs[database]._dict:
                self.update(database, name, 0)

    def make_room(self, now: float) -> bool:
        """Redis does this before each command. False if it is still over its limit."""
        if self._used > self._limit:
            for db in self._dbs.values():
                db.time = now
                db.remove_expired()
            while self._used > self._limit and self._evictable:
                database, name = self._idlest()
                self._dbs[database]._mark_watchers(name)
                del self._dbs[database]._dict[name]
                self.update(database, name, now)
                self.evictions += 1
                for listener in self.listeners:
                    listener(database, name)
        return self._used <= self._limit

    def _idlest(self) -> Key:
        sampled = {key: self._last_used[key] for key in self._rng.choices(self._evictable, k=SAMPLES)}
        known = {key: second for key, second in self._candidates.items() if key in self._places} | sampled
        idlest, *others = sorted(known, key=known.__getitem__)[:CANDIDATES]
        self._candidates = {key: known[key] for key in others}
        return idlest
