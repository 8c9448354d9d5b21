import pytest
from lesson import assert_sliders_work, run_lesson

from stampede import Poll, Scenario, Traffic, simulate, watch


@pytest.fixture(scope="module")
def lesson():
    return run_lesson("13-sizing")


def test_the_log_has_the_published_shape(lesson):
    assert lesson.log.rate == pytest.approx(526, rel=0.01) and lesson.log.hottest_rate * 10 * 0.02 == pytest.approx(
        14, 0.05
    )
    assert lesson.log.weights.weights.count(1) > lesson.log.keys / 2


def test_a_shorter_ttl_costs_ten_points(lesson):
    assert (lesson.steady.hit_ratio, lesson.fresher.between(60).hit_ratio) == pytest.approx((0.77, 0.67), abs=0.01)


def test_littles_law_gives_a_third_of_the_peak_and_a_large_pool_does_harm(lesson):
    assert lesson.mean_time > 2 * 0.02 and 20 / lesson.mean_time == pytest.approx(425, rel=0.03)
    assert lesson.steady.peak_queries == pytest.approx(3 * lesson.misses * lesson.mean_time, rel=0.2)
    small, large = (trace.db_queries for trace in lesson.pools.values())
    assert small == pytest.approx(40, rel=0.2) and large > 200


def test_a_lease_fails_as_often_as_the_tail_says(lesson):
    assert lesson.extra == {100: pytest.approx(100, rel=0.25), 400: pytest.approx(10, abs=6), 2_000: 0}


def test_memory_buys_less_and_less(lesson):
    ratios = [*lesson.hits.values(), lesson.steady.hit_ratio]
    assert (
        ratios == sorted(ratios)
        and ratios[1] - ratios[0] > ratios[3] - ratios[2]
        and 2_539 < lesson.bytes_a_key < 2_800
    )


def test_the_lock_is_evicted_by_the_next_command(lesson):
    told = [step.sentence for step in watch(lesson.evicted).steps if "lock:1" in step.sentence]
    assert "Request 0 takes" in told[0] and "evicts lock:1" in told[1] and "Request 1 takes" in told[2]
    assert (lesson.evicted.db_queries, lesson.evicted.redis_keys, lesson.evicted.problems) == (2, 1, [])


def test_a_flush_heals_up_to_1500_a_second(lesson):
    assert lesson.healed[1_500] > 0.99 and lesson.healed[2_000] < 0.8
    rising = [Traffic(rate, seconds, lesson.log.weights) for rate, seconds in ((800, 8), (1_500, 4), (3_000, 4))]
    warm = simulate(lesson.CacheAside, lesson.shop.but(phases=rising, timeout=1), quiet=True).between(15)
    assert warm.ok > 0.99 * len(warm.requests)


def test_the_tasks_come_out_as_told(lesson):
    def missed(*settings):
        trace = lesson.experiment(*settings)
        return 1 - trace.ok / len(trace.requests)

    assert missed(1_000) < 0.01 and missed(2_000) > 0.15 and missed(2_000, 50) < 0.01
    assert missed(2_000, 50, 8) > 0.25 and missed(500, 20, 64, 2_000) > 0.005 > missed()


def test_the_labs_crawler_is_mended_as_told():
    lab = run_lesson("13-sizing", "labs")

    class KeepsSome(lab.ForAnHour):
        async def get(self, product_id):
            return await (super().get if product_id <= 790 else self.db.fetch)(product_id)

    for cls, room, hits in ((lab.ForAnHour, 201_000, 1), (KeepsSome, 160_000, 0.79)):
        trace = simulate(cls, Scenario([Poll(20, 40, 1_000)], maxmemory=room))
        assert trace.between(20).hit_ratio == pytest.approx(hits)


def test_sliders(lesson):
    assert_sliders_work(lesson)
