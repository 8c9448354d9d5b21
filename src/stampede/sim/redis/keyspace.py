"""Keyspace notifications as Redis sends them: off until configured, by class, and with its names for the events."""

import math
from typing import Any

from fakeredis import FakeServer
from fakeredis._commands import Signature
from fakeredis._core import Database
from fakeredis._helpers import SimpleError
from fakeredis.model import ZSet, get_command_info

from ..loop import EPOCH, Handle, Loop
from .gaps import Refuse

SETTING = b"notify-keyspace-events"
SWEEP = 0.1  # seconds between Redis's searches for expired keys

_ALL = "g$lshzxetd"  # the classes that the flag A stands for
_CLASSES = {b"@string": "$", b"@bitmap": "$", b"@hyperloglog": "$", b"@list": "l", b"@set": "s", b"@hash": "h"}
_CLASSES |= {b"@sortedset": "z", b"@geo": "z", b"@stream": "t"}

# The event of each command that writes. Any other write is a gap while its class is on.
_SAME_NAME = "append setrange setbit incrbyfloat hincrby hincrbyfloat hdel lpop rpop lset ltrim lrem linsert sadd srem "
_SAME_NAME += "spop zadd zrem zpopmin zpopmax zremrangebyscore zremrangebyrank zremrangebylex xadd"
_EVENTS = {
    **{name: name for name in _SAME_NAME.split()},
    **dict.fromkeys(("set", "setex", "psetex", "setnx", "getset", "mset", "msetnx"), "set"),
    **dict.fromkeys(("incr", "decr", "incrby", "decrby"), "incrby"),
    **dict.fromkeys(("hset", "hsetnx", "hmset"), "hset"),
    **dict.fromkeys(("lpush", "lpushx"), "lpush"),
    **dict.fromkeys(("rpush", "rpushx"), "rpush"),
    **dict.fromkeys(("del", "unlink", "getdel"), "del"),
    **dict.fromkeys(("expire", "pexpire", "expireat", "pexpireat", "getex", "persist"), "expire"),
    **dict.fromkeys(("rename", "renamenx"), "rename"),
    **dict.fromkeys(("flushall", "flushdb", "swapdb"), ""),
}
_EVEN_IF_UNCHANGED = {"set", "incrby", "incrbyfloat", "append", "setrange", "hset", "hincrby", "hincrbyfloat", "lset"}
_EVEN_IF_UNCHANGED |= {"ltrim"}

# For each key of a command that exists: enough of its value to tell whether it changed, and its expiry.
Before = dict[bytes, tuple[Any, float | None]]


class KeyspaceEvents:
    def __init__(self, fake: FakeServer, loop: Loop, refuse: Refuse) -> None:
        self.on = False
        self._fake, self._loop, self._refuse = fake, loop, refuse
        self._flags: set[str] = set()
        self._sweep: Handle | None = None
        self._sweep_at = math.inf

    def configure(self, value: bytes) -> bytes:
        """Take the setting's new value, and return it as CONFIG GET spells it."""
        flags = set(value.decode(errors="replace").replace("A", _ALL))
        if not flags <= {*_ALL, *"KEmn"}:
            raise SimpleError(
                f"ERR CONFIG SET failed (possibly related to argument '{SETTING.decode()}') - "
                "Invalid event class character. Use 'Ag$lshzxeKEtmdn'."
            )
        if "m" in flags:
            self._refuse("the keyspace events of class m")
        self._fake.remove_expired_keys()
        self._flags, self.on = flags, not flags.isdisjoint("KE")
        self._plan_sweep()
        return "".join(flag for flag in _ALL + "nKE" if flag in flags).replace(_ALL, "A").encode()

    def before(self, db: Database, sig: Signature, args: list[bytes]) -> Before:
        info = get_command_info(sig.name.encode())
        if info is None or b"write" not in info.flags:
            return {}
        trims = sig.name == "xadd" and {b"maxlen", b"minid"} & {arg.lower() for arg in args[1:3]}
        if (trims or sig.name not in _EVENTS) and self._flags & {_class(sig.name), "g", "n"}:
            self._refuse(f"the keyspace events of {sig.name.upper()}{' with trimming' if trims else ''}")
        return {key: (_summary(item.value), item.expireat) for key in sig.keys(args) if (item := db.get(key))}

    def after(self, index: int, command: str, before: Before, written: list[bytes], expiring: bool) -> None:
        """Publish what a command did in a database. `expiring` says that it was a SET with a time to live."""
        db, event = self._fake.dbs[index], _EVENTS.get(command)
        for key in written if event else ():
            if (key not in before or event == "rename") and key in db._dict:
                self._publish(index, "n", "new", key)
                before[key] = None, None
            if key in before and event != "rename":
                for name in _happened(event, db, key, *before[key]):
                    self._publish(index, "g" if name in ("del", "expire", "persist") else _class(command), name, key)
                if expiring:
                    self._publish(index, "g", "expire", key)
        if event == "rename":
            for name, key in zip(("rename_from", "rename_to"), written, strict=False):
                self._publish(index, "g", name, key)
        self._plan_sweep()

    def _publish(self, index: int, kind: str, event: str, key: bytes) -> None:
        if kind in self._flags:
            if "K" in self._flags:
                self._fake.publish(b"__keyspace@%d__:%s" % (index, key), event.encode())
            if "E" in self._flags:
                self._fake.publish(b"__keyevent@%d__:%s" % (index, event.encode()), key)

    def evicted(self, index: int, key: bytes) -> None:
        self._publish(index, "e", "evicted", key)

    def expired(self, index: int, key: bytes) -> None:
        self._publish(index, "x", "expired", key)

    def _plan_sweep(self) -> None:
        """A key that nobody touches must expire too. One timer stands for the first sweep that will find one."""
        if self.on and "x" in self._flags:
            due = min((db._expiry_heap[0][0] for db in self._fake.dbs.values() if db._expiry_heap), default=math.inf)
            if due < math.inf and (when := (math.floor((due - EPOCH + 0.001) / SWEEP) + 1) * SWEEP) < self._sweep_at:
                if self._sweep:
                    self._sweep.cancel()
                self._sweep_at = when
                self._sweep = self._loop.timer(
                    self._loop.now + max(0, when + EPOCH - self._loop.wall_time()), self._run_sweep
                )

    def _run_sweep(self) -> None:
        self._sweep_at = math.inf
        self._fake.remove_expired_keys()
        self._plan_sweep()


def _happened(event: Any, db: Database, key: bytes, summary: Any, expiry: float | None) -> list[str]:
    item = db._dict.get(key)
    if event == "expire" and item and item.expireat is not None and item.expireat <= db.time:
        del db._dict[key]  # to Redis, an expiry in the past is a DEL
        return ["del"]
    if item is None:
        return ["del"] if event in ("del", "expire") else [event, "del"]
    if event == "expire":
        return ["expire"] if item.expireat is not None else ["persist"] if expiry is not None else []
    return [event] if event in _EVEN_IF_UNCHANGED or _summary(item.value) != summary else []


def _class(command: str) -> str:
    info: Any = get_command_info(command.encode())
    return next((_CLASSES[category] for category in info.acl_categories if category in _CLASSES), "g")


def _summary(value: Any) -> Any:
    if isinstance(value, ZSet):
        return dict(value.items())
    return len(value) if hasattr(value, "__len__") and type(value) is not bytes else value
