"""Real libraries as their docs set them up, another TTL and query time, and the gate for a build."""

import json
import re
import subprocess
import sys

import pytest
from answers import blocking, cache_aside
from click.testing import CliRunner
from services import example_files, threaded

from stampede import StampedeError, check, scoreboard, search, simulate
from stampede.board import FAILURES
from stampede.cli import main
from stampede.scenario.source import as_code
from stampede.sim import load_service

DOGPILE = """
from dogpile.cache import make_region

REDIS = {"url": "redis://127.0.0.1:6379", "distributed_lock": True, "thread_local_lock": False}
region = make_region().configure("dogpile.cache.redis", expiration_time=300, arguments=REDIS)

class ProductService:
    def __init__(self, redis, db):
        self.db = db

    def get(self, product_id):
        return region.get_or_create(f"product:{product_id}", lambda: self.db.fetch(product_id))

    def on_change(self, product_id):
        region.delete(f"product:{product_id}")
"""
LIBRARIES = {name: code for name, code in example_files().items() if name.startswith("with_")} | {"dogpile.py": DOGPILE}
NAMES = [failure.name for failure in FAILURES]
HELD = {
    "with_django.py": {"repeated unknown", "killed worker", "cancelled request", "price change"},
    "with_flask.py": {"killed worker", "cancelled request", "price change"},
    "with_fastapi.py": {"repeated unknown", "killed worker", "cancelled request"},
    "dogpile.py": {"hot key", "repeated unknown", "cancelled request", "price change"},
}


def library(tmp_path, name, ttl):
    (file := tmp_path / f"own_{name}").write_text(LIBRARIES[name].replace("=300", f"={ttl}"))
    return {name: load_service(file)}


def verdicts(services, failures, **options):
    (row,) = scoreboard(services, failures=failures, ttl=3, **options).scores.values()
    return {failure: score.verdict for failure, score in row.items()}


@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.slow
def test_a_library_is_played_as_its_docs_set_it_up(tmp_path, name):
    columns = ["hot key", "killed worker"]
    expected = {failure: "held" if failure in HELD[name] else "broke" for failure in columns}
    assert verdicts(library(tmp_path, name, 3), columns) == expected


@pytest.mark.live
@pytest.mark.sweep
@pytest.mark.parametrize("name", LIBRARIES)
def test_a_library_has_the_same_verdicts_live_and_in_any_order(tmp_path, name, servers):
    services, expected = library(tmp_path, name, 3), {f: "held" if f in HELD[name] else "broke" for f in NAMES}
    assert verdicts(services, NAMES) == verdicts(services, NAMES[::-1]) == expected
    assert verdicts(services, NAMES[::-1], live=servers) == expected


def test_a_service_with_no_cache_holds_nowhere():
    board = scoreboard({"none": threaded(lambda redis, db: None), "plain": cache_aside.Plain}, beside=[])
    assert board.held("none") == [] and len(board.held("plain")) >= 2
    assert board["none", "price change"].verdict == "untested" and "caches nothing" in board.notes


@pytest.mark.parametrize(("ttl", "query_time"), [(120, 0.05), (300, 0.5), (30, 0.5)])
def test_a_scaled_board_tells_the_same_defences_apart(ttl, query_time):
    rows = {cls.__name__: blocking.fitted(cls, ttl, query_time) for cls in (blocking.CacheAside, blocking.Mutex)}
    board = scoreboard(rows, failures=["hot key", "killed worker", "price change"], ttl=ttl, query_time=query_time)
    assert (board.held("CacheAside"), board.held("Mutex")) == (["killed worker"], ["hot key", "killed worker"])
    assert board["Mutex", "price change"].figures.stale_s == pytest.approx(ttl, abs=25 * query_time)


@pytest.mark.parametrize("ttl", [86_400, 31 * 86_400])
def test_a_board_for_a_ttl_of_days_tells_the_same_defences_apart_with_few_requests(ttl):
    rows = {cls.__name__: blocking.fitted(cls, ttl, 0.05) for cls in (blocking.Jitter, blocking.Mutex)}
    board = scoreboard(rows, failures=["hot key", "price change"], ttl=ttl)
    assert (board.held("Jitter"), board.held("Mutex")) == ([], ["hot key"])
    assert (
        board["Jitter", "hot key"].scenario == "a busy expiry" and board["Mutex", "hot key"].figures.requests < 10_000
    )
    assert board["Mutex", "price change"].figures.stale_s == pytest.approx(ttl, rel=0.03)


