"""What release 0.1.0 showed or saved still works. tests/grading/test_reader.py checks its saved labs."""

import pkgutil
from pathlib import Path

import pytest

from stampede import chart, recorded
from stampede.board import Board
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
