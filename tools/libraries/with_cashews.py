"""cashews's simple cache."""

from cashews import cache

cache.setup("redis://localhost:6379")


class ProductService:
    options = {}

    def __init__(self, redis, db):
        self.load = cache(**{"ttl": 30, "key": "product:{product_id}"} | self.options)(db.fetch)

    async def get(self, product_id):
        return await self.load(product_id)

    async def on_change(self, product_id):
        await cache.delete(f"product:{product_id}")
