"""How a check and a board judge a program. The simulator stands in for the real runs."""

import asyncio
import json
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
from answers.cache_aside import Plain
from click.testing import CliRunner

from stampede import Burst, Program, Scenario, StampedeError, check, exercises, scoreboard, sim
from stampede.api.simulate import play_all
from stampede.checking.history import under_way
from stampede.cli import main
from stampede.live import runner
from stampede.live.servers import Servers
from stampede.service.packing import pack
from stampede.solutions import solution
from stampede.trace import Problem

SHOP = Program("./shop")
Mutex, Singleflight, NullCache = map(solution, ("mutex", "singleflight", "null-cache"))
DISTORTED = "distorted"


class Denies(Plain):
    async def get(self, product_id):
        return None


class DeniesWhenDistorted(Denies):
    pass


class NeverExpires(Plain):
    async def get(self, product_id):
        if not await self.redis.exists(product_id):
            await self.redis.set(product_id, json.dumps(await self.db.fetch(product_id)))
        return json.loads(await self.redis.get(product_id))


class NoCache(Plain):
    async def get(self, product_id):
        return await self.db.fetch(product_id)


class BriefNone(Plain):
    """For a TTL of 2.5 s. It keeps None for the shortest time that the lab allows, and ignores changes."""

    async def get(self, product_id):
        if (cached := await self.redis.get(product_id)) is None:
            await self.redis.set(product_id, cached := json.dumps(await self.db.fetch(product_id)), px=834)
        return json.loads(cached)

    async def on_change(self, product_id):
        pass


class Forgetful(Plain):
    """Singleflight that does not look in the cache again, so a miss that comes back late costs a second query."""

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.flights = {}

    async def get(self, product_id):
        if cached := await self.redis.get(product_id):
            return json.loads(cached)
        if product_id not in self.flights:
            self.flights[product_id] = asyncio.create_task(self.fill(product_id))
            self.flights[product_id].add_done_callback(lambda _: self.flights.pop(product_id))
        return await self.flights[product_id]

    async def fill(self, product_id):
        product = await self.db.fetch(product_id)
        await self.redis.set(product_id, json.dumps(product), ex=30)
        return product


def as_seen_from_outside(query, trace):
    alike = [r for r in under_way(trace.requests, query.asked, query.asked) if r.product == query.product]
    return replace(query, request=None) if sum(r.worker == query.worker for r in alike) > 1 else query


@pytest.fixture
def behaves(monkeypatch):
    """Takes the class that each run is to play, or DISTORTED. The last goes on. Returns the programs of the runs."""

    def begin(*turns):
        played = []

        def run(program, scenario, servers, progress):
            turn = turns[min(len(played), len(turns) - 1)]
            played.append(program)
            is_distorted = turn in (DISTORTED, DeniesWhenDistorted)
            trace = sim.run(pack(Plain if turn == DISTORTED else turn), scenario, progress)
            problems = [*trace.problems, *[Problem("runner", "The runner stood still.")] * is_distorted]
            queries = [as_seen_from_outside(query, trace) for query in trace.queries]
            return replace(trace, live=True, _code=None, problems=problems, queries=queries)

        monkeypatch.setattr(runner, "run", run)
        return played

    monkeypatch.setattr(Servers, "running", lambda self: nullcontext(self))
    return begin


@pytest.mark.parametrize(
    ("turns", "status", "runs"),
    [
        ([Singleflight], "passed", 2),
        ([Plain], "failed", 2),
        ([Plain, Singleflight, Plain], "failed", 3),
        ([Plain, Singleflight], "passed", 4),
        ([Denies, Singleflight], "failed", 1),
        ([DeniesWhenDistorted, Singleflight], "failed", 1),
        ([DISTORTED, DISTORTED, Singleflight], "passed", 4),
        ([DISTORTED, DISTORTED, DISTORTED, Singleflight], "untested", 4),
        ([Plain, DISTORTED, DISTORTED, DISTORTED, Singleflight], "untested", 5),
    ],
)
def test_a_verdict_rests_on_no_late_process_and_on_no_distorted_run(behaves, turns, status, runs):
    played = behaves(*turns)
    report = check("singleflight", SHOP, only="shared-failure")
    assert (report.status, len(played)) == (status, runs)
    assert any("one run of three" in notice for notice in report.notices) == (turns == [Plain, Singleflight])


def test_a_late_miss_is_caught_though_no_query_names_its_request(behaves):
    behaves(Forgetful)
    (verdict,) = check("singleflight", SHOP, only="one-per-worker").verdicts
    assert "after that query had ended" in verdict.message


