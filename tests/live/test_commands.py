"""Random sequences of commands get the same replies from the simulator's client and from a real Redis."""

import asyncio
import enum
from functools import partial
from typing import NamedTuple

import pytest
import redis.asyncio
from answers.cache_aside import Plain
from fakeredis._commands import SUPPORTED_COMMANDS
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stampede import Burst, RedisErrors, Scenario, mark, simulate
from stampede.live.processes.scope import ProcessScope, free_port
from stampede.live.redis.nodes import Node
from stampede.service.client import pool_options
from stampede.sim.redis import gaps

EVENTS = "notify-keyspace-events"
SCRIPTS = [
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end",
    "return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'EX', 5000)",
    "local n = redis.call('INCR', KEYS[1]) if n == 1 then redis.call('EXPIRE', KEYS[1], 2000) end return n",
    "return {redis.call('GET', KEYS[1]), tonumber(ARGV[1]) or 'text', redis.call('EXISTS', KEYS[1]) == 1}",
    "return redis.pcall('INCR', KEYS[1])",
    "local ok, problem = pcall(redis.call, 'LPUSH', KEYS[1], ARGV[1]) return {ok and 1 or 0, type(problem)}",
    "redis.call('SELECT', 1) return redis.call('APPEND', KEYS[1], ARGV[1])",
    "redis.call('SET', KEYS[1], ARGV[1]) leak = 1",
    "redis.replicate_commands() return cjson.encode({KEYS[1] .. '/', 1800000000.123456, bit.band(7, #ARGV[1])})",
    "return cjson.decode('{\"err\": 1.5}').err * 2",
    "return redis.call('NOTHING')",
    "return (",
    "return {1, cjson.null, type, 2.9}",
    "return redis.call('CONFIG', 'SET', 'notify-keyspace-events', '')",
]


class Text(str):
    def __str__(self):
        return "not this"


class Data(bytes):
    pass


class Name(enum.StrEnum):
    A = "a"


class Number(enum.IntEnum):
    ONE = 1


class Buffer(NamedTuple):
    """Stands for a bytearray, or a view of one, that is made for a command and overwritten after it."""

    content: bytes
    view: bool


def buffers(*contents):
    return [Buffer(content, view) for content in contents for view in (False, True)]


keys = st.sampled_from(["a", "b", "é"]) | st.sampled_from([b"a", Text("b"), Data(b"a"), Name.A, 7, 2.5, *buffers(b"a")])
values = st.sampled_from(
    [b"", b"1", b"-7", b"token", b"\x00\xff", 41, 2.5, 1e-7, "ü", Text("token"), Data(b"1"), Number.ONE, True, None]
    + buffers(b"", b"1", b"token")
)
# So long that the time a sequence takes cannot show, or else already over.
seconds = st.sampled_from([1000, 3000, 0, -1])
offsets = st.integers(0, 70)


def call(name, *args, **options):
    return st.tuples(st.just(name), st.tuples(*args), st.fixed_dictionaries({}, optional=options))


commands = st.one_of(
    *(call(name, keys) for name in ("get", "getdel", "incr", "decr", "strlen", "ttl", "persist", "bitcount", "type")),
    *(call(name, keys, keys) for name in ("mget", "delete", "exists")),
    *(call(name, keys, values) for name in ("setnx", "append")),
    call("set", keys, values, ex=seconds, nx=st.booleans(), get=st.booleans()),
    call("set", keys, values, px=seconds.map(lambda s: s * 1000), xx=st.booleans()),
    call("set", keys, values, keepttl=st.just(True)),
    call("getex", keys, ex=st.just(2000)),
    call("expire", keys, seconds, nx=st.booleans()),
    call("setbit", keys, offsets, st.integers(0, 1)),
    call("getbit", keys, offsets),
    call("set", keys, values, ex=st.just(1000), nx=st.booleans()),
    *(call(name, keys) for name in ("delete", "unlink", "lpop", "hgetall", "scard")),
    *(call(name, keys, values) for name in ("getset", "rpush", "sadd", "srem", "hdel", "zrem")),
    call("hset", keys, values, values),
    call("zadd", keys, st.dictionaries(st.sampled_from(["token", "1"]), st.integers(0, 1), min_size=1)),
    call("rename", keys, keys),
    call("eval", st.sampled_from(SCRIPTS), st.just(1), keys, values),
)
steps = st.one_of(
    commands,
    commands,
    call("pipeline", st.lists(commands, min_size=1, max_size=4), st.booleans()),
    call("lapse", keys),
    call("select", st.integers(0, 1)),
    call("script", st.sampled_from(SCRIPTS), keys, values),
)


def comparable(name, reply):
    if isinstance(reply, Exception):
        return type(reply).__name__
    return round(reply, -2) if name == "ttl" and reply > 0 else reply


