import asyncio
import contextlib
import json
import pickle
import random
import time

from redis.exceptions import LockError

from answers.cache_aside import Plain
from stampede import DatabaseError

TASKS = set()


def spawn(job):
    task = asyncio.create_task(job)
    TASKS.add(task)
    task.add_done_callback(TASKS.discard)


class Recipe:
    """The lock is released after a second look, and the limit is counted from the logical expiry."""

    hard = 330

    def __init__(self, redis, db):
        self.redis, self.db = redis, db

    async def get(self, product_id):
        entry = await self.read(product_id)
        if entry is None:
            return await self.load(product_id)
        if self.due(entry):
            await self.begin(product_id, entry)
        return entry["product"]

    def due(self, entry):
        return time.time() >= entry["until"]

    async def begin(self, product_id, entry):
        spawn(self.refresh(product_id))

    async def read(self, product_id):
        raw = await self.redis.get(f"p/{product_id}")
        return raw and pickle.loads(raw)

    async def write(self, product_id, product, seconds):
        entry = {"product": product, "until": time.time() + seconds}
        await self.redis.set(f"p/{product_id}", pickle.dumps(entry), ex=self.hard)

    async def load(self, product_id):
        product = await self.db.fetch(product_id)
        await self.write(product_id, product, random.uniform(30, 35))
        return product

    async def refresh(self, product_id):
        lock = self.redis.lock(f"l/{product_id}", timeout=2)
        if await lock.acquire(blocking=False):
            try:
                await self.reload(product_id)
            except DatabaseError:
                await self.failed(product_id)
            finally:
                with contextlib.suppress(LockError):
                    await lock.release()

    async def reload(self, product_id):
        entry = await self.read(product_id)
        if entry is None or self.due(entry):
            await self.load(product_id)

    async def failed(self, product_id):
        pass


class FreshnessKey(Plain):
    """No clock: a second key says that the first is fresh, and whoever finds it gone and claims it refreshes."""

    SCRIPT = """
        local value = redis.call('GET', KEYS[1])
        if value and redis.call('SET', KEYS[2], 1, 'NX', 'EX', 5) then return {value, 1} end
        return {value or '', 0}
    """

    async def get(self, product_id):
        value, claimed = await self.redis.eval(self.SCRIPT, 2, f"v{product_id}", f"f{product_id}")
        if claimed:
            spawn(self.refresh(product_id))
        return json.loads(value) if value else await self.load(product_id)

    async def refresh(self, product_id):
        with contextlib.suppress(DatabaseError):
            await self.load(product_id)

    async def load(self, product_id):
        product = await self.db.fetch(product_id)
        async with self.redis.pipeline() as pipe:
            await pipe.set(f"v{product_id}", json.dumps(product), ex=300).set(f"f{product_id}", 1, ex=26).execute()
        return product


class PatientLock(Recipe):
    """The longest lease that the lab allows, never released, and a refresh with a timeout."""

    async def refresh(self, product_id):
        if await self.redis.set(f"l/{product_id}", 1, nx=True, ex=5):
            with contextlib.suppress(DatabaseError, TimeoutError):
                await asyncio.wait_for(self.load(product_id), 1)


class DurationForTimestamp(Recipe):
    async def write(self, product_id, product, seconds):
        await super().write(product_id, product, seconds - time.time())


class KeepsTheDeleted(Recipe):
    async def write(self, product_id, product, seconds):
        if product is not None:
            await super().write(product_id, product, seconds)


class RefresherWaits(Recipe):
    async def begin(self, product_id, entry):
        await self.refresh(product_id)


class RedisExpiresItToo(Recipe):
    hard = 30


class NoSecondLook(Recipe):
    async def reload(self, product_id):
        await self.load(product_id)


class OnePerWorker(Recipe):
    busy = set()

    async def refresh(self, product_id):
        if product_id not in self.busy:
            self.busy.add(product_id)
            try:
                await self.reload(product_id)
            finally:
                self.busy.discard(product_id)


class ThreeMinuteLease(Recipe):
    async def refresh(self, product_id):
        if await self.redis.set(f"l/{product_id}", 1, nx=True, ex=180):
            await self.reload(product_id)
            await self.redis.delete(f"l/{product_id}")


