"""Points each redis-py client that the code builds for itself at the run's Redis, whatever address it names."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Protocol

import redis
import redis.asyncio

# How a client behaves. All its other settings say where it connects, and as whom.
_KEPT = frozenset(
    {"socket_timeout", "socket_connect_timeout", "retry", "retry_on_timeout", "retry_on_error", "health_check_interval"}
    | {"encoding", "encoding_errors", "decode_responses", "encoder_class", "protocol", "legacy_responses"}
    | {"client_name", "driver_info", "event_dispatcher", "himport_registry"}
)
_CONNECTIONS = {
    getattr(package, name)
    for package in (redis, redis.asyncio)
    for name in ("Connection", "SSLConnection", "UnixDomainSocketConnection")
}
_ONE_SERVER = "The run has one plain Redis. Give the code a `Redis` client in its place, whatever its address."

Pool = Any  # either kind of redis-py's ConnectionPool


class Target(Protocol):
    """The run's Redis."""

    def owns(self, pool: Pool) -> bool:
        """Whether the pool leads there already."""

    def settings(self, blocking: bool) -> Mapping[str, Any]:
        """How a pool gets there, with its `connection_class`."""

    @property
    def redirected(self) -> Callable[[str], None]:
        """Hears of each address that the code named."""

    @property
    def refuse(self) -> Callable[[str], NoReturn]: ...


def install(target: Callable[[], Target | None]) -> None:
    """For the rest of this process. A pool is changed as it makes its first connection, so it keeps its own cap."""

    def wrap(cls: Any, name: str, before: Callable[[Any, Target], None]) -> None:
        original = getattr(cls, name)

        def wrapper(self: Any, *args: Any, **options: Any) -> Any:
            if run := target():
                before(self, run)
            return original(self, *args, **options)

        setattr(cls, name, wrapper)

    for pool in (redis.ConnectionPool, redis.BlockingConnectionPool, redis.asyncio.ConnectionPool):
        wrap(pool, "make_connection", _redirect)
    for client in (redis.Sentinel, redis.RedisCluster, redis.asyncio.Sentinel, redis.asyncio.RedisCluster):
        cause = f"The code builds a {client.__name__} client, which cannot be played. {_ONE_SERVER}"
        wrap(client, "__init__", lambda _, run, cause=cause: run.refuse(cause))  # type: ignore[misc]


def _redirect(pool: Pool, run: Target) -> None:
    if run.owns(pool):
        return
    if pool.connection_class not in _CONNECTIONS:
        name = getattr(pool.connection_class, "__name__", "function")
        run.refuse(f"The code's Redis client has a connection_class of its own, {name}. Use redis-py's for this run.")
    if getattr(pool, "cache", None) is not None:
        run.refuse("The code's Redis client has a client-side cache, which cannot be played. Leave out cache_config.")
    named, ours = pool.connection_kwargs, dict(run.settings(isinstance(pool, redis.ConnectionPool)))
    place = named.get("path") or f"{named.get('host', 'localhost')}:{named.get('port', 6379)}"
    run.redirected(f"{place}/{named['db']}" if int(named.get("db") or 0) else place)
    pool.connection_class = ours.pop("connection_class")
    pool.connection_kwargs = {name: value for name, value in named.items() if name in _KEPT} | ours
