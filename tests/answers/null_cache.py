import asyncio
import json
import time

from answers.cache_aside import Plain
from stampede import DatabaseError


class Nulls(Plain):
    null_ttl = 300

    async def load(self, product_id):
        product = await self.fetch(product_id)
        await self.redis.set(f"product:{product_id}", json.dumps(product), ex=30 if product else self.null_ttl)
        return product

    async def fetch(self, product_id):
        return await self.db.fetch(product_id)

    async def on_change(self, product_id):
        await self.redis.delete(f"product:{product_id}")


class DeadlinesInASortedSet(Plain):
    async def load(self, product_id):
        if (await self.redis.zscore("absent", product_id) or 0) > time.time():
            return None
        if (product := await super().load(product_id)) is None:
            await self.redis.zadd("absent", {product_id: time.time() + 10})
        return product

    async def on_change(self, product_id):
        await self.redis.zrem("absent", product_id)


class EmptyValueAndWriteThrough(Plain):
    async def get(self, product_id):
        cached = await self.redis.get(product_id)
        if cached is not None:
            return json.loads(cached) if cached else None
        return await self.load(product_id, nx=True)

    async def load(self, product_id, nx=False):
        product = await self.db.fetch(product_id)
        value, ttl = (json.dumps(product), 30) if product else (b"", 300)
        await self.redis.set(product_id, value, ex=ttl, nx=nx)
        return product

    async def on_change(self, product_id):
        await self.load(product_id)


class NullReadsAsAMiss(Nulls):
    async def get(self, product_id):
        return json.loads(await self.redis.get(f"product:{product_id}") or "null") or await self.load(product_id)


class TooBrief(Nulls):
    null_ttl = 5


class ListsTheCatalogue(Plain):
    async def load(self, product_id):
        return await super().load(product_id) if product_id in await self.db.ids() else None


class EachWorkerForItself(Plain):
    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.absent = {}

    async def load(self, product_id):
        if self.absent.get(product_id, 0) > time.time():
            return None
        if (product := await super().load(product_id)) is None:
            self.absent[product_id] = time.time() + 60
        return product

    async def on_change(self, product_id):
        self.absent.pop(product_id, None)


class FailureIsAbsence(Nulls):
    async def fetch(self, product_id):
        try:
            return await self.db.fetch(product_id)
        except DatabaseError:
            await self.redis.set(f"product:{product_id}", "null", ex=60)
            raise


class CancellationIsAbsence(Nulls):
    async def fetch(self, product_id):
        try:
            return await self.db.fetch(product_id)
        except asyncio.CancelledError:
            await self.redis.set(f"product:{product_id}", "null", ex=60)
            raise


class TenMinutes(Nulls):
    null_ttl = 600


class AskingKeepsItAbsent(Nulls):
    async def get(self, product_id):
        if (product := await super().get(product_id)) is None:
            await self.redis.expire(f"product:{product_id}", 60)
        return product


class ForgetsTheWrongKey(DeadlinesInASortedSet):
    async def on_change(self, product_id):
        await self.redis.delete(f"product:{product_id}")


class OneTtlForBoth(Nulls):
    async def load(self, product_id):
        product = await self.db.fetch(product_id)
        await self.redis.set(f"product:{product_id}", json.dumps(product), ex=60)
        return product


class FlushesOnAChange(Nulls):
    async def on_change(self, product_id):
        await self.redis.flushdb()


class NullThenItsTtl(Nulls):
    async def load(self, product_id):
        if (product := await Plain.load(self, product_id)) is None:
            await self.redis.set(f"product:{product_id}", "null")
            await self.redis.expire(f"product:{product_id}", 60)
        return product


class SlowIsAbsent(Nulls):
    async def fetch(self, product_id):
        try:
            return await asyncio.wait_for(self.db.fetch(product_id), 1)
        except TimeoutError:
            return None


class RemembersThatItAnnounced(Nulls):
    """It takes a second call for the same product for a duplicate."""

    async def on_change(self, product_id):
        if await self.redis.sadd("announced", product_id):
            await super().on_change(product_id)


RIGHT = [Nulls, DeadlinesInASortedSet, EmptyValueAndWriteThrough]
WRONG = [
    ("cached", FlushesOnAChange),
    ("fresh", OneTtlForBoth),
    ("remembers", NullReadsAsAMiss),
    ("remembers", TooBrief),
    ("remembers", ListsTheCatalogue),
    ("remembers", EachWorkerForItself),
    ("only-absence", FailureIsAbsence),
    ("only-absence", CancellationIsAbsence),
    ("only-absence", SlowIsAbsent),
    ("forgets", NullThenItsTtl),
    ("forgets", TenMinutes),
    ("forgets", AskingKeepsItAbsent),
    ("at-once", RemembersThatItAnnounced),
    ("at-once", ForgetsTheWrongKey),
    ("at-once", EachWorkerForItself),
]
HARMLESS = {
    "ProductService.load: drop nx of `self.redis.set(key, json.dumps(product), ex=ttl, nx=only_if_empty)`": (
        "It matters only if a query races a creation, which at-once leaves to the lab's debugging task."
    ),
    "ProductService.on_change: drop `await self.load(product_id, only_if_empty=False)`": (
        "The delete keeps at-once. The load is for the race of the lab's debugging task."
    ),
    "ProductService.on_change: drop `await self.redis.delete(f'product:{product_id}')`": (
        "The load overwrites the key. If it fails, on_change raises, and the TTLs still bound the old answer."
    ),
}
