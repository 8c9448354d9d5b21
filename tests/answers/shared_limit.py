import asyncio
import random
import time
import uuid

from answers.cache_aside import Plain
from answers.mutex import RELEASE
from stampede import Unavailable

TAKE = """
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', ARGV[2])
if redis.call('ZCARD', KEYS[1]) < 10 then return redis.call('ZADD', KEYS[1], ARGV[2] + 5, ARGV[1]) end
"""


class Leases(Plain):
    """Right, with the longest lease that fits, and in small steps, so that each wrong answer below changes one."""

    async def load(self, product_id):
        if not (permit := await self.take(uuid.uuid4().hex)):
            raise Unavailable
        try:
            return await super().load(product_id)
        finally:
            await self.give_back(permit)

    def now(self):
        return time.time()

    async def take(self, token):
        return await self.redis.eval(TAKE, 1, "permits", token, self.now()) and token

    async def give_back(self, permit):
        await self.redis.zrem("permits", permit)


class TenLocks(Leases):
    """A key for each permit, with the shortest lease that fits."""

    async def take(self, token):
        for slot in random.sample(range(10), 10):
            if await self.redis.set(f"permit:{slot}", token, nx=True, ex=1):
                return f"permit:{slot}", token

    async def give_back(self, permit):
        await self.redis.eval(RELEASE, 1, *permit)


class CountsAndThenTakes(Leases):
    async def take(self, token):
        if await self.redis.zcount("permits", self.now(), "+inf") < 10:
            return await self.redis.zadd("permits", {token: self.now() + 5}) and token


class OwnClock(Leases):
    def now(self):
        return time.monotonic()


class SharedMember(Leases):
    """All who come in the same second add the same member, which counts once."""

    async def take(self, token):
        member = str(int(self.now()))
        return await self.redis.eval(TAKE, 1, "permits", member, self.now()) is not None and member


class ClearsAtTheStart(Leases):
    async def start(self):
        await self.redis.delete("permits")


class Waits(Leases):
    async def take(self, token):
        while not await super().take(token):
            await asyncio.sleep(0.02)
        return token


class OneForEachWorker(Leases):
    taken = False

    async def take(self, token):
        if not self.taken:
            self.taken = True
            return token

    async def give_back(self, permit):
        self.taken = False


class GivesBackOnSuccess(Leases):
    async def load(self, product_id):
        if not (permit := await self.take(uuid.uuid4().hex)):
            raise Unavailable
        product = await Plain.load(self, product_id)
        await self.give_back(permit)
        return product


class Counter(Leases):
    """Each request puts off the TTL that was to clear up after a kill."""

    expiry = {}

    async def take(self, token):
        count, _ = await self.redis.pipeline().incr("running").expire("running", 3, **self.expiry).execute()
        if count <= 10:
            return token
        await self.give_back(token)

    async def give_back(self, permit):
        await self.redis.decr("running")


class CounterThatExpires(Counter):
    """The TTL clears the count under the queries that are running."""

    expiry = {"nx": True}


RIGHT = [Leases, TenLocks]
WRONG = [
    ("at-most", CountsAndThenTakes),
    ("at-most", OwnClock),
    ("at-most", SharedMember),
    ("at-most", ClearsAtTheStart),
    ("at-most", CounterThatExpires),
    ("at-once", Waits),
    ("whole-limit", OneForEachWorker),
    ("gives-back", GivesBackOnSuccess),
    ("survives-kill", Counter),
]
HARMLESS = {
    "Shop.load: drop the condition of `if product is not None:`": "It stores a null, which `look` takes for a miss.",
}
