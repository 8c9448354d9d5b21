import asyncio
import json
import pickle
import time
import uuid
from contextlib import suppress

from redis.exceptions import LockError, WatchError

from answers.cache_aside import Plain


class KeyPerGeneration(Plain):
    """A change moves the product to a new key, so a slow reader fills one that nobody reads."""

    async def get(self, product_id):
        key = b"%d@%d" % (product_id, int(await self.redis.hget("generations", product_id) or 0))
        if row := await self.redis.get(key):
            return pickle.loads(row)
        product = await self.db.fetch(product_id)
        await self.redis.set(key, pickle.dumps(product), ex=30)
        return product

    async def on_change(self, product_id):
        await self.redis.hincrby("generations", product_id)


class Watches(Plain):
    async def load(self, product_id):
        async with self.redis.pipeline() as pipe:
            await pipe.watch(f"touched:{product_id}")
            product = await self.db.fetch(product_id)
            pipe.multi()
            with suppress(WatchError):
                await pipe.set(f"product:{product_id}", json.dumps(product), ex=30).execute()
        return product

    async def on_change(self, product_id):
        await self.redis.pipeline().incr(f"touched:{product_id}").delete(f"product:{product_id}").execute()


STORE = "if redis.call('GET', KEYS[2]) == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2], 'EX', 30) end"


class WriterTakesTheLock(Plain):
    """redis-py's Lock. on_change waits for it, and a reader stores only while it is still the holder."""

    def lock(self, product_id):
        return self.redis.lock(f"lock:{product_id}", timeout=2, sleep=0.02, thread_local=False)

    async def load(self, product_id):
        key, lock = f"product:{product_id}", self.lock(product_id)
        if not await lock.acquire(blocking=False):
            return await self.db.fetch(product_id)
        try:
            product = await self.db.fetch(product_id)
            await self.redis.eval(STORE, 2, key, lock.name, lock.local.token, json.dumps(product))
            return product
        finally:
            with suppress(LockError):
                await lock.release()

    async def on_change(self, product_id):
        async with self.lock(product_id):
            await self.redis.delete(f"product:{product_id}")


class Deletes(Plain):
    async def on_change(self, product_id):
        await self.redis.delete(f"product:{product_id}", f"lease:{product_id}")


class DoesNotWait(Deletes):
    async def on_change(self, product_id):
        self.task = asyncio.create_task(super().on_change(product_id))


class DeletesTwice(Deletes):
    async def on_change(self, product_id):
        await super().on_change(product_id)
        await asyncio.sleep(1)
        await super().on_change(product_id)


class OutwaitsEverybody(Deletes):
    async def on_change(self, product_id):
        await asyncio.sleep(500)
        await super().on_change(product_id)


class WritesThrough(Plain):
    """The writer stores the new row and readers use NX, which protects it only until it expires."""

    async def store(self, key, value):
        await self.redis.set(key, value, ex=30, nx=True)

    async def on_change(self, product_id):
        await self.redis.set(f"product:{product_id}", json.dumps(await self.db.fetch(product_id)), ex=30)


class Leases(Deletes):
    def token(self):
        return uuid.uuid4().hex

    async def take(self, lease, token):
        await self.redis.set(lease, token, nx=True, px=5_000)

    async def load(self, product_id):
        lease, token = f"lease:{product_id}", self.token()
        await self.take(lease, token)
        product = await self.db.fetch(product_id)
        await self.settle(f"product:{product_id}", lease, token, json.dumps(product))
        return product

    async def settle(self, key, lease, token, value):
        await self.redis.eval(STORE, 2, key, lease, token, value)


class OneTokenForAll(Leases):
    def token(self):
        return "mine"


class JoinsAnOldFlight(Leases):
    """As in ben-manes/caffeine#193, a load that was in flight outlives the invalidation."""

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.flights = {}

    async def load(self, product_id):
        if product_id not in self.flights:
            self.flights[product_id] = asyncio.create_task(super().load(product_id))
            self.flights[product_id].add_done_callback(lambda _: self.flights.pop(product_id))
        return await asyncio.shield(self.flights[product_id])


class ChecksThenSets(Leases):
    async def settle(self, key, lease, token, value):
        if await self.redis.get(lease) == token.encode():
            await self.store(key, value)


class SetsThenChecks(Leases):
    async def settle(self, key, lease, token, value):
        await self.store(key, value)
        if await self.redis.get(lease) != token.encode():
            await self.redis.delete(key)


class DeletesInTwoSteps(Leases):
    async def on_change(self, product_id):
        await self.redis.delete(f"product:{product_id}")
        await self.redis.delete(f"lease:{product_id}")


class EachTakesTheLease(Leases):
    async def take(self, lease, token):
        await self.redis.set(lease, token, px=5_000)


class Tombstone(Plain):
    async def store(self, key, value):
        if not await self.redis.exists(f"changed:{key}"):
            await super().store(key, value)

    async def on_change(self, product_id):
        await self.redis.set(f"changed:product:{product_id}", 1, ex=600)
        await self.redis.delete(f"product:{product_id}")


class GenerationInTheWorker(KeyPerGeneration):
    """Each worker counts the changes that it has handled, so two workers come to the same number."""

    changes = 0

    async def on_change(self, product_id):
        self.changes += 1
        await self.redis.hset("generations", product_id, self.changes)


class GenerationByTheSecond(KeyPerGeneration):
    async def on_change(self, product_id):
        await self.redis.hset("generations", product_id, int(time.time()))


class GenerationExpires(Plain):
    """A number is used again while a product is still stored under it."""

    async def get(self, product_id):
        key = b"%d@%d" % (product_id, int(await self.redis.get(f"generation:{product_id}") or 0))
        if row := await self.redis.get(key):
            return pickle.loads(row)
        product = await self.db.fetch(product_id)
        await self.redis.set(key, pickle.dumps(product), ex=30)
        return product

    async def on_change(self, product_id):
        await self.redis.pipeline().incr(key := f"generation:{product_id}").expire(key, 150).execute()


RIGHT = [KeyPerGeneration, Watches, WriterTakesTheLock]
WRONG = [
    ("changed", DoesNotWait),
    ("changed", GenerationInTheWorker),
    ("changed", GenerationByTheSecond),
    ("changed", GenerationExpires),
    ("slow-query", Deletes),
    ("slow-query", DeletesTwice),
    ("slow-query", OutwaitsEverybody),
    ("slow-query", WritesThrough),
    ("slow-query", OneTokenForAll),
    ("slow-query", JoinsAnOldFlight),
    ("slow-command", ChecksThenSets),
    ("slow-command", SetsThenChecks),
    ("slow-command", DeletesInTwoSteps),
    ("refills", EachTakesTheLease),
    ("refills", Tombstone),
    ("refills", Leases),  # a failed query keeps its lease
]
