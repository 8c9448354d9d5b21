import pytest
from lesson import assert_sliders_work, run_lesson

from stampede import simulate
from stampede.checking.checker import examine
from stampede.exercises import find
from stampede.service.packing import pack
from stampede.trace import most_at_once


@pytest.fixture(scope="module")
def lesson():
    return run_lesson("08-breaker")


def test_either_limit_cures_the_collapse(lesson):
    collapse, *cures = lesson.cures.values()
    assert lesson.healed_after(collapse) == "not yet" and collapse.peak_queue > 1000
    for cure in cures:
        late = cure.between(7.5 + 6)
        assert late.ok >= 0.99 * len(late.requests)
        assert set(cure.outcomes) == {"ok", "refused"} and cure.peak_queue <= 20
        assert cure.between(7.5, 7.7).outcomes["refused"] == pytest.approx(0.8 * 400, rel=0.2)
        assert cure.ok / collapse.ok == pytest.approx(3, rel=0.1)


def test_the_concurrency_limit_leaves_no_queue(lesson):
    assert lesson.cures["Concurrency limit"].peak_queue == 0


def test_only_the_concurrency_limit_follows_the_databases_speed(lesson):
    bucket, limit = lesson.slow_day.traces.values()
    assert bucket.db_queries == pytest.approx(400 * 3, rel=0.05) and bucket.outcomes["timed out"] > 1000
    assert limit.db_queries == pytest.approx(100 * 3, rel=0.05) and not limit.outcomes["timed out"]
    bucket, limit = lesson.limits(query_ms=10).traces.values()
    assert bucket.outcomes["refused"] > 5 * limit.outcomes["refused"]


def test_the_sliders_mend_the_bucket_and_break_the_limit(lesson):
    bucket, limit = lesson.limits(query_ms=200, tokens_per_second=25, queries_at_once=50).traces.values()
    assert not bucket.outcomes["timed out"] and limit.outcomes["timed out"] > limit.ok


def test_retries_multiply_the_load_with_or_without_backoff(lesson):
    assert list(lesson.rates.values()) == pytest.approx([60, 360, 360], rel=0.05)
    assert lesson.storms["Jittered backoff"].ok > lesson.storms["At once"].ok


def test_jitter_breaks_up_a_crowd(lesson):
    assert (lesson.step.ok, lesson.spread.ok) == (6 * 20, 300)


def test_each_breaker_goes_through_its_states(lesson):
    for worker in range(4):
        marks = [mark for mark in lesson.tripped.marks if mark.worker == worker]
        assert [mark.text for mark in marks] == ["open", "half-open"] * 3 + ["closed"]
        assert 1 < marks[0].time < 2 and 7 < marks[-1].time < 9.5
        for opened, trial in zip(marks[::2], marks[1::2], strict=False):
            assert trial.time - opened.time >= 2
            assert not [q for q in lesson.tripped.between(opened.time, trial.time).queries if q.worker == worker]


def test_probes_grow_with_the_rate_unless_there_is_only_one(lesson):
    def at_once(trace):
        return most_at_once((query.asked, query.ended) for query in trace.between(3, 7).queries)

    assert len(lesson.probes) > 1
    everybody, one = lesson.breakers(requests_per_second=300).traces.values()
    assert at_once(everybody) > 50 and at_once(one) <= 4


def test_the_cool_down_trades_probes_for_a_quick_return(lesson):
    short, long = (lesson.breakers(cool_down=seconds)["One probe"] for seconds in (0.5, 5))
    assert short.ok > long.ok
    assert short.between(2, 7).db_queries > long.between(2, 7).db_queries
    assert lesson.breakers(threshold=50)["One probe"].marks[0].time > 3


def test_not_found_must_not_count(lesson):
    assert lesson.false_alarm.requests[-1].outcome == "refused"
    assert simulate(lesson.OneProbe, lesson.typos).ok == 6


def test_only_a_deadline_notices_a_hang(lesson):
    assert not lesson.blind.marks and set(lesson.blind.outcomes) == {"timed out"}
    assert set(lesson.watchful.outcomes) == {"refused"} and lesson.watchful.p50_ms < 5


def test_a_stale_price_is_served_for_every_product_that_was_seen(lesson):
    assert lesson.refusing.between(32.1).ok == 0
    assert all(r.outcome == ("ok" if r.product <= 200 else "refused") for r in lesson.degraded.requests)


def test_the_finished_breaker_passes_the_lab(lesson):
    assert examine(find("breaker"), pack(lesson.Watchful)).passed


def test_sliders(lesson):
    assert_sliders_work(lesson)


def test_hits_keep_the_labs_breaker_closed():
    lab = run_lesson("08-breaker", "labs")
    misses = [request for request in lab.trace.requests if request.product > 20]
    assert lab.trace.db_queries == len(misses) > 400
