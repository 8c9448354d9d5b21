"""fastapi-cache2's `cache`, on a plain function."""

from fastapi_cache import FastAPICache
from fastapi_cache.backends.redis import RedisBackend
from fastapi_cache.decorator import cache
from redis import asyncio as aioredis


class ProductService:
    def __init__(self, redis, db):
        FastAPICache.init(RedisBackend(aioredis.from_url("redis://localhost")), prefix="fastapi-cache")
        self.load = cache(namespace="products", expire=30)(db.fetch)

    async def get(self, product_id):
        return await self.load(product_id)

    async def on_change(self, product_id):
        await FastAPICache.clear(namespace="products")  # every product, since the keys are hashes
