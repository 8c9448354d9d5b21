"""Sentinel, Cluster and Single as set-ups. The lesson's tests play the failovers under traffic."""

import asyncio

import psutil
import pytest
import redis
from answers.cache_aside import Plain
from redis.exceptions import RedisClusterException

from stampede import Burst, Flush, RedisHangs, Scenario, StampedeError, simulate
from stampede.live.failover import Cluster, Crash, CutReplication, KillPrimary, Sentinel, Servers, Single, Snapshot
from stampede.live.processes.scope import HOST, ProcessScope

live = pytest.mark.live("redis-sentinel")


def assert_private(setup, ports):
    listening = [
        connection.laddr.ip
        for node in setup.nodes
        for connection in psutil.Process(node.process.pid).net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert listening == [HOST] * ports
    for node in setup.nodes:
        with redis.Redis(HOST, node.port, protocol=2, retry=None) as stranger, pytest.raises(redis.AuthenticationError):
            stranger.ping()


def assert_gone(nodes):
    assert nodes
    assert not any(psutil.pid_exists(node.process.pid) or node.process.log.parent.exists() for node in nodes)


@live
def test_sentinel_is_private_and_is_gone_after_an_error():
    with pytest.raises(StampedeError, match="running already"), Sentinel() as setup:
        nodes = setup.nodes
        assert_private(setup, 5)
        setup.__enter__()
    assert_gone(nodes)


@live
def test_a_cluster_by_hand():
    async def keys_in_different_slots(dial):
        async with await dial(None) as client:
            await client.mset_nonatomic({f"product:{n}": n for n in (1, 2, 3, 4)})
            assert await client.delete("product:3", "product:4") == 2
            with pytest.raises(RedisClusterException, match="same key slot"):
                await client.mget("product:1", "product:2")
            merge = "return redis.call('BITOP', 'OR', KEYS[1], KEYS[1], KEYS[2])"
            assert await client.eval(merge, 2, "{f}:1", "{f}:2") == 0
            with pytest.raises(RedisClusterException, match="blocked"):
                await client.pipeline().bitop("OR", "{f}:1", "{f}:1", "{f}:2").execute()
            async with client.pubsub(node=client.get_primaries()[0]) as inbox:
                await inbox.subscribe("changed")
                await inbox.get_message(timeout=30)
                await client.publish("changed", 1, target_nodes=client.get_primaries()[1])
                assert (await inbox.get_message(timeout=30))["data"] == b"1"

    with Cluster() as setup, ProcessScope() as scope:
        nodes = setup.nodes
        assert_private(setup, 12)
        dial = setup.prepare(scope)
        asyncio.run(keys_in_different_slots(dial))
        assert setup.size() == (2, 20)
        assert [setup.primary(Cluster.shard_of(f"product:{n}")).get(f"product:{n}") for n in (1, 2)] == [b"1", b"2"]

        for node in nodes:
            node.client.config_set("cluster-require-full-coverage", "no")
        assert [setup.primary(shard).wait(1, 30_000) for shard in range(3)] == [1, 1, 1]
        setup.cut_replication()
        assert setup.primary().set("{b}:1", "A", nx=True)
        setup.fail_over()
        assert setup.primary().set("{b}:1", "B", nx=True)
        events = [event for _, event in setup.story]
        assert "the replica becomes the primary" in events and "every shard stops serving" not in events
        with pytest.raises(StampedeError, match="no replica left"):
            setup.fail_over()
        assert setup.size()[0] == 3
        setup.begin(Flush(at=0))
        assert setup.size() == (0, 0)

        # With two primaries dead at once no vote can pass. The replicas were cut off before the flush.
        for shard in (1, 2):
            setup.begin(KillPrimary(at=0, shard=shard))
        survivor = setup.primary()
        nodes[3].process.wait_until(lambda: b"state:fail" in survivor.execute_command("CLUSTER", "INFO"))
        assert setup.size() == (1, 10)
    assert_gone(nodes)


@live
def test_a_run_starts_empty_and_on_new_nodes_after_a_fault():
    with Single("aof") as setup, ProcessScope() as scope:
        assert_private(setup, 1)
        [first] = setup.nodes
        first.client.set("key", 1)
        setup.prepare(scope)
        assert (setup.nodes, setup.size()) == ([first], (0, 0))

        first.client.set("key", 1)
        crashes = [Crash(at=0), Crash(at=1)]
        for crash in crashes:
            setup.begin(crash)
        setup.end(crashes[0])
        assert (setup.restarts, setup.size()) == ([], (0, 0))
        setup.end(crashes[1])
        assert setup.restarts == [(1, 1)]

        setup.prepare(scope)
        [second] = setup.nodes
        assert not psutil.pid_exists(first.process.pid)
        assert (setup.restarts, setup.size()) == ([], (0, 0))
    assert_gone([first, second])


@live
def test_with_no_with_block_the_nodes_end_with_the_run(servers):
    setup = Sentinel()
    scenario = Scenario([Burst(1)], faults=[CutReplication(at=0), KillPrimary(at=0)], workers=1, pool=1)
    trace = simulate(Plain, scenario, live=Servers(setup, servers.postgres_url), quiet=True)
    assert [incident.label for incident in trace.incidents] == ["replication cut", "primary killed"]
    assert [node.alive for node in setup.nodes] == [False, True, True, True, True]
    assert_gone(setup.nodes)


@pytest.mark.parametrize(
    "setup, fault, reason",
    [
        (Sentinel, KillPrimary(at=1, shard=1), "last shard of this Sentinel is 0"),
        (Cluster, KillPrimary(at=1, shard=3), "last shard of this Cluster is 2"),
        (Cluster, RedisHangs(at=1), "are KillPrimary, CutReplication and Flush"),
        (Sentinel, Snapshot(at=1), "are KillPrimary, CutReplication and Flush"),
        (Single, KillPrimary(at=1), "are Crash and Snapshot"),
    ],
)
def test_a_fault_that_does_not_fit_is_refused(setup, fault, reason):
    assert reason in setup().why_not(fault)


@pytest.mark.parametrize(
    "mistake, cause",
    [
        (lambda: Single("AOF"), '"none", "rdb" or "aof"'),
        (lambda: Sentinel(detection=1000), "detection"),
        (lambda: KillPrimary(at=1, shard=-1), "shard"),
        (lambda: Sentinel().primary(), "with Sentinel"),
        (lambda: Cluster().fail_over(), "with Cluster"),
        (lambda: Cluster().cut_replication(), "with Cluster"),
        (lambda: simulate(Plain, Scenario([Burst(1)], faults=[KillPrimary(at=0)])), "KillPrimary"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises(StampedeError, match=cause):
        mistake()
