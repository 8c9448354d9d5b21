"""Notices code that reaches outside its run, before it gets there. This stops accidents, and is no sandbox."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

# Python's audit events, each with why a run refuses it.
_CONNECTS = (
    "The code opens a connection of its own, which could reach a real server. Use the `redis` and `db` that "
    "__init__ is given. A library can build its client on `redis.connection_pool`."
)
SOCKETS = dict.fromkeys(["socket.connect", "socket.sendto", "socket.sendmsg"], _CONNECTS)
LOOKUPS = dict.fromkeys(
    ["socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.bind"], _CONNECTS
)
PROCESSES = dict.fromkeys(
    ["subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.exec", "os.posix_spawn", "os.spawn"],
    "The code starts a process, which the simulator cannot play. Do that work in the service itself.",
)


def forbid(events: Mapping[str, str], refuse: Callable[[str], None]) -> None:
    """For the rest of this process, call `refuse` with the reason before each of `events`. It raises to prevent it."""

    def audit(event: str, args: tuple[Any, ...]) -> None:
        # On Windows, an event loop's socketpair is a connection to itself.
        if event in events and "socketpair" not in sys._getframe(1).f_code.co_name:
            refuse(events[event])

    sys.addaudithook(audit)
