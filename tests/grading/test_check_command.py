"""`stampede check` and `stampede hint`."""

import json
import re
import shlex
import subprocess
import sys

import pytest
from saved import CHECK, IMPORTS, RIGHT, WRONG, save, stampede, with_get

from stampede import exercises
from stampede.grading.submission import opened
from stampede.run.watchdog import Limits

EXERCISE = exercises.find("cache-aside")


@pytest.fixture
def script(tmp_path):
    def write(*parts):
        (file := tmp_path / "my answer.py").write_text("\n".join([IMPORTS, *parts]), encoding="utf-8")
        return file

    return write


def test_a_right_file_passes_and_its_own_runs_are_skipped(script):
    result = stampede("check", "cache-aside", script(RIGHT, "simulate(None, None)", CHECK))
    assert result.exit_code == 0 and result.stdout.count("PASS") == 4


def test_a_failure_is_explained_and_its_replay_line_gives_the_same_run(script):
    result = stampede("check", "cache-aside", script(WRONG), "--seed", 7)
    assert result.exit_code == 1
    explained = result.stdout[result.stdout.index("fresh: broken") :]
    assert all(
        part in explained for part in ("Expected:", "Happened:", "Steps:", "EX 300 -> OK", "in get, line", "--seed 7")
    )
    (product,) = set(re.findall(r"Product (\d) (?:was still|changes|is deleted)", explained))
    assert explained.count(f"Product {product} ") == 2  # its own change is the only one that is shown
    line = explained.partition("Replay:")[2].splitlines()[1]
    again = stampede(*(word.strip('"') for word in shlex.split(line, posix=sys.platform != "win32")[1:]))
    assert again.stdout.endswith(explained) and "cached" not in again.stdout.partition("\n\n")[0]


def test_no_kind_of_output_corrupts_the_json(tmp_path):
    noise = "import os, sys; print('é'); os.write(1, b'x'); os.write(2, b'x'); sys.__stdout__.write('x')"
    file = save(tmp_path / "lab.ipynb", IMPORTS, noise, "1 / 0", with_get(noise), CHECK)
    command = [sys.executable, "-P", "-m", "stampede", "check", "cache-aside", file, "--json"]
    (tmp_path / "random.py").write_text("print('a stray file in the current folder')")
    done = subprocess.run(command, capture_output=True, check=True, cwd=tmp_path)
    report = json.loads(done.stdout)
    assert report["passed"] is True and done.stderr == b""
    assert [(c["name"], c["passed"], c["message"]) for c in report["checks"]] == [
        (promise.name, True, promise.statement) for promise in EXERCISE.promises
    ]
    assert report["notes"] == ["Cell 4 raised ZeroDivisionError: division by zero."]


def test_a_failure_quotes_the_line_of_the_cell(tmp_path):
    file = save(tmp_path / "lab.ipynb", IMPORTS, "def (", with_get("{}['price']"), CHECK)
    said = stampede("check", "cache-aside", file, "--only", "right").stdout
    assert "in get, line 6: {}['price']" in said and "Cell 3 raised SyntaxError" in said


def test_a_starter_is_not_attempted(tmp_path):
    file = save(tmp_path / "lab.ipynb", IMPORTS, with_get("raise NotImplementedError"), CHECK)
    result = stampede("check", "cache-aside", file)
    assert result.exit_code == 1 and "cache-aside: not attempted" in result.stdout and "Traceback" not in result.output


def test_a_check_cell_that_raises_is_a_failure_with_its_cause(tmp_path):
    result = stampede("check", "cache-aside", save(tmp_path / "lab.ipynb", IMPORTS, CHECK, RIGHT))
    assert result.exit_code == 1 and " ".join(result.stdout.split()).count("further down, in cell 4") == 1


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.ipynb", '{"cells": [{"cell_type": "co', "cut short"),
        ("a.ipynb", "", "cut short"),
        ("a.ipynb", "<html>", "not a notebook"),
        ("a.ipynb", "[1]", "JSON, but not a notebook"),
        ("a.ipynb", '{"cells": [{"cell_type": "code", "source": 1}]}', "JSON, but not a notebook"),
        ("a.ipynb", '{"cells": []}', 'never calls check("cache-aside"'),
        ("a.py", "def (", "SyntaxError"),
        ("a.py", "class Other: pass", "no class ProductService"),
    ],
)
def test_an_unusable_file_gets_exit_2_and_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    result = stampede("check", "cache-aside", tmp_path / name, "--json")
    assert (result.exit_code, result.stdout) == (2, "") and cause in result.stderr


@pytest.mark.parametrize("arguments", [["nope"], ["cache-aside", "--only", "nope"]])
def test_an_unknown_name_gets_exit_2_and_the_choice(script, arguments):
    result = stampede("check", *arguments, script(RIGHT))
    assert result.exit_code == 2 and "'nope'. Choose from" in result.stderr


@pytest.mark.parametrize(
    ("source", "limits", "status", "cause"),
    [
        (with_get("while True: pass"), Limits(), "timed out", "while True: pass"),
        (with_get("import re; re.match('(a+)+b', 'a' * 99)"), Limits(step=1), "timed out", "endless loop"),
        (with_get("await self.redis.eval('while true do end', 0)"), Limits(seconds=1), "timed out", "stopped"),
        (with_get("import os; os._exit(0)"), Limits(), "failed", "exit"),
        ("while True: pass", Limits(step=0.5), "timed out", "top level of my answer.py"),
    ],
    ids=["python", "c", "lua", "exit", "import"],
)
def test_an_endless_loop_or_an_exit_ends_in_a_failed_check(script, source, limits, status, cause):
    with opened(script(source), limits) as submission:
        result = submission.check(EXERCISE)
    assert result.status == status and cause in result.report.verdicts[0].message
    first = "not tried" if result.cause else "failed"
    assert [verdict.status for verdict in result.report.verdicts] == [first, *["not tried"] * 3]
    assert not result and result.report.status == "failed"


def test_hints_come_one_step_at_a_time():
    assert "stampede hint cache-aside fresh\n" in stampede("hint", "cache-aside").stdout
    first = stampede("hint", "cache-aside", "fresh").stdout
    assert "Hint 2" not in first and first.endswith("For more: stampede hint cache-aside fresh 2\n")
    last = stampede("hint", "cache-aside", "fresh", 9).stdout
    assert "Hint 3 of 3" in last and "For more" not in last
    assert stampede("hint", "cache-aside", "nope").exit_code == 2


def test_a_slip_gets_no_hint_in_the_terminal_or_on_a_page(tmp_path):
    file = save(tmp_path / "class" / "ada.ipynb", IMPORTS, with_get("'<b>' + misspelt"), CHECK)
    said = stampede("check", "cache-aside", file, "--only", "right").stdout
    assert "NameError" in said and "hint" not in said.replace(str(file), "")
    stampede("grade", file.parent, "--feedback", tmp_path)
    page = (tmp_path / "ada.html").read_text(encoding="utf-8")
    assert "Hint" not in page and "&lt;b&gt;" in page.partition("The steps that matter")[2] and "<b>" not in page


def test_a_submission_is_played_again_in_its_own_folder(script):
    """Elsewhere it would not find its file, and the run would go another way."""
    (script("").parent / "ttl.txt").write_text("300")
    file = script("from pathlib import Path", WRONG.replace("ex=300", "ex=int(Path('ttl.txt').read_text())"))
    assert "in get, line" in stampede("check", "cache-aside", file, "--only", "fresh").stdout.partition("Steps:")[2]
