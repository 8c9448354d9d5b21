"""Each fault is played at each step, what it leaves behind is examined again, and a pass says what it covered."""

import asyncio
import importlib
import inspect
from dataclasses import replace

import pytest
from answers import blocking, cache_aside, mutex, singleflight, two_level

from stampede import (
    Ask,
    Burst,
    Cancel,
    CommandRuns,
    DatabaseError,
    DatabaseFails,
    Kill,
    Poll,
    QueryStarts,
    Scenario,
    Silence,
    Unavailable,
    Warm,
    check,
    exercises,
    simulate,
)
from stampede.checking.checker import examine
from stampede.checking.episodes import calmed, episode, joined
from stampede.checking.generators import everyday
from stampede.checking.kinds import CANCELS, FAILURES
from stampede.checking.promises import Exercise
from stampede.checking.steps import steps
from stampede.exercises.shared.promises import fresh, heals
from stampede.scenario.timings import Timings
from stampede.service.packing import pack


def run(cls, scenario):
    return simulate(cls, scenario, quiet=True)


def without_sampling(cls, *promises, faults=(CANCELS, FAILURES), **options):
    return examine(Exercise("small", "", promises, spaces=[everyday(faults)]), pack(cls), runs=0, **options)


def test_a_holder_and_a_waiter_have_steps_at_their_commands_queries_and_waits():
    found = steps(run(mutex.Mutex, Scenario([Burst(1), Silence(0.01), Burst(1)])).opened())
    holder, waiter = ([step.kind for step in found if step.request == number] for number in (0, 1))
    assert holder == ["arrival", *["command"] * 3, "query", "wait", "wake", *["command"] * 2]
    assert waiter[:5] == ["arrival", "command", "command", "wait", "wake"]


def test_a_fault_strikes_at_the_time_of_its_step():
    shop = Scenario([Silence(1), Burst(1), Silence(0.01), Burst(1)])
    for step in steps(run(mutex.Mutex, shop)):
        (kill,) = run(mutex.Mutex, shop.but(faults=[Kill(at=step.at, worker=3)])).incidents
        assert kill.start == pytest.approx(step.time, abs=1e-4)


def test_an_event_may_count_from_a_later_time():
    shop = Scenario([Poll(3, 3, 3)], faults=[Cancel(at=QueryStarts(1, since=1))])
    assert [request.outcome for request in run(cache_aside.Plain, shop).requests] == ["ok", "cancelled", "ok"]


@pytest.mark.parametrize(
    "fault",
    [
        Cancel(at=QueryStarts(1)),
        Cancel(at=CommandRuns(1, request=2)),
        Cancel(at=1.02, request=2),
        DatabaseFails(at=1),
        DatabaseFails(),
    ],
)
def test_an_episode_goes_the_same_way_each_time_that_it_is_played(fault):
    shop = Scenario([Warm([7]), Silence(1), Poll(0.02, 0.02, 2)], faults=[fault, Ask(9, at=1.5)])
    once = calmed(episode(shop, 100))
    outcomes = [request.outcome for request in run(cache_aside.Plain, once).requests]
    thrice = joined([once.but(phases=[*once.phases, Silence(40)])] * 3, once)
    assert set(outcomes) != {"ok"}
    assert [request.outcome for request in run(cache_aside.Plain, thrice).requests] == outcomes * 3


def test_a_step_is_told_from_one_that_looks_alike_by_its_lines():
    class FirstAfterAFailure(cache_aside.Plain):
        failed = stuck = False

        async def load(self, product_id):
            if self.stuck:
                raise Unavailable
            if self.failed:
                self.stuck = True
            try:
                product = await super().load(product_id)
            except Exception:
                self.failed, self.stuck = True, False
                raise
            self.failed = self.stuck = False
            return product

    (verdict,) = without_sampling(FirstAfterAFailure, heals(), faults=[CANCELS]).verdicts
    assert {type(fault) for fault in verdict.scenario.faults} == {DatabaseFails, Cancel}


@pytest.mark.parametrize("ttl", [30, 3600])
def test_a_small_leak_is_repeated_until_it_does_harm(ttl):
    class LeaksOnCancel(cache_aside.Plain):
        def __init__(self, redis, db):
            super().__init__(redis, db)
            self.free = 5

        async def load(self, product_id):
            if not self.free:
                raise Unavailable
            self.free -= 1
            try:
                product = await super().load(product_id)
            except Exception:
                self.free += 1
                raise
            self.free += 1
            return product

        async def store(self, key, value):
            await self.redis.set(key, value, ex=ttl)

    (verdict,) = without_sampling(LeaksOnCancel, heals(may_refuse=True), timings=Timings(ttl)).verdicts
    assert [type(fault) for fault in verdict.scenario.faults] == [Cancel] * 5


