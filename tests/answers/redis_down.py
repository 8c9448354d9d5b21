import asyncio
import copy
import json
import pickle
import time
from contextlib import suppress

from redis import exceptions
from redis.exceptions import RedisError

from answers.cache_aside import Plain
from stampede import Unavailable


class LocalFirst(Plain):
    """No breaker. A copy is good for 2 s and will do for 5.5 s. Products that have one get more room to query."""

    limit, reserved, size = 6, 5, 5_000
    good, usable, patience = 2, 5.5, 0.025

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.local, self.running = {}, 0

    async def get(self, product_id):
        return copy.copy(await self.look(product_id))

    async def look(self, product_id):
        product, kept = self.local.get(product_id, (None, -1e9))
        age = time.monotonic() - kept
        if age < self.good:
            return product
        try:
            product = await self.read(product_id)
        except Unavailable:
            if age < self.usable:
                return product
            raise
        self.keep(product_id, product)
        return product

    def keep(self, product_id, product):
        self.local.pop(product_id, None)
        self.local[product_id] = product, time.monotonic()
        if len(self.local) > self.size:
            del self.local[next(iter(self.local))]

    async def ask(self, command):
        with suppress(RedisError, TimeoutError):
            async with asyncio.timeout(self.patience):
                return await command

    async def read(self, product_id):
        if cached := await self.ask(self.redis.get(f"product:{product_id}")):
            return json.loads(cached)
        product = await self.query(product_id)
        await self.store(f"product:{product_id}", json.dumps(product))
        return product

    async def store(self, key, value):
        await self.ask(self.redis.set(key, value, ex=30))

    async def query(self, product_id):
        if self.running >= self.limit + self.reserved * (product_id in self.local):
            raise Unavailable
        self.running += 1
        try:
            return await self.db.fetch(product_id)
        finally:
            self.running -= 1


SPARE = {}


class HealthCheck:
    """A task pings Redis. Copies are kept in a module's table, with Redis's own expiry. A token bucket limits."""

    def __init__(self, redis, db):
        self.redis, self.db = redis, db
        self.up, self.tokens, self.filled = True, 20, 0

    async def start(self):
        self.watcher = asyncio.create_task(self.watch())

    async def watch(self):
        while True:
            await asyncio.sleep(2)
            for key in [key for key, (_, expires) in SPARE.items() if expires < time.time()]:
                del SPARE[key]
            self.up = await self.send(self.redis.pipeline().ping()) is not None

    async def send(self, pipe):
        try:
            async with asyncio.timeout(0.1):
                return await pipe.execute()
        except (RedisError, TimeoutError):
            self.up = False

    async def get(self, product_id):
        key = b"p%x" % product_id
        product, expires = SPARE.get(key, (None, 0))
        if time.time() < expires:
            return copy.copy(product)
        row, left = self.up and await self.send(self.redis.pipeline().get(key).pttl(key)) or (None, 0)
        if row:
            product = pickle.loads(row)
        else:
            self.take_token()
            product, left = await self.db.fetch(product_id), 30_000
            if self.up:
                await self.send(self.redis.pipeline().set(key, pickle.dumps(product), px=left))
        SPARE[key] = copy.copy(product), time.time() + left / 1000
        return product

    def take_token(self):
        now = time.monotonic()
        self.tokens, self.filled = min(20, self.tokens + 60 * (now - self.filled)), now
        if self.tokens < 1:
            raise Unavailable
        self.tokens -= 1


class StraightToTheDatabase(Plain):
    async def get(self, product_id):
        try:
            return await super().get(product_id)
        except RedisError:
            return await self.db.fetch(product_id)


class CatchesTheBuiltin(LocalFirst):
    async def ask(self, command):
        with suppress(ConnectionError, TimeoutError):
            return await asyncio.wait_for(command, self.patience)


class NoTimeout(LocalFirst):
    patience = None


class GenerousTimeout(LocalFirst):
    patience = 1


class BareWrite(LocalFirst):
    async def store(self, key, value):
        await self.redis.set(key, value, ex=30)


class WriteWithNoTimeout(LocalFirst):
    async def store(self, key, value):
        with suppress(RedisError):
            await self.redis.set(key, value, ex=30)


class NoLimit(LocalFirst):
    limit = 10**9


class RefusesAllTheRest(LocalFirst):
    async def ask(self, command):
        try:
            return await asyncio.wait_for(command, self.patience)
        except (RedisError, TimeoutError):
            raise Unavailable from None


class QueuesInTheWorker(LocalFirst):
    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.slots = asyncio.Semaphore(5)

    async def query(self, product_id):
        async with self.slots:
            return await self.db.fetch(product_id)


class NoneForTooBusy(LocalFirst):
    async def query(self, product_id):
        with suppress(Unavailable):
            return await super().query(product_id)


