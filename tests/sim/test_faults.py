import asyncio
import os
import time
from collections import deque

import pytest
from answers.cache_aside import Plain
from services import Locked, SharedFlights, marks, running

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
    RedisHangs,
    RedisRefuses,
    Restart,
    Scenario,
    Silence,
    SlowDatabase,
    SlowLink,
    Warm,
    mark,
    simulate,
)

SEEN = set()


def play(cls, phases, *faults, **shop):
    return simulate(cls, Scenario(phases, faults=faults, **shop), quiet=True)


def outcomes(trace):
    return [request.outcome for request in trace.requests]


def test_a_flush_empties_the_cache():
    assert play(Plain, [Poll(0.1, 1)], Flush(at=0.55)).db_queries == 2


def test_a_killed_worker_runs_no_finally_and_gets_no_more_requests(capsys):
    class Tidy(Locked):
        async def get(self, product_id):
            try:
                return await super().get(product_id)
            finally:
                print("tidied")

    trace = play(Tidy, [Burst(1), Silence(0.1), Burst(1)], Kill(at=QueryStarts(1)))
    assert outcomes(trace) == ["lost", "ok"]
    assert trace.requests[1].worker != 0
    assert trace.requests[1].ended > 2  # the dead worker's lock had to expire
    assert capsys.readouterr().out == "tidied\n"


def test_the_last_request_of_a_run_still_runs_its_finally_when_it_times_out():
    trace = play(Locked, [Burst(1)], timeout=0.02)
    assert trace.commands[-1].name == "DEL"


def test_with_no_worker_left_requests_are_lost():
    assert outcomes(play(Plain, [Silence(1), Burst(1)], Kill(at=0, worker=0), workers=1)) == ["lost"]


def test_a_paused_worker_goes_on_where_it_stood():
    trace = play(Locked, [Burst(2)], Pause(at=QueryStarts(1), until=QueryEnds(2)))
    assert outcomes(trace) == ["ok", "ok"]
    assert trace.incidents[0].worker == trace.queries[0].worker
    assert trace.incidents[0].end == trace.queries[1].ended <= min(request.ended for request in trace.requests)


def test_overlapping_pauses_hold_until_the_last_one_ends():
    trace = play(Plain, [Burst(1)], Pause(at=0.01, seconds=1, worker=0), Pause(at=0.5, seconds=1, worker=0))
    assert trace.requests[0].ended > 1.5


def test_a_shopper_times_out_although_the_worker_is_paused():
    (request,) = play(Plain, [Burst(1)], Pause(at=0, worker=0), timeout=1).requests
    assert (request.outcome, request.ended) == ("timed out", 1)


def test_a_request_can_be_cancelled_although_its_lock_was_taken():
    trace = play(Locked, [Burst(1), Silence(0.1), Burst(1)], Cancel(at=CommandRuns(2)))
    assert outcomes(trace) == ["cancelled", "ok"]
    assert trace.requests[1].ended > 2


def test_a_refusing_redis_fails_requests_at_once_and_keeps_its_keys():
    trace = play(Plain, [Poll(0.1, 0.3)], RedisRefuses(at=0.09, seconds=0.05))
    assert outcomes(trace) == ["ok", "failed", "ok"]
    assert trace.requests[1].detail.startswith("ConnectionError")
    assert trace.requests[1].latency < 0.005
    assert trace.db_queries == 1


def test_a_hanging_redis_holds_a_request_until_it_wakes_or_the_client_gives_up():
    hang = RedisHangs(at=0, seconds=3)
    assert play(Plain, [Burst(1)], hang).requests[0].ended == pytest.approx(3.05, abs=0.01)
    (request,) = play(Plain, [Burst(1)], hang, redis_timeout=0.1).requests
    assert request.detail.startswith("TimeoutError")
    assert request.latency == pytest.approx(0.1)


