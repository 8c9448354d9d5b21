"""Blocking services, and clients that the code builds for itself. A test with `live` runs on real threads too."""

import asyncio
import math
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from multiprocessing.pool import ThreadPool

import pytest
import redis as redis_py
import redis.asyncio
from answers import blocking
from redis.backoff import ConstantBackoff
from redis.retry import Retry
from services import marks, play, running, threaded

from stampede import (
    Burst,
    Cancel,
    CommandRuns,
    Kill,
    Pause,
    Poll,
    QueryStarts,
    RedisHangs,
    RedisRefuses,
    Scenario,
    Silence,
    StampedeError,
    Traffic,
    mark,
    simulate,
)
from stampede.errors import Unplayable

CLIENT = redis_py.Redis("cache.invalid", decode_responses=True)
POOL, LOCAL, READY = ThreadPoolExecutor(2), threading.local(), threading.Event()


def test_the_standard_librarys_waits_take_virtual_time():
    def body(redis, db):
        def took(wait):
            began = time.monotonic()
            wait()
            return round(time.monotonic() - began, 3)

        lock, condition, inbox, barrier = threading.Lock(), threading.Condition(), queue.Queue(), threading.Barrier(2)
        lock.acquire()
        assert took(lambda: time.sleep(100)) == 100
        assert took(lambda: lock.acquire(timeout=20)) == 20 and not lock.acquire(blocking=False)
        assert took(lambda: threading.Semaphore(0).acquire(timeout=30)) == 30
        threading.Timer(40, READY.set).start()
        assert took(READY.wait) == 40
        threading.Timer(50, inbox.put, [1]).start()
        assert took(inbox.get) == 50
        (late := threading.Timer(60, barrier.wait)).start()
        assert late.is_alive() and took(barrier.wait) == 60 and took(late.join) == 0 and not late.is_alive()
        with condition, condition:
            assert took(lambda: condition.wait(70)) == 70
        assert took(lambda: list(as_completed([POOL.submit(time.sleep, 5) for _ in range(4)]))) == 10
        with pytest.raises(TimeoutError):
            POOL.submit(time.sleep, 9).result(timeout=1)

    play(body, timeout=1_000)


def test_a_blocking_run_repeats_and_costs_the_queries_of_an_async_one():
    sale = Scenario([Traffic(1_000, 0.3)])
    first, second = (simulate(blocking.Mutex, sale) for _ in range(2))
    assert first.db_queries == 1 and first.requests == second.requests and first.commands == second.commands
    assert 45 <= simulate(blocking.CacheAside, sale).db_queries <= 60


def test_a_thread_limit_queues_requests_and_each_thread_keeps_its_locals(live):
    def body(redis, db):
        LOCAL.served = getattr(LOCAL, "served", 0) + 1
        mark(f"{LOCAL.served}")

    trace = play(body, 6, live, workers=1, threads=2, query_time=0.1)
    assert trace.peak_queries == 2 and sorted(marks(trace)) == ["1", "1", "2", "2", "3", "3"]


def test_a_thread_runs_on_when_its_shopper_leaves_and_stops_with_its_worker(live):
    faults = [Cancel(at=CommandRuns(1, request=0)), Kill(at=QueryStarts(1, request=1))]
    trace = simulate(
        blocking.CacheAside, Scenario([Poll(0.4, 0.4, 2), Silence(0.2)], faults=faults, workers=2), live=live
    )
    assert [request.outcome for request in trace.requests] == ["cancelled", "lost"]
    assert [(command.name, command.request) for command in trace.commands] == [("GET", 0), ("SET", 0), ("GET", 1)]


def test_a_pause_holds_a_workers_threads():
    trace = simulate(blocking.CacheAside, Scenario([Burst(1)], faults=[Pause(at=QueryStarts(1), seconds=2)]))
    assert trace.requests[0].latency == pytest.approx(2, abs=0.01)


def test_what_a_request_hands_to_a_thread_is_its_own_and_a_crash_there_is_shown(live):
    def body(redis, db):
        POOL.submit(redis.get, "pooled").result()
        (thread := threading.Thread(target=lambda: 1 / bool(redis.get("own")))).start()
        thread.join()

    trace = simulate(threaded(body), Scenario([Poll(0.1, 0.2)], workers=1), live=live, quiet=True)
    assert [command.request for command in trace.commands] == [0, 0, 1, 1]
    assert [problem.kind for problem in trace.problems] == ["background"] and "1 / bool(" in trace.problems[0].text


def test_a_multiprocessing_pool_works_for_each_request_in_turn(live):
    def body(redis, db):
        LOCAL.pool = getattr(LOCAL, "pool", None) or ThreadPool(2)
        LOCAL.pool.map(redis.get, "ab")
        LOCAL.pool.apply(redis.get, "c")

    trace = simulate(threaded(body), Scenario([Poll(0.1, 0.2)], workers=1, threads=1), live=live, quiet=True)
    assert [command.request for command in trace.commands] == [0, 0, 0, 1, 1, 1] and trace.ok == 2


