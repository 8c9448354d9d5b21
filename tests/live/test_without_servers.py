"""What somebody with no servers sees: how to get them, and recordings."""

import pytest
from answers.cache_aside import Plain
from click.testing import CliRunner

from stampede import Burst, Kill, Mix, QueryStarts, Scenario, StampedeError, Unknown, Warm, course, simulate
from stampede.cli import main
from stampede.live import recordings
from stampede.live.processes import programs
from stampede.live.recordings import MODE, live_or_recorded, recorded


@pytest.fixture
def no_servers(monkeypatch):
    monkeypatch.setattr(programs, "find", lambda program: None)


@pytest.fixture
def shelf(monkeypatch, tmp_path):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.setattr(course, "source", lambda: tmp_path)
    monkeypatch.setattr(recordings, "machine", lambda: "a machine")
    monkeypatch.setenv(MODE, "record")


def test_a_live_run_says_what_is_missing(no_servers):
    with pytest.raises(StampedeError, match="redis-server and postgres are not installed"):
        simulate(Plain, Scenario([Burst(1)]), live=True)


@pytest.mark.parametrize(
    ("system", "advice"),
    [("darwin", "brew install redis postgresql@17 wrk"), ("win32", "docker compose up -d")],
)
def test_the_doctor_says_how_to_install(no_servers, monkeypatch, system, advice):
    monkeypatch.setattr(programs, "sys", type("sys", (), {"platform": system}))
    result = CliRunner().invoke(main, ["doctor"])
    assert result.exit_code == 0 and result.output.count("missing") == 8 and advice in result.output
    assert "other languages need go, javac, mvn, node" in result.output


@pytest.mark.live(timed=False)
def test_the_doctor_finds_what_is_installed():
    assert str(programs.find("postgres")) in CliRunner().invoke(main, ["doctor"]).output


def test_a_url_without_live_is_refused():
    result = CliRunner().invoke(main, ["run", __file__, "--redis-url", "redis://127.0.0.1"])
    assert result.exit_code == 2 and "Add --live" in result.output


def test_a_recording_stands_in_and_is_labelled(shelf, no_servers, monkeypatch, capsys):
    phases = [Warm(range(1, 3), 1), Burst(9, Mix([(1, 5), (1, Unknown())]))]
    trace = simulate(Plain, Scenario(phases, faults=[Kill(at=QueryStarts(2))]))
    live_or_recorded("sale", lambda: {"trace": trace, 2: (b"\xff", None, True)})
    capsys.readouterr()
    monkeypatch.delenv(MODE)
    shown = live_or_recorded("sale", pytest.fail)
    assert shown[2] == (b"\xff", None, True)
    assert shown["trace"].summary() == trace.summary()
    assert shown["trace"].scenario == trace.scenario and shown["trace"].setup.db_queries == 2
    said = capsys.readouterr().out
    assert "This is a recording, made on a machine" in said and "are not installed" in said


def test_with_servers_the_cell_runs(monkeypatch, capsys):
    monkeypatch.setattr(programs, "find", lambda program: program)
    monkeypatch.delenv(MODE)
    assert live_or_recorded("none", lambda: 42) == 42
    assert "ran just now" in capsys.readouterr().out


def test_a_cell_runs_only_once_its_program_is_built(shelf, monkeypatch, capsys, tmp_path):
    built = {str(tmp_path / "shop"): "go build"}
    live_or_recorded("sale", lambda: "recorded")
    monkeypatch.setattr(programs, "find", lambda program: program)
    monkeypatch.delenv(MODE)
    assert live_or_recorded("sale", lambda: "played", built=built) == "recorded"
    assert "shop is not built.\nIn the course's folder, run: go build" in capsys.readouterr().out
    (tmp_path / "shop").touch()
    assert live_or_recorded("sale", lambda: "played", built=built) == "played"


def test_a_missing_recording_says_how_to_make_it(shelf):
    with pytest.raises(StampedeError, match="tools/recordings.py"):
        recorded("none")


def test_every_committed_recording_opens():
    for file in (course.source() / "notebooks" / "recordings").glob("*.json.gz"):
        assert recorded(file.name.removesuffix(".json.gz")) is not None
