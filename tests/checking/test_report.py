"""What a team gets for its own code: a failure fit for a bug report, known failures, and JUnit XML."""

import json
import platform
from importlib.metadata import version
from xml.etree import ElementTree

import pytest
from answers.cache_aside import Plain
from click.testing import CliRunner
from lesson import ROOT

from stampede import StampedeError, check, exercises, scoreboard, search
from stampede.checking.defences import DEFENCES
from stampede.checking.promises import Exercise
from stampede.cli import main

LIBRARY = """
import threading, time

def cached(load, key):
    return _look(load, key)

def _look(load, key):
    {mistake}
"""
WRAPPER = """
class ProductService:
    def __init__(self, redis, db):
        self.db = db

    def get(self, product_id):
        import cachetools, tincache
        return tincache.cached(self.db.fetch, product_id)
"""
PLAIN = "from answers.cache_aside import Plain\n\nclass ProductService(Plain):\n    "
NO_CACHE = "async def get(self, product_id): return await self.db.fetch(product_id)"
ASKS_WHY_THE_QUERY_FAILED = """async def load(self, product_id):
        try:
            return await super().load(product_id)
        except Exception:
            await self.redis.execute_command("LOLWUT")
"""
ODD = "<b>&]]>\x00\x1b[31m\r\ud800é"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file whose class is plain cache-aside, with one more line."""

    def write(line="pass"):
        (tmp_path / "shop.py").write_text(PLAIN + line, encoding="utf-8")
        return "shop.py"

    monkeypatch.chdir(tmp_path)
    return write


@pytest.fixture
def few_rules(monkeypatch):
    """Three of the general rules with their examples, since a whole search takes seconds."""
    general = exercises.find("general")
    few = Exercise("general", "", [general.promise(name) for name in ("right", "cached", "no-herd")])
    monkeypatch.setattr(exercises.general, "EXERCISE", few)


def stampede(*words):
    return CliRunner().invoke(main, words)


def cases(file="report.xml"):
    """Each case's failure, error or skip, by its name. The suites' counts must agree with them."""
    root = ElementTree.parse(file).getroot()
    for suite in root:
        for total, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            assert int(suite.get(total)) == len(list(suite.iter(tag)))
    return {case.get("name"): case.find("*") for case in root.iter("testcase")}


def outcomes():
    return {name: "passed" if part is None else part.tag for name, part in cases().items()}


@pytest.mark.parametrize("mistake", ["raise KeyError(key)", "time.sleep(60)", "threading.Event().wait()"])
@pytest.mark.parametrize("way", ["search", "command", "board"])
def test_a_failure_shows_the_librarys_frames_and_the_versions(tmp_path, monkeypatch, capsys, way, mistake):
    (installed := tmp_path / "site-packages" / "tincache-1.2.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: tincache\nVersion: 1.2\n")
    (installed / "top_level.txt").write_text("tincache")
    (installed.parent / "tincache.py").write_text(LIBRARY.format(mistake=mistake))
    (file := tmp_path / "shop.py").write_text(WRAPPER)
    monkeypatch.syspath_prepend(installed.parent)
    if way == "search":
        assert not search(file, only="heals", runs=0)
        said = capsys.readouterr().out
    elif way == "command":
        said = stampede("search", str(file), "--only=heals", "--runs=0").stdout
    else:
        said = scoreboard({"mine": file}, beside=[], failures=["cancelled request"]).notes
    said = " ".join(said.split())
    assert (
        "in cached, line 5 of tincache.py: return _look(load, key) in _look, line 8 of tincache.py: " + mistake in said
    )
    assert f"Played with Python {platform.python_version()}, " in said and f"redis=={version('redis')}" in said
    assert f"cachetools=={version('cachetools')}, tincache==1.2." in said
    assert "fakeredis" not in said and str(installed.parent) not in said
    if way != "board" and "Deadlock" not in said:
        assert "short lease" in said and "02-mutex.ipynb" in said and "hint" not in said


def test_each_general_rule_has_a_defence_and_a_lesson():
    assert list(DEFENCES) == [promise.name for promise in exercises.find("general").promises]
    assert all((ROOT / "notebooks" / f"{defence.lesson}.ipynb").exists() for defence in DEFENCES.values())


def test_an_allowed_failure_is_shown_and_is_no_pass(few_rules, capsys):
    report = search(Plain, allow=["no-herd", "cached"], runs=0)
    assert report and not report.passed and report.kept == {"right", "cached"}
    said = capsys.readouterr().out
    assert said.startswith("general: accepted, 2 of 3 promises kept, 1 allowed") and "FAIL  no-herd  (Allowed.)" in said
    assert "no-herd: broken, which is allowed" in said and "cached is kept, so you need not allow it." in said


def test_an_allowed_failure_neither_breaks_nor_hides_another_rule(few_rules, capsys):
    class WrongForUnknownIds(Plain):
        async def get(self, product_id):
            return await super().get(product_id) or {"id": product_id}

    class WrongForEight(Plain):
        async def get(self, product_id):
            product = await super().get(product_id)
            return {} if product_id == 8 else product

    assert not search(WrongForUnknownIds, allow=["right"], runs=0)
    assert "\nno-herd: broken\n" in capsys.readouterr().out
    assert not search(WrongForEight, only="cached", runs=0)
    assert search(WrongForEight, only="cached", allow=["right"], runs=0).passed


def test_a_halt_cannot_be_allowed(few_rules, write):
    file = write("async def get(self, product_id): return self.db.fetch(product_id)")
    result = stampede("search", file, "--junit=report.xml", "--allow=right", "--allow=cached", "--allow=no-herd")
    assert result.exit_code == 1 and "right halted a run, which cannot be allowed" in result.stdout
    assert outcomes()["right"] == "error" and "without `await`" in cases()["right"].text


@pytest.mark.parametrize(("allow", "told"), [(["herd"], "no promise 'herd'. Choose from: right"), ("right", "a list")])
def test_only_the_names_of_promises_can_be_allowed(allow, told):
    with pytest.raises(StampedeError, match=told):
        check("mutex", Plain, allow=allow)


@pytest.mark.parametrize(
    ("options", "code", "herd"),
    [([], 1, "failure"), (["--allow=no-herd"], 0, "skipped"), (["--allow=right"], 1, "failure")],
)
def test_a_search_writes_a_case_for_each_rule(few_rules, write, options, code, herd):
    result = stampede("search", write(), "--runs=0", "--json", "--junit=report.xml", *options)
    assert result.exit_code == code and outcomes() == {"right": "passed", "cached": "passed", "no-herd": herd}
    assert all(words in cases()["no-herd"].text for words in ("Happened:", "Defence:", 'simulate("shop.py", scenario)'))
    told = json.loads(result.stdout)
    assert (told["passed"], told["accepted"], told["checks"][2]["allowed"]) == (False, code == 0, code == 0)
    assert told["versions"]["redis"] == version("redis")


@pytest.mark.parametrize(("options", "code"), [([], 1), (["--allow=calm-waiters"], 0)])
def test_a_promise_that_was_not_put_to_the_test_is_skipped(write, options, code):
    result = stampede("check", "mutex", write(), "--only=calm-waiters", "--runs=0", "--junit=out/report.xml", *options)
    assert result.exit_code == code and "OPEN" in result.stdout
    assert cases("out/report.xml")["calm-waiters"].tag == "skipped"


def test_the_report_says_which_fault_was_left_out(few_rules, write):
    file = write(ASKS_WHY_THE_QUERY_FAILED)
    stampede("search", file, "--only=right", "--runs=0", "--junit=report.xml")
    assert '"database fails" was left out' in ElementTree.parse("report.xml").findtext("testsuite/system-out")


def test_the_users_text_stays_text(write):
    file = write(f"async def get(self, product_id): raise ValueError({ODD!a})")
    stampede("compare", file, "--alone", "--failure=cancelled request", "--junit=report.xml")
    assert r"ValueError: <b>&]]>\x00\x1b[31m\r\ud800é" in cases()["cancelled request"].text


@pytest.mark.parametrize(
    ("line", "options", "code", "expected"),
    [
        ("pass", [], 0, ["passed", "failure"]),
        ("pass", ["--allow=repeated unknown"], 0, ["passed", "skipped"]),
        ("pass", ["--allow=killed worker"], 1, ["passed", "failure"]),
        (NO_CACHE, [], 0, ["skipped", "failure"]),
        (NO_CACHE.replace("await ", ""), ["--allow=killed worker", "--allow=repeated unknown"], 1, ["error", "error"]),
    ],
)
def test_a_board_writes_a_case_for_each_cell_of_the_files(write, line, options, code, expected):
    columns = ["--failure=killed worker", "--failure=repeated unknown"]
    result = stampede("compare", write(line), "--beside=cache-aside", *columns, "--junit=report.xml", *options)
    assert result.exit_code == code and list(outcomes().values()) == expected
    assert [suite.get("name") for suite in ElementTree.parse("report.xml").getroot()] == ["shop.py"]


@pytest.mark.parametrize("command", [["search"], ["check", "mutex"], ["compare", "--alone"]])
@pytest.mark.parametrize(
    ("line", "option", "told"), [("1 / 0", "--seed=0", "ZeroDivision"), ("pass", "--allow=x", "'x'")]
)
def test_what_cannot_be_used_is_an_error_in_the_report_too(write, command, line, option, told):
    result = stampede(*command, write(line), option, "--junit=report.xml")
    ((_, error),) = cases().items()
    assert result.exit_code == 2 and error.tag == "error" and told in error.text and told in result.stderr


@pytest.mark.parametrize(("target", "told"), [("shop.py", "would overwrite"), ("shop.py/a.xml", "cannot be written")])
def test_a_report_takes_the_place_of_no_code(write, tmp_path, target, told):
    result = stampede("compare", write(), "--alone", "--failure=repeated unknown", "--junit", target)
    assert result.exit_code == 2 and told in result.stderr and (tmp_path / "shop.py").read_text() == PLAIN + "pass"
