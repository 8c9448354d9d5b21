"""Where the clients go that a live worker builds for itself, and the client of a blocking service."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import redis
import redis.asyncio

from ...service.client import pool_options
from .cache import WARM_CONNECTIONS
from .command_hooks import address


class ServerTarget:
    def __init__(
        self, urls: Sequence[str], redirected: Callable[[str], None], refuse: Callable[[str], NoReturn]
    ) -> None:
        self._urls, self.redirected, self.refuse = urls, redirected, refuse
        self._addresses = {address(redis.connection.parse_url(url)) for url in urls}  # type: ignore[no-untyped-call]

    def owns(self, pool: Any) -> bool:
        sentinels = isinstance(pool, redis.asyncio.SentinelConnectionPool)  # the code cannot have built one
        return sentinels or address(pool.connection_kwargs) in self._addresses

    def settings(self, blocking: bool) -> dict[str, Any]:
        if len(self._urls) > 1:
            self.refuse(
                "Sentinel and Cluster are played only with `async def get` and the `redis` that it is given. "
                "Play this code on one Redis."
            )
        package: Any = redis if blocking else redis.asyncio
        return {"connection_class": package.Connection, **package.connection.parse_url(self._urls[0])}

    def client(self, timeout: float | None) -> redis.Redis:
        """What a blocking service is given."""
        pool = redis.ConnectionPool(**self.settings(blocking=True), **pool_options(timeout, blocking=True))
        with suppress(redis.TimeoutError, redis.ConnectionError):  # a worker may restart during an outage
            for connection in [pool.get_connection() for _ in range(WARM_CONNECTIONS)]:
                pool.release(connection)
        return redis.Redis(connection_pool=pool)
