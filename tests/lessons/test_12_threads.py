import re
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from lesson import ROOT, assert_sliders_work, run_lesson
from redis.lock import Lock

from stampede import Change, Kill, Poll, QueryStarts, Scenario, Silence, Warm, simulate

LAB = (ROOT / "labs" / "12-threads.ipynb").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def lesson():
    return run_lesson("12-threads")


def lamp_wait(trace):
    return max(request.latency for request in trace.requests if request.product == 2)


def test_get_or_set_stampedes_and_its_nx_comes_after_the_query(lesson):
    assert lesson.stampede.db_queries == pytest.approx(50, rel=0.2) and lesson.stampede.redirected
    assert [command.name for command in lesson.two.commands if command.request == 0] == ["GET", "SET NX", "GET"]


def test_a_thread_limit_caps_the_stampede_and_starves_the_lamp(lesson):
    assert (lesson.limited.db_queries, lesson.unlimited.db_queries > 80) == (32, True)
    assert lamp_wait(lesson.unlimited) < 0.01 and lamp_wait(lesson.limited) > 0.4


def test_the_threads_fill_where_the_lesson_says(lesson):
    def wait(*day, threads=8):
        return lamp_wait(simulate(lesson.CacheAside, lesson.slow_day(*day, threads=threads)))

    assert wait(400, 0.05) < 0.01 < wait(2_000, 0.05) and wait(threads=64) < 0.01


def test_no_lock_and_no_flight_helps_the_lamp(lesson):
    traces = [*lesson.locked.values(), lesson.shared]
    assert [trace.db_queries for trace in traces] == [4, 1, 4] and min(map(lamp_wait, traces)) > 0.4
    assert (lesson.left.outcomes, lesson.left.db_queries) == ({"cancelled": 1, "ok": 2}, 1)


def test_an_unguarded_table_races_on_some_seeds_and_a_guarded_one_on_none(lesson):
    assert set(lesson.endings(lesson.Unguarded)) == {"queries: 1, answered: 2", "queries: 2, answered: 1"}
    assert lesson.endings(lesson.Singleflight) == {"queries: 1, answered: 2": 40}
    assert lesson.raced.db_queries == 2 and "KeyError" in lesson.raced.problems[0].text
    mended = simulate(lesson.Singleflight, lesson.unlucky)
    assert (mended.db_queries, mended.ok) == (1, 2)


def test_dogpile_serves_the_old_value_and_needs_a_lease(lesson):
    assert lesson.served.db_queries == 1 and lamp_wait(lesson.served) < 0.01
    assert lesson.crashes["No lease"].between(2.1).ok == 0
    assert set(lesson.crashes["A lease of 1 s"].outcomes) == {"ok", "lost"}


def test_a_killed_refresher_leaves_the_old_price_for_good(lesson):
    faults = [Change(1, at=1), Kill(at=QueryStarts(1))]
    trace = simulate(lesson.Dogpile, Scenario([Warm(), Silence(31), Poll(60, 600)], faults=faults), quiet=True)
    assert trace.staleness > 500 and trace.p99_ms < 10


def test_the_labs_lock_is_mended_by_one_argument():
    lab = run_lesson("12-threads", "labs")

    class Mended(lab.HandsOver):
        def get(self, product_id):
            lock = self.redis.lock("refresh", timeout=20, thread_local=False)
            if lock.acquire(blocking=False):
                self.executor.submit(self.refresh, lock)
            return dict(self.product)

    assert lab.trace.staleness > 15 and not lab.trace.problems and simulate(Mended, lab.repriced).staleness < 0.3
    imports, call = re.search(r"run `(.*?); (watch.*?)`", LAB).groups()
    exec(imports, vars(lab))
    assert [step.kind for step in eval(call, vars(lab)).steps if step.command] == ["lock taken"]


def test_a_lock_released_on_another_thread_raises_what_the_labs_answer_says():
    lock = Lock(Mock(), "refresh")
    with ThreadPoolExecutor() as executor:
        raised = type(executor.submit(lock.release).exception()).__name__
    assert f"`release` raises `{raised}`" in LAB


def test_sliders(lesson):
    assert_sliders_work(lesson)
