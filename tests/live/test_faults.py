"""Each fault is real, and does what it does in the simulator."""

import asyncio
import os

import psutil
import pytest
from answers.cache_aside import Plain

from stampede import (
    Ask,
    Burst,
    CallersEdit,
    Cancel,
    Change,
    ChangeReturns,
    CommandRuns,
    DatabaseFails,
    Flush,
    Kill,
    Measure,
    Pause,
    Poll,
    QueryEnds,
    QueryStarts,
    RedisErrors,
    RedisHangs,
    RedisRefuses,
    Restart,
    Scenario,
    Silence,
    SlowDatabase,
    StampedeError,
    Traffic,
    Warm,
    mark,
    simulate,
)
from stampede.live.redis.cache import admin

pytestmark = pytest.mark.live


def outcomes(trace):
    return [request.outcome for request in trace.requests]


def both(cls, scenario, servers):
    simulated, live = (simulate(cls, scenario, live=live, quiet=True) for live in (False, servers))
    assert outcomes(live) == outcomes(simulated)
    assert live.db_queries == simulated.db_queries
    assert [incident.label for incident in live.incidents] == [incident.label for incident in simulated.incidents]
    return live


class Tidy(Plain):
    async def get(self, product_id):
        try:
            await self.redis.set("taken", 1)
            return await super().get(product_id)
        finally:
            await self.redis.delete("taken")


def test_a_worker_killed_after_a_command_runs_no_finally(servers):
    trace = both(Tidy, Scenario([Burst(1)], workers=1, faults=[Kill(at=CommandRuns(1)), Ask(1, at=0.3)]), servers)
    assert outcomes(trace) == ["lost", "lost"]
    assert [command.name for command in trace.commands] == ["SET"]
    assert admin(servers.cache.url).keys() == [b"taken"]


def test_a_cancelled_request_tidies_up_and_its_query_keeps_the_connection(servers):
    faults = [Cancel(at=QueryStarts(1, delay=0.1)), Ask(2, at=QueryStarts(1, delay=0.15))]
    trace = both(Tidy, Scenario([Burst(1)], workers=1, pool=1, query_time=0.4, faults=faults), servers)
    assert outcomes(trace) == ["cancelled", "ok"]
    assert [command.name for command in trace.commands if command.request == 0] == ["SET", "GET", "DEL"]
    first, second = trace.queries
    assert second.started >= first.started + 0.4


def test_a_caller_who_times_out_leaves_the_queue(servers):
    trace = both(Plain, Scenario([Burst(3, 3), Silence(0.8)], workers=1, pool=1, query_time=0.6, timeout=0.3), servers)
    assert (trace.db_queries, trace.postgres_queries) == (3, 1)
    assert "await self.db.fetch(product_id)" in trace.problems[0].text


def test_a_paused_worker_is_stopped_and_is_not_blamed_on_the_generator(servers):
    class Snoop(Plain):
        async def get(self, product_id):
            if product_id == 1:
                await self.redis.set("pid", psutil.Process().pid)
            if product_id == 2:
                assert psutil.Process(int(await self.redis.get("pid"))).status() == psutil.STATUS_STOPPED
            return await super().get(product_id)

    faults = [Pause(at=QueryStarts(1), seconds=0.8), Ask(2, at=QueryEnds(1), worker=1)]
    scenario = Scenario([Burst(1), Silence(0.3), Poll(0.02, 0.3, [3], worker=0)], workers=2, faults=faults)
    trace = simulate(Snoop, scenario, live=servers)
    assert set(outcomes(trace)) == {"ok"} and len(trace.requests) == 17
    assert trace.requests[0].latency > 0.8
    assert trace.shortfall is None


def test_a_stopped_redis_keeps_its_keys_and_a_flush_takes_them(servers):
    faults = [RedisRefuses(at=0.4, seconds=0.4), Flush(at=1.8), *(Ask(1, at=at) for at in (0.6, 1.5, 2))]
    trace = both(Plain, Scenario([Burst(1)], workers=1, faults=faults), servers)
    assert outcomes(trace) == ["ok", "failed", "ok", "ok"]
    assert trace.requests[1].detail.startswith("ConnectionError")
    assert [query.request for query in trace.queries] == [0, 3]


def test_a_frozen_redis_times_out_and_is_well_for_the_next_run(servers):
    scenario = Scenario([Burst(1)], workers=1, redis_timeout=0.5)
    trace = both(Plain, scenario.but(faults=[RedisHangs()]), servers)
    assert trace.requests[0].detail.startswith("TimeoutError")
    assert admin(servers.cache.url).ping()


