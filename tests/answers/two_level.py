import asyncio
import copy
import itertools
import json
import pickle
import time
from collections import OrderedDict
from contextlib import suppress

from redis.exceptions import RedisError

from answers.cache_aside import Plain


class PubSub(Plain):
    """An LRU in front of cache-aside. The wrong answers each change one thing in it."""

    ttl, size = 3, 1_000

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.local, self.heard = OrderedDict(), 0

    async def start(self):
        self.listener = asyncio.create_task(self.keep_listening())

    async def keep_listening(self):
        while True:
            try:
                await self.listen()
            except RedisError:
                await asyncio.sleep(1)

    async def listen(self):
        async with self.redis.pubsub(ignore_subscribe_messages=True) as channel:
            await channel.subscribe("changed")
            async for message in channel.listen():
                self.forget(self.decode(message["data"]))

    def decode(self, data):
        return int(data)

    def forget(self, product_id):
        self.heard += 1
        self.local.pop(product_id, None)

    async def get(self, product_id):
        product, expires = self.local.get(product_id, (None, 0))
        if time.monotonic() < expires:
            self.local.move_to_end(product_id)
        else:
            product = await self.refill(product_id)
        return self.hand_out(product)

    def hand_out(self, product):
        return product and dict(product)

    async def refill(self, product_id):
        heard = self.heard
        product = await Plain.get(self, product_id)
        if heard == self.heard:
            self.keep(product_id, product)
        return product

    def keep(self, product_id, product):
        self.local[product_id] = product, time.monotonic() + self.ttl
        self.local.move_to_end(product_id)
        if len(self.local) > self.size:
            self.local.popitem(last=False)

    async def on_change(self, product_id):
        await self.redis.delete(f"product:{product_id}")
        await self.redis.publish("changed", product_id)


TASKS = {}


class TasksAndAStream:
    """The local cache is a module's table of tasks, emptied every 4 s or when full. Changes come on a stream."""

    def __init__(self, redis, db):
        self.redis, self.db = redis, db

    async def start(self):
        self.jobs = [asyncio.create_task(job) for job in (self.follow(), self.sweep())]

    async def sweep(self):
        while True:
            await asyncio.sleep(4)
            TASKS.clear()

    async def follow(self):
        last = "0"
        while True:
            try:
                for _, entries in await self.redis.xread({"log": last}, block=0):
                    last = entries[-1][0]
                    for _, fields in entries:
                        TASKS.pop(int(fields[b"id"]), None)
            except RedisError:
                await asyncio.sleep(0.2)

    async def get(self, product_id):
        if product_id not in TASKS:
            if len(TASKS) >= 500:
                TASKS.clear()
            TASKS[product_id] = asyncio.create_task(self.read(product_id))
        try:
            return copy.copy(await asyncio.shield(TASKS[product_id]))
        except Exception:
            TASKS.pop(product_id, None)
            raise

    async def read(self, product_id):
        if row := await self.redis.get(b"%x" % product_id):
            return pickle.loads(row)
        product = await self.db.fetch(product_id)
        await self.redis.set(b"%x" % product_id, pickle.dumps(product), px=28_000)
        return product

    async def on_change(self, product_id):
        await self.redis.pipeline().unlink(b"%x" % product_id).xadd("log", {"id": product_id}).execute()


class PollsACounter(PubSub):
    """No messages: each worker reads one counter 15 times a second, and drops everything when it moves."""

    ttl = 5

    async def listen(self):
        seen = None
        while True:
            if (count := await self.redis.get("changes")) != seen:
                seen = count
                self.heard += 1
                self.local.clear()
            await asyncio.sleep(1 / 15)

    async def on_change(self, product_id):
        script = "redis.call('DEL', KEYS[1]) redis.call('INCR', KEYS[2])"
        await self.redis.eval(script, 2, f"product:{product_id}", "changes")


class TtlsAddUp(PubSub):
    ttl = 20


class KeepsOnlyWhatItLoaded(PubSub):
    async def refill(self, product_id):
        if cached := await self.redis.get(f"product:{product_id}"):
            return json.loads(cached)
        return await super().refill(product_id)


class BlinkOfATtl(PubSub):
    ttl = 0.08


class Unbounded(PubSub):
    ttl, size = 0.5, 10**9


class FullForGood(PubSub):
    def keep(self, product_id, product):
        if len(self.local) < self.size or product_id in self.local:
            super().keep(product_id, product)


class TellsNobody(PubSub):
    ttl = 0.5

    async def on_change(self, product_id):
        await self.redis.delete(f"product:{product_id}")
        self.forget(product_id)


