import asyncio

import pytest
from lesson import assert_sliders_work, run_lesson

from stampede import Burst, DatabaseFails, Scenario, Silence, SlowDatabase, compare, exercises, recorded, simulate
from stampede.checking.checker import examine
from stampede.service.packing import pack


@pytest.fixture(scope="module")
def lesson():
    return run_lesson("03-singleflight")


def test_the_mutexs_waiters_multiply_rediss_load(lesson):
    assert max(lesson.polling) == pytest.approx(20_000, rel=0.1)
    assert lesson.polling[-1] == pytest.approx(1_000, rel=0.3)


def test_a_flights_requests_share_its_result_or_its_failure(lesson):
    assert lesson.shared.db_queries == 1
    assert len({request.ended for request in lesson.shared.requests}) == 1
    failed = simulate(lesson.Flights, lesson.five.but(faults=[DatabaseFails()]), quiet=True)
    assert (failed.db_queries, failed.outcomes) == (1, {"failed": 5})
    assert simulate(lesson.Singleflight, Scenario([Burst(20, [-1])], workers=1)).db_queries == 1


@pytest.mark.parametrize("seed", range(3))
def test_with_a_second_look_four_workers_make_four_queries_even_from_a_global_table(lesson, seed):
    class Global(lesson.GlobalTable, lesson.Singleflight):
        pass

    assert Global(None, None).flights is lesson.FLIGHTS
    for cls in (lesson.Singleflight, Global):
        for scenario in (lesson.crowd.but(seed=seed), lesson.expiry(10_000, seed=seed)):
            assert sorted(query.worker for query in simulate(cls, scenario).queries) == [0, 1, 2, 3]


def test_queries_follow_the_workers(lesson):
    def flights(**settings):
        return lesson.experiment(**settings)["Flights"]

    assert [flights(workers=workers).db_queries for workers in (1, 4)] == [1, 4]
    assert flights(requests_per_second=200, workers=64).db_queries == pytest.approx(10, abs=3)
    heavy = flights(requests_per_second=10_000)
    assert len(heavy.commands) < 1.01 * len(heavy.requests)
    assert heavy.db_queries == flights(query_ms=10).db_queries == 5  # late misses


def test_after_a_quick_query_only_the_mutexs_waiters_sleep_on(lesson):
    assert [trace.p99_ms for trace in lesson.experiment(query_ms=10).values()] == pytest.approx([50, 10], abs=4)


def test_a_late_miss_needs_the_second_look(lesson):
    assert lesson.late.db_queries == 2
    assert simulate(lesson.SecondLook, lesson.late_miss).db_queries == 1


def test_a_shield_keeps_one_cancellation_from_the_others(lesson):
    assert lesson.dragged.outcomes == {"cancelled": 1, "failed": 4}
    assert lesson.shielded.outcomes == {"cancelled": 1, "ok": 4}
    assert lesson.shielded.db_queries == 1


def test_a_deadline_ends_a_flight_that_hangs(lesson):
    hang = Scenario([Burst(1), Silence(6), Burst(1)], faults=[SlowDatabase(60, at=0, seconds=1)], workers=1)
    for cls, outcome in ((lesson.Shielded, "timed out"), (lesson.Singleflight, "ok"), (lesson.Both, "ok")):
        assert simulate(cls, hang, quiet=True).requests[-1].outcome == outcome


def test_both_has_the_mutexs_queries_and_singleflights_commands(lesson):
    mutex, flights, both = lesson.side_by_side.traces.values()
    assert [trace.db_queries for trace in (mutex, flights, both)] == [1, 4, 1]
    assert len(both.commands) < 1.05 * len(flights.commands) < len(mutex.commands) / 2
    assert both.p99_ms > flights.p99_ms + 20


def test_after_a_crash_both_waits_quietly_and_singleflight_not_at_all(lesson):
    mutex, flights, both = lesson.crashes.values()
    assert both.p99_ms == pytest.approx(mutex.p99_ms, rel=0.05)
    assert len(both.commands) < len(mutex.commands) / 10
    assert flights.p99_ms < 60


def test_waiters_share_one_dict_until_each_gets_a_copy(lesson):
    assert [trace.outcomes["wrong"] for trace in lesson.edited.values()] == [4, 0]


@pytest.mark.parametrize(
    ("name", "exercise"), [("Singleflight", "singleflight"), ("Both", "singleflight"), ("Both", "mutex")]
)
def test_the_finished_defences_keep_the_labs_promises(lesson, name, exercise):
    assert examine(exercises.find(exercise), pack(getattr(lesson, name))).passed


def test_sliders(lesson):
    assert_sliders_work(lesson)


def test_a_deadline_frees_the_labs_stuck_worker():
    lab = run_lesson("03-singleflight", "labs")

    class Mended(lab.Shared):
        async def load(self, product_id):
            async with asyncio.timeout(0.25):
                return await super().load(product_id)

    stuck, mended = (simulate(cls, lab.one_bad_query, quiet=True) for cls in (lab.Shared, Mended))
    assert stuck.outcomes["timed out"] == pytest.approx(250, rel=0.1)
    assert 8 <= len(mended.requests) - mended.ok < 20


def assert_live_claims(traces):
    assert {name: trace.postgres_queries for name, trace in traces.items()} == {
        "Singleflight": 4,
        "Global table": 4,
        "Both": 1,
    }
    assert all(trace.ok == 100 for trace in traces.values())


def test_the_recording_shows_what_the_lesson_says():
    assert_live_claims(recorded("03-singleflight"))


@pytest.mark.live
def test_real_servers_show_what_the_lesson_says(lesson, servers):
    assert_live_claims(compare(lesson.contenders, lesson.sale, live=servers).traces)


def test_the_waiters_polls_hold_up_a_hit_on_a_busy_redis(lesson):
    assert lesson.lamp.latency > 0.02
    calm = simulate(lesson.Singleflight, lesson.busy_redis)
    assert all(request.latency < 0.005 for request in calm.requests if request.product == 2)
