"""What earlier releases showed or saved still works. tests/grading/test_reader.py checks saved labs."""

import pkgutil
import shutil
import subprocess
from pathlib import Path

import nbclient
import nbformat
import pytest
from lesson import ROOT

from stampede import chart, recorded
from stampede.board import Board
from stampede.course import versions
from stampede.live import recordings

RELEASED = Path(__file__).parent / "grading" / "released"
IMPORTS = {
    "board": "Board FAILURES play service",
    "board.libraries": "Aiocache Cashews CashewsEarly CashewsLock",
    "bugs": "suspect",
    "exercises.flash_sale": "SALE",
    "grading.solutions": "solution",
    "live.failover": "Cluster Crash CutReplication KillPrimary Sentinel Servers Single Snapshot",
    "live.servers": "Servers",
    "live.site": "serving",
    "view.listing": "Listing",
}
NOTEBOOKS = [
    pytest.param(release["commit"], name, id=f"{release['version']}-{name}")
    for release in versions.history()["releases"]
    for name in release["files"]
    if name.endswith(".ipynb")
]


@pytest.mark.parametrize("module", IMPORTS)
def test_every_import_that_it_showed_works(module):
    assert all(pkgutil.resolve_name(f"stampede.{module}:{name}") for name in IMPORTS[module].split())


def test_its_recordings_open(monkeypatch):
    monkeypatch.setattr(recordings, "_file", lambda name: RELEASED / f"{name}-0.1.0.json.gz")
    traces = recorded("03-singleflight")
    assert [trace.postgres_queries for trace in traces.values()] == [4, 4, 1]
    assert chart(traces).png
    assert Board(recorded("11-libraries"))["cashews lock", "killed worker"].verdict == "broke"
    assert recorded("10b-sentinel")[0]["Cache-aside"].incidents[0].label == "primary killed"


@pytest.mark.sweep
@pytest.mark.parametrize(("commit", "name"), NOTEBOOKS)
def test_a_released_notebook_runs_in_the_folder_of_its_release(commit, name, tmp_path):
    subprocess.run(["git", "-C", ROOT, "archive", "-o", tmp_path / "release.tar", commit], check=True)
    shutil.unpack_archive(tmp_path / "release.tar", tmp_path)
    notebook = nbclient.execute(nbformat.read(tmp_path / name, 4), cwd=(tmp_path / name).parent)
    nbformat.write(notebook, tmp_path / "executed.ipynb")
    shown = [output.output_type for cell in notebook.cells for output in cell.get("outputs", [])]
    assert shown and "error" not in shown