class LeaseInASecondCommand(Recipe):
    async def refresh(self, product_id):
        if await self.redis.setnx(f"l/{product_id}", 1):
            await self.redis.expire(f"l/{product_id}", 3)
            await self.reload(product_id)


class DeletesOnError(Recipe):
    async def failed(self, product_id):
        await self.redis.delete(f"p/{product_id}")


class NeverExpires(Recipe):
    hard = None


class RewritesTheOldValue(Recipe):
    """memcached's recipe moves the logical expiry before it loads, and with it the real one."""

    async def reload(self, product_id):
        if (entry := await self.read(product_id)) and self.due(entry):
            await self.write(product_id, entry["product"], 3)
            await self.load(product_id)


class LimitOnlyWhenARefreshFails(NeverExpires):
    """As in ben-manes/caffeine#282, a hung refresh lets the value outlive its limit."""

    async def failed(self, product_id):
        if (entry := await self.read(product_id)) and time.time() > entry["until"] + 270:
            await self.redis.delete(f"p/{product_id}")


class OwnClock(Recipe):
    """time.monotonic() means nothing on another machine."""

    def due(self, entry):
        return time.monotonic() >= entry["until"]

    async def write(self, product_id, product, seconds):
        entry = {"product": product, "until": time.monotonic() + seconds}
        await self.redis.set(f"p/{product_id}", pickle.dumps(entry), ex=self.hard)


class BacksOffWithoutLimit(Recipe):
    """Each failure doubles the pause before the next try."""

    async def failed(self, product_id):
        failures = await self.redis.incr(f"failures/{product_id}")
        await self.redis.expire(f"failures/{product_id}", 300)
        await self.redis.set(f"l/{product_id}", 1, ex=2**failures)


class FailureCountsAsARefresh(Recipe):
    async def failed(self, product_id):
        if entry := await self.read(product_id):
            entry["until"] = time.time() + 30
            await self.redis.set(f"p/{product_id}", pickle.dumps(entry), keepttl=True, xx=True)


class WaitsForAHungRefresh(Recipe):
    """The lock has a lease, but the worker's own note that it is refreshing has none."""

    busy = set()

    async def refresh(self, product_id):
        if product_id not in self.busy:
            self.busy.add(product_id)
            try:
                await super().refresh(product_id)
            finally:
                self.busy.discard(product_id)


class KeepsItsTasks(Recipe):
    tasks = {}

    async def begin(self, product_id, entry):
        self.tasks[product_id] = asyncio.create_task(self.refresh(product_id))


class KeepsTheDeletedAfterAFailure(Recipe):
    """Once a refresh has failed, it takes "no such product" for part of the outage."""

    async def failed(self, product_id):
        await self.redis.set(f"f/{product_id}", 1, ex=300)

    async def write(self, product_id, product, seconds):
        if product is not None:
            await self.redis.delete(f"f/{product_id}")
        if not await self.redis.exists(f"f/{product_id}"):
            await super().write(product_id, product, seconds)


RIGHT = [Recipe, FreshnessKey, PatientLock]
WRONG = [
    ("cached", OwnClock),
    ("cached", DurationForTimestamp),
    ("fresh", KeepsTheDeleted),
    ("fresh", KeepsTheDeletedAfterAFailure),
    ("fresh", BacksOffWithoutLimit),
    ("fresh", FailureCountsAsARefresh),
    ("fresh", WaitsForAHungRefresh),
    ("no-waiting", RefresherWaits),
    ("no-waiting", RedisExpiresItToo),
    ("one-refresh", NoSecondLook),
    ("one-refresh", OnePerWorker),
    ("killed-refresher", ThreeMinuteLease),
    ("killed-refresher", LeaseInASecondCommand),
    ("serves-stale", DeletesOnError),
    ("hard-limit", NeverExpires),
    ("hard-limit", RewritesTheOldValue),
    ("hard-limit", LimitOnlyWhenARefreshFails),
    ("no-growth", KeepsItsTasks),
]
HARMLESS = {
    "LogicalExpiry.refresh: drop `with suppress(DatabaseError):`": (
        "The error ends a task that nobody awaits, so it is only logged."
    ),
    "LogicalExpiry.spawn: drop `self.tasks.add(task)`": (
        "The query or command that a refresh waits for holds on to its task, so it is never collected."
    ),
}