def test_redis_pys_listening_thread_hears_and_stops_at_once(live):
    limit = math.inf if live else 0.01

    def body(redis, db):
        heard, inbox = queue.Queue(), redis.pubsub()
        inbox.subscribe(news=heard.put)
        thread = inbox.run_in_thread(daemon=True)
        time.sleep(0.1)
        began = time.monotonic()
        redis.publish("news", "a")
        assert heard.get()["data"] == b"a"
        thread.stop()
        assert not thread.is_alive() and time.monotonic() - began < limit

    play(body, live=live, workers=1)


def test_a_timeout_names_the_line_at_which_the_thread_waits():
    def body(redis, db):
        time.sleep(60)

    trace = simulate(threaded(body), Scenario([Burst(1)]), quiet=True)
    assert trace.problems[0].text.endswith("time.sleep(60)")


def test_async_code_may_hand_a_blocking_client_to_a_thread():
    async def body(redis, db):
        await asyncio.to_thread(CLIENT.set, "key", "text")
        assert await asyncio.to_thread(CLIENT.get, "key") == "text"

    play(body)


async def blocks_the_loop(redis, db):
    CLIENT.get("key")


def test_a_blocking_client_inside_async_def_is_a_slip(live):
    with pytest.raises(StampedeError, match=r"(?s)freezes the whole worker.*CLIENT.get") as raised:
        simulate(running(blocks_the_loop), Scenario([Burst(1)], workers=1), live=live)
    assert not isinstance(raised.value, Unplayable)


def deadlocks(redis, db):
    with (lock := threading.Lock()), lock:
        pass


def spins(redis, db):
    while True:
        time.sleep(0)


def forgets_async(redis, db):
    asyncio.sleep(1)


@pytest.mark.parametrize(
    ("body", "told"),
    [(deadlocks, "Deadlock.*with .lock :="), (spins, "clock cannot move.*sleep.0"), (forgets_async, "without `await`")],
)
def test_a_mistake_on_a_thread_is_named_with_its_line(body, told):
    with pytest.raises(StampedeError, match=f"(?s){told}"):
        simulate(threaded(body), Scenario([Burst(1)]))


def polls(redis, db):
    threading.Thread(target=any, args=[iter(redis.pubsub().get_message, "never")]).start()


def naps(redis, db):
    threading.Thread(target=any, args=[iter(partial(time.sleep, 0), "never")]).start()


@pytest.mark.parametrize("body", [polls, naps])
def test_an_endless_loop_in_a_librarys_thread_names_the_line_that_started_it(body):
    with pytest.raises(StampedeError, match=rf"(?s)loop.*sleep.*in {body.__name__}, line \d+.*start\(\)") as raised:
        simulate(threaded(body), Scenario([Burst(1)]))
    assert "await" not in str(raised.value)


def test_a_thread_that_swallows_everything_does_not_outlive_its_run():
    def body(redis, db):
        while True:
            try:
                time.sleep(1)
            except BaseException:
                continue

    assert simulate(threaded(body), Scenario([Burst(2)]), quiet=True).outcomes == {"timed out": 2}


def test_any_blocking_client_has_redis_pys_features_and_its_own_settings(live):
    def body(given, db):
        newer = redis_py.Redis("cache.invalid", protocol=3, decode_responses=True)
        for client, other, text in ((given, given, b"a"), (CLIENT, newer, "a"), (newer, CLIENT, "a")):
            client.flushall()
            assert client.pipeline().hset("h", "a", "a").hgetall("h").execute() == [1, {text: text}]
            assert client.zadd("z", {"a": 1.5}) == 1 and client.zscore("z", "a") == 1.5
            assert client.register_script("return ARGV[1]")(args=["a"]) == text
            with client.lock("lock", timeout=1), client.pubsub(ignore_subscribe_messages=True) as inbox:
                inbox.subscribe("news")
                assert inbox.get_message(timeout=1) is None and inbox.get_message(timeout=0.01) is None
                POOL.submit(other.publish, "news", "a")
                assert next(inbox.listen())["data"] == text
            POOL.submit(lambda other=other: time.sleep(0.02) or other.rpush("list", "a"))
            assert client.blpop("list", 1)[1] == text
            with client.pipeline() as pipe, pytest.raises(redis_py.WatchError):
                pipe.watch("key")
                other.set("key", 1)
                pipe.multi()
                pipe.set("key", 2).execute()
        capped = redis_py.Redis("cache.invalid", max_connections=1)
        with capped.pubsub() as holder, pytest.raises(redis_py.exceptions.MaxConnectionsError):
            holder.subscribe("news")
            capped.get("key")

    play(body, live=live, workers=1)


@pytest.mark.parametrize("fault", [RedisHangs, RedisRefuses])
def test_an_own_clients_timeout_and_retries_apply(fault):
    def body(given, db):
        redis_py.Redis(socket_timeout=0.5, retry=Retry(ConstantBackoff(1), 2)).get("key")

    async def async_body(given, db):
        await redis.asyncio.Redis(socket_timeout=0.5, retry=redis.asyncio.retry.Retry(ConstantBackoff(1), 2)).get("key")

    for service in (threaded(body), running(async_body)):
        (request,) = simulate(service, Scenario([Burst(1)], faults=[fault(at=0)]), quiet=True).requests
        assert request.outcome == "failed"
        assert request.latency == pytest.approx(2 + 1.5 * (fault is RedisHangs), abs=0.02)