def test_a_restarted_worker_is_a_new_process_that_is_started_until_it_can_serve(servers):
    class Warming(Plain):
        async def start(self):
            mark(os.getpid())
            if await self.redis.incr("starts") == 4:
                raise OSError("not yet")
            await self.db.fetch(1000)

    faults = [Restart(at=QueryStarts(1)), Restart(at=QueryStarts(2, delay=0.05))]  # the second hits a start()
    phases = [Burst(1), Silence(0.5), Poll(0.02, 0.2, [2], worker=0), Silence(2), Burst(1, [3], worker=0)]
    scenario = Scenario(phases, workers=2, query_time=0.15, faults=faults)
    for trace in (simulate(Warming, scenario, live=live, quiet=True) for live in (False, servers)):
        assert [(r.outcome, r.worker) for r in trace.requests] == [("lost", 0), *[("ok", 1)] * 10, ("ok", 0)]
        assert len({started.text for started in (*trace.setup.marks, *trace.marks)}) == 5
        assert 1.15 < trace.incidents[1].end < trace.requests[-1].arrived
        (problem,) = trace.problems
        assert problem.kind == "restart" and 'raise OSError("not yet")' in problem.text
    assert not any(psutil.pid_exists(started.text) for started in trace.marks)


def test_redis_is_full_and_a_replica_through_a_flush_and_an_outage_and_is_well_afterwards(servers):
    faults = [RedisErrors("OOM", at=0.3), RedisErrors("READONLY", at=0.6, until=1.7), Flush(at=0.8)]
    faults += [RedisRefuses(at=1.1, seconds=0.05), RedisErrors("READONLY", at=2.1)]
    asks = [Ask(1, at=0.4), Ask(2, at=0.4), Ask(1, at=0.7), Ask(1, at=0.9), Ask(1, at=1.5), Ask(1, at=1.9)]
    trace = both(Plain, Scenario([Burst(1)], workers=1, query_time=0.01, faults=faults + asks), servers)
    full, replica = "OutOfMemoryError", "ReadOnlyError"
    assert [request.detail.partition(":")[0] for request in trace.requests] == [
        "",
        "",
        full,
        "",
        replica,
        replica,
        full,
    ]
    assert admin(servers.cache.url).set("well", 1)


def test_a_change_reaches_postgres_and_on_change(servers):
    class Forgetful(Plain):
        async def on_change(self, product_id):
            await self.redis.delete(f"product:{product_id}")

    faults = [
        Change(1, at=0.4, notify=False),
        Ask(1, at=0.5),
        Change(1, at=0.8),
        Ask(1, at=ChangeReturns(1)),
        Change(1, at=1.2, delete=True),
        Ask(1, at=ChangeReturns(2)),
    ]
    trace = both(Forgetful, Scenario([Warm(), Silence(0.3)], workers=1, faults=faults), servers)
    assert [(request.version, request.stale > 0) for request in trace.requests] == [
        (1, True),
        (3, False),
        (None, False),
    ]
    assert (trace.setup.db_queries, trace.postgres_queries) == (1, 3)


def test_the_database_is_slow_and_fails_inside_the_server(servers):
    class Lister(Plain):
        async def start(self):
            assert await self.db.ids() == [1, 2, 10**20]

    faults = [DatabaseFails(queries=1, at=0), SlowDatabase(0.3, at=QueryEnds(1)), Ask(10**20, at=QueryEnds(1))]
    trace = both(Lister, Scenario([Burst(1)], workers=1, products=[1, 2, 10**20], faults=faults), servers)
    assert outcomes(trace) == ["failed", "ok"]
    assert trace.requests[0].detail == "DatabaseError: The query failed."
    assert trace.requests[1].latency >= 0.3 and trace.postgres_queries == 2
    assert trace.setup.listings[0].ended < 0


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        (Scenario([], faults=[RedisErrors("LOADING")]), "RedisErrors cannot be played live: .*LOADING"),
        (Scenario([], faults=[RedisErrors(), RedisHangs()]), "RedisErrors cannot be played live: .*RedisHangs"),
        (Scenario([], faults=[Measure(at=0)]), "Measure cannot be played live"),
        (Scenario([], faults=[CallersEdit()]), "CallersEdit cannot be played live"),
        (Scenario([Silence(3600)]), "lasts 3,600 s"),
        (Scenario([], pool=1000), "at most 200 connections"),
    ],
)
def test_what_cannot_be_played_is_refused_by_name(servers, scenario, words):
    with pytest.raises(StampedeError, match=words):
        simulate(Plain, scenario, live=servers)


def test_traffic_that_the_machine_cannot_keep_up_with_is_reported(servers):
    class Heavy(Plain):
        async def get(self, product_id):
            sum(range(400_000))
            await asyncio.sleep(0)

    trace = simulate(Heavy, Scenario([Traffic(2000, 0.1, [-1])], workers=1), live=servers, quiet=True)
    rates = trace.summary()["fell_behind"]
    assert rates["reached_rate"] < rates["planned_rate"] / 2
    assert f"fell behind: reached {rates['reached_rate']:,} of {rates['planned_rate']:,}" in repr(trace)
    assert [problem.kind for problem in trace.problems] == ["runner"]
