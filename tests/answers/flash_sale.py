import asyncio
import copy
import json
import pickle
import random
import time
import uuid
from collections import Counter
from contextlib import suppress

from redis.exceptions import LockError, RedisError

from stampede import DatabaseError, Unavailable

COPIES = {}


class Replica:
    """Each worker warms its own copy of the whole catalogue, in a global. Redis only carries the changes.

    That gets through the sale. But once the warm copies have expired, every worker makes a query of its own.
    """

    ttl = (28, 34)

    def __init__(self, redis, db):
        self.redis, self.db = redis, db
        self.flights, self.changes, self.turns = {}, Counter(), asyncio.Semaphore(6)

    async def start(self):
        self.inbox = self.redis.pubsub(ignore_subscribe_messages=True)
        await self.inbox.subscribe("news")
        self.listener = asyncio.create_task(self.listen())
        self.ids = set(await self.db.ids())
        ids = sorted(self.ids)
        for first in range(0, len(ids), 25):
            for product in await asyncio.gather(*map(self.db.fetch, ids[first : first + 25])):
                COPIES[product["id"]] = product, time.time() + random.uniform(*self.ttl)

    async def listen(self):
        async for message in self.inbox.listen():
            self.hear(int(message["data"]))

    def hear(self, product_id):
        self.ids.add(product_id)
        self.changes[product_id] += 1
        COPIES.pop(product_id, None)

    async def on_change(self, product_id):
        await self.redis.publish("news", product_id)

    async def get(self, product_id):
        if not self.exists(product_id):
            return None
        product, expires = COPIES.get(product_id, (None, 0))
        return product if time.time() < expires else await self.join(product_id)

    def exists(self, product_id):
        return product_id in self.ids

    async def join(self, product_id):
        if product_id not in self.flights:
            self.flights[product_id] = asyncio.create_task(self.load(product_id))
            self.flights[product_id].add_done_callback(lambda _: self.flights.pop(product_id))
        return await asyncio.shield(self.flights[product_id])

    async def load(self, product_id):
        before = self.changes[product_id]
        product = await self.fetch(product_id)
        if self.changes[product_id] == before:
            COPIES[product_id] = product, time.time() + random.uniform(*self.ttl)
        return product

    async def fetch(self, product_id):
        try:
            await asyncio.wait_for(self.turns.acquire(), 0.15)
        except TimeoutError:
            raise Unavailable from None
        try:
            return await self.db.fetch(product_id)
        finally:
            self.turns.release()


class LockedAndVersioned:
    """No pub/sub and no waiting for a turn: a short local TTL, redis-py's Lock, and a version for each product."""

    def __init__(self, redis, db):
        self.redis, self.db = redis, db
        self.local, self.flights, self.running, self.down_until = {}, {}, 0, 0

    async def start(self):
        self.ids = set(await self.db.ids())
        self.jobs = [asyncio.create_task(job) for job in (self.watch(), self.tidy())]

    async def tidy(self):
        while True:
            await asyncio.sleep(60)
            self.local = {key: entry for key, entry in self.local.items() if time.time() - entry[1] < 5}
            with suppress(DatabaseError):
                self.ids.update(await self.db.ids())

    async def watch(self):
        while True:
            await asyncio.sleep(1)
            with suppress(RedisError, TimeoutError):
                self.ids.update(map(int, await self.ask(self.redis.smembers, "new") or ()))

    async def on_change(self, product_id):
        async with self.redis.pipeline() as pipe:
            pipe.incr(f"version/{product_id}")
            await self.announce(pipe, product_id).execute()

    def announce(self, pipe, product_id):
        return pipe.sadd("new", product_id)

    async def ask(self, command, *args, **options):
        if time.time() < self.down_until:
            raise TimeoutError
        try:
            return await asyncio.wait_for(command(*args, **options), 0.05)
        except TimeoutError:
            self.down_until = time.time() + 0.5
            raise

    async def get(self, product_id):
        return copy.copy(await self.look(product_id))

    async def look(self, product_id):
        if product_id not in self.ids:
            return None
        product, since = self.local.get(product_id, (None, 0))
        if time.time() - since < (5 if time.time() < self.down_until else 1.5):
            return product
        if product_id not in self.flights:
            self.flights[product_id] = asyncio.create_task(self.refill(product_id))
            self.flights[product_id].add_done_callback(lambda _: self.flights.pop(product_id))
        return await asyncio.shield(self.flights[product_id])

    async def refill(self, product_id):
        began = time.time()
        try:
            product = await self.shared(product_id)
        except (RedisError, TimeoutError):
            product = await self.fetch(product_id)
        self.local[product_id] = product, began
        return product

    async def shared(self, product_id):
        for _ in range(8):
            version, cached = await self.ask(self.redis.mget, f"version/{product_id}", f"row/{product_id}")
            if cached and (entry := pickle.loads(cached))[0] == version:
                return entry[1]
            self.admit()
            lock = self.redis.lock(f"lock/{product_id}", timeout=3, blocking=False, thread_local=False)
            if await self.ask(lock.acquire):
                try:
                    product = await self.fetch(product_id)
                    entry = pickle.dumps((version, product))
                    await self.ask(self.redis.set, f"row/{product_id}", entry, px=random.randint(27_000, 33_000))
                    return product
                finally:
                    with suppress(LockError, TimeoutError):
                        await self.ask(lock.release)
            await asyncio.sleep(0.03)
        raise Unavailable

    def admit(self):
        if self.running >= 12:
            raise Unavailable

    async def fetch(self, product_id):
        self.admit()
        self.running += 1
        try:
            return await self.db.fetch(product_id)
        except DatabaseError as error:
            raise Unavailable from error
        finally:
            self.running -= 1


