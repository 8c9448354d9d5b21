"""Where fakeredis or a short path would differ from Redis, the simulator does as Redis does or halts by name."""

import array
import asyncio
import pickle
import time
from contextlib import suppress

import pytest
from redis import exceptions
from services import marks, play

from stampede import Flush, RedisErrors, RedisRefuses, mark
from stampede.errors import ServiceError

EVENTS = "notify-keyspace-events"


@pytest.mark.parametrize("wrap", [lambda buffer: buffer, memoryview])
@pytest.mark.parametrize("path", ["short", "dispatched", "pipeline"])
def test_a_buffer_is_stored_as_it_was_when_it_was_sent(wrap, path):
    async def body(redis, db):
        key, value = bytearray(b"key"), bytearray(b"old")
        client = redis.pipeline() if path == "pipeline" else redis
        command = client.set(wrap(key), wrap(value), ex=5 if path == "short" else None)
        sent = asyncio.create_task(command.execute() if path == "pipeline" else command)
        await asyncio.sleep(0)
        key[:], value[:] = b"KEY", b"new"
        await sent
        mark(await redis.get(wrap(bytearray(b"key"))))

    trace = play(body)
    assert marks(trace) == [b"old"]
    assert {command.key for command in pickle.loads(pickle.dumps(trace.commands))} - {None, "key"} == {b"key"}


def test_a_pipeline_of_thousands_of_commands_runs():
    async def body(redis, db):
        pipe = redis.pipeline()
        for bit in range(1500):
            pipe.setbit("bits", bit, 1)
        await pipe.execute()
        assert await redis.bitcount("bits") == 1500

    play(body)


def test_select_holds_for_its_connection_alone():
    async def body(redis, db):
        await redis.set("k", 0, ex=9)
        await redis.select(1)
        await redis.set("k", 1, ex=9)
        assert await asyncio.gather(redis.get("k"), redis.get("k")) == [b"1", b"0"]

    play(body)


def test_a_blocking_pop_is_woken_in_any_database():
    async def body(redis, db):
        waiter, pusher = redis.client(), redis.client()
        await asyncio.gather(waiter.select(2), pusher.select(2))
        popped = asyncio.create_task(waiter.blpop(["queue"]))
        await asyncio.sleep(1)
        await pusher.rpush("queue", "a")
        assert await popped == (b"queue", b"a")
        await asyncio.gather(waiter.aclose(), pusher.aclose())

    play(body)


def test_a_get_follows_swapdb():
    async def body(redis, db):
        await redis.set("k", 0)
        await redis.swapdb(0, 1)
        assert await redis.get("k") is None

    play(body)


def test_setex_and_wait_take_their_whole_time():
    async def body(redis, db):
        await asyncio.sleep(0.5)
        await redis.execute_command("SETEX", "k", 2, "v")
        assert await redis.wait(1, 300) == 0
        assert await redis.pttl("k") == pytest.approx(1700, abs=10)

    play(body)


@pytest.mark.parametrize(("flags", "expected"), [(None, []), ("Ex", [b"expired"]), ("E$g", [b"set", b"expire"])])
def test_keyspace_events_follow_the_setting_and_need_nobody_to_touch_the_key(flags, expected):
    async def body(redis, db):
        if flags:
            await redis.config_set(EVENTS, flags)
        async with redis.pubsub() as listener:
            await listener.psubscribe("__key*")
            await listener.get_message(timeout=1)
            began = time.monotonic()
            await redis.set("k", 1, ex=2)
            while message := await listener.get_message(timeout=3):
                mark(event := message["channel"].removeprefix(b"__keyevent@0__:"))
                assert event != b"expired" or 2 < time.monotonic() - began < 2.11

    assert marks(play(body)) == expected


@pytest.mark.parametrize(("worker", "kept"), [(None, False), (0, True)])
def test_a_restart_loses_scripts_and_settings_and_one_workers_outage_does_not(worker, kept):
    async def body(redis, db):
        sha = await redis.script_load("return 1")
        await redis.config_set(EVENTS, "AKE")
        await redis.set("k", "v")
        await asyncio.sleep(2)
        assert await redis.script_exists(sha) == [kept]
        assert await redis.config_get(EVENTS) == {EVENTS: "AKE" if kept else ""}
        assert await redis.get("k") == b"v"

    play(body, faults=[RedisRefuses(at=0.5, seconds=1, worker=worker)])


def test_a_script_leaves_nothing_to_the_next_run():
    async def body(redis, db):
        mark(await redis.eval("return {rawget(_G, 'left') or 0, math.random(1000000)}", 0))
        await redis.eval("rawset(_G, 'left', 1)", 0)

    assert marks(play(body)) == marks(play(body))


def test_an_error_in_a_script_names_its_line():
    async def body(redis, db):
        await redis.set("k", "text")
        with pytest.raises(exceptions.ResponseError, match=r"not an integer.* on @user_script:2\."):
            await redis.eval("\nreturn 1 + redis.call('INCR', 'k')", 0)

    play(body)


async def events_of_a_move(redis):
    await redis.config_set(EVENTS, "KEA")
    await redis.smove("a", "b", 1)


