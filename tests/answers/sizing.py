import asyncio
import json
import threading
import time
from contextlib import suppress

from redis.exceptions import LockError, OutOfMemoryError, RedisError

from answers import mutex
from stampede import Unavailable


class Sized:
    """Right, with redis-py's lock, the shortest lease and the most queries that will do."""

    lease, limit, running, full = 2.2, 4, 0, OutOfMemoryError

    def __init__(self, redis, db):
        self.redis, self.db = redis, db

    async def get(self, product_id):
        lock = self.redis.lock(f"l{product_id}", timeout=self.lease, thread_local=False)
        while (product := await self.look(product_id)) is None:
            try:
                if await lock.acquire(blocking=False):
                    break
            except self.full:
                return await self.fetch(product_id)
            await asyncio.sleep(0.02)
        else:
            return product
        try:
            return await self.look(product_id) or await self.load(product_id)
        finally:
            with suppress(LockError):
                await lock.release()

    async def look(self, product_id):
        return (cached := await self.redis.get(f"p{product_id}")) and self.decode(product_id, cached.decode())

    async def load(self, product_id):
        if product := await self.fetch(product_id):
            await self.store(product)
        return product

    async def store(self, product):
        with suppress(self.full):
            await self.redis.set(f"p{product['id']}", self.encode(product), ex=30)

    async def fetch(self, product_id):
        if self.running == self.limit:
            raise Unavailable
        self.running += 1
        try:
            return await self.db.fetch(product_id)
        finally:
            self.running -= 1

    def encode(self, product):
        return "{name}|{price}|{version}".format(**product)

    def decode(self, product_id, text):
        name, price, version = text.split("|")
        return {"id": product_id, "name": name, "price": int(price), "version": int(version)}


class OnThreads(Sized):
    """Blocking, with the longest lease and the fewest queries that will do."""

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.permits = threading.Semaphore(2)

    def get(self, product_id):
        lock = self.redis.lock(f"l{product_id}", timeout=5)
        try:
            while not (cached := self.redis.get(f"p{product_id}")) and not lock.acquire(blocking=False):
                time.sleep(0.05)
            cached = cached or self.redis.get(f"p{product_id}")
            return self.decode(product_id, cached.decode()) if cached else self.load(product_id)
        except OutOfMemoryError:
            return self.load(product_id)
        finally:
            with suppress(RedisError):
                lock.release()

    def load(self, product_id):
        if not self.permits.acquire(blocking=False):
            raise Unavailable
        try:
            product = self.db.fetch(product_id)
        finally:
            self.permits.release()
        with suppress(OutOfMemoryError):
            product and self.redis.set(f"p{product_id}", self.encode(product), ex=30)
        return product


class LeaseOfTheP99(Sized):
    lease = 1


class NoLock(Sized):
    async def get(self, product_id):
        return await self.look(product_id) or await self.load(product_id)


class AsManyAsTheCourseHas(Sized):
    limit = 8


class OneForEachCore(Sized):
    limit = 1


class WholeJson(Sized):
    def encode(self, product):
        return json.dumps(product)

    def decode(self, product_id, text):
        return json.loads(text)


class NeverFull(Sized):
    full = ()


class OnlyTheLockMayFail(Sized):
    async def store(self, product):
        await self.redis.set(f"p{product['id']}", self.encode(product), ex=30)


class OnlyTheProductMayFail(NeverFull):
    async def store(self, product):
        with suppress(OutOfMemoryError):
            await super().store(product)


class NoLimitWhenFull(OnlyTheProductMayFail):
    async def get(self, product_id):
        try:
            return await super().get(product_id)
        except OutOfMemoryError:
            return await self.db.fetch(product_id)


RIGHT = [Sized, OnThreads]
WRONG = [
    ("one-query", mutex.NoSecondLook),
    ("calm-waiters", mutex.Spins),
    ("lets-go", mutex.NoReleaseOnError),
    ("lease", LeaseOfTheP99),
    ("lease", NoLock),
    ("quick", AsManyAsTheCourseHas),
    ("quick", NoLimitWhenFull),
    ("busy", OneForEachCore),
    ("fits", WholeJson),
    ("full", NeverFull),
    ("full", OnlyTheLockMayFail),
    ("full", OnlyTheProductMayFail),
]
