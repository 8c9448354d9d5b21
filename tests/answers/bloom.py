import asyncio
import json
import time
import uuid
import zlib

from answers.cache_aside import Plain
from answers.null_cache import ListsTheCatalogue

ADD_IF_THERE = """
if redis.call('EXISTS', KEYS[1]) == 1 then
    for _, place in ipairs(ARGV) do redis.call('SETBIT', KEYS[1], place, 1) end
else
    redis.call('DEL', KEYS[2])
end
"""
STORE_IF_CURRENT = "if redis.call('SREM', KEYS[2], ARGV[1]) == 1 then redis.call('SET', KEYS[1], ARGV[2], 'NX') end"


class WholeOrNothing(Plain):
    """The key exists only when it is complete. Only start() builds it, unless a change or a flush intervenes."""

    bits, hashes = 16_000, 3

    def places(self, product_id):
        mixed = (product_id * 0x9E3779B97F4A7C15 % 2**89) ** 3
        return [(mixed >> 32 * (n + 1)) % self.bits for n in range(self.hashes)]

    async def bitmap(self):
        bitmap = bytearray(self.bits // 8)
        for product_id in await self.db.ids():
            for place in self.places(product_id):
                bitmap[place // 8] |= 128 >> place % 8
        return bytes(bitmap)

    async def start(self):
        await self.redis.sadd("builds", build := uuid.uuid4().hex)
        await self.redis.eval(STORE_IF_CURRENT, 2, "known", "builds", build, await self.bitmap())

    async def may_exist(self, product_id):
        bitmap = await self.redis.get("known")
        return not bitmap or all(
            bitmap[p // 8 : p // 8 + 1] and bitmap[p // 8] & 128 >> p % 8 for p in self.places(product_id)
        )

    async def get(self, product_id):
        return await super().get(product_id) if await self.may_exist(product_id) else None

    async def on_change(self, product_id):
        await self.redis.eval(ADD_IF_THERE, 2, "known", "builds", *self.places(product_id))


fingerprints = set()


class InEachWorker(Plain):
    """Nothing in Redis: a module-level table, and news of products over pub/sub."""

    async def start(self):
        self.news = self.redis.pubsub(ignore_subscribe_messages=True)
        await self.news.subscribe("created")
        await self.news.get_message(timeout=None)  # until Redis confirms, a new product may be missed
        self.listener = asyncio.create_task(self.listen())
        fingerprints.update(zlib.crc32(b"%d" % product_id) for product_id in await self.db.ids())

    async def listen(self):
        async for message in self.news.listen():
            fingerprints.add(zlib.crc32(message["data"]))

    async def load(self, product_id):
        return await super().load(product_id) if zlib.crc32(b"%d" % product_id) in fingerprints else None

    async def on_change(self, product_id):
        await self.redis.publish("created", product_id)


class NullsBehindIt(WholeOrNothing):
    async def load(self, product_id):
        if (product := await super().load(product_id)) is None:
            await self.redis.set(f"product:{product_id}", "null", ex=300)
        return product

    async def on_change(self, product_id):
        await super().on_change(product_id)
        await self.redis.delete(f"product:{product_id}")


class TooSmall(WholeOrNothing):
    bits = 6_000


class ListsEverySecond(Plain):
    listed = 0

    async def load(self, product_id):
        if time.time() > self.listed + 1:
            self.ids, self.listed = set(await self.db.ids()), time.time()
        return await super().load(product_id) if product_id in self.ids else None


class RangeTest(WholeOrNothing):
    async def start(self):
        self.ids = await self.db.ids()

    async def may_exist(self, product_id):
        return self.ids[0] <= product_id <= self.ids[-1]


class DroppedByAChange(WholeOrNothing):
    """It never refuses a product, because after the first change it refuses nothing."""

    async def on_change(self, product_id):
        await self.redis.delete("known")


class SetOfIds(Plain):
    async def start(self):
        await self.redis.sadd("ids", *await self.db.ids())

    async def load(self, product_id):
        return await super().load(product_id) if await self.redis.sismember("ids", product_id) else None


class SaltedHash(WholeOrNothing):
    def places(self, product_id):
        return [hash(f"{n}:{product_id}") % self.bits for n in range(self.hashes)]


class SaltedHashMerged(SaltedHash):
    """Each worker adds the catalogue under its own hash, which hides the fault until a product is created."""

    async def start(self):
        bitmap = await self.bitmap()
        await self.redis.pipeline().set("mine", bitmap).bitop("OR", "known", "known", "mine").delete("mine").execute()


class TellsNoOtherWorker(InEachWorker):
    async def on_change(self, product_id):
        fingerprints.add(zlib.crc32(b"%d" % product_id))


class CachesTheNewProductOnly(InEachWorker):
    async def on_change(self, product_id):
        await self.store(f"product:{product_id}", json.dumps(await self.db.fetch(product_id)))


class NewIdsOnlyInRedis(InEachWorker):
    async def load(self, product_id):
        if await self.redis.sismember("new", product_id):
            return await Plain.load(self, product_id)
        return await super().load(product_id)

    async def on_change(self, product_id):
        await self.redis.sadd("new", product_id)


class TrustsAnEmptyFilter(WholeOrNothing):
    async def may_exist(self, product_id):
        return all([await self.redis.getbit("known", place) for place in self.places(product_id)])


class RecreatedByAChange(WholeOrNothing):
    async def on_change(self, product_id):
        for place in self.places(product_id):
            await self.redis.setbit("known", place, 1)


class LooksThenReads(TrustsAnEmptyFilter):
    async def may_exist(self, product_id):
        return not await self.redis.exists("known") or await super().may_exist(product_id)


class LooksThenAdds(RecreatedByAChange):
    async def on_change(self, product_id):
        if await self.redis.exists("known"):
            await super().on_change(product_id)


class FirstBuildWins(WholeOrNothing):
    async def start(self):
        await self.redis.set("known", await self.bitmap(), nx=True)


class LastBuildWins(WholeOrNothing):
    async def start(self):
        await self.redis.set("known", await self.bitmap())


class DeletedForGood(InEachWorker):
    deleted = set()

    async def load(self, product_id):
        if product_id in self.deleted:
            return None
        if (product := await super().load(product_id)) is None and zlib.crc32(b"%d" % product_id) in fingerprints:
            self.deleted.add(product_id)
        return product


class DroppedByADeletion(WholeOrNothing):
    async def on_change(self, product_id):
        await super().on_change(product_id)
        if await self.db.fetch(product_id) is None:
            await self.redis.delete("known")


class RebuildMissesANewProduct(FirstBuildWins):
    async def may_exist(self, product_id):
        if not await self.redis.exists("known"):
            await self.start()
        return await super().may_exist(product_id)


class ClearsADeletedProduct(WholeOrNothing):
    async def on_change(self, product_id):
        if await self.db.fetch(product_id):
            await super().on_change(product_id)
        elif await self.redis.exists("known"):
            for place in self.places(product_id):
                await self.redis.setbit("known", place, 0)


class EveryRequestRebuilds(WholeOrNothing):
    async def may_exist(self, product_id):
        if not await self.redis.exists("known"):
            await self.start()
        return await super().may_exist(product_id)


RIGHT = [WholeOrNothing, InEachWorker, NullsBehindIt]
WRONG = [
    ("every-product", ClearsADeletedProduct),
    ("filters", EveryRequestRebuilds),
    ("filters", TooSmall),
    ("filters", ListsTheCatalogue),
    ("filters", ListsEverySecond),
    ("filters", RangeTest),
    ("filters", DroppedByAChange),
    ("filters", DroppedByADeletion),
    ("small", SetOfIds),
    ("every-product", SaltedHash),
    ("new-products", SaltedHashMerged),
    ("new-products", TellsNoOtherWorker),
    ("new-products", CachesTheNewProductOnly),
    ("new-products", DeletedForGood),
    ("lost-filter", TrustsAnEmptyFilter),
    ("lost-filter", RecreatedByAChange),
    ("lost-filter", NewIdsOnlyInRedis),
    ("any-moment", LooksThenReads),
    ("any-moment", LooksThenAdds),
    ("any-moment", RebuildMissesANewProduct),
    ("any-moment", FirstBuildWins),
    ("any-moment", LastBuildWins),
]
HARMLESS = {
    "ProductService.build: drop ex of `self.redis.set(draft, b'', ex=60)`": (
        "Only a build that dies leaves its draft behind, and that is one empty key."
    ),
    "ProductService.build: split `await self.redis.set(draft, b'', ex=60)`": (
        "Only a build that dies between the two leaves its draft behind, and that is one empty key."
    ),
    "ProductService.may_exist: drop `if not ready and (self.rebuilding is None or self.rebuilding.done()):`": (
        "A lost filter lets every id through until a restart. The lab allows that, and refuses no product."
    ),
    "ProductService.may_exist: drop `self.rebuilding = asyncio.create_task(self.build())`": (
        "A lost filter lets every id through until a restart. The lab allows that, and refuses no product."
    ),
    "ProductService.may_exist: drop part 2 of `self.rebuilding is None or self.rebuilding.done()`": (
        "A worker rebuilds a lost filter only once, and the lab asks for no rebuild at all."
    ),
    "ProductService.start: drop `await self.build()`": "The first miss builds the filter, and only a few ids get by.",
}
