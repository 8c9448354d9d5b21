"""The keys that the step player shows. They are read straight from the table, so that looking changes nothing."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from ...trace.narration import Changes
from ...trace.outline import as_text
from ...trace.steps import Entry
from ..loop import Loop
from . import display
from .server import Server

SHOWN = 8
WATCHED = 32


class WatchedKeys:
    def __init__(self, servers: Mapping[str, Server], loop: Loop, zero: float) -> None:
        """`zero` is the wall time at the scenario's time 0."""
        self._servers, self._loop, self._zero = servers, loop, zero
        self._places: dict[bytes, tuple[str, int, bytes]] = {}  # each label's server, database and key
        self._entries: dict[bytes, Entry | None] = {}  # the key that was used last comes last
        self._foreign: set[bytes] = set()

    def __contains__(self, key: bytes) -> bool:
        return key in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def labels(self, server: str, database: int, keys: Iterable[bytes]) -> list[bytes]:
        """What the other methods call these keys. A name that another database had first is followed by its place."""
        labels = []
        for key in keys:
            place, label = (server, database, key), key
            if self._places.setdefault(label, place) != place:
                self._places[label := key + f" ({server}/{database})".encode()] = place
            labels.append(label)
        return labels

    def _stored(self) -> Iterator[tuple[bytes, Any]]:
        """Each key of each database by its label, with its item."""
        for name, server in self._servers.items():
            for database, db in server.fake.dbs.items():
                for key, item in db._dict.items():
                    yield self.labels(name, database, [key])[0], item

    def _has_few(self) -> bool:
        return sum(len(db._dict) for server in self._servers.values() for db in server.fake.dbs.values()) <= SHOWN

    def watch(self, keys: Iterable[bytes]) -> None:
        for key in islice(keys, SHOWN):
            self._entries[key] = self._entries.pop(key) if key in self._entries else self._read(key, "")
        for key in list(self._entries)[:-WATCHED]:
            del self._entries[key]

    def disown(self, keys: Iterable[bytes]) -> None:
        """Other traffic uses these keys, so they are not taken for ones that a script did not declare."""
        if self._has_few():
            self._foreign.update(keys)

    def writer(self, key: bytes) -> str:
        return entry.writer if (entry := self._entries.get(key)) else ""

    def refresh(self, writer: str, keys: Iterable[bytes] | None = None) -> Changes:
        """Read `keys` or all again. While Redis has few keys, those that a script did not declare are found too."""
        if keys is None and self._has_few():
            self._entries = dict.fromkeys(key for key, _ in self._stored() if key not in self._foreign) | self._entries
        changes = {}
        for key in list(self._entries) if keys is None else filter(self._entries.__contains__, keys):
            before, after = self._entries[key], self._read(key, writer)
            if (before and before[:2]) != (after and after[:2]):
                self._entries[key], changes[as_text(key)] = after, (before, after)
        return changes

    def take_expired(self, now: float) -> tuple[str, Entry] | None:
        """Forget the first key to have expired before `now`, and return it."""
        due = [(entry.expires, key, entry) for key, entry in self._entries.items() if entry and entry.expires < now]
        if not due:
            return None
        _, key, entry = min(due)
        self._entries[key] = None
        return as_text(key), entry

    def shown(self) -> tuple[dict[str, Entry], bool]:
        """The keys that were used last, by name, and whether Redis has more."""
        latest = dict([(key, entry) for key, entry in self._entries.items() if entry][-SHOWN:])
        now = self._loop.wall_time()
        more = any(key not in latest and (item.expireat or now) >= now for key, item in self._stored())
        return {as_text(key): latest[key] for key in sorted(latest)}, more

    def _read(self, label: bytes, writer: str) -> Entry | None:
        if label not in self._places:
            return None
        server, database, key = self._places[label]
        item = self._servers[server].fake.dbs[database]._dict.get(key)
        if item is None or item.expireat is not None and item.expireat < self._loop.wall_time():
            return None
        expires = math.inf if item.expireat is None else item.expireat - self._zero
        return Entry(display.stored(item.value), expires, writer)