class BytesForAnId(PubSub):
    def decode(self, data):
        return data


class PublishesFirst(PubSub):
    """ZiggyCreatures/FusionCache#613: a read during the invalidation refills the local cache from Redis."""

    async def on_change(self, product_id):
        await self.redis.publish("changed", product_id)
        await self.redis.delete(f"product:{product_id}")


class WaitsOutTheTtl(PubSub):
    async def on_change(self, product_id):
        await self.redis.delete(f"product:{product_id}")
        await asyncio.sleep(self.ttl)


class KeepsALateReply(PubSub):
    async def refill(self, product_id):
        product = await Plain.get(self, product_id)
        self.keep(product_id, product)
        return product


class ListenerDies(PubSub):
    ttl = 1

    async def keep_listening(self):
        await self.listen()


class TrustsTheConnection(PubSub):
    """It empties the local cache when the connection breaks, but one that hangs does not break."""

    ttl = 6

    async def listen(self):
        try:
            await super().listen()
        finally:
            self.local.clear()


class OneDictForAll(PubSub):
    def hand_out(self, product):
        return product


class SkipsRepeatedMessages(PubSub):
    """To spare the listeners, an id is published at most once a second."""

    published = None

    async def on_change(self, product_id):
        await self.redis.delete(f"product:{product_id}")
        if self.published != (now := (product_id, int(time.time()))):
            self.published = now
            await self.redis.publish("changed", product_id)


class PublishesOnlyWhatItDeleted(PubSub):
    """A local copy can outlive the key in Redis. This class keeps no None, since that would expose the bug sooner."""

    def keep(self, product_id, product):
        if product:
            super().keep(product_id, product)

    async def on_change(self, product_id):
        if await self.redis.delete(f"product:{product_id}"):
            await self.redis.publish("changed", product_id)


class ReconnectsOnce(PubSub):
    async def keep_listening(self):
        with suppress(RedisError):
            await self.listen()
        await asyncio.sleep(1.5)
        await self.listen()


class BacksOffWithoutLimit(PubSub):
    async def keep_listening(self):
        for attempt in itertools.count():
            with suppress(RedisError):
                await self.listen()
            await asyncio.sleep(0.05 * 1.3**attempt)


class DistrustsItsCopiesForGood(PubSub):
    async def listen(self):
        try:
            await super().listen()
        finally:
            self.ttl = 0


class TtlsJustAddUp(PubSub):
    ttl = 4

    async def store(self, key, value):
        await self.redis.set(key, value, ex=34)


class NeedsRedisToStart(PubSub):
    async def keep_listening(self):
        await self.redis.ping()
        await super().keep_listening()


RIGHT = [PubSub, TasksAndAStream, PollsACounter]
WRONG = [
    ("fresh", TtlsJustAddUp),
    ("cut-off", NeedsRedisToStart),
    ("fresh", TtlsAddUp),
    ("local", KeepsOnlyWhatItLoaded),
    ("local", BlinkOfATtl),
    ("local", DistrustsItsCopiesForGood),
    ("bounded", Unbounded),
    ("bounded", FullForGood),
    ("told", TellsNobody),
    ("told", BytesForAnId),
    ("told", PublishesFirst),
    ("told", WaitsOutTheTtl),
    ("told", SkipsRepeatedMessages),
    ("told", PublishesOnlyWhatItDeleted),
    ("late-reply", KeepsALateReply),
    ("cut-off", ListenerDies),
    ("cut-off", TrustsTheConnection),
    ("cut-off", ReconnectsOnce),
    ("cut-off", BacksOffWithoutLimit),
    ("own-copy", OneDictForAll),
]

HARMLESS = {
    "TwoLevel.get: drop `self.local.move_to_end(product_id)`": (
        "The oldest entry goes in place of the least used, which costs a hot product one more read."
    ),
    "TwoLevel.keep: drop `self.local.move_to_end(product_id)`": (
        "The oldest entry goes in place of the least used, which costs a hot product one more read."
    ),
    "TwoLevel.listen: drop `self.local.clear()`": (
        "The 3 s TTL ends a copy whose message was lost, within the 5 s allowed."
    ),
    "TwoLevel.listen: flip `if message['type'] == 'subscribe':`": (
        "Each message empties the local cache, which costs reads, and the 3 s TTL covers lost messages."
    ),
    "TwoLevel.read: drop the condition of `if product is not None:`": (
        "Redis remembers absence too, until on_change or the TTL ends it."
    ),
}
