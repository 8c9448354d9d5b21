"""Slow tails, a database that slows, a Redis that fills or falls behind, and long runs."""

import asyncio
import math
import statistics
import time

import pytest
from answers.cache_aside import Plain
from hypothesis import given, settings
from hypothesis import strategies as st
from redis.exceptions import OutOfMemoryError
from services import play, running, threaded

from stampede import (
    Burst,
    Cancel,
    Change,
    Flush,
    Poll,
    RedisRefuses,
    Scenario,
    Silence,
    StampedeError,
    Traffic,
    Warm,
    Weights,
    chart,
    simulate,
)
from stampede.errors import Unplayable
from stampede.trace import Mark, transport
from stampede.trace.table import CHUNK, KEPT, Table, column

NO_CACHE = threaded(lambda redis, db: None)


def test_query_times_have_their_p50_and_p99_and_are_the_same_for_any_service():
    shop = Scenario([Poll(1, 1, 4_000)], query_time=0.02, query_p99=0.4, pool=10_000)
    times = [
        {q.product: round(q.ended - q.started, 9) for q in simulate(cls, shop).queries} for cls in (Plain, NO_CACHE)
    ]
    assert times[0] == times[1]
    percentiles = statistics.quantiles(times[0].values(), n=100)
    assert percentiles[49] == pytest.approx(0.02, rel=0.08) and percentiles[98] == pytest.approx(0.4, rel=0.2)


def test_running_queries_share_the_cores():
    trace = simulate(NO_CACHE, Scenario([Burst(2), Silence(0.5), Burst(2)], db_cores=2, query_time=1))
    assert [query.ended for query in trace.queries] == pytest.approx([1.5, 1.5, 2, 2])


def test_a_larger_pool_makes_a_stampede_worse_once_queries_slow_each_other():
    sale = Scenario([Traffic(1_000, 0.5)], db_cores=4)
    assert simulate(Plain, sale.but(pool=100)).db_queries > 5 * simulate(Plain, sale.but(pool=4)).db_queries


@pytest.mark.parametrize("pipelined", [False, True])
def test_commands_queue_for_a_busy_redis(pipelined):
    async def body(redis, db):
        await (redis.pipeline(transaction=False).get("a").get("b").execute() if pipelined else redis.mget("a", "b"))

    trace = play(body, 50, redis_rate=100, pool=50)
    assert max(command.ran for command in trace.commands) == pytest.approx(1 if pipelined else 0.5, abs=0.01)
    late = simulate(running(body), trace.scenario.but(redis_timeout=0.205), quiet=True)
    assert late.ok == (10 if pipelined else 20)


def filling(redis, **options):
    """A key takes about 1,150 bytes."""
    for number in range(100):
        redis.set(f"key:{number}", bytes(1_000), **options)


def test_allkeys_lru_keeps_what_is_in_use():
    async def body(redis, db):
        await redis.set("hot", 1)
        for number in range(200):
            await redis.set(f"key:{number}", bytes(1_000))
            assert await redis.get("hot")
            await asyncio.sleep(0.5)
        assert await redis.exists(*(f"key:{number}" for number in range(100))) <= 2

    trace = play(body, maxmemory=50_000, timeout=200)
    assert 42 <= trace.redis_keys <= 46 and trace.redis_keys + trace.redis_evictions == 201


def test_volatile_lru_evicts_only_what_has_a_ttl_and_then_is_full():
    def body(redis, db):
        redis.set("lock", 1, ex=100)
        with pytest.raises(OutOfMemoryError):
            filling(redis)
        assert redis.get("lock") is None and redis.get("key:0")

    assert play(body, maxmemory=50_000, maxmemory_policy="volatile-lru").redis_evictions == 1


