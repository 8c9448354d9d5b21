"""The code's own Redis clients on real servers, and the proxy that they go through."""

import asyncio

import pytest
import redis
import redis.asyncio
from answers.cache_aside import Plain
from redis.backoff import NoBackoff

from stampede import (
    Ask,
    Burst,
    Cancel,
    CommandRuns,
    Flush,
    Kill,
    RedisErrors,
    RedisHangs,
    RedisRefuses,
    Scenario,
    Silence,
    SlowLink,
    mark,
    simulate,
)
from stampede.errors import Unplayable
from stampede.live.failover import Crash, Sentinel, Servers, Single
from stampede.live.processes.scope import HOST, ProcessScope
from stampede.live.redis.directory import Directory
from stampede.live.redis.proxy import Proxy
from stampede.run.resp import encode_command

untimed, timed = pytest.mark.live(timed=False), pytest.mark.live
ONE = Scenario([Burst(1)], workers=1)


def client(host, **options):
    return redis.asyncio.Redis(host=host, retry=redis.asyncio.retry.Retry(NoBackoff(), 0), **options)


def doing(body):
    """A service that awaits `body(redis, product_id)` for each request, and marks what that returns."""

    class Service(Plain):
        async def get(self, product_id):
            mark(await body(self.redis, product_id))
            return await self.db.fetch(product_id)

    return Service


def play(body, scenario, servers):
    return simulate(doing(body), scenario, live=servers, quiet=True)


def said(trace):
    assert not trace.problems, trace.problems[0].text
    return [each.text for each in trace.marks]


@untimed
def test_each_address_and_each_database_has_its_own_keys(servers):
    async def body(given, product):
        same = [client("a.invalid"), client("A.invalid"), client("a.invalid", db=0)]
        others = [given, client("a.invalid", db=1), client("a.invalid", db=1, port=6380)]
        others += [client(f"{name}.invalid") for name in "bcde"]  # more than were started beforehand
        return [await each.incr("n") for each in same + others]

    for _ in range(2):  # the second run finds them empty
        trace = play(body, ONE, servers)
        assert said(trace) == [[1, 2, 3] + [1] * 7]
        assert trace.redis_keys == 8 and {"a.invalid:6379", "a.invalid:6380"} < set(trace.redirected)


@untimed
@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "::1"])
def test_this_machines_usual_port_is_the_server_of_the_given_client(servers, host):
    assert Directory(servers.cache, None).find(f"{host}:6379") == ("localhost:6379", servers.cache.url)


@untimed
def test_passwords_tls_and_unix_sockets_are_played_as_plain_connections(servers, tmp_path):
    tls = {"host": "a.invalid", "ssl": True, "ssl_ca_certs": str(tmp_path / "missing.pem")}
    ways = [tls | {"username": "me", "password": "secret", "protocol": protocol} for protocol in (2, 3)]
    ways.append({"unix_socket_path": str(tmp_path / "redis.sock"), "password": "secret", "client_name": "shop"})

    async def body(given, product):
        counts = [await redis.asyncio.Redis(**way).incr("n") for way in ways]
        return counts + [await asyncio.to_thread(redis.Redis(**way).incr, "n") for way in ways]

    trace = play(body, ONE, servers)
    assert said(trace) == [[1, 2, 1, 3, 4, 2]]
    assert [(command.name, command.key) for command in trace.commands] == [("INCRBY", "n")] * 6


