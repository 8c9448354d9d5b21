"""Each claim of the lesson holds for its recording, and for the examples played from a working folder."""

import re
import shlex
import subprocess
from contextlib import chdir

import pytest
from click.testing import CliRunner
from lesson import ROOT, assert_sliders_work, run_lesson

from stampede import Cancel, course, recorded, simulate
from stampede.cli import main
from stampede.live.recordings import MODE


def go_crowd(lesson, traces):
    for trace in lesson.with_twin(traces["flawed-first-context"], lesson.Flights).values():
        assert sorted(query.worker for query in trace.queries) == [0, 1, 2, 3]
        assert trace.outcomes == {"ok": 40}


def go_leaves(lesson, traces):
    real, twin = lesson.with_twin(traces["flawed-first-context"], lesson.Flights).values()
    assert (real.outcomes, twin.outcomes) == ({"cancelled": 1, "refused": 4}, {"cancelled": 1, "failed": 4})
    for trace in lesson.with_twin(traces["singleflight"], lesson.Shielded).values():
        assert (trace.db_queries, trace.outcomes) == (1, {"cancelled": 1, "ok": 4})


def java_sync(lesson, traces):
    for defence, twin, queries in (("flawed-sync", lesson.CacheAside, 20), ("singleflight", lesson.Shielded, 2)):
        for trace in lesson.with_twin(traces[defence], twin).values():
            assert (trace.db_queries, trace.outcomes) == (queries, {"ok": 20})


def java_waiters(lesson, traces):
    for trace in lesson.with_twin(traces["flawed-read-once"], lesson.ReadOnce).values():
        assert trace.db_queries == 1 and trace.outcomes["wrong"] == pytest.approx(12.5, rel=0.25)
        assert {request.detail for request in trace.requests if request.outcome != "ok"} == {"None"}
    for trace in lesson.with_twin(traces["mutex"], lesson.Mutex).values():
        assert (trace.db_queries, trace.ok) == (1, len(trace.requests))


def java_kill(lesson, traces):
    for defence, twin, timeouts in (("flawed-watchdog", lesson.LongLease, 20), ("mutex", lesson.Mutex, 0)):
        for trace in lesson.with_twin(traces[defence], twin).values():
            assert twin.lease < min(r.ended for r in trace.requests if r.outcome == "ok") < twin.lease + 2
            assert trace.outcomes["timed out"] == pytest.approx(timeouts, rel=0.05)
            assert trace.outcomes["lost"] == 1 and trace.outcomes.keys() <= {"ok", "lost", "timed out"}


def sizes(lesson, traces, language):
    expected = {"mutex": [1] * 5, "singleflight": [2] * 5, "flawed-sync": lesson.SIZES}
    for defence, twin in lesson.TWINS[language].items():
        for trace in lesson.with_twin(traces[defence], twin).values():
            assert [trace.between(2 * n, 2 * n + 2).db_queries for n in range(5)] == expected[defence]
            assert trace.outcomes == {"ok": sum(lesson.SIZES)}


def go_sizes(lesson, traces):
    sizes(lesson, traces, "Go")


def java_sizes(lesson, traces):
    sizes(lesson, traces, "Java")


# Each with the name of its scenario in the lesson.
GO = {go_crowd: "crowd", go_leaves: "one_leaves", go_sizes: "crowds"}
JAVA = {java_sync: "two_jvms", java_waiters: "steady", java_kill: "crash", java_sizes: "crowds"}
SCENARIOS = GO | JAVA


def name_of(claim):
    return claim.__name__.replace("_", "-")


@pytest.fixture(scope="module")
def lesson():
    with chdir(ROOT / "notebooks"):
        return run_lesson("15-go-and-java", live=True)


@pytest.mark.parametrize("claim", SCENARIOS, ids=name_of)
def test_the_recording_is_of_the_lessons_scenario_and_bears_it_out(lesson, claim):
    traces = recorded(f"15-{name_of(claim)}")
    for defence, trace in traces.items():
        assert trace.service in {f"{start} {defence}" for start in lesson.START.values()}
        assert trace.live and not trace.warning
        assert trace.scenario == getattr(lesson, SCENARIOS[claim])
    claim(lesson, traces)


def test_the_sliders_show_what_the_answers_say(lesson):
    for trace in lesson.experiment(40).values():
        assert (len(trace.requests), trace.db_queries) == (40, 40)
        assert trace.peak_queue == pytest.approx(20, abs=3) and trace.p99_ms > 600
    (real, twin), (crowded_real, crowded_twin) = (lesson.experiment(n, "Java mutex").values() for n in (10, 40))
    assert crowded_real.p99_ms > real.p99_ms + 30
    assert crowded_twin.p99_ms == pytest.approx(twin.p99_ms, abs=10)
    assert_sliders_work(lesson)


def third_leaves(lesson):
    return lesson.five.but(faults=[Cancel(at=0.2, request=2)])


def test_in_the_twin_any_waiter_that_leaves_fails_all(lesson):
    assert simulate(lesson.Flights, third_leaves(lesson), quiet=True).ok == 0


def test_the_examples_use_the_version_that_the_lesson_names():
    """Spring Boot 4.2 brings Spring Data Redis 4.2."""
    assert "<version>4.2." in (ROOT / "examples/java/pom.xml").read_text(encoding="utf-8").partition("</parent>")[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    course.copy_to(folder := tmp_path_factory.mktemp("my course"))
    return folder


@pytest.fixture
def play(lesson, folder, monkeypatch, capsys):
    """Builds a shop as the lesson says to, and plays it as a live cell does."""
    monkeypatch.chdir(folder / "notebooks")
    monkeypatch.delenv(MODE)

    def play(language, defences, scenario):
        build(lesson, language, folder)
        traces = lesson.play_live("none", language, defences, scenario)
        assert "ran just now" in capsys.readouterr().out
        return traces

    return play


def build(lesson, language, folder):
    for file, command in lesson.BUILD[language].items():
        if not (folder / "notebooks" / file).exists():
            subprocess.run(shlex.split(command), cwd=folder, check=True)


@pytest.mark.parametrize(
    "claim",
    [
        pytest.param(go_leaves, marks=pytest.mark.live("go")),
        *(pytest.param(claim, marks=[pytest.mark.live("go"), pytest.mark.sweep]) for claim in (go_crowd, go_sizes)),
        *(pytest.param(claim, marks=[pytest.mark.live("javac", "mvn"), pytest.mark.sweep]) for claim in JAVA),
    ],
    ids=name_of,
)
def test_real_servers_bear_it_out(lesson, play, claim):
    defences = list(recorded(f"15-{name_of(claim)}"))
    claim(lesson, play("Go" if claim in GO else "Java", defences, getattr(lesson, SCENARIOS[claim])))


@pytest.mark.live("go")
def test_in_go_a_later_waiter_that_leaves_fails_nobody(lesson, play):
    (trace,) = play("Go", ["flawed-first-context"], third_leaves(lesson)).values()
    assert trace.outcomes == {"ok": 4, "cancelled": 1}


@pytest.mark.sweep
@pytest.mark.live("go")
@pytest.mark.parametrize("name", ["compare", "check"])
def test_the_closing_commands_run_as_they_are_worded(lesson, folder, name):
    text = (folder / "notebooks/15-go-and-java.ipynb").read_text(encoding="utf-8").replace('\\"', '"')
    (command,) = re.findall(f"`stampede ({name} [^`]*)`", text)
    build(lesson, "Go", folder)
    with chdir(folder):
        result = CliRunner().invoke(main, shlex.split(command))
    assert result.exit_code == 0, result.output
