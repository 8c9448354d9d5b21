"""A run whose load generator fell behind says so wherever it is shown."""

import json
from contextlib import nullcontext
from dataclasses import fields

import pytest
from answers.cache_aside import Plain
from click.testing import CliRunner

from stampede import Scenario, Traffic, chart, compare, course, explore, scoreboard, sim, simulate, timeline
from stampede.cli import main
from stampede.live import recordings, runner
from stampede.live.result import LiveTrace, Shortfall
from stampede.live.servers import Servers
from stampede.trace import Problem

BEHIND = "load generator fell behind"
SALE = Scenario([Traffic(100, 0.2)])


@pytest.fixture(autouse=True)
def every_live_run_falls_behind(monkeypatch):
    """The simulator stands in for the servers. tests/live/test_faults.py makes a real run fall behind."""

    def run(service, scenario, servers, progress):
        trace, behind = sim.run(service, scenario, progress), Shortfall(100, 40, "")
        parts = {field.name: getattr(trace, field.name) for field in fields(trace)}
        return LiveTrace(**parts | {"problems": [*trace.problems, Problem("runner", str(behind))]}, shortfall=behind)

    monkeypatch.setattr(runner, "run", run)
    monkeypatch.setattr(Servers, "running", lambda self: nullcontext(self))


def drawn(picture):
    return " ".join(picture.figure.get_suptitle().split())


def test_quiet_does_not_hide_it(capsys):
    simulate(Plain, SALE, live=True, quiet=True)
    assert capsys.readouterr().err.count(BEHIND) == 1


@pytest.mark.parametrize("draw", [chart, timeline])
@pytest.mark.parametrize("title", [None, "My own title"])
def test_a_picture_of_the_run_or_of_a_slice_says_so(draw, title):
    whole = simulate(Plain, SALE, live=True)
    for trace in (whole, whole.between(0.1)):
        picture = draw(trace, title=title)
        assert BEHIND in drawn(picture) and "reached 40 of 100" in picture.text
        assert "fell behind" in repr(trace) and trace.summary()["fell_behind"]
    assert BEHIND not in repr(draw(simulate(Plain, SALE), title=title))


def test_side_by_side_only_the_distorted_run_is_named():
    picture = chart({"Fine": simulate(Plain, SALE), "Late": simulate(Plain, SALE, live=True)}, "Two runs")
    assert f"{BEHIND} (Late)" in drawn(picture)
    assert f"{BEHIND} (A; B)" in drawn(compare({"A": Plain, "B": Plain}, SALE, live=True, quiet=True))


def test_sliders_say_so():
    explorer = explore(lambda seed: simulate(Plain, SALE.but(seed=seed), live=True, quiet=True), seed=[0, 1])
    explorer.sliders["seed"].index = 1
    explorer.wait()
    assert BEHIND in explorer.words.value


def test_the_board_marks_the_cells_of_any_row(capsys):
    board = scoreboard({"mine": Plain}, beside=["null-cache"], failures=["repeated unknown"], live=True)
    assert not capsys.readouterr().err
    assert f"{BEHIND} (2 cells" in drawn(board)
    cells = [f"{board[row, 'repeated unknown'].headline} ?" for row in board.scores]
    assert set(cells) <= {text.get_text() for text in board.figure.axes[0].texts}
    assert all(cell in board.text for cell in cells)
    assert board.notes.count(BEHIND) == board.details("repeated unknown").count(BEHIND) == 2
    assert BEHIND in board.details("null-cache")


def test_the_boards_json_says_so():
    command = ["compare", "--live", "--beside", "null-cache", "--failure", "repeated unknown", "--json"]
    assert BEHIND in json.loads(CliRunner().invoke(main, command).stdout)["null-cache"]["repeated unknown"]["warning"]


def test_a_recording_says_so_even_if_it_keeps_only_a_figure(monkeypatch, tmp_path, capsys):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.setattr(course, "source", lambda: tmp_path)
    monkeypatch.setattr(recordings, "machine", lambda: "a machine")
    monkeypatch.setenv(recordings.MODE, "record")
    recordings.live_or_recorded("figure", lambda: simulate(Plain, SALE, live=True, quiet=True).p50_ms)
    recordings.live_or_recorded("trace", lambda: simulate(Plain, SALE, live=True, quiet=True))
    capsys.readouterr()
    recordings.recorded("figure")
    assert BEHIND in capsys.readouterr().err
    assert BEHIND in drawn(chart(recordings.recorded("trace")))