@untimed
@pytest.mark.parametrize("blocking", [False, True])
def test_each_command_is_recorded_with_its_request_whichever_client_sent_it(servers, blocking):
    class Async(Plain):
        async def start(self):
            self.own = client("a.invalid", single_connection_client=True)
            await self.own.set("big", b"x" * 300_000)

        async def get(self, product_id):
            assert len(await self.own.get("big")) == 300_000
            await self.own.get(f"own:{product_id}")
            await self.redis.set(f"given:{product_id}", b"x" * 300_000, nx=True)

    class Blocking(Plain):
        def start(self):
            self.own = redis.Redis(connection_pool=redis.BlockingConnectionPool(1, host="a.invalid"))
            self.own.set("big", b"x" * 300_000)

        def get(self, product_id):
            assert len(self.own.get("big")) == 300_000
            self.own.get(f"own:{product_id}")
            self.redis.set(f"given:{product_id}", b"x" * 300_000, nx=True)

    scenario = Scenario([Burst(6, [-n for n in range(1, 7)])], workers=2)
    trace = simulate(Blocking if blocking else Async, scenario, live=servers, quiet=True)
    assert trace.ok == 6 and [(c.name, c.request) for c in trace.setup.commands] == [("SET", None)] * 2
    for request in trace.requests:
        assert [(c.name, c.key, c.worker, c.found) for c in trace.commands if c.request == request.number] == [
            ("GET", "big", request.worker, True),
            ("GET", f"own:{request.product}", request.worker, False),
            ("SET NX", f"given:{request.product}", request.worker, True),
        ]


@untimed
@pytest.mark.parametrize("fault", [Kill, Cancel])
def test_a_fault_at_a_command_begins_before_its_reply_is_read(servers, fault):
    async def body(given, product):
        own = client("a.invalid")
        await own.set("first", 1)
        await own.set("second", 1)

    trace = play(body, Scenario([Burst(1), Silence(0.3)], workers=1, faults=[fault(at=CommandRuns(1))]), servers)
    assert [command.key for command in trace.commands] == ["first"] and trace.redis_keys == 1


async def count_on_two(given, product):
    """Each server's count, or its error."""
    counts = []
    for host in ("a.invalid", "b.invalid"):
        try:
            counts.append(await client(host).incr("n"))
        except redis.RedisError as error:
            counts.append(str(error))
    return counts


@untimed
@pytest.mark.parametrize("server", [None, "b.invalid:6379"])
@pytest.mark.parametrize(
    ("fault", "words"), [(RedisRefuses, "connecting to {}.invalid:6379. Connection refused"), (RedisErrors, "memory")]
)
def test_a_fault_hits_all_servers_unless_it_names_one(servers, fault, words, server):
    [[a, b]] = said(play(count_on_two, ONE.but(faults=[fault(server=server)]), servers))
    assert words.format("b") in b and (a == 1 if server else words.format("a") in a)


@untimed
def test_a_flush_may_name_a_server(servers):
    faults = [Flush(at=CommandRuns(2), server="a.invalid:6379"), Ask(1, at=CommandRuns(2, delay=0.2))]
    assert sorted(said(play(count_on_two, ONE.but(faults=faults), servers))) == [[1, 1], [1, 2]]


@untimed
def test_one_workers_link_is_cut_and_mended(servers):
    faults = [RedisRefuses(worker=0, until=CommandRuns(1)), Ask(1, at=0.5, worker=1), Ask(1, at=CommandRuns(1))]
    trace = simulate(Plain, Scenario([Burst(1, worker=0)], workers=2, faults=faults), live=servers, quiet=True)
    assert [(r.worker, r.outcome) for r in trace.requests] == [(0, "failed"), (1, "ok"), (0, "ok")]
    assert trace.requests[0].detail.startswith("ConnectionError") and not trace.redirected


@timed
def test_a_link_that_hangs_delivers_its_commands_when_it_wakes(servers):
    async def body(given, product):
        return await given.incr("n")

    faults = [RedisHangs(worker=0, at=0, seconds=1), Ask(1, at=0.1), Ask(1, at=0.6, worker=1), Ask(1, at=1.3)]
    trace = play(body, Scenario([], workers=2, redis_timeout=0.4, faults=faults), servers)
    assert trace.requests[0].detail.startswith("TimeoutError")
    assert [each.text for each in trace.marks] == [1, 3]


