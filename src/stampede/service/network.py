"""Gives a Redis client that the code builds for itself the run's sockets, so that nothing reaches a real address.

The client is left alone: it may be any version of redis-py or valkey-py. A blocking client comes through the hooks
here. An asyncio client asks its event loop for a connection, which each back end sees to.
"""

import socket
import ssl
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

CLIENTS = ("redis", "valkey")  # the packages

Address = tuple[str, int] | str  # a host and a port, or a socket's path


def as_text(address: Address) -> str:
    return f"{address[0]}:{address[1]}" if isinstance(address, tuple) else str(address)


def opened_by_redis_client() -> bool:
    """Whether the innermost caller, apart from the standard library and the course, is a Redis client's package."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names and package != "stampede":
            return package in CLIENTS
        frame = frame.f_back
    return False


def is_pool(value: object) -> bool:
    bases = type(value).__mro__
    return any(base.__name__ == "ConnectionPool" and base.__module__.partition(".")[0] in CLIENTS for base in bases)


def redirect(make_socket: Callable[[], Any], active: Callable[[], bool] = lambda: True) -> None:
    """From now on, while `active()`, a Redis client gets its sockets from `make_socket`.

    That stands in for `socket.socket.__new__`, so Python goes on to call `__init__` if it returns a real socket.
    Its `connect` is given the address as the code named it, since no name is looked up. There is no TLS on the way.
    """

    def hook(owner: Any, name: str, instead: Callable[..., Any]) -> None:
        real = getattr(owner, name)

        def hooked(*args: Any, **options: Any) -> Any:
            return (instead if active() and opened_by_redis_client() else real)(*args, **options)

        setattr(owner, name, hooked)

    hook(socket.socket, "__new__", lambda *args, **options: make_socket())
    hook(socket, "getaddrinfo", _unresolved)
    hook(ssl.SSLContext, "wrap_socket", lambda context, sock, *args, **options: sock)
    for name in ("load_default_certs", "load_verify_locations", "load_cert_chain"):  # production's files may be missing
        hook(ssl.SSLContext, name, lambda *args, **options: None)


def _unresolved(host: str, port: int, *args: Any, **options: Any) -> list[tuple[Any, ...]]:
    return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (host, port))]


def notice(addresses: Iterable[str]) -> str:
    """What the output says of the addresses that the code named, if there are any."""
    named = ", ".join(sorted(set(addresses)))
    return named and f"The code's own Redis client was redirected to the run's Redis. Nothing went to {named}."