class Generations:
    """One class. A change gives the product a new random key in Redis, and a worker keeps JSON text for 4 s."""

    def __init__(self, redis, db):
        self.redis, self.db = redis, db
        self.loads, self.turns, self.rest_until = {}, asyncio.Semaphore(8), 0

    async def start(self):
        self.ids = set(await self.db.ids())
        self.jobs = [asyncio.create_task(job) for job in (self.listen(), self.relist())]

    async def relist(self):
        while True:
            await asyncio.sleep(45)
            with suppress(DatabaseError):
                self.ids.update(await self.db.ids())

    async def listen(self):
        while True:
            with suppress(RedisError):
                async with self.redis.pubsub(ignore_subscribe_messages=True) as inbox:
                    await inbox.subscribe("news")
                    async for message in inbox.listen():
                        self.ids.add(int(message["data"]))
                        self.loads.pop(int(message["data"]), None)
            await asyncio.sleep(1)

    async def on_change(self, product_id):
        await self.redis.set(f"generation:{product_id}", uuid.uuid4().hex, ex=300)
        await self.redis.publish("news", product_id)

    async def get(self, product_id):
        if product_id not in self.ids:
            return None
        load, began = self.loads.get(product_id, (None, 0))
        if time.time() > began + 4 or load.done() and not load.result():
            load, _ = self.loads[product_id] = asyncio.create_task(self.load(product_id)), time.time()
            self.make_room()
        if text := await asyncio.shield(load):
            return json.loads(text)
        raise Unavailable

    def make_room(self):
        if len(self.loads) > 2_000:
            del self.loads[next(iter(self.loads))]

    async def ask(self, command, *args, **options):
        if time.time() >= self.rest_until:
            try:
                return await asyncio.wait_for(command(*args, **options), 0.06) or b""
            except (RedisError, TimeoutError):
                self.rest_until = time.time() + 1

    async def load(self, product_id):
        generation = await self.ask(self.redis.get, f"generation:{product_id}")
        key = f"row:{product_id}:{generation}"
        if text := await self.ask(self.redis.get, key):
            return text
        with suppress(TimeoutError, DatabaseError):
            await asyncio.wait_for(self.turns.acquire(), 0.15)
            try:
                text = json.dumps(await self.db.fetch(product_id))
            finally:
                self.turns.release()
            if generation is not None:
                await self.ask(self.redis.set, key, text, px=random.randint(26_000, 31_000))
            return text


class OneDictForAll(LockedAndVersioned):
    get = LockedAndVersioned.look


class AnnouncesOnlyWhatItDoesNotKnow(LockedAndVersioned):
    """A worker that started while the product was deleted does not know it, and is never told of its return."""

    def announce(self, pipe, product_id):
        return pipe if product_id in self.ids else super().announce(pipe, product_id)


class KeepsEveryLoad(Generations):
    def make_room(self):
        pass


class NeverListsAgain(Generations):
    async def relist(self):
        pass


class ListensOnce(Generations):
    async def listen(self):
        async with self.redis.pubsub(ignore_subscribe_messages=True) as inbox:
            await inbox.subscribe("news")
            async for message in inbox.listen():
                self.ids.add(int(message["data"]))
                self.loads.pop(int(message["data"]), None)


class SkipsAChangeWhileItRests(Generations):
    async def on_change(self, product_id):
        await self.ask(self.redis.set, f"generation:{product_id}", uuid.uuid4().hex, ex=300)
        await self.ask(self.redis.publish, "news", product_id)


class ExpectsOnlyTimeouts(Generations):
    async def ask(self, command, *args, **options):
        if time.time() >= self.rest_until:
            try:
                return await asyncio.wait_for(command(*args, **options), 0.06) or b""
            except TimeoutError:
                self.rest_until = time.time() + 1


class NoSharedLoads(Replica):
    async def join(self, product_id):
        return await self.load(product_id)


class NullCacheOnly(Replica):
    """Each id that never comes again costs a query."""

    def exists(self, product_id):
        return True


class LoadOutlivesChange(Replica):
    """ben-manes/caffeine#193."""

    async def load(self, product_id):
        product = await self.fetch(product_id)
        COPIES[product_id] = product, time.time() + random.uniform(*self.ttl)
        return product


