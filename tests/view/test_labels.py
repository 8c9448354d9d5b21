"""What timelines and the player say of a command is what its reply meant, on either back end, and in order."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files

import pytest
from redis.exceptions import RedisError
from services import running

from stampede import Burst, Change, DatabaseFails, RedisErrors, Scenario, SlowLink, simulate, timeline, watch
from stampede.checking.stories import tell
from stampede.trace.narration import kind_of
from stampede.view.timelines import MARKERS


async def every_reply(redis, db):
    await redis.set("lock", "first", nx=True, get=True, ex=5)
    await redis.set("lock", "second", nx=True, get=True, ex=5)
    await redis.set("none", 1, xx=True)
    await redis.set("lock", "QUEUED", xx=True)
    await redis.set("new", 1, get=True)
    await redis.mget("none", "neither")
    await redis.mget("none", "lock")
    await redis.getbit("bits", 3)
    await redis.pipeline().set("lock", 1, nx=True).get("none").get("lock").set("free", 1, nx=True).execute()
    await redis.get("lock")
    with suppress(RedisError):
        await redis.set("other", 1, nx=True, ex=-1)
    with suppress(RedisError):
        async with redis.pipeline() as pipe:
            await pipe.watch("new")
            await redis.delete("new")
            pipe.multi()
            await pipe.set("never", 1, nx=True).execute()


KINDS = [
    ("SET NX GET", "lock taken"),
    ("SET NX GET", "lock busy"),
    ("SET XX", "not written"),
    ("SET XX", "write"),
    ("SET", "write"),
    ("MGET", "read: nothing"),
    ("MGET", "read: found"),
    ("GETBIT", "read: bits"),
    ("SET NX", "lock busy"),
    ("GET", "read: nothing"),
    ("GET", "read: found"),
    ("SET NX", "lock taken"),
    ("GET", "read: found"),
    ("SET NX", "rejected"),
    ("DEL", "delete or script"),
    ("SET NX", "rejected"),
]


def once(body, live=False, **shop):
    return simulate(running(body), Scenario([Burst(1)], workers=1, **shop), live=live, quiet=True)


def kinds(trace):
    return [(command.name, kind) for command in trace.commands if (kind := kind_of(command)) != "other command"]


def test_each_label_is_what_the_reply_meant():
    assert kinds(trace := once(every_reply)) == KINDS
    assert timeline(trace).png
    told = " ".join(step.sentence for step in watch(trace).steps)
    in_order = [
        "takes lock, which was free",
        "tries to take lock, but request 0 has it",
        "tries to overwrite none, which is not there",
        "MGET, and finds none",
        "MGET, and finds at least one",
        "adds SET NX to a transaction",
        "runs its transaction, which stores free",
        "reads lock and finds it",
        "sends SET NX, which Redis rejects",
        "ends its transaction, which has no result",
    ]
    assert re.search(".*".join(in_order), told)


def test_the_player_can_draw_each_marker_of_a_timeline():
    shapes = re.search(
        r"(?s)const SHAPES = {(.*?)};", files("stampede.view.player").joinpath("player.js").read_text("utf-8")
    )
    assert {marker for marker, *_ in MARKERS.values()} <= set(re.findall(r"(\w): ", shapes[1]))


@pytest.mark.live(timed=False)
def test_real_replies_get_the_same_labels(servers):
    assert kinds(once(every_reply, servers)) == KINDS


@pytest.mark.parametrize("error", ["OOM", "LOADING"])
def test_an_error_is_no_busy_lock_and_no_write(error):
    async def body(redis, db):
        for options in ({"nx": True, "ex": 5}, {"nx": True, "get": True}, {"ex": 5}):
            with suppress(RedisError):
                await redis.set("key", "value", **options)

    assert [kind for _, kind in kinds(once(body, faults=[RedisErrors(error)]))] == ["rejected"] * 3


def test_without_the_keys_a_repeated_write_is_not_said_to_change_nothing():
    async def body(redis, db):
        for _ in range(5):
            await redis.incr("count")

    steps = watch(replace(once(body), _code=None)).steps
    assert [step.command for step in steps if step.command] == ["INCRBY count"] * 5


def test_a_story_and_the_player_word_a_fault_alike():
    async def body(redis, db):
        await asyncio.sleep(1)

    faults = [Change(1, at=0.1, delete=True), Change(1, at=0.2), Change(1, at=0.3), Change(5000, at=0.4)]
    trace = once(body, faults=[*faults, SlowLink(at=0.5, back=0.2, seconds=0.1), DatabaseFails(at=0.7, product=9)])
    story, steps = tell(trace.scenario, trace), watch(trace).steps
    told = [step.sentence for step in steps if step.kind == "fault"]
    assert [sentence.partition(" the database")[0] for sentence in told] == [
        "Product 1 is deleted from",
        "Product 1 is created in",
        "Product 1 changes in",
        "Product 5000 is created in",
        "Replies from Redis begin to take 200 ms longer.",
        "Queries for product 9 begin to fail.",
    ]
    assert all(sentence[1:-1] in story for sentence in told)
    assert "longer, for 0.1 s." in story and "fail, for good." in story
