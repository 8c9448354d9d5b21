import json
import pickle

from stampede import DatabaseError


class Plain:
    def __init__(self, redis, db):
        self.redis, self.db = redis, db

    async def get(self, product_id):
        cached = await self.redis.get(f"product:{product_id}")
        if cached is not None:
            return json.loads(cached)
        return await self.load(product_id)

    async def load(self, product_id):
        product = await self.db.fetch(product_id)
        if product is not None:
            await self.store(f"product:{product_id}", json.dumps(product))
        return product

    async def store(self, key, value):
        await self.redis.set(key, value, ex=30)


class PickledInAHash(Plain):
    async def get(self, product_id):
        key = b"shop/%x" % product_id
        if (row := await self.redis.hget(key, "row")) is not None:
            return pickle.loads(row)
        product = await self.db.fetch(product_id)
        async with self.redis.pipeline() as pipe:
            await pipe.hset(key, "row", pickle.dumps(product)).pexpire(key, 26_000).execute()
        return product


class KeyOnSelf(Plain):
    async def get(self, product_id):
        self.key = f"product:{product_id}"
        if cached := await self.redis.get(self.key):
            return json.loads(cached)
        product = await self.db.fetch(product_id)
        await self.store(self.key, json.dumps(product))
        return product


class ReturnsBytes(Plain):
    async def get(self, product_id):
        return await self.redis.get(f"product:{product_id}") or await self.load(product_id)


class SwallowsErrors(Plain):
    async def load(self, product_id):
        try:
            return await super().load(product_id)
        except DatabaseError:
            return None


class MillisecondsForSeconds(Plain):
    async def store(self, key, value):
        await self.redis.set(key, value, px=30)


class SaltedKey(Plain):
    async def get(self, product_id):
        key = hash(f"product:{product_id}")
        if cached := await self.redis.get(key):
            return json.loads(cached)
        product = await self.db.fetch(product_id)
        await self.store(key, json.dumps(product))
        return product


class SecondsForMilliseconds(Plain):
    async def store(self, key, value):
        await self.redis.set(key, value, ex=3 * 60 * 1000)


class SlidingExpiry(Plain):
    async def get(self, product_id):
        cached = await self.redis.getex(f"product:{product_id}", ex=30)
        return json.loads(cached) if cached else await self.load(product_id)


class ExpiresSeparately(Plain):
    async def store(self, key, value):
        await self.redis.set(key, value)
        await self.redis.expire(key, 30)


class RemembersItsFailure(Plain):
    failure = None

    async def load(self, product_id):
        if self.failure:
            raise self.failure
        try:
            return await super().load(product_id)
        except DatabaseError as error:
            self.failure = error
            raise


RIGHT = [Plain, PickledInAHash]
WRONG = [
    ("right", KeyOnSelf),
    ("right", ReturnsBytes),
    ("right", SwallowsErrors),
    ("cached", MillisecondsForSeconds),
    ("cached", SaltedKey),
    ("fresh", SecondsForMilliseconds),
    ("fresh", SlidingExpiry),
    ("fresh", ExpiresSeparately),
    ("heals", RemembersItsFailure),
]
HARMLESS = {
    "ProductService.get: drop the condition of `if product is not None:`": (
        "It caches None as well, for no longer than a product."
    ),
}
