import pytest
from lesson import assert_sliders_work, run_lesson


@pytest.fixture(scope="module")
def lesson():
    return run_lesson("04-jitter")


def test_equal_ttls_make_shoppers_wait_seconds_and_jitter_ends_that(lesson):
    assert 5_000 < lesson.avalanche.p99_ms < 6_000
    assert lesson.avalanche.db_queries > 3_000
    assert lesson.spread.p99_ms < 60
    assert lesson.spread.db_queries == pytest.approx(1_000, rel=0.1)


def test_the_queue_builds_where_the_rule_says(lesson):
    assert lesson.experiment(jitter_seconds=3).peak_queue < 40
    assert lesson.experiment(jitter_seconds=2).peak_queue > 200
    assert lesson.experiment(products=800).peak_queue > 20
    assert lesson.experiment(jitter_seconds=0, requests_per_second=50).peak_queue == 0
    assert lesson.busiest["1 to 5 min"] < 400 < 10_000 <= lesson.busiest["0 to 5 s"]


def test_whole_seconds_make_five_avalanches(lesson):
    for second in range(30, 35):
        assert lesson.steps["Whole seconds"].between(second, second + 0.5).peak_queue > 0
    assert lesson.steps["Milliseconds"].peak_queue == 0


def test_jitter_only_moves_a_hot_keys_stampede(lesson):
    equal, jittered = lesson.hot.values()
    assert jittered.queries[0].asked > equal.queries[0].asked + 1
    assert [equal.db_queries, jittered.db_queries] == pytest.approx([50, 50], rel=0.3)


def test_warming_spares_the_sale_and_needs_a_limit(lesson):
    assert lesson.opening["Cold"].peak_queue > 200
    assert lesson.opening["Pre-warmed"].db_queries == 0
    assert (lesson.flood.peak_queries, lesson.gentle.peak_queries, lesson.gentle.peak_queue) == (800, 12, 0)


def test_sliders(lesson):
    assert_sliders_work(lesson)