GAPS = {
    "OBJECT ENCODING": lambda redis: redis.object("encoding", "k"),
    "CLIENT TRACKING": lambda redis: redis.client_tracking_on(),
    "MEMORY USAGE": lambda redis: redis.pipeline().get("k").memory_usage("k").execute(),
    "CONFIG SET maxmemory": lambda redis: asyncio.wait_for(redis.config_set("maxmemory", 100), 1),
    "INFO memory": lambda redis: asyncio.gather(redis.info("memory")),
    "OBJECT IDLETIME": lambda redis: redis.eval("return redis.pcall('OBJECT', 'IDLETIME', 'k')", 0),
    "Lua's cmsgpack.pack": lambda redis: redis.eval("pcall(function() cmsgpack.pack(1) end)", 0),
    "the keyspace events of SMOVE": events_of_a_move,
    "a memoryview": lambda redis: redis.set("k", memoryview(array.array("I", [1]))),
}


@pytest.mark.parametrize("feature", GAPS)
def test_a_gap_halts_the_run_at_the_learners_line_whatever_is_caught(feature):
    use = GAPS[feature]

    async def body(redis, db):
        with suppress(Exception):
            await use(redis)

    with pytest.raises(ServiceError, match=f"(?s)cannot play {feature}.*gap in the simulator.*await use"):
        play(body)


@pytest.mark.parametrize("command", ["NOTHING", "OBJECT NOTHING", "CLUSTER INFO", "HELLO 4", f"CONFIG SET {EVENTS} ?"])
def test_what_redis_rejects_too_is_an_ordinary_error(command):
    async def body(redis, db):
        with pytest.raises(exceptions.ResponseError):
            await redis.execute_command(command)

    play(body)


OOM, READONLY, LOADING = "OutOfMemoryError", "ReadOnlyError", "BusyLoadingError"
SET = "return redis.call('SET', 'k', 1)"
ATTEMPTS = {  # and what each raises under OOM and under READONLY
    "get": (lambda redis: redis.get("k"), None, None),
    "ping": (lambda redis: redis.ping(), None, None),
    "set": (lambda redis: redis.set("k", 1, ex=9), OOM, READONLY),
    "lock": (lambda redis: redis.set("k", 1, px=9, nx=True), OOM, READONLY),
    "incr": (lambda redis: redis.incr("k"), OOM, READONLY),
    "delete": (lambda redis: redis.delete("k"), None, READONLY),
    "pipeline": (lambda redis: redis.pipeline(transaction=False).get("k").set("k", 1).execute(), OOM, READONLY),
    "transaction that reads": (lambda redis: redis.pipeline().get("k").execute(), OOM, None),
    "script that reads": (lambda redis: redis.eval("return redis.call('GET', 'k')", 0), None, None),
    "script that writes": (lambda redis: redis.eval(SET, 0), OOM, READONLY),
    "script that has written": (lambda redis: redis.eval(f"redis.call('DEL', 'k') {SET}", 0), None, READONLY),
}


@pytest.mark.parametrize(
    "errors",
    [["OOM"], ["READONLY"], ["LOADING"], ["OOM", "OOM"], ["OOM", "READONLY"], ["LOADING", "READONLY"]],
    ids=str,
)
def test_each_error_rejects_its_own_commands_while_it_holds(errors):
    async def body(redis, db):
        for _ in range(2):
            for attempt, *_ in ATTEMPTS.values():
                try:
                    await attempt(redis)
                    mark(None)
                except exceptions.RedisError as error:
                    mark(type(error).__name__)
            await asyncio.sleep(1)

    trace = play(body, faults=[RedisErrors(error, until=0.5) for error in errors])
    expected = {name: on_replica if "READONLY" in errors else full for name, (_, full, on_replica) in ATTEMPTS.items()}
    if "LOADING" in errors:
        writes = ("set", "lock", "incr", "delete") if "READONLY" in errors else ()
        expected = {name: READONLY if name in writes else LOADING for name in ATTEMPTS}
    assert dict(zip(ATTEMPTS, marks(trace), strict=False)) == expected
    assert marks(trace)[len(ATTEMPTS) :] == [None] * len(ATTEMPTS)
    assert [incident.label for incident in trace.incidents] == [f"Redis errors ({error})" for error in errors]


def test_an_error_holds_until_the_last_of_its_faults_ends_and_does_not_stop_a_flush():
    async def body(redis, db):
        await redis.set("k", 1)
        await asyncio.sleep(0.7)
        assert await redis.get("k") is None
        with pytest.raises(exceptions.ReadOnlyError, match="^You can't write against a read only replica.$"):
            await redis.set("k", 1)

    play(body, faults=[RedisErrors("READONLY", at=0.1, until=0.5), RedisErrors("READONLY", at=0.2), Flush(at=0.3)])


def test_a_new_replica_ends_a_blocking_pop_and_a_transaction_that_was_queued():
    async def body(redis, db):
        async with redis.client() as client:
            await client.execute_command("MULTI")
            await client.execute_command("DEL", "k")
            with pytest.raises(exceptions.ResponseError, match="UNBLOCKED"):
                await redis.blpop(["queue"])
            with pytest.raises(exceptions.ExecAbortError, match="discarded because of: READONLY"):
                await client.execute_command("EXEC")

    play(body, faults=[RedisErrors("READONLY", at=1)])