async def take(client, name, args, options):
    made = []

    def real(args):
        for arg in args:
            if isinstance(arg, Buffer):
                made.append(bytearray(arg.content))
                arg = memoryview(made[-1]) if arg.view else made[-1]
            yield arg

    try:
        return await send(client, name, list(real(args)), options, real)
    finally:
        for buffer in made:
            buffer[:] = b"?" * len(buffer)


async def send(client, name, args, options, real):
    if name == "lapse":
        reply = await client.pexpire(*args, 1)
        await asyncio.sleep(0.003)
        await client.exists(*args)
        return reply
    if name == "script":
        return await client.register_script(args[0])([args[1]], [args[2]])
    if name == "pipeline":
        pipe = client.pipeline(transaction=args[1])
        for inner, inner_args, inner_options in args[0]:
            getattr(pipe, inner)(*real(inner_args), **inner_options)
        replies = await pipe.execute(raise_on_error=False)
        return [comparable(inner[0], reply) for inner, reply in zip(args[0], replies, strict=True)]
    return await getattr(client, name)(*args, **options)


async def play(client, sequence, flags):
    """The replies, and then the keyspace notifications that were sent under those flags."""
    async with client.pubsub() as listener:
        await listener.psubscribe("__key*", "end")
        await listener.get_message(timeout=1)
        await client.config_set(EVENTS, flags)
        replies = [repr(await client.config_get(EVENTS))]
        for name, args, options in [*sequence, *((name, (key,), {}) for key in "abé" for name in ("get", "ttl"))]:
            try:
                reply = await take(client, name, args, options)
            except redis.RedisError as error:
                reply = error
            replies.append(f"{name} {comparable(name, reply)!r}")
        await client.publish("end", "")
        while (message := await listener.get_message(timeout=1))["data"] != b"":
            replies.append(f"{message['channel']} {message['data']}")
    return replies[1:] if "n" in flags else replies  # versions differ in where they spell that flag


def simulated(job, faults=()):
    class Player(Plain):
        async def start(self):
            for reply in await job(self.redis):
                mark(reply)

    trace = simulate(Player, Scenario([Burst(0)], workers=1, faults=faults))
    return [reply.text for reply in (*trace.setup.marks, *trace.marks)]


def on_real_redis(servers, job):
    async def run():
        async with redis.asyncio.Redis.from_url(servers.cache.url, **pool_options(None)) as client:
            await client.flushall()
            try:
                return await job(client)
            finally:
                await client.config_set(EVENTS, "")

    return asyncio.run(run())


@pytest.mark.live
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(steps, min_size=8, max_size=30), st.just("") | st.sampled_from(["KEA", "EAn", "A", "Kg$", "Exlh"]))
def test_replies_and_notifications_agree(servers, sequence, flags):
    job = partial(play, sequence=sequence, flags=flags)
    assert simulated(job) == on_real_redis(servers, job)


# Their replies have another shape in protocol 3.
RESHAPED = [
    ("zadd", ("z", {"a": 1.5, "b": "inf", "c": 2}), {}),
    *((name, ("z", 0, -1), {"withscores": True}) for name in ("zrange", "zrevrange")),
    ("zrangebyscore", ("z", 0, 9), {"withscores": True}),
    ("zincrby", ("z", 0.25, "a"), {}),
    ("zmscore", ("z", ["a", "none"]), {}),
    ("zpopmin", ("z",), {}),
    ("zpopmin", ("z", 1), {}),
    ("bzpopmax", ("z", 1), {}),
    ("incrbyfloat", ("f", 0.5), {}),
    ("hset", ("h", "a", 1), {}),
    ("hrandfield", ("h", 1), {"withvalues": True}),
    ("hscan", ("h",), {}),
    ("sadd", ("s", 1), {}),
    ("smembers", ("s",), {}),
    ("xadd", ("x", {"a": 1}), {"id": "1-1"}),
    ("xread", ({"x": 0},), {}),
    ("blpop", ("none", 0.01), {}),
    ("eval", ("return {redis.call('HGETALL', 'h'), redis.call('ZSCORE', 'none', 'a'), 1}", 0), {}),
]


@pytest.mark.live
@example(RESHAPED)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(steps, min_size=8, max_size=30))
def test_replies_agree_in_protocol_3_for_a_client_of_the_codes_own(servers, sequence):
    async def job(url):
        async with redis.asyncio.Redis.from_url(url, protocol=3) as own:
            return await play(own, sequence, "")

    url = servers.cache.url
    assert simulated(lambda given: job("redis://cache.invalid")) == on_real_redis(servers, lambda given: job(url))


