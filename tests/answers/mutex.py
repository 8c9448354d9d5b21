import asyncio
import json
import pickle
import random
import secrets
import uuid
from contextlib import suppress

from redis.exceptions import LockError, RedisError, WatchError

from answers.cache_aside import Plain

RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end"
RENEW = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('PEXPIRE', KEYS[1], 1000) end"


class Mutex(Plain):
    """Right, and in small steps, so that each wrong answer below changes one."""

    lease, poll = 2, 0.05

    async def get(self, product_id):
        lock, token = self.lock_name(product_id), self.new_token()
        while (product := await self.look(product_id)) is None:
            if await self.acquire(lock, token):
                return await self.hold(product_id, lock, token)
            await asyncio.sleep(self.poll)
        return product

    def lock_name(self, product_id):
        return f"lock:{product_id}"

    def new_token(self):
        return uuid.uuid4().hex

    async def look(self, product_id):
        return json.loads(await self.redis.get(f"product:{product_id}") or "null")

    async def acquire(self, lock, token):
        return await self.redis.set(lock, token, nx=True, px=int(self.lease * 1000))

    async def hold(self, product_id, lock, token):
        try:
            return await self.refill(product_id)
        finally:
            await self.release(lock, token)

    async def refill(self, product_id):
        return await self.look(product_id) or await self.load(product_id)

    async def release(self, lock, token):
        await self.redis.eval(RELEASE, 1, lock, token)


class LibraryLock(Plain):
    """Every waiter takes redis-py's lock in its turn, with the longest lease that fits."""

    async def get(self, product_id):
        key = b"shop/%x" % product_id
        if row := await self.redis.get(key):
            return pickle.loads(row)
        async with self.redis.lock(key + b"/busy", timeout=5, sleep=0.02, raise_on_release_error=False):
            if not (row := await self.redis.get(key)):
                row = pickle.dumps(await self.db.fetch(product_id))
                await self.redis.set(key, row, ex=28)
            return pickle.loads(row)


class OneKeyAndWatch(Plain):
    """The lock is a placeholder in the product's own key, so taking it is also the second look."""

    async def get(self, product_id):
        key, mine, pause = f"p{product_id}", b"?" + secrets.token_bytes(8), 0.002
        while found := await self.redis.set(key, mine, nx=True, get=True, ex=1):
            if not found.startswith(b"?"):
                return json.loads(found)
            await asyncio.sleep(random.uniform(0, pause := min(0.3, 2 * pause)))
        try:
            product = await self.db.fetch(product_id)
        except BaseException:
            with suppress(WatchError):
                async with self.redis.pipeline() as pipe:
                    await pipe.watch(key)
                    if await pipe.get(key) == mine:
                        pipe.multi()
                        await pipe.delete(key).execute()
            raise
        await self.store(key, json.dumps(product))
        return product


FLIGHTS = {}


class SharedAndRenewed(Mutex):
    """One contender for each worker, from a global table, and a short lease that a watchdog extends."""

    lease = 1

    async def get(self, product_id):
        if product_id not in FLIGHTS:
            FLIGHTS[product_id] = asyncio.create_task(super().get(product_id))
            FLIGHTS[product_id].add_done_callback(lambda _: FLIGHTS.pop(product_id))
        return await asyncio.shield(FLIGHTS[product_id])

    async def hold(self, product_id, lock, token):
        async def renew():
            while await self.redis.eval(RENEW, 1, lock, token):
                await asyncio.sleep(0.3)

        watchdog = asyncio.create_task(renew())
        try:
            return await super().hold(product_id, lock, token)
        finally:
            watchdog.cancel()


class WokenByMessage(Mutex):
    """Waiters listen for the release, and look again now and then in case the holder has died."""

    async def get(self, product_id):
        if product := await self.look(product_id):
            return product
        lock = self.redis.lock(f"loading:{product_id}", timeout=5, blocking=False)
        async with self.redis.pubsub() as news:
            await news.subscribe(lock.name)
            while not await lock.acquire():
                await news.get_message(timeout=0.5)
                if product := await self.look(product_id):
                    return product
        try:
            return await self.refill(product_id)
        finally:
            with suppress(LockError):
                await lock.release()
            await self.redis.publish(lock.name, "free")


class LooksOnceMore(Mutex):
    async def get(self, product_id):
        lock, token = self.lock_name(product_id), self.new_token()
        if product := await self.look(product_id):
            return product
        if await self.acquire(lock, token):
            return await self.hold(product_id, lock, token)
        await asyncio.sleep(0.05)
        return await self.look(product_id)


class WaitsOnlyForTheValue(Mutex):
    async def get(self, product_id):
        lock, token = self.lock_name(product_id), self.new_token()
        if await self.acquire(lock, token):
            return await self.hold(product_id, lock, token)
        while (product := await self.look(product_id)) is None:
            await asyncio.sleep(self.poll)
        return product


class NoSecondLook(Mutex):
    async def refill(self, product_id):
        return await self.load(product_id)


class SecondLookBeforeTheLock(NoSecondLook):
    async def look(self, product_id):
        return await super().look(product_id) or await super().look(product_id)


class SharedWithNoSecondLook(SharedAndRenewed, NoSecondLook):
    pass


