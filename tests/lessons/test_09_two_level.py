from dataclasses import replace

import pytest
from lesson import assert_sliders_work, run_lesson

from stampede import Change, Kill, Pause, Scenario, Silence, SlowDatabase, Traffic, Warm, exercises, simulate, watch
from stampede.checking.checker import examine
from stampede.service.packing import pack


@pytest.fixture(scope="module")
def lesson():
    return run_lesson("09-two-level")


def share(lesson, trace, layer):
    return len(lesson.layers(trace)[layer]) / len(trace.requests)


def stale_workers(trace):
    return {request.worker for request in trace.requests if request.stale}


def test_with_one_level_a_sixth_of_all_commands_are_for_one_key(lesson):
    assert share(lesson, lesson.one_level, "local cache") == 0
    assert lesson.kettle / len(lesson.one_level.commands) == pytest.approx(1 / 6, abs=0.01)


def test_an_answer_is_written_back_to_both_caches(lesson):
    ended = {layer: [r.number for r in requests] for layer, requests in lesson.layers(lesson.path).items()}
    assert ended == {"database": [0], "local cache": [1, 3], "Redis": [2], "refused": []}


def test_a_tenth_of_the_products_spares_redis_and_not_the_database(lesson):
    assert share(lesson, lesson.two_levels, "local cache") == pytest.approx(0.7, abs=0.02)
    assert len(lesson.two_levels.commands) < len(lesson.one_level.commands) / 3
    assert lesson.two_levels.db_queries == pytest.approx(lesson.one_level.db_queries, rel=0.02)


def test_each_layer_passes_on_less_and_the_limiter_refuses_only_the_rush(lesson):
    trace = lesson.whole_path
    local, redis, database = (share(lesson, trace, layer) for layer in ("local cache", "Redis", "database"))
    assert local > 2 * redis > 10 * database > 0
    assert share(lesson, trace.between(8, 9), "refused") == share(lesson, trace.between(10.1), "refused") == 0
    assert trace.between(9.2, 10).ok / 0.8 == pytest.approx(8_000, rel=0.02)


def test_what_the_sliders_should_show(lesson):
    def run(**settings):
        return lesson.experiment(**settings)["Two levels"]

    usual = share(lesson, run(), "local cache")
    assert 1 / 3 < share(lesson, run(local_size=15), "local cache") < 0.45
    assert 0 < share(lesson, run(local_size=1_500), "local cache") - usual < 0.05
    assert share(lesson, run(workers=32), "local cache") < usual - 0.1
    even = run(alpha=0.5)
    assert not even.outcomes["refused"]
    assert even.peak_queue > 200


def test_workers_disagree_until_they_are_told(lesson):
    assert stale_workers(lesson.disagree) == {1, 2, 3}
    assert lesson.disagree.staleness == pytest.approx(1.5, abs=0.1)
    assert not stale_workers(lesson.agree)


def test_a_broken_connection_loses_messages_until_the_worker_subscribes_again(lesson):
    assert stale_workers(lesson.deaf.between(0, 2.6)) == stale_workers(lesson.deaf.between(2.6)) == {1}
    assert 0 < lesson.mended.staleness < 0.2
    assert not stale_workers(lesson.mended.between(0.7))


def test_a_slow_reader_overwrites_the_newer_version(lesson):
    assert [request.version for request in lesson.overwritten.requests[:6]] == [1, 2, 1, 1, 2, 1]
    assert stale_workers(lesson.overwritten) == {0, 1, 2, 3}
    assert 30 <= lesson.overwritten.staleness <= 32.5


def test_the_player_shows_the_stale_set_and_the_lease_that_stops_it(lesson):
    (stale,) = [step for step in watch(lesson.overwritten, range(5)).steps if "over what request 1" in step.sentence]
    assert '"version": 1' in stale.keys["product:1"].value and "version 2" in stale.rows[0]
    told = " ".join(step.sentence for step in watch(lesson.leased, range(5)).steps)
    assert "deletes lease:1, which request 0 had set" in told and "Request 0 runs a script, which changes none" in told


def test_a_lease_guards_redis_and_a_counter_guards_the_local_cache(lesson):
    assert stale_workers(lesson.leased) == {1}
    assert lesson.leased.requests[3].stale
    assert lesson.leased.staleness < 2.3
    assert not stale_workers(simulate(lesson.Sound, lesson.race))


def test_the_last_class_stands_up_to_the_checker(lesson):
    """Its rate limit refuses the 1,100 requests at once with which `bounded` is measured."""
    exercise = exercises.find("two-level")
    promises = [promise for promise in exercise.promises if promise.name != "bounded"]
    assert examine(replace(exercise, promises=promises), pack(lesson.Sound)).passed


def test_a_very_hot_key_costs_about_ten_reads_a_second(lesson):
    class OneSecond(lesson.TwoLevel):
        ttl = 1

    trace = simulate(OneSecond, Scenario([Warm(), Silence(2), Traffic(10_000, 3.5)]))
    assert 6 <= len(trace.between(2.5).commands) / 3 <= 14


def test_each_of_the_labs_three_faults_beats_the_double_delete():
    lab = run_lesson("09-two-level", "labs")
    assert simulate(lab.DeletesTwice, lab.race).staleness == 0
    for fault, worker in (
        (SlowDatabase(0.6, at=0), 0),
        (Pause(at=0.03, seconds=1, worker=0), 1),
        (Kill(at=0.2, worker=0), 0),
    ):
        race = lab.race.but(faults=[fault, Change(1, at=0.02, worker=worker)])
        assert simulate(lab.DeletesTwice, race, quiet=True).staleness == pytest.approx(30, abs=1.5)


def test_sliders(lesson):
    assert_sliders_work(lesson)


def test_a_local_cache_relieves_a_busy_redis(lesson):
    assert lesson.overloaded.p50_ms > 50 and simulate(lesson.TwoLevel, lesson.busy_redis).p99_ms < 60
