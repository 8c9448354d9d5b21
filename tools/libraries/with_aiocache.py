"""aiocache's `cached`."""

from aiocache import Cache, cached


class ProductService:
    decorator = cached

    def __init__(self, redis, db):
        @self.decorator(ttl=30, cache=Cache.REDIS, port=6379, key_builder=lambda _, product_id: f"product:{product_id}")
        async def load(product_id):
            return await db.fetch(product_id)

        self.load = load

    async def get(self, product_id):
        return await self.load(product_id)

    async def on_change(self, product_id):
        await self.load.cache.delete(f"product:{product_id}")
