"""The settings of the Redis client that a service is given, the same in both runners."""

import inspect
from typing import Any

import redis.asyncio.retry
import redis.retry
from redis.backoff import NoBackoff

# With no name to announce, a connection needs no handshake. How to say so depends on the version of redis-py.
_SETTINGS = inspect.signature(redis.connection.AbstractConnection).parameters
_NAMELESS = dict.fromkeys(["driver_info"] if "driver_info" in _SETTINGS else ["lib_name", "lib_version"])


def pool_options(timeout: float | None, *, blocking: bool = False) -> dict[str, Any]:
    """redis-py's own defaults, 100 connections and retries with backoff, would hide what the lessons show."""
    return {
        "max_connections": 100_000,
        "retry": (redis.retry.Retry if blocking else redis.asyncio.retry.Retry)(NoBackoff(), 0),
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "protocol": 2,
        **_NAMELESS,
    }
