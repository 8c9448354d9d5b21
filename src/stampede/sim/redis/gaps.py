"""What Redis 7.0 can do and the simulator cannot. A gap halts the run, since an error reply could be caught."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from fakeredis import FakeServer
from fakeredis._helpers import SimpleError

from ...service import tracebacks
from .. import threads

Refuse = Callable[[str], NoReturn]

# fakeredis lacks these, or takes them and does not do what they say.
_SUBCOMMANDS = {
    "acl": "dryrun help load save setuser",
    "client": "caching getredir help kill list pause reply tracking trackinginfo unblock",
    "command": "docs getkeys getkeysandflags help list",
    "config": "help resetstat rewrite",
    "latency": "doctor graph help histogram history latest reset",
    "memory": "doctor help malloc-stats purge stats usage",
    "module": "help list",
    "object": "encoding freq help idletime refcount",
    "script": "debug",
    "slowlog": "get help len reset",
    "xgroup": "help",
    "xinfo": "help",
}
COMMANDS = frozenset(
    {f"{command} {sub}" for command, subs in _SUBCOMMANDS.items() for sub in subs.split()}
    | {"bgrewriteaof", "failover", "lolwut", "migrate", "monitor", "pfdebug", "pfselftest", "psync"}
    | {"quit", "replconf", "replicaof", "restore-asking", "role", "shutdown", "slaveof", "sync", "xsetid"}
)
# fakeredis lacks these too, but a Redis with its default settings only ever rejects them.
_REJECTED = {
    **dict.fromkeys(("cluster", "asking", "readonly", "readwrite"), "ERR This instance has cluster support disabled"),
    **dict.fromkeys(("module load", "module loadex", "module unload"), "ERR MODULE command not allowed."),
    "debug": "ERR DEBUG command not allowed.",
    "script kill": "NOTBUSY No scripts in execution right now.",
}
CHECKED = COMMANDS | {"config get", "config set", "function load", "info", "xinfo stream"}

# The first is honoured. The others change nothing that a client could see here.
_SETTINGS = re.compile(
    rb"notify-keyspace-events|save|append(only|fsync)|dbfilename|loglevel|tcp-keepalive|maxmemory-(policy|samples)"
    rb"|(lazyfree|slowlog)-.*|.*-max-(listpack|ziplist|intset)-.*"
)
_SECTIONS = {b"memory", b"stats", b"cpu", b"commandstats", b"latencystats", b"errorstats", b"modules"}
_LUA_LIBRARY = re.compile(rb"\b(cmsgpack|struct)\.\w+\s*\(")


def check(fields: list[bytes], fake: FakeServer, refuse: Refuse) -> None:
    """Refuse a command that is a gap, and raise Redis's error for one that Redis rejects."""
    words = [field.lower() for field in fields]
    for name in (_text(words[:1]), _text(words[:2])):
        if name in COMMANDS:
            refuse(name.upper())
        if name in _REJECTED:
            raise SimpleError(_REJECTED[name])
    match words:
        case [b"latency" | b"memory" | b"module" | b"object" | b"slowlog" as command, unknown, *_]:
            raise SimpleError(f"ERR unknown subcommand '{_text([unknown])}'. Try {command.decode().upper()} HELP.")
        case [b"config", b"set", *pairs] if len(pairs) % 2 == 0:
            for setting, value in zip(pairs[::2], pairs[1::2], strict=True):
                if not _SETTINGS.fullmatch(setting) and fake.config_settings().get(setting) != value:
                    refuse(f"CONFIG SET {_text([setting])}")
        case [b"config", b"get", *settings]:
            for setting in settings:
                if not re.search(rb"[*?\[]", setting) and setting not in fake.config_settings():
                    refuse(f"CONFIG GET {_text([setting])}")
        case [b"info", *sections] if missing := sorted(_SECTIONS.intersection(sections)):
            refuse(f"INFO {_text(missing)}")
        case [b"xinfo", b"stream", _, b"full", *_]:
            refuse("XINFO STREAM with FULL")
        case [b"function", b"load", *_] if library := _LUA_LIBRARY.search(fields[-1]):
            refuse(f"Lua's {library[1].decode()}")


def under_maxmemory(name: str, args: list[bytes]) -> bool:
    """Whether a command is a gap under a memory limit, which follows no key to another database and is no setting."""
    if name.startswith("config"):
        return any(arg.lower().startswith(b"maxmemory") for arg in args)
    return name in ("copy", "move", "swapdb")


def _text(words: list[bytes]) -> str:
    return b" ".join(words).decode(errors="replace")


def message(feature: str) -> str:
    return (
        f"The simulator cannot play {feature}. This is a gap in the simulator, not an error from Redis. "
        "Do without it, or play the class on real servers with live=True. docs/model.md lists the gaps."
    )


def lines_of(task: Any) -> list[tracebacks.Place]:
    """The learner's lines behind a command. Under `gather` or `wait_for` they are in the task that waits for it."""
    if task is None:
        return []
    if places := tracebacks.running_at(inspect.currentframe()):
        return places
    return tracebacks.waiting_at(task.get_coro()) or lines_of(next(_waiting_for(task), None))


def _waiting_for(task: Any) -> Iterator[Any]:
    released = [arg for callback, _ in task._callbacks or () for arg in getattr(callback, "args", ())]
    for other in threads.run.tasks() if threads.run else ():
        waiter = other._fut_waiter  # type: ignore[attr-defined]
        if waiter is task or waiter in released or task in getattr(waiter, "_children", ()):
            yield other