def test_a_slow_link_delays_one_leg_of_one_worker():
    trace = play(Plain, [Burst(2)], SlowLink(back=0.3, worker=1))
    assert [request.latency for request in trace.requests] == pytest.approx([0.05, 0.65], abs=0.01)
    assert trace.commands[1].ran < 0.005


def test_the_database_is_slow_or_fails_for_the_queries_that_start_meanwhile():
    faults = SlowDatabase(0.5, at=0.9, seconds=0.2), DatabaseFails(at=QueryStarts(3), queries=1)
    trace = play(Plain, [Poll(4, 4, 4)], *faults)
    assert [round(request.latency, 1) for request in trace.requests] == [0.1, 0.5, 0.1, 0.1]
    assert outcomes(trace) == ["ok", "ok", "failed", "ok"]


def test_events_are_counted_from_the_end_of_the_warm_up():
    trace = play(Plain, [Warm(1), Silence(31), Burst(1)], DatabaseFails(at=QueryStarts(1)))
    assert (outcomes(trace.setup), outcomes(trace)) == (["ok"], ["failed"])


def test_a_query_reads_its_row_when_it_starts_and_old_answers_are_stale():
    trace = play(Plain, [Poll(1, 3)], Change(1, at=0.02))
    assert [(r.version, round(r.stale, 2)) for r in trace.requests] == [(1, 0), (1, 0.98), (1, 1.98)]


def test_products_can_be_created_and_deleted():
    trace = play(Plain, [Poll(40, 120, [5000])], Change(5000, at=1), Change(5000, at=41, delete=True))
    assert [(r.outcome, r.version, r.stale) for r in trace.requests] == [("ok", None, 0), ("ok", 1, 0), ("ok", None, 0)]


def test_on_change_runs_on_one_worker_and_its_return_is_an_event():
    class Invalidates(Plain):
        async def on_change(self, product_id):
            mark("told")
            await asyncio.sleep(0.2)
            await self.redis.delete(f"product:{product_id}")

    trace = play(Invalidates, [Burst(1)], Change(1, at=1, worker=2), Ask(1, at=ChangeReturns(1)))
    assert (marks(trace), trace.marks[0].worker) == (["told"], 2)
    assert trace.requests[1].version == 2
    assert trace.requests[1].arrived == trace.incidents[0].end > 1.2


def test_an_on_change_that_never_returns_is_reported():
    class Hangs(Plain):
        async def on_change(self, product_id):
            await asyncio.Event().wait()

    (problem,) = play(Hangs, [], Change(1, at=0)).problems
    assert "await asyncio.Event().wait()" in problem.text


class Warming(Plain):
    async def start(self):
        mark("starting")
        await asyncio.sleep(1)
        await self.redis.ping()


def workers(trace):
    return [request.worker for request in trace.requests]


def spans(trace):
    return [(round(incident.start, 1), round(incident.end, 1)) for incident in trace.incidents]


def test_a_restarted_worker_gets_requests_once_its_start_has_returned():
    trace = play(Warming, [Poll(1, 4, worker=0)], Restart(at=QueryStarts(1), after=1.5), workers=2)
    assert (outcomes(trace), workers(trace)) == (["lost", "ok", "ok", "ok"], [0, 1, 1, 0])
    assert (trace.incidents[0].label, spans(trace)) == ("worker 0 restarted", [(0, 2.5)])


def test_a_restarted_worker_has_a_new_pid_and_clock_and_fresh_modules(tmp_path, monkeypatch):
    (tmp_path / "shop_state.py").write_text("SEEN = set()")
    monkeypatch.syspath_prepend(tmp_path)

    class Teller(SharedFlights):
        async def get(self, product_id):
            import shop_state as module

            mark((os.getpid(), round(time.time() - time.monotonic()), len(SEEN), len(module.SEEN)))
            SEEN.add(1)
            module.SEEN.add(1)
            return await super().get(product_id)

    first, second, third = marks(play(Teller, [Poll(1, 3)], Restart(at=1.5, worker=0), workers=1))
    assert first[:2] == second[:2] and third[0] != first[0] and third[1] != first[1]
    assert (first[2:], second[2:], third[2:]) == ((0, 0), (1, 1), (0, 0))


