import asyncio
import time
from contextlib import suppress

from redis.exceptions import LockError, RedisError

from answers.mutex import RENEW, Mutex


class Renews(Mutex):
    """Right, and in small steps, so that each wrong answer below changes one."""

    lease, every, deadline = 1, 0.3, 7

    async def hold(self, product_id, lock, token):
        renewer = asyncio.create_task(self.keep(lock, token))
        try:
            async with asyncio.timeout(self.deadline):
                return await super().hold(product_id, lock, token)
        finally:
            self.stop(renewer)

    async def keep(self, lock, token):
        while True:
            await asyncio.sleep(self.every)
            with suppress(RedisError):
                await self.renew(lock, token)

    async def renew(self, lock, token):
        await self.redis.eval(RENEW, 1, lock, token)

    def stop(self, renewer):
        renewer.cancel()


class OneWatchdog(Mutex):
    """redis-py's lock, and one task on each worker that renews all its locks, each for six seconds at most."""

    poll = 0.15

    async def start(self):
        self.held, self.watchdog = {}, asyncio.create_task(self.watch())

    async def watch(self):
        while True:
            await asyncio.sleep(0.55)
            for lock, since in list(self.held.items()):
                if time.monotonic() < since + 6:
                    with suppress(RedisError):
                        await lock.reacquire()

    async def get(self, product_id):
        lock = self.redis.lock(f"busy/{product_id}", timeout=1.6)
        while (product := await self.look(product_id)) is None:
            if await lock.acquire(blocking=False):
                self.held[lock] = time.monotonic()
                try:
                    return await self.refill(product_id)
                finally:
                    del self.held[lock]
                    with suppress(LockError):
                        await lock.release()
            await asyncio.sleep(self.poll)
        return product


class ShieldedFlight(Renews):
    """One contender for each worker, whose load outlives its shoppers."""

    async def start(self):
        self.flights = {}

    async def get(self, product_id):
        if product_id not in self.flights:
            self.flights[product_id] = asyncio.create_task(super().get(product_id))
            self.flights[product_id].add_done_callback(lambda _: self.flights.pop(product_id))
        return await asyncio.shield(self.flights[product_id])


class NoSecondLook(Renews):
    async def refill(self, product_id):
        return await self.load(product_id)


class NeverSleeps(Renews):
    poll = 0.001


class NeverReleases(Renews):
    async def release(self, lock, token):
        pass


class RenewsOnce(Renews):
    async def keep(self, lock, token):
        await asyncio.sleep(0.5)
        await self.renew(lock, token)


class LongLease(Mutex):
    lease = 5.5


class AddsToTheLease(Renews):
    async def renew(self, lock, token):
        await self.redis.pexpire(lock, await self.redis.pttl(lock) + 1000)


class DiesOfAnError(Renews):
    async def keep(self, lock, token):
        while True:
            await asyncio.sleep(self.every)
            await self.renew(lock, token)


class NoTimeForASecondTry(Renews):
    every = 0.7


class RenewsWithSet(Renews):
    async def renew(self, lock, token):
        await self.redis.set(lock, token, px=1000)


class RenewsForEver(Renews):
    deadline = None


class LeavesItsTask(Renews):
    def stop(self, renewer):
        pass


RIGHT = [OneWatchdog, ShieldedFlight]
WRONG = [
    ("one-query", NoSecondLook),
    ("calm-waiters", NeverSleeps),
    ("lets-go", NeverReleases),
    ("long-query", RenewsOnce),
    ("quick-takeover", LongLease),
    ("quick-takeover", AddsToTheLease),
    ("missed-renewal", DiesOfAnError),
    ("missed-renewal", NoTimeForASecondTry),
    ("own-lock", RenewsWithSet),
    ("hung-query", RenewsForEver),
    ("goes-quiet", LeavesItsTask),
]
HARMLESS = {
    "Shop.load: drop the condition of `if product is not None:`": "It stores a null, which `look` takes for a miss.",
}
