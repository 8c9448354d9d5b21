"""Each mistake gets a short message with its cause and the learner's line, and the next run is unharmed."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import threading
import time
from time import sleep

import pytest
from answers.cache_aside import Plain
from services import running

import stampede as s
from stampede import Burst, Scenario, StampedeError, Traffic, sim, simulate
from stampede.live.redis.faults import KillPrimary
from stampede.run.watchdog import Limits
from stampede.scenario.faults import Instant
from stampede.service.packing import pack

FEW = Scenario([Burst(8)], max_steps=20_000)


@pytest.fixture(autouse=True)
def the_next_run_is_unharmed():
    yield
    assert simulate(Plain, Scenario([Traffic(100, 0.1)])).problems == []


class NoGet:
    def __init__(self, redis, db): ...


class MixesStyles(Plain):
    def get(self, product_id): ...

    async def start(self): ...


class NoId(Plain):
    async def get(self): ...


class NoInit:
    async def get(self, product_id): ...


class BadStart(Plain):
    async def start(self):
        raise KeyError("oops")


class EndlessStart(Plain):
    async def start(self):
        while True:
            await asyncio.sleep(1)


class ReturnsACoroutine(Plain):
    async def get(self, product_id):
        return self.db.fetch(product_id)


class ReturnsAShield(Plain):
    async def load(self, product_id):
        return asyncio.shield(asyncio.create_task(super().load(product_id)))


class ReturnsATaskLate(Plain):
    async def load(self, product_id):
        for _ in range(3000):
            await asyncio.sleep(0.001)
        task = asyncio.create_task(super().load(product_id))
        return task


class CallsBackOnACoroutine(Plain):
    async def load(self, product_id):
        flight = super().load(product_id)
        flight.add_done_callback(print)


class SharesACoroutine(Plain):
    flight = None

    async def load(self, product_id):
        self.flight = self.flight or super().load(product_id)
        return await self.flight


class ShieldsASharedCoroutine(SharesACoroutine):
    async def load(self, product_id):
        self.flight = self.flight or Plain.load(self, product_id)
        return await asyncio.shield(self.flight)


class DropsARefresh(Plain):
    async def start(self):
        self.load(1)


async def starts_a_process(redis, db):
    subprocess.run([sys.executable, "-c", ""])


async def hoards(redis, db):
    hoard = []
    while True:
        hoard.append(b"x" * 2**24)
        await asyncio.sleep(0)


async def backtracks(redis, db):
    re.match("(a+)+b", "a" * 99)


async def waits_for_a_thread(redis, db):
    threading.Event().wait()


async def drops_a_write(redis, db):
    redis.set("k", 1)


async def parses_a_coroutine(redis, db):
    cached = redis.get("k")
    json.loads(cached)


async def drops_a_sleep(redis, db):
    asyncio.sleep(1)


async def sleeps(redis, db):
    time.sleep(1)


async def sleeps_behind_gather(redis, db):
    async def nap():
        sleep(1)

    await asyncio.gather(nap(), return_exceptions=True)


async def loops(redis, db):
    while True:
        pass


async def yields_for_ever(redis, db):
    while True:
        await asyncio.sleep(0)


async def spins_on_a_lock(redis, db):
    while not await redis.set("lock", 1, nx=True):
        pass


async def deadlocks(redis, db):
    lock = asyncio.Lock()
    async with lock, lock:
        pass


@pytest.mark.parametrize(
    ("cls", "cause", "line"),
    [
        (NoGet, "has no get", ""),
        (MixesStyles, "`def start(self):`, in the same style as get", "async def start(self): ..."),
        (NoId, "async def get(self, product_id)", "async def get(self): ..."),
        (NoInit, "def __init__(self, redis, db)", ""),
        (Plain(None, None), "no brackets", ""),
        (BadStart, "KeyError: 'oops'", 'raise KeyError("oops")'),
        (EndlessStart, "create_task", "await asyncio.sleep(1)"),
        (ReturnsACoroutine, "without `await`", "return self.db.fetch(product_id)"),
        (ReturnsAShield, "Write `return await", "return asyncio.shield("),
        (ReturnsATaskLate, "Write `return await", "return task"),
        (CallsBackOnACoroutine, "Pass the call to `asyncio.create_task", "flight = super().load(product_id)"),
        (SharesACoroutine, "asyncio.create_task", "return await self.flight"),
        (ShieldsASharedCoroutine, "asyncio.create_task", "await asyncio.shield(self.flight)"),
        (DropsARefresh, "or pass it to `asyncio.create_task", "self.load(1)"),
        (running(starts_a_process), "starts a process", "subprocess.run("),
        (running(hoards), "more than 500 MB", "in hoards, line"),
        (running(backtracks), "endless loop", "re.match(" if sys.platform != "win32" else ""),
        (running(waits_for_a_thread), "freezes the whole worker", "threading.Event().wait()"),
        (running(drops_a_write), "without `await`", 'redis.set("k", 1)'),
        (running(parses_a_coroutine), "without `await`", 'cached = redis.get("k")'),
        (running(drops_a_sleep), "without `await`", "asyncio.sleep(1)"),
        (running(sleeps), "asyncio.sleep", "time.sleep(1)"),
        (running(sleeps_behind_gather), "asyncio.sleep", "sleep(1)"),
        (running(loops), "endless loop", "in loops, line"),
        (running(yields_for_ever), "clock cannot move", "await asyncio.sleep(0)"),
        (running(spins_on_a_lock), "no pause", "while not await redis.set"),
        (running(deadlocks), "Deadlock", "async with lock, lock"),
    ],
)
def test_a_broken_class_is_named_with_its_line(cls, cause, line, monkeypatch):
    monkeypatch.setattr(sim, "LIMITS", Limits(step=1, megabytes=500))
    scenario = FEW if cause == "no pause" else Scenario([Traffic(100, 0.1)])
    with pytest.raises(StampedeError) as raised:
        simulate(cls, scenario)
    assert cause in str(raised.value)
    assert line in str(raised.value)
    assert len(str(raised.value)) < 500


def test_a_deadlock_is_found_while_the_traffic_goes_on():
    with pytest.raises(StampedeError, match="Deadlock"):
        simulate(running(deadlocks), Scenario([Traffic(100, 5)], timeout=1))


def test_a_slow_request_is_no_deadlock_however_many_faults_are_still_to_come():
    async def dawdles(redis, db):
        await asyncio.sleep(2)

    later = [s.Change(product, at=5) for product in range(1, 300)]
    trace = simulate(running(dawdles), Scenario([Burst(1)], faults=later, timeout=1), quiet=True)
    assert trace.outcomes == {"timed out": 1}


def test_an_exception_is_a_failed_request_and_the_first_traceback_is_shown(capsys):
    async def divides(redis, db):
        return 1 / 0

    assert simulate(running(divides), FEW).outcomes == {"failed": 8}
    told = capsys.readouterr().err
    assert "8 requests failed" in told
    assert told.count("of test_bad_input.py: return 1 / 0\n  ZeroDivisionError") == 1


@pytest.mark.parametrize("end", [lambda: sys.exit(3), lambda: [][0]])
def test_an_exception_in_a_background_task_is_shown_too(end):
    async def forgets(redis, db):
        async def job():
            end()

        asyncio.create_task(job())

    trace = simulate(running(forgets), FEW, quiet=True)
    assert trace.ok == 8
    assert [problem.kind for problem in trace.problems] == ["background"]
    assert "end()" in trace.problems[0].text


def test_a_retry_loop_that_swallows_its_cancellation_gets_a_short_story(capfd):
    async def retries(redis, db):
        while True:
            try:
                await redis.get("k")
                return
            except:  # noqa: E722
                pass

    scenario = Scenario([Burst(20)], faults=[s.RedisHangs()], timeout=1)
    assert simulate(running(retries), scenario).outcomes == {"timed out": 20}
    told = capfd.readouterr().err
    assert 'await redis.get("k")' in told and len(told.splitlines()) <= 4


def test_a_subclass_of_a_fault_or_an_event_plays_as_its_base():
    class Deploy(s.Flush):
        label = "deploy"

    class Loaded(s.QueryEnds):
        pass

    deploy = Deploy(at=Loaded(delay=0.5))
    trace = simulate(Plain, Scenario([s.Poll(1, 2)], faults=[deploy]))
    assert trace.db_queries == 2 and trace.incidents[0].fault is deploy


class Earthquake(Instant):
    label = "earthquake"


def test_an_interrupt_ends_the_run_even_in_an_endless_loop():
    def interrupt(done):
        raise KeyboardInterrupt

    async def swallows_everything(redis, db):
        while True:
            with contextlib.suppress(Exception):
                sum(range(100))

    for cls in (Plain, running(swallows_everything)):
        with pytest.raises(KeyboardInterrupt):
            sim.run(pack(cls), Scenario([Traffic(10_000, 90)]), interrupt)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Traffic(-5, 1), "rate .* at least 0, not -5"),
        (lambda: Traffic(float("nan"), 1), "rate"),
        (lambda: Traffic("100", 1), "rate"),
        (lambda: Traffic(100, 1, keys=0), "keys"),
        (lambda: Traffic(100, 1, keys=["1"]), "product id"),
        (lambda: s.Warm(s.Unknown()), "in order"),
        (lambda: Scenario(Traffic(1, 1)), "list of phases"),
        (lambda: Scenario([s.Flush(at=1)]), "list of phases"),
        (lambda: Scenario([Traffic(10_000, 3600)]), "limit is 5,000,000"),
        (lambda: Scenario([Traffic(1, 1, 50)], products=10), "Raise `products`"),
        (lambda: Scenario([], workers=0), "workers"),
        (lambda: Scenario([], faults=[s.Kill(at=1, worker=4)]), "Kill's worker .* 0 to 3"),
        (lambda: s.Kill(at=1), "needs worker"),
        (lambda: s.Flush(at=s.QueryStarts), "event such as"),
        (lambda: s.Pause(at=2, until=1, worker=0), "ends before it begins"),
        (lambda: simulate(Plain, Scenario([], faults=[KillPrimary(at=1)])), "needs real servers"),
        (lambda: simulate(Plain, Scenario([], faults=[Earthquake(at=1)])), "Earthquake .* none of the faults"),
        (lambda: simulate(FEW, Plain), "the class and then a scenario"),
    ],
)
def test_a_bad_scenario_is_refused(make, cause):
    with pytest.raises(StampedeError, match=cause):
        make()
