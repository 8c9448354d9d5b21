"""Notices code that reaches outside its run, before it gets there. This stops accidents, and is no sandbox."""

import errno
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import tracebacks

# Python's audit events.
SOCKETS = frozenset({"socket.connect", "socket.sendto", "socket.sendmsg"})
LOOKUPS = frozenset({"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"})
PROCESSES = frozenset(
    {"subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.exec", "os.posix_spawn", "os.spawn"}
)

# Clients whose compiled code opens its sockets unseen by Python, each with its ways to connect.
_COMPILED_CLIENTS = {
    "psycopg": ["connect", "Connection.connect", "AsyncConnection.connect"],
    "psycopg2": ["connect"],
    "MySQLdb.connections": ["Connection.__init__"],
    "pylibmc": ["Client.__init__"],
    "glide": ["GlideClient.create", "GlideClusterClient.create"],
    "grpc": ["insecure_channel", "secure_channel"],
    "grpc.aio": ["insecure_channel", "secure_channel"],
    "pycurl": ["Curl"],
}
_STARTS_A_PROCESS = "The code starts a process, which the simulator cannot play. Do that work in the service itself."
_NO_PROGRAMS = "A simulated machine has no programs to start. If the library needs one, play the code live"
_OWN_CODE = "The code"

Refuse = Callable[[str], None]  # takes the reason, and raises to prevent what the code is about to do


def _connects(who: str) -> str:
    return (
        f"{who} opens a connection of its own, which could reach a real server. Only redis-py and valkey-py are "
        "given the run's Redis. Use one of those, and `db` in place of a database or another service."
    )


def _library() -> str:
    """The installed package that the learner's code is calling, if it is calling one."""
    who = _OWN_CODE
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if tracebacks.is_learners(frame.f_code.co_filename):
            return who
        if package not in sys.stdlib_module_names and package != "stampede":
            who = f"`{package}`"
    return who


def forbid(events: Collection[str], refuse: Refuse) -> None:
    """For the rest of this process, call `refuse` before each of `events`, and before a compiled client connects."""

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "socket.sendmsg" and args[1] is None:  # how asyncio writes to an open connection, from Python 3.12
            return
        # On Windows, an event loop's socketpair is a connection to itself.
        if event in events and "socketpair" not in sys._getframe(1).f_code.co_name:
            # A library that asks git for its version, say, is ready for a machine that has no such program.
            if event in PROCESSES and tracebacks.is_importing() and _library() != _OWN_CODE:
                raise FileNotFoundError(errno.ENOENT, _NO_PROGRAMS)
            refuse(_STARTS_A_PROCESS if event in PROCESSES else _connects(_library()))

    sys.addaudithook(audit)
    guard = _ClientGuard(refuse)
    sys.meta_path.insert(0, guard)
    for name in _COMPILED_CLIENTS.keys() & sys.modules.keys():
        guard.wrap(name)


class _ClientGuard:
    """An import hook that puts a refusal before each way to connect."""

    def __init__(self, refuse: Refuse) -> None:
        self._refuse, self._finding = refuse, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _COMPILED_CLIENTS or self._finding:
            return None
        self._finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                self.wrap(name)

            spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]

    def wrap(self, module: str) -> None:
        for path in _COMPILED_CLIENTS[module]:
            parent, _, name = path.rpartition(".")
            with suppress(AttributeError):  # in another version of the library
                owner = pkgutil.resolve_name(f"{module}:{parent}")
                setattr(owner, name, self._guarded(getattr(owner, name), module.partition(".")[0]))

    def _guarded(self, connect: Callable[..., Any], package: str) -> Callable[..., Any]:
        def guarded(*args: Any, **options: Any) -> Any:
            if tracebacks.running_at(sys._getframe()):  # `stampede serve` has psycopg connections of its own
                self._refuse(_connects(f"`{package}`"))
            return connect(*args, **options)

        return guarded
