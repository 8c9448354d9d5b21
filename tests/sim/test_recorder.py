"""The replay that records a few requests step by step."""

import asyncio

import pytest
from answers import blocking
from answers.cache_aside import Plain
from services import Locked, SharedFlights, running

from stampede import (
    Burst,
    Cancel,
    Flush,
    Kill,
    Pause,
    QueryStarts,
    RedisHangs,
    RedisRefuses,
    Scenario,
    Silence,
    SlowLink,
    Traffic,
    sim,
    simulate,
)
from stampede.trace.steps import Selection


def steps(cls, *phases, requests=None, **shop):
    trace = simulate(cls, Scenario(list(phases), **shop), quiet=True)
    numbers = requests or [request.number for request in trace.requests]
    replay = sim.record(trace, Selection(numbers, trace.setup.start, trace.end, trace.setup.start, 0, [1]))
    return replay and replay.steps


def the(steps, words):
    (step,) = [step for step in steps if words in step.sentence]
    return step


def code(step):
    return {position.lane: position.lines[-1].code for position in step.positions}


def test_a_stolen_lock_has_its_lines_its_keys_and_its_faults():
    late = [Burst(1, worker=0), Silence(1.7), Burst(1, worker=1)]
    found = steps(Locked, *late, faults=[Pause(at=QueryStarts(1), seconds=2.3)], query_time=0.8)
    assert [step.time for step in found] == sorted(step.time for step in found)
    taken, expiry = the(found, "Request 0 takes lock:1"), the(found, "The TTL of lock:1")
    assert (taken.command, taken.reply, taken.keys["lock:1"].value) == ("SET lock:1 1 NX PX 2000", "OK", "1")
    assert expiry.time == pytest.approx(taken.time + 2, abs=1e-6) and expiry.keys == {}
    assert expiry.faults == ("worker 0 paused",)
    woken = the(found, "wakes up")
    assert woken.keys["lock:1"].writer == "request 1" and not woken.faults
    assert woken.ttl("lock:1") == pytest.approx(the(found, "Request 1 takes").time + 2 - woken.time, abs=1e-6)
    stolen = the(found, "Request 0 deletes lock:1, which request 1 had set.")
    assert code(stolen)["request 0"] == 'await self.redis.delete(f"lock:{product_id}")'
    assert "db.fetch" in code(stolen)["request 1"] and "lock:1" not in stolen.keys
    assert the(found, "round the same lines").lane == "request 1"


def test_a_task_stands_at_its_own_line_after_its_request_has_left():
    found = steps(SharedFlights, Burst(2), workers=1, faults=[Cancel(at=0.03, request=0)])
    stored = the(found, "Request 0's task in fly() stores product:1 for 30 s.")
    assert code(stored).keys() == {"request 0's task", "request 1"}
    assert "shield" in code(stored)["request 1"]
    assert the(found, "Request 0's task in fly() is done.").time >= stored.time


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (SlowLink(back=0.04, until=0.01), "Only now does request 0 get the reply to its GET"),
        (SlowLink(out=0.04, until=0.01), "Request 0 sends GET, which does not get through"),
        (RedisHangs(), "Request 0 has no reply to its GET after 100 ms"),
        (RedisRefuses(), "Request 0 gets a connection error for its GET"),
        (Kill(at=QueryStarts(1)), "Request 0 is lost with its worker"),
    ],
)
def test_a_fault_is_told_by_its_effect(fault, words):
    assert the(steps(Plain, Burst(1), faults=[fault], redis_timeout=0.1), words)


def test_every_kind_of_value_shows_until_a_flush():
    async def body(redis, db):
        await redis.pipeline().hset("hash", "a", 1).rpush("list", "x", "y").setbit("bits", 100, 1).execute()
        await redis.bitfield("bits").get("u1", 100).execute()
        await redis.bitfield("bits").set("u1", 3, 1).execute()
        await asyncio.sleep(1)

    found = steps(running(body), Burst(1), faults=[Flush(at=0.5)])
    values = {key: entry.value for key, entry in the(found, "asyncio.sleep").keys.items()}
    assert values == {"bits": "(13 bytes, 2 bits set)", "hash": "{a: 1}", "list": "[x, y]"}
    assert [step.kind for step in found if "BITFIELD" in step.command] == ["read: bits", "write"]
    assert the(found, "loses all its keys").keys == {}


def test_other_traffic_shows_only_where_it_changes_a_key_in_use():
    found = steps(Locked, Traffic(1000, 0.2), requests=[20])
    assert {step.lane for step in found} == {"request 20", ""}
    others = [step for step in found if not step.lane]
    assert others and all(step.kind == "meanwhile" and not step.command.startswith("GET") for step in others)
    assert "product:1" in others[-1].keys


def test_a_run_that_goes_another_way_the_second_time_gives_no_steps(tmp_path):
    async def body(redis, db):
        await asyncio.sleep((tmp_path / "seen").exists())
        (tmp_path / "seen").touch()

    assert steps(running(body), Burst(1)) is None


def test_a_thread_is_shown_as_the_request_that_it_serves():
    found = steps(blocking.CacheAside, Burst(1), Silence(0.2), Burst(1, [2]), workers=1)
    for request, product in enumerate((1, 2)):
        stored = the(found, f"Request {request} stores product:{product}")
        assert list(code(stored)) == [f"request {request}"] and "self.redis.set(" in code(stored)[f"request {request}"]


def test_a_thread_that_outlives_its_request_is_called_a_thread():
    found = steps(blocking.CacheAside, Burst(1), Silence(0.2), workers=1, faults=[Cancel(at=0.03, request=0)])
    assert the(found, "Request 0's thread in get() stores product:1").lane == "request 0's thread"


def test_a_switch_is_shown_only_if_another_thread_ran_meanwhile():
    line = "if flight is ours:"
    found = steps(blocking.Singleflight, Burst(2), Silence(1), Burst(1, [2]), workers=1, switches=[line])
    switches = [step for step in found if step.kind == "switch"]
    assert "is interrupted" in switches[0].sentence and "gets its turn again" in switches[-1].sentence
    assert sorted(step.lane for step in switches) == ["request 0", "request 0", "request 1", "request 1"]
    assert all(code(step)[step.lane] == line and line in step.sentence for step in switches)


def test_a_queued_request_comes_to_the_sync_worker_that_takes_it():
    found = steps(blocking.CacheAside, Burst(1, worker=1), Silence(0.01), Burst(1), Burst(1), workers=2, threads=1)
    assert the(found, "Request 2 comes to worker 1")


def test_a_script_that_adds_to_a_long_collection_is_said_to_change_it():
    async def body(redis, db):
        await redis.zadd("permits", {f"{number:040}": number for number in range(10)})
        await redis.eval("return redis.call('ZADD', KEYS[1], 99, 'last')", 1, "permits")

    assert the(steps(running(body), Burst(1)), "runs a script").sentence.endswith("which changes permits.")
