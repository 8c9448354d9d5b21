"""A rule is kept, broken or not put to the test, and its words are those of the run that was played."""

import asyncio
from dataclasses import replace

import pytest
from answers import blocking, cache_aside, sizing, threads

from stampede import (
    Burst,
    Kill,
    Pause,
    Poll,
    QueryStarts,
    RedisHangs,
    Scenario,
    Silence,
    SlowLink,
    Traffic,
    Unavailable,
    check,
    exercises,
    simulate,
)
from stampede.checking import rules
from stampede.checking.checker import examine
from stampede.checking.examples import Example
from stampede.checking.history import History
from stampede.checking.promises import Exercise, Promise
from stampede.checking.scale import Scale, Ttl
from stampede.checking.spaces import Space
from stampede.run.jobs import Environment
from stampede.scenario.timings import Timings
from stampede.service.packing import pack

CROWD = Scenario([Burst(4)], workers=2)
KILLED = CROWD.but(faults=[Kill(at=QueryStarts(1))])
AFTER_A_KILL = Promise("survives", "", rule=rules.Answered(after=Kill), examples=[Example("", CROWD)], hints=[])


@pytest.mark.parametrize(
    ("rule", "scenario", "tested", "broken"),
    [
        (rules.OneQuery(), CROWD, True, True),
        (rules.OneQuery(), Scenario([Burst(1)]), False, False),  # nobody could have made a second query
        (rules.OneQuery(), KILLED, False, False),  # the kill excuses it
        (rules.Answered(after=Kill), KILLED, True, False),
        (rules.Answered(after=Kill), CROWD, False, False),
        (rules.AtOnce(2), CROWD, True, True),
        (rules.AtOnce(2, each=["worker"]), CROWD, True, False),
        (rules.AtOnce(1, each=["product"]), Scenario([Burst(4, 4)]), False, False),  # no two want the same product
        (rules.Fresh(36), CROWD, False, False),
    ],
)
def test_a_rule_has_three_results(rule, scenario, tested, broken):
    run = History(simulate(cache_aside.Plain, scenario, quiet=True))
    assert (rule.is_tested_by(run), rule.is_broken_by(run)) == (tested, broken)


def test_a_promise_that_no_run_put_to_the_test_is_no_pass(capsys):
    report = check("prewarm", cache_aside.Plain, only="gentle")
    assert not report and (report.status, report.as_json()["checks"][0]["passed"]) == ("untested", False)
    said = capsys.readouterr().out
    assert "OPEN  gentle" in said and "no run had a query in start()" in said and "PASS" not in said


def test_the_search_can_put_to_the_test_what_the_examples_did_not():
    exercise = Exercise("kills", "", [AFTER_A_KILL], spaces=[Space("kills", lambda rng, turn: KILLED, runs=1)])
    tried = (replace(exercise, spaces=[]), exercise)
    assert [examine(each, pack(cache_aside.Plain)).status for each in tried] == ["untested", "passed"]


def test_failing_every_request_keeps_no_promise():
    class Fails(cache_aside.Plain):
        async def get(self, product_id):
            await asyncio.sleep(0.2)
            raise OSError

    assert examine(exercises.find("singleflight"), pack(Fails), runs=0).kept == set()


def test_promises_with_the_same_examples_share_their_runs(capsys):
    class Loud(cache_aside.Plain):
        async def start(self):
            print("started")

    promise = replace(AFTER_A_KILL, rule=rules.Right(), examples=[Example("", CROWD.but(workers=1))], seeds=2)
    exercise = Exercise("sale", "", [replace(promise, name=name) for name in "abc"])
    for _ in range(2):
        assert examine(exercise, pack(Loud), environment=Environment()).count("passed") == 3
        assert capsys.readouterr().out.count("started") == 2
    examine(exercise, pack(Loud), only="b", replay=True)
    assert capsys.readouterr().out.count("started") == 1


def test_only_the_fields_of_a_template_are_scaled():
    template = (
        "From {29:number} to {36:s}, {40:rate} a second ask once {1:per} a second time: 5 s, {within:ms}, {30:ttl}."
    )
    said = Scale(10, 10, 20).say(template, rules.Answered(within=0.02))
    assert said == "From 290 to 360 s, 4 a second ask once every 10 s a second time: 5 s, 200 ms, 600 s."


def test_a_scenario_is_stretched_with_the_query_except_where_it_waits_for_a_ttl():
    scenario = Scenario([Silence(Ttl(30)), Traffic(600, 2)], query_time=0.1, query_p99=1)
    played = Scenario([Silence(600), Traffic(60, 20)], query_time=1, query_p99=10, timeout=100, max_steps=30_000_000)
    assert Scale.of(Timings(600, 0.5)).stretch(scenario) == played.but(faults=[])


