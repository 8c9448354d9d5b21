"""Redis clients that the code builds for itself, on whichever redis-py and valkey-py are installed.

`test_client_versions.py` runs this file again with other versions. No address here leads anywhere.
"""

import asyncio
import importlib
import importlib.util
import json
import threading
import time

import pytest
from services import marks, play, running, threaded

from stampede import (
    Burst,
    Flush,
    RedisErrors,
    RedisHangs,
    RedisRefuses,
    Scenario,
    SlowLink,
    Traffic,
    mark,
    simulate,
    watch,
)
from stampede.errors import ScenarioError, Unplayable
from stampede.scenario.faults import DEFAULT_SERVER

A, B, C = "a.invalid", "b.invalid", "c.invalid"


@pytest.fixture(params=[name for name in ("redis", "valkey") if importlib.util.find_spec(name)])
def package(request):
    return request.param


def client(package, host=A, **options):
    return importlib.import_module(package).Redis(host=host, **options)


def async_client(package, host=A, **options):
    return importlib.import_module(f"{package}.asyncio").Redis(host=host, **options)


def test_views_counted_in_one_database_do_not_spoil_the_cache_in_another(package, live):
    class Shop:
        def __init__(self, redis, db):
            self.cache, self.views, self.db = client(package), client(package, db=1), db

        def get(self, product_id):
            self.views.incr(product_id)
            if cached := self.cache.get(product_id):
                return json.loads(cached)
            product = self.db.fetch(product_id)
            self.cache.set(product_id, json.dumps(product), ex=30)
            return product

    trace = simulate(Shop, Scenario([Traffic(50, 1)], workers=2), live=live, quiet=True)
    assert trace.ok == len(trace.requests) > 30 and trace.db_queries < 10 and trace.redis_keys == 2


def test_each_address_is_a_server_and_this_machines_is_the_given_one(package, live):
    async def body(given, db):
        await given.set("key", "given")
        await async_client(package).set("key", "a")
        others = [async_client(package, host) for host in ("localhost", "127.0.0.1", A.upper(), B)]
        found = [await other.get("key") for other in [*others, async_client(package, port=6380)]]
        assert found == [b"given", b"given", b"a", None, None]

    assert play(body, live=live, workers=1).redis_keys == 2


@pytest.mark.parametrize(
    "url", [f"redis://user:secret@{A}/3", f"rediss://:secret@{A}?ssl_ca_certs=missing.pem", "unix:///missing.sock"]
)
def test_passwords_tls_and_socket_paths_are_played_and_leave_no_record(package, url, live):
    def body(given, db):
        assert importlib.import_module(package).from_url(url).incr("key") == 1

    async def async_body(given, db):
        assert await importlib.import_module(f"{package}.asyncio").from_url(url).incr("key") == 1

    for each in (body, async_body):
        trace = play(each, live=live, workers=1)
        assert [(command.name, command.key, command.request) for command in trace.commands] == [("INCRBY", "key", 0)]


@pytest.mark.parametrize("options", [{}, {"protocol": 2}, {"protocol": 3}], ids=str)
def test_transactions_scripts_messages_and_blocking_commands(package, options, live):
    def body(given, db):
        own, other = client(package, decode_responses=True, **options), client(package)
        assert own.pipeline().hset("h", "a", "é").hgetall("h").get("none").execute() == [1, {"a": "é"}, None]
        assert own.zadd("z", {"a": 1.5}) == 1 and own.zscore("z", "a") == 1.5
        assert own.register_script("return {ARGV[1], 2}")(args=["a"]) == ["a", 2]
        assert own.set("long", "x" * 100_000) and len(own.get("long")) == 100_000
        with pytest.raises(importlib.import_module(package).ResponseError, match="WRONGTYPE"):
            own.get("h")
        threading.Timer(0.05, other.rpush, ["list", "a"]).start()
        assert own.blpop(["list"], 1)[1] == "a"
        inbox, heard = own.pubsub(), threading.Event()
        inbox.subscribe(news=lambda message: heard.set())
        listener = inbox.run_in_thread()
        time.sleep(0.05)
        assert other.publish("news", "a") == 1 and heard.wait(0.5)
        listener.stop()
        listener.join()

    async def async_body(given, db):
        own = async_client(package, decode_responses=True, **options)
        assert await own.pipeline().sadd("s", "a").smembers("s").execute() in ([1, {"a"}], [1, ["a"]])
        async with own.lock("lock", timeout=1), own.pubsub(ignore_subscribe_messages=True) as inbox:
            await inbox.subscribe("news")
            assert await inbox.get_message(timeout=1) is None
            await own.publish("news", "a")
            assert (await inbox.get_message(timeout=1))["data"] == "a"

    for each in (body, async_body):
        play(each, live=live, workers=1)


