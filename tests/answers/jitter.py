import json
import pickle
import random
import time
import zlib

from answers.cache_aside import Plain


class Jittered(Plain):
    def ttl_ms(self, key):
        return random.randint(30_000, 35_000)

    async def store(self, key, value):
        await self.redis.set(key, value, px=self.ttl_ms(key))


class FromTheKey(Jittered):
    def ttl_ms(self, key):
        return 30_000 + zlib.crc32(key.encode()) % 5_000


turns = [0]


class DeadlinesInTurn(Plain):
    """No chance at all: a module-level counter deals out the deadlines."""

    async def get(self, product_id):
        key = b"p%d" % product_id
        if (row := await self.redis.get(key)) is not None:
            return pickle.loads(row)
        product = await self.db.fetch(product_id)
        turns[0] += 1
        deadline = time.time() + 30 + turns[0] * 0.618034 % 1 * 5
        await self.redis.set(key, pickle.dumps(product), pxat=int(deadline * 1000))
        return product


class WholeSeconds(Jittered):
    def ttl_ms(self, key):
        return 1000 * (30 + random.randrange(5))


class HalfSeconds(Jittered):
    def ttl_ms(self, key):
        return random.randrange(30_000, 35_001, 500)


class DrawnOnce(Jittered):
    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.ttl = random.randint(30_000, 35_000)

    def ttl_ms(self, key):
        return self.ttl


class EitherWay(Jittered):
    def ttl_ms(self, key):
        return 30_000 + random.randint(-2_500, 2_500)


class ALittleLong(Jittered):
    def ttl_ms(self, key):
        return random.randint(30_000, 35_500)


class OnlyTheFirstTime(Plain):
    async def load(self, product_id):
        product = await self.db.fetch(product_id)
        extra = random.randrange(5_000) if await self.redis.sadd("seen", product_id) else 0
        await self.redis.set(f"product:{product_id}", json.dumps(product), px=30_000 + extra)
        return product


class JitterInASecondCommand(Jittered):
    async def store(self, key, value):
        await self.redis.set(key, value)
        await self.redis.pexpire(key, self.ttl_ms(key))


class AddsToTheLastTtl(Jittered):
    ttls = {}

    def ttl_ms(self, key):
        self.ttls[key] = self.ttls.get(key, 30_000) + random.randrange(5_000)
        return self.ttls[key]


RIGHT = [FromTheKey, DeadlinesInTurn]
WRONG = [
    ("fresh", JitterInASecondCommand),
    ("in-range", AddsToTheLastTtl),
    ("in-range", EitherWay),
    ("in-range", ALittleLong),
    ("spread", WholeSeconds),
    ("spread", HalfSeconds),
    ("spread", DrawnOnce),
    ("spread-again", OnlyTheFirstTime),
]
HARMLESS = {
    "ProductService.load: drop the condition of `if product is not None:`": (
        "It caches None as well, for no longer than a product."
    ),
}
