"""What all connections to the simulated Redis share, with short paths for the commands that make up most traffic."""

import asyncio
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn, Protocol

from fakeredis import FakeServer
from fakeredis._core import Item
from fakeredis._helpers import OK, SimpleError

from ...errors import ServiceError, Unplayable
from ...run.resp import Fields
from ...scenario import Scenario
from ...service import tracebacks
from ..loop import Loop
from . import gaps
from .eviction import Memory, payload
from .keyspace import KeyspaceEvents
from .lua import Lua

DISPATCH = object()  # in place of a reply: the command has no short path
_TTL = re.compile(rb"[1-9]\d{0,8}")


class Blocked(Protocol):
    """A connection that waits in a blocking command."""

    def retry(self) -> None: ...

    def interrupt(self, error: SimpleError) -> None: ...


class ServerState:
    def __init__(
        self, name: str, loop: Loop, scenario: Scenario, halt: Callable[[ServiceError], None], dropped: set[int]
    ) -> None:
        """`halt` ends the run. `dropped` takes the `id` of each command that never got here."""
        self.name, self.loop, self._halt, self.dropped = name, loop, halt, dropped
        self.fake = FakeServer(version=(7,))
        self.events = KeyspaceEvents(self.fake, loop, self.refuse)
        self.blocked: dict[Blocked, None] = {}  # longest wait first
        self.sender: asyncio.Task[Any] | None = None  # of the command that is running
        self.errors: list[str] = []  # of the RedisErrors faults that hold now
        self.command_time = 1 / scenario.redis_rate if scenario.redis_rate else 0.0
        self._dbs = self.fake.dbs
        self._busy_until = 0.0
        self.memory: Memory | None = None
        self._full = False
        if scenario.maxmemory:
            limit, policy = int(scenario.maxmemory), scenario.maxmemory_policy
            self.memory = Memory(limit, policy, self._dbs, scenario.random("eviction"))
            self.memory.listeners.append(self.events.evicted)
        self.fake.publish_key_event = self._key_event  # type: ignore[method-assign,assignment]
        self._changed = False

    @cached_property
    def lua(self) -> Lua:
        return Lua(self.refuse)

    def _key_event(self, database: int, event: bytes, key: bytes) -> None:
        """Of the events that fakeredis finds, only the expiries are as Redis has them."""
        if event == b"expired":
            if self.memory:
                self.memory.update(database, key, 0)
            self.events.expired(database, key)

    def turn(self, commands: int) -> float:
        """When commands that arrive now have run, behind all that came before them."""
        now = self.loop.elapsed()
        self._busy_until = max(now, self._busy_until) + commands * self.command_time
        return self.loop.now + self._busy_until - now

    def make_room(self) -> None:
        """Call before each command if there is a memory limit. A Redis that stays over it answers as under OOM."""
        assert self.memory
        if self._full != (full := not self.memory.make_room(self.loop.wall_time())):
            (self.errors.append if full else self.errors.remove)("OOM")
            self._full = full

    def short_path(self, name: bytes, args: Fields, database: int = 0) -> Any:
        """Run a plain GET, SET or DEL straight on a database's table. Anything else gives DISPATCH."""
        if self.errors:
            return DISPATCH
        if name == b"get":
            return self._read(args[0], database) if len(args) == 1 else DISPATCH
        if self.blocked or self.events.on:  # a write may have to wake or notify someone
            return DISPATCH
        if name == b"set":
            match args:
                case [key, value, b"EX" | b"PX" as unit, ttl] if _TTL.fullmatch(ttl):
                    return self._store(key, value, unit, ttl, database)
                case [key, value, b"EX" | b"PX" as unit, ttl, b"NX"] | [key, value, b"NX", b"EX" | b"PX" as unit, ttl]:
                    if _TTL.fullmatch(ttl) and (old := self._read(key, database)) is not DISPATCH:
                        return self._store(key, value, unit, ttl, database) if old is None else None
        elif name == b"del" and len(args) == 1 and (old := self._read(args[0], database)) is not DISPATCH:
            if old is None:
                return 0
            db = self._dbs[database]
            db._mark_watchers(args[0])
            del db._dict[args[0]]
            if self.memory:
                self.memory.update(database, args[0], 0)
            return 1
        return DISPATCH

    def _read(self, key: bytes, database: int = 0) -> Any:
        """A string that has not expired, None if there is no such key, or else DISPATCH."""
        item = self._dbs[database]._dict.get(key)
        if item is None:
            return None
        if type(item.value) is bytes and (item.expireat is None or item.expireat >= self.loop.wall_time()):
            if self.memory:
                self.memory.touch(database, key, self.loop.wall_time())
            return item.value
        return DISPATCH

    def _store(self, key: bytes, value: bytes, unit: bytes, ttl: bytes, database: int = 0) -> Any:
        item: Any = Item(value)
        item.expireat = self.loop.wall_time() + int(ttl) / (1 if unit == b"EX" else 1000)
        db = self._dbs[database]
        if db._watches:
            db._mark_watchers(key)
        db[key] = item
        if self.memory:
            self.memory.update(database, key, self.loop.wall_time())
        return OK

    def note_change(self) -> None:
        self._changed = True

    def wake(self) -> None:
        """After a write, give the blocked commands another try."""
        while self._changed and self.blocked:
            self._changed = False
            for session in list(self.blocked):
                session.retry()

    def halt(self, cause: str) -> None:
        """The command of `sender` cannot be played."""
        self._halt(Unplayable(cause + tracebacks.lines(gaps.lines_of(self.sender))))

    def refuse(self, feature: str) -> NoReturn:
        """Halt the run at a gap. The error only unwinds the command: no reply is delivered after a halt."""
        self.halt(gaps.message(feature))
        raise SimpleError(f"ERR {feature} is not simulated")

    def remove_expired(self) -> None:
        """Frees the keys that nobody asks for again. With events on, their own sweep does that in its time."""
        if not self.events.on:
            self.fake.remove_expired_keys()

    def contents(self) -> dict[str, int]:
        """Sums in which a leak shows, whatever the keys are called."""
        items = [item for _, item in self._items()]
        values = [item.value for item in items]
        strings = [value for value in values if isinstance(value, bytes)]
        return {
            "keys": len(values),
            "keys with no TTL": sum(item.expireat is None for item in items),
            "scripts": len(self.fake.script_cache),
            "counts": sum(int(text) for text in strings if re.fullmatch(rb"-?\d{1,6}", text)),
            "members": sum(len(value) for value in values if not isinstance(value, bytes)),
        }

    def key_sizes(self) -> list[int]:
        """For each key, the bytes in its name and its value."""
        return [len(key) + payload(item.value) for key, item in self._items()]

    def _items(self) -> list[tuple[bytes, Any]]:
        self.fake.remove_expired_keys()
        return [pair for db in self._dbs.values() for pair in db._dict.items()]
