import asyncio
import json

from answers.mutex import Mutex


class Subscribes(Mutex):
    """Right, and in small steps, so that each wrong answer below changes one."""

    patience = 2

    async def get(self, product_id):
        lock, token = self.lock_name(product_id), self.new_token()
        while (product := await self.look(product_id)) is None:
            if await self.acquire(lock, token):
                return await self.hold(product_id, lock, token)
            async with self.redis.pubsub() as news:
                await news.subscribe(lock)
                await news.get_message(timeout=1)
                if await self.is_held(lock):
                    await news.get_message(timeout=self.patience)
        return product

    async def is_held(self, lock):
        return await self.redis.exists(lock)

    async def release(self, lock, token):
        await super().release(lock, token)
        await self.redis.publish(lock, "")


class BlocksOnAList(Mutex):
    """Each load has a list of its own. A blocking move from that list to itself wakes every waiter in turn."""

    lease = 4

    async def get(self, product_id):
        lock, token = self.lock_name(product_id), self.new_token()
        while (product := await self.look(product_id)) is None:
            if not (holder := await self.redis.set(lock, token, nx=True, get=True, ex=self.lease)):
                return await self.hold(product_id, lock, token)
            await self.redis.brpoplpush(holder, holder, 0.5)
        return product

    async def release(self, lock, token):
        await super().release(lock, token)
        await self.redis.pipeline().rpush(token, 1).expire(token, 5).execute()


class Polls(Mutex):
    poll = 0.01


class PollsSeldom(Mutex):
    poll = 0.15


class SubscribesTooLate(Subscribes):
    async def is_held(self, lock):
        return True


class WakesOne(Mutex):
    async def get(self, product_id):
        lock, token = self.lock_name(product_id), self.new_token()
        while (product := await self.look(product_id)) is None:
            if await self.acquire(lock, token):
                try:
                    return await self.hold(product_id, lock, token)
                finally:
                    await self.redis.rpush(f"done:{product_id}", 1)
            await self.redis.blpop([f"done:{product_id}"], 2)
        return product


class WaitsForEver(Subscribes):
    patience = None


class TellsOnlyOfSuccess(Subscribes):
    release = Mutex.release

    async def hold(self, product_id, lock, token):
        product = await super().hold(product_id, lock, token)
        await self.redis.publish(lock, json.dumps(product))
        return product


class QueriesWhenBored(Subscribes):
    async def get(self, product_id):
        try:
            return await asyncio.wait_for(asyncio.shield(super().get(product_id)), 0.5)
        except TimeoutError:
            return await self.load(product_id)


RIGHT = [Subscribes, BlocksOnAList]
WRONG = [
    ("one-query", QueriesWhenBored),
    ("killed-holder", WaitsForEver),
    ("no-polling", Polls),
    ("woken", PollsSeldom),
    ("woken", SubscribesTooLate),
    ("woken", WakesOne),
    ("hands-over", TellsOnlyOfSuccess),
]
HARMLESS = {
    "Shop.load: drop the condition of `if product is not None:`": "It stores a null, which `look` takes for a miss.",
    "WokenWaiters.get: drop `await news.get_message(timeout=2)`": (
        "The confirmation ends the first wait instead, and the waiter looks again."
    ),
    "WokenWaiters.get: drop `if (product := (await self.look(product_id))):`": (
        "A hit subscribes and takes the lock too. No promise is about the commands of a hit."
    ),
}
