"""The search finds what no example shows, gives the same verdict anywhere, and tells it in few words."""

import json
import time

import pytest
from answers import cache_aside, mutex
from click.testing import CliRunner

from stampede import (
    Burst,
    Cancel,
    Change,
    Kill,
    RedisRefuses,
    Restart,
    Scenario,
    StampedeError,
    check,
    exercises,
    replay,
    search,
    simulate,
)
from stampede.checking.checker import examine
from stampede.checking.stories import tell
from stampede.cli import main
from stampede.scenario.source import as_code
from stampede.service.packing import pack

EXERCISE = exercises.find("cache-aside")
TWO_STEPS = pack(cache_aside.ExpiresSeparately)


def test_a_single_fault_that_no_example_has_is_found_with_no_sampling():
    verdicts = examine(EXERCISE, TWO_STEPS, runs=0).verdicts
    assert [verdict.promise.name for verdict in verdicts if verdict.generated] == ["fresh"]


@pytest.mark.parametrize("seed", range(4))
def test_a_failure_is_shrunk_to_what_it_needs(seed):
    (verdict,) = examine(EXERCISE, TWO_STEPS, only="fresh", seed=seed).verdicts
    assert len(verdict.trace.requests) == 2
    (fault,) = (fault for fault in verdict.scenario.faults if not isinstance(fault, Change))
    assert len(verdict.scenario.faults) == 2 and verdict.scenario.workers == 1 + isinstance(fault, Kill)
    assert fault.at.n == 2 or not isinstance(fault, Cancel | Kill | Restart)


def test_the_verdict_is_the_same_on_any_number_of_cores_and_for_one_promise():
    one, three = (examine(EXERCISE, TWO_STEPS, cores=cores) for cores in (1, 3))
    assert one.as_json() == three.as_json()
    assert examine(EXERCISE, TWO_STEPS, only="fresh").verdicts[0].message == one.verdicts[2].message


def test_a_pass_counts_its_runs_and_more_can_be_asked_for(capsys):
    few, more = (check("cache-aside", cache_aside.Plain, runs=runs) for runs in (0, 400))
    assert 380 <= more.runs - few.runs <= 400
    said = " ".join(capsys.readouterr().out.split())
    assert f"It survived {more.runs} runs: " in said and "For a longer search, use runs=4000." in said
    with pytest.raises(StampedeError, match="runs must be a whole number"):
        check("cache-aside", cache_aside.Plain, runs=-1)


def test_the_first_failure_is_announced_before_the_check_goes_on():
    heard = []
    examine(EXERCISE, pack(cache_aside.ReturnsBytes), found=heard.append, progress=heard.append, cores=1)
    (news,) = (item for item in heard if isinstance(item, str))
    assert news.startswith("right is broken") and "Happened:" in news
    assert max(heard[: heard.index(news)], default=0) < 0.3


def test_a_replay_shows_the_prints_of_the_shrunk_run(capsys):
    class Loud(cache_aside.ExpiresSeparately):
        async def get(self, product_id):
            print("asked")
            return await super().get(product_id)

    trace = replay("cache-aside", "fresh", Loud)
    said = capsys.readouterr().out
    assert len(trace.requests) == 2 and trace.staleness > 36
    (example,) = EXERCISE.promise("fresh").examples
    assert said.count("asked\n") == 2 + example.scenario.phases[0].requests
    assert "scenario = Scenario(" in said


def test_a_halt_that_only_the_search_reaches_is_shrunk_and_told_once():
    class SleepsWhenCancelled(cache_aside.Plain):
        async def store(self, key, value):
            try:
                await super().store(key, value)
            except BaseException:
                time.sleep(1)

    report = examine(EXERCISE, pack(SleepsWhenCancelled))
    assert [verdict.status for verdict in report.verdicts] == ["failed", "not tried", "not tried", "not tried"]
    assert report.verdicts[0].generated and "time.sleep freezes" in report.verdicts[0].message


def test_every_scenario_that_a_space_draws_can_be_printed_and_pasted():
    for exercise in (*exercises.in_order(), exercises.find("general")):
        for space in exercise.spaces:
            for number in range(6):
                scenario = next(space.scenarios(0, number))
                exec("\n".join(as_code(scenario)), pasted := {})
                assert pasted["scenario"] == scenario
                assert tell(scenario, None).startswith("The shop has")


def test_search_needs_no_exercise(capsys):
    assert search(mutex.Mutex, runs=200)
    assert not search(cache_aside.Plain, only="no-herd")
    assert "notebooks/03-singleflight.ipynb" in capsys.readouterr().out


def test_the_command_takes_a_python_file(tmp_path):
    (file := tmp_path / "shop.py").write_text("from answers.cache_aside import ExpiresSeparately as ProductService")
    result = CliRunner().invoke(main, ["search", str(file), "--only", "fresh", "--json"])
    (verdict,) = json.loads(result.stdout)["checks"]
    assert result.exit_code == 1 and verdict["scenario"].startswith("from stampede import ")
    said = CliRunner().invoke(main, ["search", str(file), "--only", "fresh", "--runs", "800"]).stdout
    assert "stampede search " in said and "--only fresh --seed 0 --runs 800 --prints" in said
    (lab := tmp_path / "lab.ipynb").write_text("{}")
    assert CliRunner().invoke(main, ["search", str(lab)]).exit_code == 2


def test_a_story_counts_what_repeats_and_gives_the_length_of_a_fault_that_outlasts_the_run():
    scenario = Scenario([Burst(1)] * 3, faults=[RedisRefuses(at=0, seconds=5)])
    story = tell(scenario, simulate(cache_aside.Plain, scenario, quiet=True))
    assert "a request comes for product 1, 3 times over." in story and "connections, for 5 s." in story
