import json
import math
import time
from statistics import mean

import pytest
from lesson import assert_sliders_work, run_lesson

from stampede import Scenario, Silence, SlowDatabase, Traffic, Warm, simulate
from stampede.checking.checker import examine
from stampede.exercises import find
from stampede.service.packing import pack


@pytest.fixture(scope="module")
def lesson():
    return run_lesson("07-refresh-ahead")


def test_a_mutex_turns_the_stampede_into_waiters(lesson):
    assert lesson.locked.db_queries == 1
    assert lesson.waited(lesson.locked) == pytest.approx(1000 * 0.2, rel=0.15)


def test_with_the_expiry_inside_the_value_nobody_waits(lesson):
    unlocked, locked = lesson.runs["Stale, no lock"], lesson.runs["Logical expiry"]
    assert (lesson.waited(unlocked), lesson.waited(locked), locked.db_queries) == (0, 0, 1)
    assert unlocked.db_queries == pytest.approx(200, rel=0.15)
    slow = lesson.experiment(query_ms=500)
    assert slow["Logical expiry"].p99_ms < 5 and slow["Mutex"].p99_ms > 500


def test_the_old_price_is_served_for_one_query(lesson):
    assert [query.request for query in lesson.close_up.queries] == [3]
    assert [r.number for r in lesson.close_up.requests if r.stale] == [3, 4, 5, 6]
    assert lesson.close_up.requests[-1].version == 2


def test_a_cold_start_needs_the_mutex(lesson):
    alone, both = lesson.cold_start.traces.values()
    assert alone.db_queries == pytest.approx(200, rel=0.15)
    assert both.db_queries == 1


def test_only_a_hard_ttl_bounds_the_staleness(lesson):
    assert lesson.morning.staleness > 7000
    assert lesson.endless.staleness > 600 and lesson.endless.ok == len(lesson.endless.requests)
    assert 290 < lesson.bounded.staleness <= 300
    assert 300 < min(lesson.errors) < 310


def test_a_duration_for_a_moment_shows_only_in_the_counts(lesson):
    assert lesson.duration.ok == len(lesson.duration.requests) and lesson.waited(lesson.duration) == 0
    assert (lesson.moment.db_queries, lesson.duration.db_queries) == (2, math.ceil(65 / 3))


def test_the_version_to_keep_passes_the_lab(lesson):
    assert examine(find("logical-expiry"), pack(lesson.Bounded)).passed


def within_chance(counts, beta):
    """The counts are geometric, which gives their variance. Allow three standard errors."""
    expected = math.exp(1 / beta)
    assert len(counts) > 60
    return mean(counts) == pytest.approx(expected, abs=3 * math.sqrt(expected * (expected - 1) / len(counts)))


def test_xfetch_follows_e_to_the_one_over_beta(lesson):
    assert all(within_chance(counts, beta) for beta, counts in lesson.by_beta.items())


def test_xfetch_does_not_grow_with_the_rate_and_cache_aside_does(lesson):
    assert all(within_chance(counts, 1) for counts in lesson.by_rate.values())
    assert mean(lesson.plain[2_000]) / mean(lesson.plain[200]) == pytest.approx(10, rel=0.2)


def test_beta_and_the_rate_move_the_refresh(lesson):
    def first(**settings):
        return lesson.dice(**settings)["XFetch"].queries[0].asked

    assert first(beta=2.0) < first() < 30
    assert first(requests_per_second=5_000) < first(requests_per_second=200)
    plain, timid = lesson.dice(beta=0.1).traces.values()
    assert timid.db_queries > plain.db_queries / 2


def test_a_single_expiry_is_a_matter_of_luck(lesson):
    counts = [lesson.dice(seed=seed)["XFetch"].db_queries for seed in range(8)]
    assert (min(counts), max(counts)) == (1, 9)


def test_xfetch_stampedes_once_when_the_database_slows_down(lesson):
    phases = [Warm(), Silence(29), Traffic(200, 3), Silence(20), Traffic(200, 12)]
    trace = simulate(lesson.XFetch, Scenario(phases, faults=[SlowDatabase(0.5, at=1)], pool=1_000))
    assert trace.between(end=40).db_queries > 50
    assert 0 < trace.between(40).db_queries < 15


def test_sliders(lesson):
    assert_sliders_work(lesson)


def test_the_labs_limit_never_comes_until_the_ttl_is_kept():
    lab = run_lesson("07-refresh-ahead", "labs")
    assert lab.trace.staleness > 3500

    class Mended(lab.Postpones):
        async def store(self, product_id, product, fresh_for):
            ttl = {"ex": 300} if fresh_for == 30 else {"keepttl": True, "xx": True}
            await self.redis.set(f"product:{product_id}", json.dumps([product, time.time() + fresh_for]), **ttl)

    assert 280 < simulate(Mended, lab.bad_hour, quiet=True).staleness < 300
