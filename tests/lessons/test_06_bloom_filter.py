import inspect
import re
import uuid
from math import sqrt

import pytest
from lesson import assert_sliders_work, run_lesson

from stampede import Ask, Change, Flush, Poll, Scenario, Silence, Traffic, Unknown, check, exercises, simulate
from stampede.solutions import solution

# (bits per item, hashes): rate. From the table of Summary Cache, as copied in Cassandra's BloomCalculations.java.
PUBLISHED = {(4, 3): 0.147, (6, 4): 0.0561, (8, 6): 0.0216, (10, 1): 0.0952, (10, 7): 0.00819, (12, 8): 0.00314}


@pytest.fixture(scope="module")
def lesson():
    return run_lesson("06-bloom-filter")


@pytest.mark.parametrize(("size", "rate"), PUBLISHED.items())
def test_measured_rates_match_the_published_ones(lesson, size, rate):
    assert lesson.published[size] == rate
    assert lesson.formula(*size) == pytest.approx(rate, rel=0.003)
    standard_error = sqrt(rate * (1 - rate) / 40_000)
    assert lesson.measured[size] == pytest.approx(rate, abs=3 * standard_error)


def test_the_drawn_filter_has_all_three_cases(lesson):
    assert [lesson.ones.issuperset(places) for places in lesson.tested.values()] == [True, False, True]


def test_the_filter_stops_the_scraper_until_it_is_overfull(lesson):
    assert lesson.unguarded.db_queries == len(lesson.unguarded.requests)
    assert 0 < lesson.guarded.db_queries < 0.015 * len(lesson.guarded.requests)
    for products, share in ((2_000, 0.14), (5_000, 0.8)):
        trace = lesson.experiment(products=products)["Service"]
        assert trace.db_queries / len(trace.requests) == pytest.approx(share, abs=0.03)


def test_the_ways_to_refuse_a_real_product(lesson):
    assert lesson.salted.outcomes == {"ok": 1, "wrong": 3}
    assert [{request.version for request in trace.requests} for trace in lesson.launched.values()] == [{None}, {1}]
    assert lesson.casualties > 300


def test_failing_open_lasts_only_until_a_change(lesson):
    assert lesson.lost["KeptUp"].between(1.01).db_queries == 0
    assert lesson.lost["FailsOpen"].between(1.01, 1.99).outcomes["wrong"] == 0
    for name, start in (("KeptUp", 1), ("FailsOpen", 2)):
        trace = lesson.lost[name].between(start)
        real = sum(request.product in lesson.ids for request in trace.requests)
        assert trace.outcomes["wrong"] > 0.85 * real > 0  # the rest are in the cache


def test_the_last_version_filters_again(lesson):
    assert lesson.rebuilt.ok == len(lesson.rebuilt.requests)
    assert sum(query.product not in lesson.ids for query in lesson.rebuilt.between(1.1).queries) < 10


def test_the_last_version_fails_the_lab_only_for_the_blind_spot_that_the_lesson_states(lesson):
    (broken,) = [verdict for verdict in check("bloom", lesson.Rebuilds).verdicts if verdict.status != "passed"]
    assert broken.promise.name == "any-moment"
    flushes = [incident.start for incident in broken.trace.incidents if isinstance(incident.fault, Flush)]
    assert any(listing.asked <= flush <= listing.ended + 0.01 for listing in broken.trace.listings for flush in flushes)


def following_the_hints(lesson):
    """The lesson's last class, with the build that the last hint for any-moment describes."""
    bloom_filter, mask = lesson.BloomFilter, lesson.mask

    class OwnDraft(lesson.Rebuilds):
        async def start(self):
            draft = f"draft:{uuid.uuid4()}"
            await self.build(draft)

        async def build(self, draft):
            await self.redis.set(draft, b"", ex=60)
            data = bloom_filter(await self.db.ids(), self.bits, self.hashes).data
            data[self.bits // 8] |= mask(self.bits)
            merge = self.redis.pipeline().set(draft, data, xx=True)
            await merge.bitop("OR", "filter", "filter", draft).delete(draft).execute()

    return OwnDraft


def last_hint(promise):
    return exercises.find("bloom").promise(promise).hints[-1]


@pytest.mark.slow
def test_the_last_version_passes_the_lab_with_the_code_of_the_last_hint(lesson):
    answer = following_the_hints(lesson)
    quoted = re.findall("`(.+?)`", last_hint("any-moment"))
    assert quoted and all(code in inspect.getsource(following_the_hints) for code in quoted)
    assert check("bloom", answer)


@pytest.mark.slow
def test_a_shared_draft_fails_and_is_led_to_a_draft_of_its_own(lesson, capsys):
    class SharedDraft(following_the_hints(lesson)):
        async def start(self):
            await self.build("draft")

    (verdict,) = check("bloom", SharedDraft, only="any-moment").verdicts
    assert verdict.status == "failed"
    assert 'hint("bloom", "any-moment")' in capsys.readouterr().out
    assert "a draft key of its own" in last_hint("any-moment")


def test_a_filter_with_no_ready_bit_breaks_right_and_is_led_to_one(lesson):
    (verdict,) = check("bloom", lesson.KeptUp, only="right").verdicts
    assert verdict.status == "failed"
    assert any(isinstance(incident.fault, Flush) for incident in verdict.trace.incidents)
    assert "ready bit" in last_hint("right")


def test_the_solution_rebuilds_and_survives_a_second_loss_while_it_does():
    faults = [Flush(at=0.5), Ask(1, at=1), Change(5_000, at=1.01), Flush(at=1.03)]
    phases = [Silence(2), Poll(0.2, 0.8, [5_000]), Traffic(500, 1, Unknown())]
    trace = simulate(solution("bloom"), Scenario(phases, faults=faults))
    assert [request.version for request in trace.requests if request.product == 5_000] == [1] * 4
    assert trace.between(2.8).db_queries < 5


def test_sliders(lesson):
    assert_sliders_work(lesson)