@timed
def test_a_slow_link_delays_commands_and_replies_apart(servers):
    async def body(given, product):
        return await given.incr("n")

    faults = [SlowLink(out=0.3, back=0.5, worker=0)]
    trace = play(body, Scenario([Burst(2)], workers=2, faults=faults), servers)
    assert said(trace) == [1, 2]
    fast, slow = sorted(trace.commands, key=lambda command: -command.worker)
    assert fast.ran - fast.sent < 0.3 <= slow.ran - slow.sent < 0.8 <= trace.marks[1].time - slow.sent


@untimed
@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda: redis.Sentinel([("a.invalid", 26379)]).master_for("shop").get("key"), "builds a Sentinel client"),
        (lambda: redis.RedisCluster("a.invalid", 7000), "builds a RedisCluster client"),
        (lambda: redis.Redis("a.invalid").client_reply("SKIP"), "CLIENT REPLY"),
        (lambda: [redis.Redis("a.invalid", port).ping() for port in range(1, 99)], "at most 16 Redis servers"),
    ],
)
def test_what_cannot_be_played_is_refused_by_name(servers, use, words):
    with pytest.raises(Unplayable, match=words):
        play(lambda given, product: asyncio.to_thread(use), ONE, servers)


@pytest.mark.live("redis-sentinel", timed=False)
def test_sentinel_takes_faults_of_links_and_no_client_of_the_codes_own(servers):
    with Sentinel() as setup:
        on_sentinel = Servers(setup, servers.postgres_url)
        trace = simulate(Plain, ONE.but(faults=[SlowLink(out=0.1)]), live=on_sentinel, quiet=True)
        assert trace.ok == 1 and [command.name for command in trace.commands] == ["GET", "SET"]
        assert all(command.ran - command.sent >= 0.1 for command in trace.commands)
        with pytest.raises(Unplayable, match="Sentinel and Cluster are played only with"):
            play(count_on_two, ONE, on_sentinel)


@untimed
def test_each_address_of_a_single_crashes_and_has_a_disk(servers):
    setup, faults = Single("aof"), [Crash(at=CommandRuns(2, delay=0.2), seconds=0), Ask(1, at=CommandRuns(2, delay=1))]
    trace = play(count_on_two, ONE.but(faults=faults), Servers(setup, servers.postgres_url))
    assert said(trace) == [[1, 1], [2, 2]] and setup.restarts == [(0, 0), (1, 1), (1, 1)]


@untimed
def test_the_proxy_needs_nothing_of_a_client_but_resp_and_its_password(servers):
    seen, errors = [], []

    async def talk(port, *commands):
        """What comes back, up to the proxy's hanging up."""
        reader, writer = await asyncio.open_connection(HOST, port)
        for byte in b"".join(encode_command(*command.encode().split()) for command in commands):
            writer.write(bytes([byte]))
            await asyncio.sleep(0)
        replies = await reader.read()
        writer.close()
        return replies

    async def main(scope):
        servers.cache.prepare(scope)
        proxy = Proxy(Directory(servers.cache, scope), lambda *command: seen.append(command), errors.append)
        access = await proxy.open()
        login = f"AUTH {access.password(3)}"
        assert await talk(access.port, "INCR n", "AUTH guess-3", login, "INCR n", "RESET", "INCR n", "QUIT") == (
            b"-NOAUTH Authentication required.\r\n" * 2 + b"+OK\r\n:1\r\n+RESET\r\n:2\r\n+OK\r\n"
        )
        replies = await talk(access.port, f"hello 3 auth default {access.password(4)}", "GET none", "QUIT")
        assert replies.startswith(b"%") and replies.endswith(b"_\r\n+OK\r\n")
        proxy.close()

    with ProcessScope() as scope:
        asyncio.run(asyncio.wait_for(main(scope), 60))
    assert [command for command in seen if command[2]] == [(3, "INCR", "n", None)] * 2 + [(4, "GET", "none", None)]
    assert not errors
