"""Threads give way between the lines of the user's code, in a shuffled run."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from answers.threads import LooksAndThenWrites
from services import marks, play, threaded

from stampede import Burst, Poll, Scenario, StampedeError, exercises, mark, simulate
from stampede.checking.checker import examine
from stampede.service.packing import pack
from stampede.trace import narration

WRITE = "self.count = count + 1"


class Counts:
    count = 0

    def __init__(self, redis, db):
        self.db, self.guard = db, threading.Lock()

    def add(self):
        count = self.count
        self.count = count + 1

    def get(self, product_id):
        self.add()
        time.sleep(1)
        mark(str(self.count))
        return self.db.fetch(product_id)


class Guarded(Counts):
    def add(self):
        with self.guard:
            super().add()


class OnThreads(Counts):
    async def get(self, product_id):
        self.hand_over()
        await asyncio.sleep(1)
        mark(str(self.count))
        return await self.db.fetch(product_id)

    def hand_over(self):
        threading.Thread(target=self.add).start()


class OnAnExecutor(OnThreads):
    def hand_over(self):
        ThreadPoolExecutor().submit(self.add)


class ToThread(OnThreads):
    def hand_over(self):
        asyncio.create_task(asyncio.to_thread(self.add))


def counted(cls, **shop):
    return int(simulate(cls, Scenario([Burst(3)], workers=1, **shop)).marks[-1].text)


@pytest.mark.parametrize("cls", [Counts, OnThreads, OnAnExecutor, ToThread])
def test_every_kind_of_thread_can_lose_an_update(cls):
    assert (counted(cls), counted(cls, switches=[]), counted(cls, switches=[WRITE])) == (3, 3, 1)


def test_the_seed_picks_the_lines_and_a_lock_protects_them():
    counts = [counted(Counts, shuffle=True, seed=seed) for seed in range(12)]
    assert min(counts) < max(counts) == 3
    assert counts == [counted(Counts, shuffle=True, seed=seed) for seed in range(12)]
    assert counted(Guarded, switches=[WRITE]) == 3


def test_a_race_is_told_by_its_lines():
    trace = simulate(Counts, Scenario([Burst(2)], workers=1, switches=[WRITE]))
    (told,) = narration.races(trace._races, trace.scenario)
    lines = [line.partition(".py: ")[2] for line in told.splitlines()]
    assert lines == ["", "count = self.count", WRITE, "", WRITE] and "request 0" in told and "request 1" in told


def test_a_deadlock_carries_its_race():
    class WaitsForTwo(Counts):
        def get(self, product_id):
            self.add()
            time.sleep(1)
            if self.count < 2:
                threading.Event().wait()

    with pytest.raises(StampedeError, match="Deadlock") as halt:
        simulate(WaitsForTwo, Scenario([Burst(2)], workers=1, switches=[WRITE]))
    assert halt.value.switches == [WRITE] and "count = self.count" in halt.value.races[0]


def test_a_check_shrinks_a_race_to_its_switch_and_names_the_lines():
    report = examine(exercises.find("threads"), pack(LooksAndThenWrites), only="one-per-worker", runs=48)
    (verdict,) = report.verdicts
    assert verdict.scenario.switches == ["self.flights[product_id] = flight = Future()"]
    assert "if flight := self.flights.get(product_id):" in verdict.message and "Meanwhile" in verdict.message
    assert simulate(LooksAndThenWrites, verdict.scenario).db_queries == 2


def test_giving_way_takes_no_time_and_few_steps_even_in_a_long_loop():
    def body(redis, db):
        began, total = time.monotonic(), 0
        for number in range(1_000):
            total += number
        mark(str(time.monotonic() - began))

    trace = simulate(threaded(body), Scenario([Poll(0.0002, 0.02)], switches=["total += number"], max_steps=1))
    assert set(marks(trace)) == {"0.0"} and "total += number" in trace._races


def test_a_thread_keeps_its_own_locals():
    class Service(Counts):
        def start(self):
            class Local(threading.local):
                def __init__(self):
                    self.owner = threading.get_ident()

            self.local = Local()

        def add(self):
            assert self.local.owner == threading.get_ident()

    shop = Scenario([Burst(4)], workers=1, switches=["self.owner = threading.get_ident()"])
    assert simulate(Service, shop).ok == 4


def test_only_a_shuffled_run_with_threads_is_traced():
    def blocking(redis, db):
        mark(str(getattr(sys.gettrace(), "__name__", "") == "_on_call"))

    async def waiting(redis, db):
        blocking(redis, db)

    assert marks(play(blocking, shuffle=True)) == ["True"]
    assert marks(play(blocking)) == marks(play(waiting, shuffle=True)) == ["False"]


def test_switches_must_be_a_list_of_lines():
    with pytest.raises(StampedeError, match="list of switches"):
        Scenario([Burst(2)], switches=WRITE)
