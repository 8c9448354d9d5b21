"""cashews asks its Bloom filter, which it calls experimental, whether a product exists."""

import with_cashews
from cashews import cache


class ProductService(with_cashews.ProductService):
    def __init__(self, redis, db):
        super().__init__(redis, db)

        @cache.bloom(capacity=10_000, false_positives=1)
        async def exists(product_id):
            return True  # if the filter is mistaken, the load finds out

        self.db, self.exists = db, exists

    async def start(self):
        for product_id in await self.db.ids():
            await self.exists.set(product_id)

    async def get(self, product_id):
        return await super().get(product_id) if await self.exists(product_id) else None