class StoresAfterTheRelease(Mutex):
    async def hold(self, product_id, lock, token):
        try:
            product = await self.look(product_id) or await self.db.fetch(product_id)
        finally:
            await self.release(lock, token)
        await self.store(f"product:{product_id}", json.dumps(product))
        return product


class LeaseShorterThanTheQuery(Mutex):
    lease = 0.5


class LockInTheProcess(Mutex):
    locks = {}

    async def get(self, product_id):
        async with self.locks.setdefault(product_id, asyncio.Lock()):
            return await self.refill(product_id)


class ThreeMinuteLease(Mutex):
    lease = 180


class ExpireComesSecond(Mutex):
    async def acquire(self, lock, token):
        return await self.redis.setnx(lock, token) and await self.redis.expire(lock, self.lease)


class NoReleaseOnError(Mutex):
    async def hold(self, product_id, lock, token):
        product = await self.refill(product_id)
        await self.release(lock, token)
        return product


class NoReleaseOnCancel(Mutex):
    async def hold(self, product_id, lock, token):
        try:
            product = await self.refill(product_id)
        except Exception:
            await self.release(lock, token)
            raise
        await self.release(lock, token)
        return product


class PlainDelete(Mutex):
    async def release(self, lock, token):
        await self.redis.delete(lock)


class ComparesThenDeletes(Mutex):
    async def release(self, lock, token):
        if await self.redis.get(lock) == token.encode():
            await self.redis.delete(lock)


class ComparesBytesWithText(Mutex):
    async def release(self, lock, token):
        if await self.redis.get(lock) == token:
            await self.redis.delete(lock)


class OneTokenForEachWorker(Mutex):
    async def start(self):
        self.token = uuid.uuid4().hex

    def new_token(self):
        return self.token


class OneLockForAll(Mutex):
    def lock_name(self, product_id):
        return "lock"


class SixteenLocks(Mutex):
    def lock_name(self, product_id):
        return f"lock:{product_id % 16}"


class Spins(Mutex):
    poll = 0


class LoadsWhenOutOfPatience(Mutex):
    async def get(self, product_id):
        try:
            async with asyncio.timeout(self.lease):
                return await super().get(product_id)
        except TimeoutError:
            return await self.refill(product_id)


class RenewsFromAShield(Mutex):
    """The lock is taken, and renewed, even when its request has left."""

    renewals = {}

    async def acquire(self, lock, token):
        async def renew():
            while await self.redis.eval(RENEW, 1, lock, token):
                await asyncio.sleep(0.3)

        async def take():
            if taken := await Mutex.acquire(self, lock, token):
                self.renewals[token] = asyncio.create_task(renew())
            return taken

        return await asyncio.shield(take())

    async def release(self, lock, token):
        self.renewals.pop(token).cancel()
        await super().release(lock, token)


class KeepsALockForEachId(Mutex):
    locks = {}

    async def hold(self, product_id, lock, token):
        async with self.locks.setdefault(product_id, asyncio.Lock()):
            return await super().hold(product_id, lock, token)


class MendsALockWithNoLease(Mutex):
    """A lock that was freed between its two commands looks like one that has no lease."""

    async def acquire(self, lock, token):
        if not (taken := await super().acquire(lock, token)) and await self.redis.ttl(lock) < 0:
            await self.redis.set(lock, "mended", ex=4)
        return taken


class LoadsItsScriptOnce(Mutex):
    """Krukov/cashews#387: a Redis that has restarted does not know the script, and the error is swallowed."""

    sha = None

    async def release(self, lock, token):
        with suppress(RedisError):
            self.sha = self.sha or await self.redis.script_load(RELEASE)
            await self.redis.evalsha(self.sha, 1, lock, token)


RIGHT = [Mutex, LibraryLock, OneKeyAndWatch, SharedAndRenewed, WokenByMessage]
WRONG = [
    ("lets-go", LoadsItsScriptOnce),
    ("right", LooksOnceMore),
    ("right", WaitsOnlyForTheValue),
    ("one-query", NoSecondLook),
    ("one-query", SecondLookBeforeTheLock),
    ("one-query", SharedWithNoSecondLook),
    ("one-query", StoresAfterTheRelease),
    ("one-query", LeaseShorterThanTheQuery),
    ("one-query", LockInTheProcess),
    ("killed-holder", ThreeMinuteLease),
    ("killed-holder", ExpireComesSecond),
    ("killed-holder", WaitsOnlyForTheValue),
    ("lets-go", NoReleaseOnError),
    ("lets-go", NoReleaseOnCancel),
    ("lets-go", ComparesBytesWithText),
    ("own-lock", PlainDelete),
    ("own-lock", ComparesThenDeletes),
    ("own-lock", OneTokenForEachWorker),
    ("independent", OneLockForAll),
    ("independent", SixteenLocks),
    ("calm-waiters", Spins),
    ("no-herd", LoadsWhenOutOfPatience),
    ("heals", RenewsFromAShield),
    ("lets-go", MendsALockWithNoLease),
    ("no-growth", KeepsALockForEachId),
]
HARMLESS = {
    "ProductService.load: drop the condition of `if product is not None:`": (
        "It caches None as well, for no longer than a product."
    ),
}