async def replies_to(client, sequence):
    """With the words of the errors that RedisErrors causes."""
    replies = []
    for name, args, options in sequence:
        try:
            reply = await take(client, name, args, options)
        except redis.RedisError as error:
            reply = error
        rejected = any(words in str(reply) for words in ("maxmemory", "read only replica", "loading the dataset"))
        said = str(reply).rpartition("caused error: ")[2] if rejected else ""
        replies.append(f"{name} {comparable(name, reply)!r} {said}")
    return replies


FUNCTIONS = "#!lua name=shop\n" + "\n".join(
    f"redis.register_function{{function_name='{name}', callback=function() return 1 end, flags={{{flags}}}}}"
    for name, flags in [("writes", ""), ("reads", "'no-writes'"), ("frees", "'allow-oom'")]
)
RARER = [
    *(("fcall", (name, 0), {}) for name in ("writes", "reads", "frees")),
    *((name, (), {}) for name in ("ping", "flushall")),
    ("publish", ("news", 1), {}),
    ("blpop", (["none"], 0.01), {}),
    ("eval", ("redis.call('DEL', 'a') return redis.call('SET', 'a', 1)", 0), {}),
    ("execute_command", ("SET", "too few"), {}),
    ("pipeline", ([("get", ("a",), {})], True), {}),
]


@pytest.mark.live
@pytest.mark.parametrize("errors", [["OOM"], ["READONLY"], ["OOM", "READONLY"]], ids=str)
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.lists(steps, min_size=15, max_size=30))
def test_replies_agree_under_errors(servers, errors, sequence):
    async def job(client, begin):
        await client.mset({"a": 1, "b": "token"})
        await client.function_load(FUNCTIONS, replace=True)
        await begin()
        return await replies_to(client, [*sequence, *RARER])

    faults = [RedisErrors(error, at=0) for error in errors]

    async def real(client):
        try:
            return await job(client, lambda: asyncio.to_thread(lambda: [servers.cache.begin(f) for f in faults]))
        finally:
            servers.cache.size()  # lifts the faults
            await client.function_flush()

    class Player(Plain):
        async def get(self, product_id):
            for reply in await job(self.redis, lambda: asyncio.sleep(1)):
                mark(reply)

    scenario = Scenario([Burst(1, [-1])], workers=1, faults=[RedisErrors(error, at=0.5) for error in errors])
    assert [reply.text for reply in simulate(Player, scenario).marks] == on_real_redis(servers, real)


@pytest.mark.live
def test_replies_agree_while_loading():
    """This Redis reads its keys slowly, and answers after each."""
    slow = ["key-load-delay 1000", "loading-process-events-interval-bytes 1024", "rdbcompression no"]
    with ProcessScope() as scope:
        node = Node(scope, free_port(), "secret", slow)
        node.wait()
        node.client.mset(dict.fromkeys(range(20_000), "x" * 1024))
        node.client.save()
        node.kill()
        node.start()
        node.process.wait_until(lambda: "Loading RDB" in node.process.log.read_text())

        async def real(job):
            async with redis.asyncio.Redis.from_url(node.url, **pool_options(None)) as client:
                return await job(client)

        @settings(max_examples=5, derandomize=True, deadline=None, database=None)
        @given(st.lists(steps, min_size=15, max_size=30))
        def agree(sequence):
            job = partial(replies_to, sequence=[*sequence, *RARER])
            assert simulated(job, [RedisErrors("LOADING")]) == asyncio.run(real(job))

        agree()


@pytest.mark.live
def test_every_command_of_redis_7_runs_or_is_a_gap_or_is_rejected_alike(servers):
    with redis.Redis.from_url(servers.cache.url, protocol=2) as client:
        commands = client.eval("return redis.call('COMMAND', 'DOCS')", 0)

        def leaves(docs):
            for name, fields in zip(docs[::2], docs[1::2], strict=True):
                fields = dict(zip(fields[::2], fields[1::2], strict=True))
                if b"subcommands" in fields:
                    yield from leaves(fields[b"subcommands"])
                elif b"module" not in fields and fields[b"since"] < b"7.1":
                    yield name.decode().replace("|", " ")

        names = set(leaves(commands))
    assert len(names) > 300
    rest = sorted(names - set(SUPPORTED_COMMANDS) - gaps.COMMANDS)
    assert {name.split()[0] for name in rest} == {
        "asking",
        "cluster",
        "debug",
        "module",
        "readonly",
        "readwrite",
        "script",
    }

    async def job(client):
        said = []
        for command in ("CLUSTER INFO", "ASKING", "DEBUG HELP", "SCRIPT KILL", "NOTHING", "OBJECT NOTHING", "GET"):
            with pytest.raises(redis.ResponseError) as error:
                await client.execute_command(command)
            said.append(str(error.value).split()[:2])
        return said

    assert simulated(job) == on_real_redis(servers, job)