@pytest.mark.parametrize("fault", [RedisRefuses, RedisHangs])
@pytest.mark.parametrize(("server", "granted"), [(f"{B}:6379", [A, C]), (None, [])])
def test_a_fault_hits_all_servers_unless_it_names_one(package, fault, server, granted, live):
    async def body(given, db):
        await asyncio.sleep(0.2)
        library = importlib.import_module(f"{package}.asyncio")
        for host in (A, B, C):
            own = library.from_url(f"redis://{host}", socket_timeout=0.3)
            try:
                await own.set("lock", 1, nx=True)
                mark(host)
            except (library.ConnectionError, library.TimeoutError):
                pass

    assert marks(play(body, live=live, workers=1, faults=[fault(at=0, server=server)])) == granted


def test_a_flush_or_errors_may_name_a_server_too(package, live):
    def body(given, db):
        a, b = client(package, db=2), client(package, B, db=2)
        assert a.set("key", 1) and b.set("key", 1)
        time.sleep(2)
        assert (a.get("key"), b.get("key")) == (None, b"1") and a.set("key", 2)
        with pytest.raises(importlib.import_module(package).ReadOnlyError):
            b.set("key", 2)

    faults = [Flush(at=1.5, server=f"{A}:6379"), RedisErrors("READONLY", at=1.5, server=f"{B}:6379")]
    play(body, live=live, workers=1, faults=faults)


def test_a_command_on_a_slow_link_is_not_hurried_by_the_closing_behind_it(package, live):
    def body(given, db):
        library = importlib.import_module(package)
        own = library.from_url(f"redis://{A}", socket_timeout=0.6)
        own.ping()
        time.sleep(0.6)
        with pytest.raises(library.TimeoutError):
            own.set("key", 1)
        time.sleep(0.2)
        assert own.get("key") is None
        time.sleep(2)
        assert own.get("key") == b"1"

    play(body, live=live, workers=1, faults=[SlowLink(out=2, at=0.4, until=1)])


@pytest.mark.parametrize("uses_given", [False, True])
def test_a_fault_on_a_server_that_nobody_uses_is_an_error(uses_given, live):
    def body(given, db):
        client("redis").ping()
        if uses_given:
            given.get("key")

    used = f"{A}:6379, {DEFAULT_SERVER}" if uses_given else f"{A}:6379"
    with pytest.raises(ScenarioError, match=f"names the server '{B}:6379'.*Name one of {used}.$"):
        play(body, live=live, workers=1, faults=[Flush(at=0, server=f"{B}:6379")])


def test_the_default_server_counts_as_used_only_if_the_code_tried_it():
    def body(given, db):
        client("redis").ping()
        with pytest.raises(Exception, match="refused"):
            given.pipeline().get("key").execute()

    refusal = RedisRefuses(server=DEFAULT_SERVER)
    play(body, faults=[refusal])
    with pytest.raises(ScenarioError, match="never connected to"):
        play(lambda given, db: client("redis").ping(), faults=[refusal])


def test_an_error_names_the_address_that_the_code_named(package, live):
    def body(given, db):
        time.sleep(0.2)
        importlib.import_module(package).from_url(f"redis://{A}:7000").get("key")

    trace = simulate(threaded(body), Scenario([Burst(1)], faults=[RedisRefuses(at=0)]), live=live, quiet=True)
    assert f"connecting to {A}:7000. Connection refused" in trace.problems[0].text


def test_a_client_keeps_the_defaults_of_its_version(package):
    """redis-py 8 and valkey-py give up on a reply after 5 s, and redis-py 5 waits for ever."""
    timeout = importlib.import_module(package).Connection().socket_timeout

    def body(given, db):
        importlib.import_module(package).from_url(f"redis://{A}").blpop(["empty"], 8)

    (request,) = simulate(threaded(body), Scenario([Burst(1)]), quiet=True).requests
    assert (request.outcome, round(request.latency)) == (("failed", timeout) if timeout else ("ok", 8))


@pytest.mark.parametrize(("error", "field", "value"), [("READONLY", "role", "slave"), ("LOADING", "loading", 1)])
def test_info_is_answered_while_redis_answers_with_errors(package, error, field, value):
    def body(given, db):
        info = client(package).info()
        assert info[field] == value and info["redis_version"].startswith("7.0")

    play(body, faults=[RedisErrors(error)])


def test_a_memory_limit_counts_every_database():
    def body(given, db):
        for number in range(200):
            client("redis", db=number % 2).set(number, "x" * 1000, ex=99)

    trace = play(body, maxmemory=50_000)
    assert trace.redis_keys + trace.redis_evictions == 200 and 40 < trace.redis_keys < 50


def test_the_player_tells_keys_of_one_name_apart():
    async def body(given, db):
        await async_client("redis", socket_timeout=1).set("key", "first")
        await async_client("redis", db=1).set("key", "second")

    last = watch(simulate(running(body), Scenario([Burst(1)]), quiet=True)).steps[-1]
    assert {key: entry.value for key, entry in last.keys.items()} == {"key": "first", f"key ({A}:6379/1)": "second"}


def test_a_client_side_cache_is_refused_by_name():
    def body(given, db):
        client("redis", protocol=3, cache_config=importlib.import_module("redis.cache").CacheConfig()).get("key")

    with pytest.raises(Unplayable, match="CLIENT TRACKING"):
        play(body)
