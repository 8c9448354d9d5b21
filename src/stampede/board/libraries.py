"""Two real libraries, each set up as its own documentation advises and wrapped to look like a service."""

import importlib
import logging
from typing import Any

from redis.asyncio import Redis

PER_WORKER = True  # unlike the rest of the course, each simulated worker imports this module for itself

# Both log a traceback for each command that fails, and the board makes hundreds fail.
for _library in ("cashews", "aiocache"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)


class _Library:
    """A module that is imported on first use, so that a worker imports only the library of its own row."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


aiocache, cashews = _Library("aiocache"), _Library("cashews")


class Cashews:
    key = "product:{product_id}"

    def __init__(self, redis: Redis, db: Any) -> None:
        self.cache = cashews.Cache()
        self.cache.setup("redis://localhost")
        self.fetch = self.decorate(db.fetch)

    def decorate(self, fetch: Any) -> Any:
        return self.cache(ttl=30, key=self.key)(fetch)

    async def get(self, product_id: int) -> Any:
        return await self.fetch(product_id)

    async def on_change(self, product_id: int) -> None:
        await self.cache.delete(f"product:{product_id}")


class CashewsLock(Cashews):
    def decorate(self, fetch: Any) -> Any:
        return self.cache(ttl=30, key=self.key, lock=True)(fetch)


class CashewsEarly(Cashews):
    def decorate(self, fetch: Any) -> Any:
        return self.cache.early(ttl=30, early_ttl=20, key=self.key)(fetch)

    async def on_change(self, product_id: int) -> None:
        await self.cache.delete(f"early:v2:product:{product_id}")


class Aiocache:
    def __init__(self, redis: Redis, db: Any) -> None:
        self.fetch = aiocache.cached_stampede(
            ttl=30,
            lease=2,
            key_builder=lambda _, product_id: f"product:{product_id}",
            cache=aiocache.Cache.REDIS,
        )(db.fetch)

    async def get(self, product_id: int) -> Any:
        return await self.fetch(product_id)

    async def on_change(self, product_id: int) -> None:
        await self.fetch.cache.delete(f"product:{product_id}")


LIBRARIES: dict[str, type] = {
    "cashews": Cashews,
    "cashews lock": CashewsLock,
    "cashews early": CashewsEarly,
    "aiocache": Aiocache,
}
