"""docs/libraries.md says what tools/field_guide.py plays. Only the sweep installs the libraries."""

import inspect
import re
import subprocess
import sys

import field_guide
import pytest
from field_guide import LIBRARIES, PAGE, ROWS, WRAPPERS

from stampede.board import FAILURES

TEXT = PAGE.read_text(encoding="utf-8")
TABLE_ROW = re.compile(r"(?m)^\| (.*) \| `(with_\w+\.py)` \|\n")
CELLS = {file: cells.split(" | ") for cells, file in TABLE_ROW.findall(TEXT)}
TOOL = [sys.executable, "-m", "uv", "--quiet", "run", "--python", sys.executable, field_guide.__file__]


def test_the_page_has_a_row_for_each_wrapper_with_its_pinned_version_and_its_daggers():
    assert list(CELLS) == [row.file.name for row in ROWS.values()]
    assert set(CELLS) == {file.name for file in WRAPPERS.glob("*.py")}
    pins = dict(re.findall(r'"([\w.-]+)==([\d.]+)"', inspect.getsource(field_guide)))
    assert f"redis-py {pins['redis']}, or valkey-py {pins['valkey']}" in TEXT
    for row in ROWS.values():
        label, *cells = CELLS[row.file.name]
        assert label == f"{row.package} {pins[row.package.lower()] if row in LIBRARIES else row.option}"
        marked = {failure.name for failure, cell in zip(FAILURES, cells, strict=True) if "†" in cell}
        assert marked == set(row.confirm)


@pytest.mark.sweep
def test_the_tool_remakes_the_same_tables(tmp_path):
    (page := tmp_path / PAGE.name).write_text(TABLE_ROW.sub("", TEXT), encoding="utf-8")
    subprocess.run([*TOOL, "--page", page], check=True)
    assert page.read_text(encoding="utf-8") == TEXT
