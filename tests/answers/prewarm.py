import asyncio
import json
from contextlib import suppress

from answers.cache_aside import Plain
from answers.jitter import Jittered
from stampede import DatabaseError


class OneWorkerOneByOne(Plain):
    """It needs no jitter, since warming takes ten seconds and so do the expiries."""

    async def start(self):
        async with self.redis.lock("warming", timeout=60):
            if await self.redis.set("warmed", 1, nx=True, ex=60):
                for product_id in await self.db.ids():
                    with suppress(DatabaseError):
                        await self.load(product_id)


class SharedQueueWithRetries(Jittered):
    async def start(self):
        if await self.redis.set("listing", 1, nx=True, ex=60):
            await self.redis.rpush("to warm", *await self.db.ids())
        else:
            await asyncio.sleep(0.1)
        await asyncio.gather(*(self.drain() for _ in range(5)))

    async def drain(self):
        while product_id := await self.redis.lpop("to warm"):
            try:
                await self.load(int(product_id))
            except DatabaseError:
                await self.redis.rpush("to warm", product_id)


class InBatches(Jittered):
    size = 5

    async def start(self):
        ids = await self.db.ids()
        for first in range(0, len(ids), self.size):
            await asyncio.gather(*map(self.load, ids[first : first + self.size]))


class AllAtOnce(InBatches):
    size = 1000


class InTheBackground(InBatches):
    async def start(self):
        self.warming = asyncio.create_task(super().start())


class Dawdles(Jittered):
    async def start(self):
        for product_id in await self.db.ids():
            await self.load(product_id)
            await asyncio.sleep(0.03)


class PacedByTheClock(Jittered):
    async def start(self):
        async with asyncio.TaskGroup() as loads:
            for product_id in await self.db.ids():
                loads.create_task(self.load(product_id))
                await asyncio.sleep(0.02)


class EqualLifetimes(InBatches):
    def ttl_ms(self, key):
        return 30_000


class WrittenTogetherInWholeSeconds(Jittered):
    async def start(self):
        rows = [await self.db.fetch(product_id) for product_id in await self.db.ids()]
        async with self.redis.pipeline() as pipe:
            for row in rows:
                pipe.set(f"product:{row['id']}", json.dumps(row), ex=30 + row["id"] % 5)
            await pipe.execute()


class OneTryAroundItAll(InBatches):
    async def start(self):
        with suppress(DatabaseError):
            await super().start()


class LockWithNoLease(InBatches):
    async def start(self):
        while not await self.redis.set("warming", 1, nx=True):
            await asyncio.sleep(0.5)
        try:
            await super().start()
        finally:
            await self.redis.delete("warming")


class WaitsForAFlagThatExpires(InBatches):
    async def start(self):
        if await self.redis.set("warmer", 1, nx=True):
            await super().start()
            await self.redis.set("warm", 1, ex=30)
        while not await self.redis.exists("warm"):
            await asyncio.sleep(0.5)


class DropsTheLastBatch(Jittered):
    async def start(self):
        for batch in zip(*[iter(await self.db.ids())] * 5, strict=False):
            await asyncio.gather(*map(self.load, batch), return_exceptions=True)


class GivesUpOnSlowQueries(Jittered):
    """A query that nobody waits for still holds its connection."""

    async def start(self):
        slots = asyncio.Semaphore(5)

        async def warm(product_id):
            async with slots:
                await asyncio.wait_for(self.load(product_id), 0.3)

        await asyncio.gather(*map(warm, await self.db.ids()), return_exceptions=True)


RIGHT = [OneWorkerOneByOne, SharedQueueWithRetries]
WRONG = [
    ("ready", InTheBackground),
    ("ready", Dawdles),
    ("ready", LockWithNoLease),
    ("ready", WaitsForAFlagThatExpires),
    ("ready", DropsTheLastBatch),
    ("gentle", GivesUpOnSlowQueries),
    ("gentle", AllAtOnce),
    ("gentle", PacedByTheClock),
    ("spread", EqualLifetimes),
    ("spread", WrittenTogetherInWholeSeconds),
    ("carries-on", OneTryAroundItAll),
]
HARMLESS = {
    "ProductService.load: drop the condition of `if product is not None:`": (
        "It caches None as well, for no longer than a product."
    ),
    "WarmService.start: drop `print(f'Product {product_id} stays cold: {error}')`": "Only a log line is lost.",
}
