"""The two peers of the simulator. Each plays a scenario's arrivals and returns how many queries they cost."""

import asyncio
import json
import selectors
import uuid

import redis.asyncio
import simpy
from fakeredis import FakeAsyncRedis

from stampede.run.oracle import make_row


class CacheAside:
    def __init__(self, redis, db):
        self.redis, self.db = redis, db

    async def get(self, product_id):
        cached = await self.redis.get(f"product:{product_id}")
        if cached is not None:
            return json.loads(cached)
        product = await self.db.fetch(product_id)
        await self.redis.set(f"product:{product_id}", json.dumps(product), ex=30)
        return product


class OwnClient(CacheAside):
    """It builds its own client, which speaks RESP to the simulated server."""

    def __init__(self, given, db):
        super().__init__(redis.asyncio.Redis(host="cache.invalid"), db)


class Mutex(CacheAside):
    """The lesson's lock: SET NX with a token, waiters that poll, and a release in Lua."""

    RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end"

    async def get(self, product_id):
        lock = f"lock:{product_id}"
        while (cached := await self.redis.get(f"product:{product_id}")) is None:
            if await self.redis.set(lock, token := uuid.uuid4().hex, nx=True, px=5000):
                try:
                    return await super().get(product_id)
                finally:
                    await self.redis.eval(self.RELEASE, 1, lock, token)
            await asyncio.sleep(0.05)
        return json.loads(cached)


class JumpingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout or 0
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(JumpingSelector())

    def time(self):
        return self._selector.now


class Database:
    def __init__(self, scenario):
        self.pool, self.query_time, self.queries = asyncio.Semaphore(scenario.pool), scenario.query_time, 0

    async def fetch(self, product_id):
        self.queries += 1
        async with self.pool:
            await asyncio.sleep(self.query_time)
            return make_row(product_id)


def stock(cls, scenario):
    """The same class on FakeAsyncRedis at its fastest, with no round trips, timeouts, workers or trace."""

    async def play():
        loop, db, tasks = asyncio.get_running_loop(), Database(scenario), []
        service = cls(FakeAsyncRedis(max_connections=100_000, socket_timeout=None, driver_info=None), db)
        for when, product, _ in scenario.arrivals():
            await asyncio.sleep(when - loop.time())
            tasks.append(loop.create_task(service.get(product)))
        await asyncio.gather(*tasks)
        return db.queries

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(play())


def model(scenario):
    """A SimPy model with a dict for a cache. It runs nobody's code, and is the far mark."""
    env, cache, queries = simpy.Environment(), {}, []
    pool = simpy.Resource(env, scenario.pool)

    def request(product):
        yield env.timeout(scenario.round_trip)
        if product not in cache:
            queries.append(product)
            with pool.request() as connection:
                yield connection
                yield env.timeout(scenario.query_time)
            cache[product] = make_row(product)

    def traffic():
        for when, product, _ in scenario.arrivals():
            yield env.timeout(max(0, when - env.now))
            env.process(request(product))

    env.process(traffic())
    env.run()
    return len(queries)