def test_an_exercise_adapts_only_promises_that_it_has():
    for exercise in exercises.in_order():
        assert set(exercise.for_programs or ()) <= {promise.name for promise in exercise.promises}


@pytest.mark.parametrize(("lab", "promise"), [("mutex", "no-growth"), ("singleflight", "prompt")])
def test_a_promise_out_of_reach_is_no_pass(behaves, capsys, lab, promise):
    played, report = behaves(Mutex), check(lab, SHOP, only=promise)
    assert not (report or played or report.kept)
    assert f"SKIP  {promise}" in (printed := capsys.readouterr().out) and f"{promise} was not tried. It" in printed


@pytest.mark.slow
def test_a_program_that_keeps_all_the_others_is_accepted(behaves):
    behaves(Singleflight)
    result = CliRunner().invoke(main, ["check", "singleflight", "--program", "./shop"])
    assert result.exit_code == 0 and "accepted, 9 of 12 promises kept, 3 not tried" in result.output
    assert "no search" in result.output


@pytest.mark.parametrize(
    ("lab", "promise"),
    [
        ("jitter", "fresh"),
        ("jitter", "in-range"),
        ("jitter", "spread"),
        ("jitter", "spread-again"),
        ("null-cache", "forgets"),
    ],
)
def test_a_coarser_promise_still_tells_right_from_wrong(behaves, lab, promise):
    behaves(solution(lab))
    assert check(lab, SHOP, only=promise).status == "passed"
    behaves(Plain if "spread" in promise else NeverExpires)
    assert check(lab, SHOP, only=promise).status == "failed"


@pytest.mark.parametrize(("cls", "status"), [(NullCache, "passed"), (BriefNone, "failed")])
def test_an_expiry_does_not_pass_for_the_work_of_on_change(behaves, cls, status):
    behaves(cls)
    assert check("null-cache", SHOP, only="at-once", ttl=2.5).status == status


def test_a_failure_gives_the_code_and_the_command_that_play_it_again(behaves):
    behaves(Plain)
    result = CliRunner().invoke(main, ["check", "mutex", "--program", "./shop a", "--only", "one-query"])
    assert result.exit_code == 1 and "stampede check mutex --program './shop a' --only one-query" in result.output
    pasted = {}
    exec(result.output.partition("paste this into a cell:\n")[2], pasted)
    assert pasted["trace"].db_queries == 40


@pytest.mark.parametrize(
    ("turns", "verdict"),
    [
        ([DISTORTED, NullCache], "held"),
        ([DISTORTED] * 3 + [NullCache], "untested"),
        ([NullCache, DISTORTED], "untested"),
        ([DISTORTED] * 3 + [Plain], "broke"),
    ],
)
def test_a_cell_with_a_distorted_scenario_is_not_held(behaves, turns, verdict):
    behaves(NullCache, *turns)
    board = scoreboard({"mine": SHOP}, beside=[], failures=["repeated unknown"])
    assert board["mine", "repeated unknown"].verdict == verdict


def test_a_distorted_run_does_not_decide_whether_there_is_a_cache(behaves):
    behaves(DISTORTED, NoCache)
    board = scoreboard({"mine": SHOP}, beside=[], failures=["price change"])
    assert board["mine", "price change"].headline == "no cache"


def test_a_program_gets_the_ttl_that_is_played(behaves):
    played = behaves(Plain)
    CliRunner().invoke(main, ["compare", "--program", "./shop", "--ttl", "3", "--failure", "repeated unknown"])
    assert {program.ttl for program in played} == {3}
    assert "TTL of 4 s" in scoreboard({"mine": Program("./shop", ttl=4)}, failures=["repeated unknown"]).notes
    with pytest.raises(StampedeError, match="3 and 4 s are named"):
        check("mutex", Program("./shop", ttl=4), ttl=3)


def test_the_progress_bar_never_goes_back(behaves, monkeypatch):
    def overlong_and_distorted(program, scenario, servers, progress):
        for share in (0, 0.5, 3):
            progress(share)
        return SimpleNamespace(outcomes={}, warning="The runner stood still.")

    monkeypatch.setattr(runner, "run", overlong_and_distorted)
    shares = []
    list(play_all([(SHOP, Scenario([Burst(1)]))] * 2, False, shares.append, attempts=2))
    assert shares == sorted(shares) and set(shares) == {0, 0.25, 0.5, 0.75, 1}