def test_a_scaled_story_gives_the_rate_that_is_played():
    no_limit = blocking.fitted(blocking.CacheAside, 300, 0.5)
    (verdict,) = check("sizing", no_limit, ttl=300, query_time=0.5, only="quick", runs=0).verdicts
    assert "For 20 s, 60 requests a second" in verdict.message and "within 1 s" in verdict.message
    assert len(verdict.trace.requests) == 20 * 60 and verdict.scenario.seconds == 20


def test_a_slow_tail_is_scaled_with_its_query():
    (verdict,) = check("sizing", sizing.RIGHT[0], ttl=600, query_time=1, only="lease").verdicts
    assert verdict.status == "failed" and "a query of up to 42.6 s" in verdict.message


@pytest.mark.parametrize("exercise", [*exercises.in_order(), exercises.find("general")], ids=lambda e: e.name)
def test_no_statement_or_story_holds_a_time_as_text(exercise):
    """It would stay the same in any shop."""
    for promise in exercise.promises:
        for words in (text.split() for text in (promise.wording, *(example.story for example in promise.examples))):
            assert not {"s", "ms", "min"} & {word.rstrip(".,") for word in words}, " ".join(words)


def told(promise, cls):
    (verdict,) = examine(exercises.find("threads"), pack(cls), only=promise).verdicts
    return verdict


def test_own_copy_shows_both_requests():
    editor, victim = (verdict := told("own-copy", threads.OneDictForAll)).requests
    assert (editor.outcome, victim.outcome) == ("ok", "wrong")
    assert f"Request {editor.number} had got the product before, and changed it." in verdict.message


def test_spare_threads_counts_the_workers_other_requests():
    verdict = told("spare-threads", threads.APermitForEveryThread)
    late = verdict.requests[-1]
    others = sum(request.arrived < late.arrived <= request.ended for request in verdict.trace.requests)
    assert others >= 8 and f"its worker had {others} other requests" in verdict.message


def test_the_longest_ttl_still_measures_growth():
    cls = blocking.fitted(blocking.Mutex, 3600, 0.05)
    assert examine(exercises.find("mutex"), pack(cls), only="no-growth", runs=0, timings=Timings(3600)).passed


def test_a_breaker_may_have_a_limit_too():
    class Limited(cache_aside.Plain):
        running = 0

        async def load(self, product_id):
            if self.running >= 5:
                raise Unavailable
            self.running += 1
            try:
                return await super().load(product_id)
            finally:
                self.running -= 1

    run = History(simulate(Limited, Scenario([Burst(8, 8)], workers=1), quiet=True))
    assert run.trace.outcomes["refused"] == 3 and not rules.StaysClosed().is_broken_by(run)


def test_a_refresher_that_belongs_to_no_request_is_judged():
    class Refreshes(cache_aside.Plain):
        async def start(self):
            self.task = asyncio.create_task(self.refresh())

        async def refresh(self):
            await asyncio.sleep(1)
            await self.load(1)

    alone, two = (History(simulate(Refreshes, Scenario([Poll(0.5, 3)], workers=n))) for n in (1, 2))
    rule = rules.OneQuery(refreshes=True, then=20)
    assert rule.is_tested_by(alone) and not rule.is_broken_by(alone) and rule.is_broken_by(two)


class ProbesOnce(cache_aside.Plain):
    """After a timeout, one request tries Redis again. Those that come meanwhile go straight to the database."""

    is_open = is_probing = False

    async def get(self, product_id):
        if not self.is_probing:
            self.is_probing = self.is_open
            try:
                async with asyncio.timeout(0.15):
                    product = await super().get(product_id)
                self.is_open = self.is_probing = False
                return product
            except TimeoutError:
                self.is_open, self.is_probing = True, False
        return await self.db.fetch(product_id)


@pytest.mark.parametrize("name", ["redis-down", "flash-sale"])
@pytest.mark.parametrize(
    "fault", [RedisHangs(at=0, seconds=1), SlowLink(back=0.2, at=0, seconds=1), Pause(at=0.01, seconds=1, worker=0)]
)
def test_a_breaker_may_stay_open_until_the_next_request(name, fault):
    phases = [Burst(1, [3]), Silence(9), Burst(2, 2), Silence(7), Burst(2, 2)]
    run = History(simulate(ProbesOnce, Scenario(phases, faults=[fault], workers=1), quiet=True))
    [cached] = [promise.rule for promise in exercises.find(name).promises if promise.name == "cached"]
    assert replace(cached, until=()).is_broken_by(run) and not cached.is_broken_by(run)