@pytest.mark.parametrize("way", ["delete", "expire", "flushall", "script"])
def test_noeviction_rejects_writes_until_there_is_room(way):
    def body(redis, db):
        with pytest.raises(OutOfMemoryError):
            filling(redis, ex=2)
        with pytest.raises(OutOfMemoryError):
            redis.pipeline().hset("h", "a", 1).execute()
        {
            "delete": lambda: redis.delete("key:0", "key:1"),
            "expire": lambda: time.sleep(3),
            "flushall": redis.flushall,
            "script": lambda: redis.eval("redis.call('DEL', 'key:0')", 0),
        }[way]()
        assert redis.set("new", 1)

    assert play(body, maxmemory=50_000, maxmemory_policy="noeviction").redis_evictions == 0


def test_a_flush_empties_a_full_redis():
    shop = Scenario([Poll(1, 2, 50)], faults=[Flush(at=1)], maxmemory=2_000, maxmemory_policy="noeviction")
    trace = simulate(Plain, shop, quiet=True)
    assert 0 < trace.between(0, 0.9).ok < 15 and 0 < trace.between(1, 1.9).ok < 15


def test_another_database_is_refused_under_a_memory_limit():
    with pytest.raises(Unplayable, match="MOVE in a scenario with maxmemory"):
        simulate(threaded(lambda redis, db: redis.move("key", 1)), Scenario([Burst(1)], maxmemory=1e6))


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: Scenario([], query_p99=0.01), "cannot be below query_time"),
        (lambda: Scenario([], maxmemory="1gb"), "in bytes"),
        (lambda: Scenario([], maxmemory_policy="allkeys-lfu"), "one of allkeys-lru"),
        (lambda: Weights([0, 0]), "above that"),
        (lambda: Weights([1, -1]), "A weight"),
        (lambda: Weights(3), "a list or a dict"),
    ],
)
def test_a_bad_setting_is_named(make, told):
    with pytest.raises(StampedeError, match=told):
        make()


@pytest.mark.parametrize(("weights", "ids"), [([3, 0, 1], (1, 3)), ({9: 0.75, -1: 0.25}, (9, -1))])
def test_weights_give_each_product_its_share(weights, ids):
    asked = [product for _, product, _ in Scenario([Traffic(4_000, 1, Weights(weights))]).arrivals()]
    assert set(asked) == set(ids) and asked.count(ids[0]) / len(asked) == pytest.approx(0.75, abs=0.03)


def test_a_long_run_is_sent_in_chunks_and_loses_nothing():
    faults = [RedisRefuses(at=1, seconds=0.001), Change(1, at=2, notify=False), Cancel(at=5.5, request=5)]
    sale = Scenario([Warm(3), Silence(0.1), Traffic(20_000, 5.6, 3)], faults=faults)
    trace = simulate(Plain, sale, quiet=True)
    planned = [time for time, _, _ in sale.arrivals()]
    assert len(trace.requests.chunks) > 1 and len(trace.commands.chunks) > 1 and len(planned) > 2 * CHUNK
    assert [request.arrived for request in trace.setup.requests + trace.requests] == planned
    assert len(trace.commands) == len(trace.requests) and trace.setup.db_queries == 3
    unrun = sum(ran is None for ran in column(trace.commands, "ran"))
    assert unrun == trace.outcomes["failed"] == len(trace.requests) - trace.ok > 0
    assert trace.problems[0].text.startswith(f"{unrun} requests failed") and trace.staleness == pytest.approx(
        3.7, abs=0.01
    )
    assert trace.p99_ms == round(
        1000 * sorted(r.latency for r in trace.requests)[math.ceil(0.99 * len(trace.requests)) - 1], 2
    )
    assert chart(trace).png


@settings(derandomize=True, max_examples=40)
@given(
    st.lists(st.lists(st.integers(0, 9), max_size=3), max_size=KEPT + 3),
    st.slices(12),
    st.integers(0, 9),
    st.integers(0, 9),
)
def test_a_table_reads_like_its_list(times, part, start, end):
    chunks = [[Mark(time, 0, "") for time in each] for each in times]
    table, records = Table(transport.pack("marks", chunk, compressed=True) for chunk in chunks), sum(chunks, [])
    assert table == records and table[part] == records[part] and list(reversed(table)) == records[::-1]
    assert table.between("time", start, end) == [mark for mark in records if start <= mark.time < end]
    assert list(column(table, "time")) == sum(times, [])