class ThrowsAwayItsCopies(LocalFirst):
    good, usable, reserved = 5, 5, 0


class HopesForAPlace(LocalFirst):
    """A hot product has 3.5 s in which to win a query against the crowd."""

    reserved = 0


class LongLivedCopies(LocalFirst):
    """Copies are used only while Redis is down, but their 30 s start again at each read from Redis."""

    async def get(self, product_id):
        try:
            product = await asyncio.wait_for(Plain.get(self, product_id), 0.15)
        except (RedisError, TimeoutError):
            product, kept = self.local.get(product_id, (None, -1e9))
            if time.monotonic() - kept < 30:
                return product
            product = await self.query(product_id)
        self.local[product_id] = product, time.monotonic()
        return product


class NeverLooksAgain(HealthCheck):
    async def start(self):
        pass


class ExpectsOnlyBrokenConnections(LocalFirst):
    async def ask(self, command):
        with suppress(exceptions.ConnectionError, TimeoutError):
            return await asyncio.wait_for(command, self.patience)


class TrustsAMiss(LocalFirst):
    """It uses its copies only if the read fails, and a full Redis fails only the writes."""

    async def look(self, product_id):
        with suppress(RedisError, TimeoutError):
            if not await asyncio.wait_for(self.redis.exists(f"product:{product_id}"), self.patience):
                self.local.pop(product_id, None)
        return await super().look(product_id)


class BacksOffWithoutLimit(HealthCheck):
    async def watch(self):
        pause = 1
        while True:
            await asyncio.sleep(pause)
            self.up = await self.send(self.redis.pipeline().ping()) is not None
            pause = 1 if self.up else 2 * pause


class FailedQueriesKeepTheirPlace(LocalFirst):
    async def query(self, product_id):
        if self.running >= self.limit + self.reserved * (product_id in self.local):
            raise Unavailable
        self.running += 1
        product = await self.db.fetch(product_id)
        self.running -= 1
        return product


class OneDictForAll(LocalFirst):
    get = LocalFirst.look


class KeepsEveryCopy(LocalFirst):
    size = 10**9


class SharesWithNoShield(LocalFirst):
    flights = {}

    async def read(self, product_id):
        if product_id not in self.flights:
            self.flights[product_id] = asyncio.create_task(super().read(product_id))
            self.flights[product_id].add_done_callback(lambda _: self.flights.pop(product_id))
        return await self.flights[product_id]


class KeepsAllInAnOutage(LocalFirst):
    down = False

    async def store(self, key, value):
        self.down = not await self.ask(self.redis.set(key, value, ex=30))

    def keep(self, product_id, product):
        self.size = len(self.local) + 1 if self.down else LocalFirst.size
        super().keep(product_id, product)


RIGHT = [LocalFirst, HealthCheck]
WRONG = [
    ("cancel-safe", SharesWithNoShield),
    ("heals", FailedQueriesKeepTheirPlace),
    ("refused", StraightToTheDatabase),
    ("refused", CatchesTheBuiltin),
    ("hung", NoTimeout),
    ("hung", GenerousTimeout),
    ("errors", ExpectsOnlyBrokenConnections),
    ("errors", TrustsAMiss),
    ("mid-request", BareWrite),
    ("mid-request", WriteWithNoTimeout),
    ("short-queue", NoLimit),
    ("short-queue", RefusesAllTheRest),
    ("short-queue", QueuesInTheWorker),
    ("short-queue", NoneForTooBusy),
    ("hot-first", ThrowsAwayItsCopies),
    ("hot-first", HopesForAPlace),
    ("still-fresh", LongLivedCopies),
    ("resumes", NeverLooksAgain),
    ("resumes", BacksOffWithoutLimit),
    ("own-copy", OneDictForAll),
    ("no-growth", KeepsEveryCopy),
    ("no-growth", KeepsAllInAnOutage),
]

HARMLESS = {
    "ProductService.ask: drop `if self.failures >= 3:`": (
        "A weaker breaker: more requests wait out the timeout, which the limit on latency allows."
    ),
    "ProductService.ask: drop `if time.monotonic() < self.probe_at:`": (
        "A weaker breaker: more requests wait out the timeout, which the limit on latency allows."
    ),
    "ProductService.ask: drop `self.probe_at = time.monotonic() + 1`": (
        "A weaker breaker: more requests wait out the timeout, which the limit on latency allows."
    ),
    "ProductService.get: drop part 2 of `self.failures or not self.stored`": (
        "Under a full Redis, shared flights still serve the hot products, with queries that no promise counts."
    ),
    "ProductService.get: drop part 2 of `time.time() < expires and (self.failures or not self.stored)`": (
        "A spare also answers after a flush, and is still within its 30 s."
    ),
    "ProductService.keep: drop `self.copies.move_to_end(product_id)`": (
        "Spares go in the order of their first use. A hot one that is pushed out costs a read or a query."
    ),
}