def test_a_start_that_raises_after_a_restart_is_reported_and_tried_again_each_second():
    trace = play(Warming, [Poll(3, 9, worker=0)], Restart(at=0.5, worker=0), RedisRefuses(at=0.5, until=4), workers=2)
    assert [round(started.time, 1) for started in trace.marks] == [0.5, 2.5, 4.5]
    assert (workers(trace), spans(trace)[0]) == ([0, 1, 0], (0.5, 5.5))
    assert "await self.redis.ping()" in next(problem.text for problem in trace.problems if problem.kind == "restart")


@pytest.mark.parametrize(
    ("second", "served_by", "expected"),
    [
        (Kill(at=0.5, worker=0), 1, [(0, 0.5), (0.5, 0.5)]),
        (Kill(at=1.5, worker=0), 1, [(0, 1.5), (1.5, 1.5)]),
        (Restart(at=0.5, worker=0), 0, [(0, 0.5), (0.5, 1.5)]),
        (Restart(at=1.5, worker=0), 0, [(0, 1.5), (1.5, 2.5)]),
        (Pause(at=0.5, seconds=9, worker=0), 0, [(0, 2), (0.5, 0.5)]),
        (Pause(at=1.5, seconds=2, worker=0), 0, [(0, 3.5), (1.5, 3.5)]),
    ],
)
def test_a_second_fault_meets_a_worker_that_is_dead_or_starting(second, served_by, expected):
    trace = play(Warming, [Silence(5), Burst(1, worker=0)], Restart(at=0, after=1, worker=0), second, workers=2)
    assert (outcomes(trace), workers(trace), spans(trace)) == (["ok"], [served_by], expected)


def test_a_restart_brings_back_a_killed_worker():
    trace = play(Plain, [Silence(1), Poll(1, 2)], Kill(at=0, worker=0), Restart(at=1.5, worker=0), workers=1)
    assert outcomes(trace) == ["lost", "ok"]


def test_a_pause_ends_with_its_process():
    faults = Pause(at=0, worker=0), Restart(at=1, worker=0), Pause(at=2, seconds=1, worker=0)
    trace = play(Plain, [Silence(2.5), Burst(1)], *faults, workers=1)
    assert (outcomes(trace), spans(trace)) == (["ok"], [(0, 1), (1, 1), (2, 3)])


@pytest.mark.parametrize("at", [0.9, 1.5])
def test_a_change_that_is_lost_with_its_worker_is_not_blamed_on_the_service(at):
    class Listens(Warming):
        async def on_change(self, product_id):
            await asyncio.sleep(0.2)

    trace = play(Listens, [Silence(3)], Change(1, at=at), Restart(at=1, worker=0), workers=1)
    assert not trace.problems
    assert [incident.end for incident in trace.incidents if incident.label == "product changed"] == [float("inf")]


KEEPERS = {
    "dict": (lambda self, product: self.table.update({product: 1}), True),
    "global set": (lambda self, product: SEEN.add(product), True),
    "sleeping task": (lambda self, product: asyncio.create_task(asyncio.sleep(1000)), True),
    "parked task": (lambda self, product: asyncio.create_task(asyncio.Event().wait()), True),
    "timer": (lambda self, product: asyncio.get_running_loop().call_later(1000, print), True),
    "bounded cache": (lambda self, product: self.recent.append({"id": product}), False),
    "finished task": (lambda self, product: asyncio.create_task(asyncio.sleep(0.1)), False),
}


