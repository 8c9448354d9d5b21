import asyncio

import pytest
from lesson import assert_sliders_work, run_lesson
from redis.asyncio import ConnectionPool
from redis.exceptions import ConnectionError, MaxConnectionsError

from stampede import exercises, simulate
from stampede.checking.checker import examine
from stampede.service.packing import pack


@pytest.fixture(scope="module")
def lesson():
    return run_lesson("10-redis-down")


def test_an_unprepared_shop_is_down_while_its_database_is_idle(lesson):
    for trace, outcome in zip(lesson.unprepared.values(), ("failed", "timed out"), strict=True):
        assert trace.db_queries == 0
        assert set(trace.between(5, 7.9).outcomes) == {outcome}


def test_the_default_client_waits_a_minute_and_a_short_timeout_alone_still_seconds(lesson):
    assert (lesson.default_timeout, lesson.default_retry.get_retries()) == (5, 10)
    assert 55 < lesson.wait(lesson.Retries, lesson.default_timeout) < 62
    assert lesson.wait(lesson.Retries, 0.05) > 2
    assert lesson.wait(lesson.CacheAside, 0.05) == pytest.approx(0.05)


def test_a_full_pool_looks_like_an_outage(lesson):
    """tests/test_snippets.py sends the 250 GETs to a real Redis."""
    assert lesson.cap == 100
    assert issubclass(MaxConnectionsError, ConnectionError) and issubclass(ConnectionError, lesson.RedisError)


def test_a_client_made_from_a_url_does_not_retry():
    unopened = ConnectionPool.from_url("redis://").make_connection()
    assert unopened.retry.get_retries() == 0


def test_an_outage_is_a_larger_avalanche_than_a_flush(lesson):
    assert 4 <= lesson.flooded.db_queries / lesson.flushed.db_queries < 5
    assert lesson.served(lesson.flushed) == 1
    assert lesson.served(lesson.flooded.between(5, 9)) < 0.2
    assert lesson.flooded.peak_queue > 900


def test_the_breaker_lets_one_command_a_second_through(lesson):
    sent = [(command.request, command.name) for command in lesson.probing.commands]
    assert sent == [(0, "GET"), (0, "SET"), (1, "GET"), (1, "SET"), (7, "GET")]


def test_the_limit_saves_the_database_and_spares_save_the_shoppers(lesson):
    breaker, limit, spares = (trace.between(5, 9) for trace in lesson.steps.values())
    assert breaker.peak_queue > 900
    assert limit.peak_queue <= 12
    assert lesson.served(limit) == pytest.approx(0.4, abs=0.03)
    assert set(limit.outcomes) == {"ok", "refused"}
    assert lesson.served(spares) > 0.99
    assert spares.p99_ms < 200
    assert {command.worker for command in lesson.steps["+ spares"].between(9, 10).commands if command.found} == {
        0,
        1,
        2,
        3,
    }


def test_what_the_sliders_should_show(lesson):
    def run(**settings):
        return lesson.experiment(**settings)["Spares"].between(5)

    busy = run(requests_per_second=5_000)
    assert busy.peak_queue <= 12
    refused = [request.product for request in busy.requests if request.outcome == "refused"]
    assert sum(product > 100 for product in refused) > 0.9 * len(refused) > 0
    late = run(redis_timeout_ms=500)
    assert min(query.asked for query in late.queries) == pytest.approx(5.5, abs=0.05)
    assert set(run(redis_timeout_ms=2_000).outcomes) == {"timed out"}
    low, fitting, high = (run(spare_seconds=0, queries_per_worker=limit).ok for limit in (2, 8, 200))
    assert fitting > 1.5 * max(low, high)


def test_ttls_run_on_during_an_outage(lesson):
    assert (lesson.left[10], lesson.left[31]) == (2_000, 0)
    assert lesson.left[27] == pytest.approx(1_000, rel=0.05)


def test_lifting_the_limit_when_redis_returns_brings_the_collapse(lesson):
    lifted, kept = lesson.returns.values()
    assert lesson.early < 0.3
    assert lifted.between(45).peak_queue > 1_000
    assert lesson.always == 1
    assert kept.peak_queue <= 12


def test_the_last_class_lacks_only_what_the_lesson_leaves_to_the_lab(lesson):
    class WithItsClientsTimeout(lesson.AlwaysLimited):
        async def ask(self, command, *args, **options):
            async def timed():
                try:
                    return await asyncio.wait_for(command(*args, **options), 0.05)
                except TimeoutError as error:
                    raise ConnectionError from error

            return await super().ask(timed)

    report = examine(exercises.find("redis-down"), pack(WithItsClientsTimeout))
    assert {verdict.promise.name for verdict in report.verdicts if verdict.status != "passed"} == {
        "errors",
        "hot-first",
    }


def test_in_the_lab_a_lost_delete_brings_the_old_price_back():
    lab = run_lesson("10-redis-down", "labs")
    versions = [request.version for request in simulate(lab.Forgiving, lab.blip).requests]
    assert versions == [1] * 3 + [2] * 3 + [1] * 10 + [2] * 2


def test_sliders(lesson):
    assert_sliders_work(lesson)