@pytest.mark.parametrize("harmful", [DatabaseError, asyncio.CancelledError])
def test_a_harmless_fault_hides_no_harmful_one_that_leaves_the_same(harmful):
    class Remembers(cache_aside.Plain):
        def __init__(self, redis, db):
            super().__init__(redis, db)
            self.mishaps = []

        async def load(self, product_id):
            if self.mishaps.count(harmful.__name__) >= 5:
                raise Unavailable
            try:
                return await super().load(product_id)
            except BaseException as error:
                self.mishaps.append(type(error).__name__)
                raise

    (verdict,) = without_sampling(Remembers, heals(may_refuse=True)).verdicts
    assert verdict.status == "failed" and len(verdict.scenario.faults) == 5


def test_a_hot_key_is_kept_alive_through_many_ttls():
    class LongerEachTime(cache_aside.Plain):
        async def store(self, key, value):
            await self.redis.set(key, value, ex=30 + await self.redis.incr(f"loads of {key}") // 2)

    (verdict,) = without_sampling(LongerEachTime, fresh()).verdicts
    assert verdict.status == "failed" and verdict.scenario.seconds > 300


@pytest.mark.parametrize("cancels_it", [False, True])
def test_a_load_meets_the_timer_of_an_earlier_one(cancels_it):
    class GivesUpOnAFlight(singleflight.Singleflight):
        def flight(self, product_id):
            if product_id not in self.flights:
                timer = asyncio.get_running_loop().call_later(10, self.flights.pop, product_id, None)
                super().flight(product_id).add_done_callback(lambda _: cancels_it and timer.cancel())
            return self.flights[product_id]

        def land(self, product_id, flight):
            if self.flights.get(product_id) is flight:
                del self.flights[product_id]

    exercise = replace(exercises.find("singleflight"), spaces=[])
    assert examine(exercise, pack(GivesUpOnAFlight), only="one-per-worker").passed is cancels_it


@pytest.mark.parametrize("always", [False, True])
def test_a_change_meets_a_copy_that_has_outlived_the_one_in_redis(always):
    class Publishes(two_level.PubSub):
        async def on_change(self, product_id):
            if await self.redis.delete(f"product:{product_id}") or always:
                await self.redis.publish("changed", product_id)

    assert examine(replace(exercises.find("two-level"), spaces=[]), pack(Publishes), only="told").passed is always


def test_a_pass_names_what_it_covered_and_what_it_did_not(capsys):
    class Loose(cache_aside.Plain):
        async def start(self):
            self.task = asyncio.create_task(self.count())

        async def count(self):
            await self.redis.hincrby("starts", "all", "one")

        async def get(self, product_id):
            if product_id == 4242:
                return "never"
            try:
                return await super().get(product_id)
            except asyncio.CancelledError:
                self.left = True
                raise

    report = check("cache-aside", Loose, runs=0)
    said, (line,) = capsys.readouterr().out, report.coverage.unreached
    assert report and line.endswith('return "never"') and f"  in {line}" in said
    assert f"{report.coverage.single_faults} single faults at {report.coverage.steps} steps" in said
    assert "ended a background task" in said and 'await self.redis.hincrby("starts", "all", "one")' in said
    assert report.as_json()["coverage"]["unreached"] == [line]


def test_a_line_that_only_a_large_example_reaches_is_not_named():
    class Evicts(cache_aside.Plain):
        asked = 0

        async def get(self, product_id):
            self.asked += 1
            if self.asked > 1_999:
                self.asked = 0
            return await super().get(product_id)

    large = replace(heals().examples[0], scenario=Scenario([Poll(0.001, 2)], workers=1))
    assert without_sampling(Evicts, replace(heals(), examples=[large]), faults=[FAILURES]).coverage.unreached == []


def test_a_whole_check_can_be_played_for_the_longest_ttl():
    assert check("mutex", blocking.fitted(blocking.Mutex, 3600, 0.05), ttl=3600, only="fresh", runs=0)


def test_a_class_whose_file_has_changed_runs_as_it_was_imported(tmp_path, monkeypatch):
    source = inspect.getsource(cache_aside.Plain).replace("ex=30", "ex=30 if 1 < len(key) else 300")
    (file := tmp_path / "edited_shop.py").write_text(f"import json\n{source}")
    monkeypatch.syspath_prepend(tmp_path)
    cls = importlib.import_module("edited_shop").Plain
    file.write_text(file.read_text().replace("1 < len", "1 > len"))
    assert check("cache-aside", cls, runs=0)


def test_no_product_is_created_with_an_id_below_one():
    class AtTheDoor(cache_aside.Plain):
        async def load(self, product_id):
            return await super().load(product_id) if product_id >= 1 else None

    assert check("cache-aside", AtTheDoor, only="fresh")


def test_fewer_runs_leave_out_no_kind_of_growth():
    exercise = exercises.find("mutex")
    (space,) = (space for space in exercise.spaces if space.name == "many ids")
    assert examine(exercise, pack(mutex.Mutex), only="no-growth", runs=1).coverage.sampled == space.runs
