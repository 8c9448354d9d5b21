import asyncio
import time

from answers.cache_aside import Plain
from stampede import DatabaseError, Unavailable


class Bucket(Plain):
    rate, burst = 90, 10

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.tokens, self.filled = self.burst, time.monotonic()

    def admit(self):
        now = time.monotonic()
        self.tokens, self.filled = min(self.burst, self.tokens + (now - self.filled) * self.rate), now
        if self.tokens < 1:
            raise Unavailable
        self.tokens -= 1

    async def load(self, product_id):
        self.admit()
        return await super().load(product_id)


class SharedFlights(Plain):
    """The limit is the size of a singleflight table, so a request may always join a load that is running."""

    flights = {}

    async def load(self, product_id):
        if product_id not in self.flights:
            if len(self.flights) >= 20:
                raise Unavailable
            self.flights[product_id] = asyncio.create_task(super().load(product_id))
            self.flights[product_id].add_done_callback(lambda _: self.flights.pop(product_id))
        return await asyncio.shield(self.flights[product_id])


class Slots(Plain):
    limit = 5

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.slots = asyncio.Semaphore(self.limit)

    async def load(self, product_id):
        if self.slots.locked():
            raise Unavailable
        async with self.slots:
            return await super().load(product_id)


class Windows(Plain):
    """One count for all workers, which starts again every quarter of a second."""

    async def load(self, product_id):
        key = f"window:{int(4 * time.time())}"
        if (count := await self.redis.incr(key)) == 1:
            await self.redis.expire(key, 1)
        if count > 90:
            raise Unavailable
        return await super().load(product_id)


class QueuesInTheWorker(Slots):
    async def load(self, product_id):
        async with self.slots:
            return await Plain.load(self, product_id)


class RefusesAfterAWait(QueuesInTheWorker):
    async def load(self, product_id):
        try:
            async with asyncio.timeout(0.5):
                return await super().load(product_id)
        except TimeoutError:
            raise Unavailable from None


class RefusesWithNone(Slots):
    async def load(self, product_id):
        return None if self.slots.locked() else await super().load(product_id)


class LimitsHitsToo(Bucket):
    async def get(self, product_id):
        self.admit()
        return await super().get(product_id)


class TooTight(Slots):
    limit = 2


class NoFinally(Slots):
    async def load(self, product_id):
        if self.slots.locked():
            raise Unavailable
        await self.slots.acquire()
        product = await Plain.load(self, product_id)
        self.slots.release()
        return product


class ExceptForFinally(Slots):
    async def load(self, product_id):
        if self.slots.locked():
            raise Unavailable
        await self.slots.acquire()
        try:
            product = await Plain.load(self, product_id)
        except Exception:
            self.slots.release()
            raise
        self.slots.release()
        return product


class SavesUpTokens(Bucket):
    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.burst = 60 * self.rate


class GivesBackTwice(Slots):
    async def load(self, product_id):
        try:
            return await super().load(product_id)
        except DatabaseError:
            self.slots.release()
            raise


class GivesBackAfterTheStore(Slots):
    """Whatever ends the query frees the place, but an error from Redis does not."""

    async def load(self, product_id):
        if self.slots.locked():
            raise Unavailable
        await self.slots.acquire()
        try:
            product = await Plain.load(self, product_id)
        except (DatabaseError, asyncio.CancelledError):
            self.slots.release()
            raise
        self.slots.release()
        return product


class CountsInRedis(Plain):
    """A dead worker never takes its queries off the count."""

    async def load(self, product_id):
        try:
            if await self.redis.incr("running") > 20:
                raise Unavailable
            return await super().load(product_id)
        finally:
            await self.redis.decr("running")


RIGHT = [Bucket, SharedFlights, Windows]
WRONG = [
    ("at-once", QueuesInTheWorker),
    ("at-once", RefusesAfterAWait),
    ("at-once", RefusesWithNone),
    ("at-once", SavesUpTokens),
    ("at-once", GivesBackTwice),
    ("recovers", LimitsHitsToo),
    ("ordinary-day", TooTight),
    ("no-leak", NoFinally),
    ("no-leak", ExceptForFinally),
    ("no-leak", GivesBackAfterTheStore),
    ("no-leak", CountsInRedis),
]
HARMLESS = {
    "CacheAside.get: drop the condition of `if product is not None:`": (
        "It stores null for an unknown id, which is read back as None and expires in 30 s like any value."
    ),
}
