import asyncio
import json
import math
import random
import struct
import time

from answers.cache_aside import Plain


class Packed(Plain):
    """A binary header, a jittered TTL, and a refresh in the background."""

    beta = 1.2
    tasks = set()

    async def get(self, product_id):
        raw = await self.redis.get(product_id)
        if raw is None:
            return await self.load(product_id)
        expiry, delta = struct.unpack_from("dd", raw)
        if self.early(expiry - time.time(), delta):
            self.tasks.add(task := asyncio.create_task(self.refresh(product_id)))
            task.add_done_callback(self.tasks.discard)
        return json.loads(raw[16:])

    def early(self, left, delta):
        return random.random() < math.exp(-left / (delta * self.beta))

    async def refresh(self, product_id):
        await self.load(product_id)

    async def load(self, product_id):
        began = time.perf_counter()
        product = await self.db.fetch(product_id)
        ttl = random.randint(30_000, 34_000)
        header = struct.pack("dd", time.time() + ttl / 1000, time.perf_counter() - began)
        await self.redis.set(product_id, header + json.dumps(product).encode(), px=ttl)
        return product


class OnePerWorker(Plain):
    """No dice: each worker refreshes once in the last 4 s, which makes at most four queries."""

    busy = set()

    async def get(self, product_id):
        if raw := await self.redis.get(f"x:{product_id}"):
            product, stored = json.loads(raw)
            if time.time() < stored + 26 or product_id in self.busy:
                return product
        self.busy.add(product_id)
        try:
            product = await self.db.fetch(product_id)
            await self.redis.set(f"x:{product_id}", json.dumps([product, time.time()]), ex=30)
        finally:
            self.busy.discard(product_id)
        return product


class WrongSign(Packed):
    def early(self, left, delta):
        return delta * math.log(1 - random.random()) >= left


class FixedDelta(Packed):
    def early(self, left, delta):
        return super().early(left, 0.05)


class FarTooEager(Packed):
    beta = 10


class DeltaInMilliseconds(Packed):
    def early(self, left, delta):
        return super().early(left, delta * 1000)


class WithALock(Packed):
    async def refresh(self, product_id):
        if await self.redis.set(f"lock:{product_id}", 1, nx=True, ex=3):
            await self.load(product_id)


class WithSingleflight(Packed):
    flights = {}

    async def load(self, product_id):
        if product_id not in self.flights:
            self.flights[product_id] = asyncio.create_task(super().load(product_id))
            self.flights[product_id].add_done_callback(lambda _: self.flights.pop(product_id))
        return await asyncio.shield(self.flights[product_id])


class DeltaInTheWorker(Packed):
    """A new process knows nothing of the query's time until it has made one."""

    delta = 0.001

    def early(self, left, delta):
        return super().early(left, self.delta)

    async def load(self, product_id):
        began = time.perf_counter()
        product = await super().load(product_id)
        self.delta = time.perf_counter() - began
        return product


class RefreshForgetsDelta(Packed):
    """Only a miss times its query, so the second lifetime ends in a stampede."""

    async def refresh(self, product_id):
        body = json.dumps(await self.db.fetch(product_id)).encode()
        await self.redis.set(product_id, struct.pack("dd", time.time() + 30, 0.001) + body, ex=30)


class NoTimeToLive(OnePerWorker):
    """The time inside the value keeps the answers fresh, but nothing removes the key."""

    async def get(self, product_id):
        product = await super().get(product_id)
        await self.redis.persist(f"x:{product_id}")
        return product


RIGHT = [Packed, OnePerWorker]
WRONG = [
    ("cached", DeltaInMilliseconds),
    ("no-lock", WithALock),
    ("no-lock", WithSingleflight),
    ("ahead", WrongSign),
    ("slow-query", FixedDelta),
    ("slow-query", FarTooEager),
    ("slow-query", DeltaInTheWorker),
    ("slow-query", RefreshForgetsDelta),
    ("no-growth", NoTimeToLive),
]
HARMLESS = {
    "XFetch.get: drop `with suppress(DatabaseError):`": (
        "A request whose own query fails gets the error, as in cache-aside. No promise asks for more."
    ),
    "XFetch.load: drop the condition of `if product is not None:`": (
        "It stores null for an unknown id, which is read back as None and expires in 30 s like any value."
    ),
}