class JoinsAnOldFlight(Replica):
    """No change came while this request waited, but one had come since the flight began."""

    async def join(self, product_id):
        before = self.changes[product_id]
        product = await super().join(product_id)
        if self.changes[product_id] == before:
            COPIES[product_id] = product, time.time() + random.uniform(*self.ttl)
        return product


class NeverLearnsNewIds(Replica):
    def hear(self, product_id):
        self.changes[product_id] += 1
        COPIES.pop(product_id, None)


class ThreeMinuteLease(Replica):
    async def fetch(self, product_id):
        if product_id < 400:  # most of the traffic is spared the polling, to keep the test quick
            return await super().fetch(product_id)
        while not await self.redis.set(f"lock:{product_id}", 1, nx=True, ex=180):
            await asyncio.sleep(0.05)
        try:
            return await super().fetch(product_id)
        finally:
            await self.redis.delete(f"lock:{product_id}")


class NoLimit(Replica):
    async def fetch(self, product_id):
        return await self.db.fetch(product_id)


class BusyMeansAbsent(Replica):
    ttl = (2, 3)

    async def get(self, product_id):
        with suppress(Unavailable):
            return await super().get(product_id)


class RateLimitAtTheDoor(Replica):
    """It refuses what memory could have answered."""

    second = count = 0

    async def get(self, product_id):
        now = int(time.time())
        self.second, self.count = now, self.count + 1 if now == self.second else 1
        if self.count > 2_000:
            raise Unavailable
        return await super().get(product_id)


RIGHT = [Generations, LockedAndVersioned]
# The promises of one class stand together, since they are judged from one remembered run.
WRONG = [
    ("cached", Replica),
    ("fresh", NeverListsAgain),
    ("hot-key", NoSharedLoads),
    ("unknown-ids", NullCacheOnly),
    ("changes", LoadOutlivesChange),
    ("changes", JoinsAnOldFlight),
    ("changes", NeverLearnsNewIds),
    ("changes", ListensOnce),
    ("changes", SkipsAChangeWhileItRests),
    ("changes", AnnouncesOnlyWhatItDoesNotKnow),
    ("killed-worker", ThreeMinuteLease),
    ("short-queue", NoLimit),
    ("fast", NoLimit),
    ("few-queries", BusyMeansAbsent),
    ("no-errors", BusyMeansAbsent),
    ("no-errors", ExpectsOnlyTimeouts),
    ("answered", RateLimitAtTheDoor),
    ("own-copy", OneDictForAll),
    ("no-growth", KeepsEveryLoad),
]

HARMLESS = {
    "Guard.__call__: drop `if time.monotonic() < self.retry_at:`": (
        "A weaker breaker: more requests wait out the timeout, which the limit on latency allows."
    ),
    "Guard.__call__: drop `self.retry_at = time.monotonic() + self.rest`": (
        "A weaker breaker: more requests wait out the timeout, which the limit on latency allows."
    ),
    "Limit.__call__: unit / 1000 `asyncio.timeout(self.patience)`": (
        "A load is refused at once if there is no place, and enough requests are still answered."
    ),
    "LocalCache.__call__: drop `self.entries.move_to_end(product_id)`": (
        "The oldest entry goes in place of the least used, which costs a hot product one more read."
    ),
    "ProductService.on_change: drop `async with asyncio.timeout(1):`": (
        "on_change waits until Redis wakes, and the lab sets it no time limit."
    ),
    "ProductService.on_change: drop `self.changed(product_id)`": "The worker hears its own message a moment later.",
    "ProductService.on_change: unit * 1000 `asyncio.timeout(1)`": (
        "on_change waits until Redis wakes, and the lab sets it no time limit."
    ),
    "ProductService.relist: drop `await asyncio.sleep(30)`": (
        "The ids are listed far more often, a cost that no promise counts."
    ),
    "ProductService.relist: unit / 1000 `asyncio.sleep(30)`": (
        "The ids are listed far more often, a cost that no promise counts."
    ),
    "SharedCache.__call__: drop part 1 of `await self.guard(self.redis.get, key) or await self.take_lease(key)`": (
        "SET with NX and GET reads the key as well."
    ),
    "Singleflight.land: drop `flight.exception()`": "Only what asyncio logs about a failed flight changes.",
    "Singleflight.land: drop `if not flight.cancelled():`": "Only what asyncio logs about a failed flight changes.",
    "Singleflight.land: drop the condition of `if not flight.cancelled():`": (
        "Only what asyncio logs about a failed flight changes."
    ),
    "Singleflight.land: drop the condition of `if self.flights.get(product_id) is flight:`": (
        "An old flight may remove its successor's entry, which costs one more load, or log a KeyError."
    ),
    "Singleflight.land: flip `if not flight.cancelled():`": "Only what asyncio logs about a failed flight changes.",
    "keep_running.keep_running: unit / 1000 `asyncio.sleep(0.5)`": (
        "A job is tried again without a pause, a cost that no promise is about."
    ),
}