@pytest.mark.parametrize(
    ("share", "rule", "kept"), [(1, "cached", True), (1.3, "fresh", False), (0.7, "cached", False)]
)
def test_a_search_holds_a_service_to_a_ttl_of_a_month(share, rule, kept, capsys):
    month = 30 * 86_400
    report = search(blocking.fitted(blocking.CacheAside, share * month, 0.05), only=rule, ttl=month, runs=0)
    assert report.passed == kept and not re.search(r"\de[+-]\d|\b0 (requests|times)", capsys.readouterr().out)


@pytest.mark.parametrize(("ttl", "broken"), [(300, set()), (200, {"cached"}), (400, {"fresh"})])
def test_a_check_holds_a_service_to_the_ttl_that_is_named(ttl, broken, capsys):
    report = check("cache-aside", blocking.fitted(blocking.CacheAside, ttl, 0.05), ttl=300, runs=0)
    assert {verdict.promise.name for verdict in report.verdicts if verdict.status != "passed"} == broken
    said = " ".join(capsys.readouterr().out.split())
    assert "No answer is more than 360 s behind" in said and "Scaled to a TTL of 300 s" in said


def test_a_scaled_failure_is_told_and_printed_in_real_seconds():
    class ExpiresLater(cache_aside.Plain):
        async def store(self, key, value):
            await self.redis.set(key, value)
            await self.redis.expire(key, 300)

    (verdict,) = search(ExpiresLater, only="fresh", ttl=300, query_time=0.1).verdicts
    exec("\n".join(as_code(verdict.scenario)), pasted := {})
    trace = simulate(ExpiresLater, pasted["scenario"], quiet=True)
    assert trace.requests == verdict.trace.requests and "a query takes 0.1 s" in verdict.message
    told = re.search(r"used to be ([\d,.]+) s after", verdict.message)[1].replace(",", "")
    assert float(told) == pytest.approx(trace.staleness, abs=1) and trace.staleness > 360


@pytest.mark.parametrize(
    ("exercise", "timings", "told"),
    [
        ("mutex", {"ttl": 40 * 86_400}, "at most 2,678,400 s"),
        ("xfetch", {"ttl": 86_400}, "at most 3,600 s"),
        ("mutex", {"ttl": 1}, "at least 2.5 s"),
        ("breaker", {"query_time": 0.1}, "at least 60 s"),
        ("mutex", {"query_time": "fast"}, "must be a number"),
    ],
)
def test_timings_that_cannot_be_played_fairly_are_refused(exercise, timings, told):
    with pytest.raises(StampedeError, match=told):
        check(exercise, cache_aside.Plain, **timings)


@pytest.mark.parametrize(
    ("required", "code"), [(["killed worker"], 0), (["killed worker", "endless unknowns"], 1), (["hot keys"], 2)]
)
def test_require_gates_a_build(tmp_path, required, code):
    (file := tmp_path / "shop.py").write_text("from answers.cache_aside import Plain as ProductService")
    options = [f"--require={name}" for name in required]
    result = CliRunner().invoke(main, ["compare", str(file), "--alone", "--json", "--failure=killed worker", *options])
    assert result.exit_code == code and (required[-1] in result.stderr) == bool(code)
    assert code == 2 or list(json.loads(result.stdout)[str(file)]) == required


FLASK_VIEW = """
from flask import Flask
from flask_caching import Cache

class ProductService:
    def __init__(self, redis, db):
        self.app = app = Flask(__name__)
        cache = Cache(app, config={"CACHE_TYPE": "RedisCache", "CACHE_REDIS_URL": "redis://127.0.0.1:6379/0"})
        app.get("/<int:id>")(cache.cached(timeout=30)(lambda id: db.fetch(id)))

    def get(self, product_id):
        return self.app.test_client().get(f"/{product_id}").json
"""


@pytest.mark.slow
def test_a_flask_view_in_an_outage_prints_a_few_tracebacks_before_the_board(tmp_path):
    (file := tmp_path / "view.py").write_text(FLASK_VIEW)
    command = [sys.executable, "-m", "stampede", "compare", file, "--alone", "--failure=Redis outage"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert 1 <= said.count("Exception possibly due to cache backend") <= 5 and re.search(r"left out \d+ repeats", said)