@pytest.mark.parametrize("kept", KEEPERS)
def test_measure_tells_a_leak_from_a_bounded_table(kept):
    keep, leaks = KEEPERS[kept]

    class Keeper(Plain):
        async def start(self):
            self.table, self.recent = {}, deque(maxlen=10)

        async def get(self, product_id):
            keep(self, product_id)
            return await super().get(product_id)

    phases = [Burst(100, 100), Silence(2), Burst(100, list(range(101, 201))), Silence(2)]
    trace = play(Keeper, phases, Measure(at=1.5), Measure(at=3.5), workers=2)
    before, after = trace.sizes
    growth = after.references - before.references
    assert growth >= 100 if leaks else growth == 0, growth
    assert [(size.time, size.redis_keys) for size in trace.sizes] == [(1.5, 100), (3.5, 200)]
    assert not trace.incidents


@pytest.mark.parametrize(("hand_out", "third"), [(dict, "ok"), (lambda row: row, "wrong")])
def test_callers_who_edit_their_answers_spoil_a_shared_one(hand_out, third):
    class Remembers(Plain):
        row = None

        async def get(self, product_id):
            self.row = self.row or await super().get(product_id)
            return hand_out(self.row)

    assert outcomes(play(Remembers, [Poll(1, 3)], CallersEdit(at=0.5, seconds=1), workers=1)) == ["ok", "ok", third]
    assert outcomes(play(Remembers, [Poll(1, 3)], CallersEdit(at=0.5, seconds=0.1), workers=1)) == ["ok"] * 3


def test_an_event_can_be_limited_to_a_request_and_its_tasks():
    trace = play(SharedFlights, [Burst(3, 3)], Cancel(at=CommandRuns(2, request=1)), workers=1)
    assert outcomes(trace) == ["ok", "cancelled", "ok"]
    assert trace.incidents[0].start == [command.ran for command in trace.commands if command.request == 1][1]


@pytest.mark.parametrize(("worker", "outcome"), [(0, "ok"), (1, "lost")])
def test_an_event_that_names_a_worker_and_a_request_needs_both(worker, outcome):
    assert outcomes(play(Plain, [Burst(2, 2)], Kill(at=QueryStarts(request=1, worker=worker)))) == ["ok", outcome]


@pytest.mark.parametrize(("until", "end"), [(QueryStarts(3), 2), (QueryStarts(1), 1.5), (QueryStarts(2, delay=2), 3)])
def test_the_event_that_ends_a_fault_is_counted_from_the_warm_up_too(until, end):
    phases = [part for product in range(1, 6) for part in (Burst(1, [product]), Silence(1))]
    assert spans(play(Plain, phases, SlowDatabase(0.1, at=1.5, until=until))) == [(1.5, end)]


def test_shuffle_changes_the_order_within_an_instant_and_follows_the_seed():
    def order(**shop):
        trace = play(Plain, [], *(Ask(product, at=1) for product in range(1, 9)), **shop)
        return [request.product for request in trace.requests]

    assert order() == sorted(order(shuffle=True)) == list(range(1, 9))
    assert order() != order(shuffle=True) == order(shuffle=True) != order(shuffle=True, seed=1)


def test_shuffle_keeps_what_asyncio_and_a_connection_promise():
    async def body(redis, db):
        loop, soon, timers, turns, lock = asyncio.get_running_loop(), [], [], [], asyncio.Lock()

        async def take_turn(n):
            async with lock:
                await redis.ping()
                turns.append(n)

        began = loop.time()
        for n in range(10):
            loop.call_soon(soon.append, n)
            loop.call_later(0.001 - n * 2e-5, timers.append, 9 - n)
        await asyncio.sleep(0.0011)
        assert loop.time() - began > 0.00109
        await asyncio.gather(*map(take_turn, range(10)))
        assert soon == timers == turns == list(range(10))
        async with redis.pubsub() as listener:
            await listener.subscribe(channel := os.urandom(8))
            await listener.get_message(timeout=1)
            await redis.eval("for n = 0, 9 do redis.call('PUBLISH', ARGV[1], n) end", 0, channel)
            assert [int((await listener.get_message(timeout=1))["data"]) for _ in range(10)] == list(range(10))

    assert outcomes(play(running(body), [Burst(20)], shuffle=True)) == ["ok"] * 20
