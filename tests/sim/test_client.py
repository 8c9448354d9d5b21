"""All of redis-py's client works in a simulation, and none of it opens a socket."""

import asyncio
import time

import pytest
from answers.cache_aside import Plain
from redis import exceptions
from redis.asyncio import Redis
from services import marks, play

from stampede import Burst, RedisHangs, RedisRefuses, Scenario, Silence, mark, sim, simulate
from stampede.run.watchdog import Limits


def test_a_get_sees_every_kind_of_write_and_the_expiry():
    async def body(redis, db):
        assert isinstance(redis, Redis)
        assert await redis.get("k") is None
        await redis.set("k", 1)
        assert await redis.get("k") == b"1"
        await redis.pipeline().incr("k").execute()
        assert await redis.get("k") == b"2"
        await redis.eval("redis.call('set', KEYS[1], 3, 'PX', 100)", 1, "k")
        assert await redis.get("k") == b"3"
        await asyncio.sleep(0.1)
        assert await redis.get("k") is None
        await redis.rpush("k", 1)
        with pytest.raises(exceptions.ResponseError, match="WRONGTYPE"):
            await redis.get("k")

    play(body)


def test_a_busy_lock_is_refused_until_it_expires_and_a_bad_lease_is_an_error():
    async def body(redis, db):
        assert await redis.set("lock", "mine", nx=True, px=100)
        assert await redis.set("lock", "yours", nx=True, px=100) is None
        assert await redis.set("lock", "yours", nx=True, get=True) == b"mine"
        with pytest.raises(exceptions.ResponseError, match="invalid expire"):
            await redis.set("lock", "yours", nx=True, px=0)
        await asyncio.sleep(0.1)
        assert await redis.set("lock", "yours", nx=True, ex=1)

    play(body)


def test_a_thousand_commands_at_once_are_not_refused_by_the_pool():
    async def body(redis, db):
        await asyncio.gather(*(redis.get("k") for _ in range(1000)))
        await asyncio.gather(*(redis.pipeline().get("k").execute() for _ in range(150)))

    assert play(body).ok == 1


def test_a_long_pipeline_is_not_taken_for_an_endless_loop(monkeypatch):
    monkeypatch.setattr(sim, "LIMITS", Limits(step=0.5))

    async def body(redis, db):
        pipe = redis.pipeline(transaction=False)
        for _ in range(100):
            pipe.eval("for n = 1, 3e6 do end", 0)
        await pipe.execute()

    assert play(body).ok == 1


def test_watch_notices_another_workers_write():
    async def body(redis, db):
        async def add(pipe):
            count = int(await pipe.get("n") or 0)
            pipe.multi()
            pipe.set("n", count + 1)

        await redis.transaction(add, "n")
        await asyncio.sleep(1)
        mark(await redis.get("n"))

    trace = play(body, 8)
    assert marks(trace) == [b"8"] * 8
    assert sum(command.name == "EXEC" for command in trace.commands) > 8


def test_a_plain_set_replaces_any_type_breaks_a_watch_and_expires():
    async def body(redis, db):
        await redis.rpush("k", 1)
        async with redis.pipeline() as pipe:
            await pipe.watch("k")
            assert await redis.set("k", "v", px=1500)
            pipe.multi()
            with pytest.raises(exceptions.WatchError):
                await pipe.delete("k").execute()
        assert await redis.pttl("k") == pytest.approx(1500, abs=10)
        await asyncio.sleep(1.5)
        assert await redis.dbsize() == 0

    play(body)


def test_a_blocking_pop_waits_on_virtual_time_and_serves_the_longest_wait_first():
    async def body(redis, db):
        turn = await redis.incr("turn")
        await asyncio.sleep(turn)
        if turn == 4:
            await redis.rpush("queue", "a", "b")
        else:
            mark((turn, await redis.blpop(["queue"], timeout=5)))

    trace = play(body, 4)
    assert sorted(marks(trace)) == [(1, (b"queue", b"a")), (2, (b"queue", b"b")), (3, None)]
    assert trace.marks[-1].time == pytest.approx(8, abs=0.02)


class Listens(Plain):
    async def start(self):
        self.task = asyncio.create_task(self.listen())

    async def listen(self):
        while True:
            try:
                async with self.redis.pubsub(ignore_subscribe_messages=True) as channel:
                    await channel.subscribe("news")
                    async for message in channel.listen():
                        mark(message["data"])
            except exceptions.ConnectionError:
                await asyncio.sleep(0.1)

    async def get(self, product_id):
        await self.redis.publish("news", product_id)
        return await self.db.fetch(product_id)


def test_a_message_reaches_every_worker_but_one_that_is_cut_off():
    phases = [Silence(1), Burst(1, [1]), Silence(1), Burst(1, [2])]
    trace = simulate(Listens, Scenario(phases, faults=[RedisRefuses(at=0.5, seconds=1, worker=3)]))
    heard = sorted((mark.text, mark.worker) for mark in trace.marks)
    assert heard == [(b"1", 0), (b"1", 1), (b"1", 2), (b"2", 0), (b"2", 1), (b"2", 2), (b"2", 3)]
    assert not trace.problems


@pytest.mark.parametrize(
    ("fault", "error", "takes"),
    [(RedisRefuses, exceptions.ConnectionError, 0), (RedisHangs, exceptions.TimeoutError, 0.1)],
)
def test_an_outage_shows_in_a_pipeline_with_no_retries_and_then_passes(fault, error, takes):
    async def body(redis, db):
        await redis.pipeline().set("k", 1).execute()
        await asyncio.sleep(1)
        began = time.monotonic()
        with pytest.raises(error):
            await redis.pipeline().get("k").execute()
        assert time.monotonic() - began == pytest.approx(takes, abs=0.01)
        await asyncio.sleep(1)
        assert await redis.pipeline().get("k").execute() == [b"1"]

    play(body, faults=[fault(at=0.5, seconds=1)], redis_timeout=0.1)


def test_a_library_can_build_its_own_client_on_the_pool():
    async def body(redis, db):
        await Redis(connection_pool=redis.connection_pool).set("k", "v")
        assert await redis.get("k") == b"v"

    play(body)


def test_the_size_counts_names_and_values_that_have_not_expired():
    async def body(redis, db):
        await redis.set("gone", "x" * 100, px=1)
        await redis.setbit("bits", 799, 1)
        await redis.hset("h", "ab", "cde")
        await redis.sadd("s", 10, 20)
        await redis.zadd("z", {"m": 1})

    trace = play(body)
    assert (trace.redis_keys, trace.redis_bytes) == (4, 104 + 6 + 5 + 10)


def test_blmove_waits_for_a_list_that_does_not_exist_yet():
    async def move(redis, db):
        loop = asyncio.get_running_loop()
        began = loop.time()
        assert await redis.blmove("in", "out", 0.5) is None and loop.time() - began > 0.5
        moved = asyncio.create_task(redis.blmove("in", "out", 0, "RIGHT", "LEFT"))
        await asyncio.sleep(0.1)
        await redis.rpush("in", "a", "b")
        assert await moved == b"b"
        assert [await redis.lrange(name, 0, -1) for name in ("in", "out")] == [[b"a"], [b"b"]]

    play(move)
