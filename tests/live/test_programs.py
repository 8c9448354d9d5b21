"""A program is played from outside, is told how it broke the contract, and leaves no process behind."""

import asyncio
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import MagicMock

import psutil
import pytest
from click.testing import CliRunner

from live.test_clearing_up import alive
from stampede import Ask, Burst, Cancel, Pause, Program, QueryStarts, Restart, Scenario, Silence, scoreboard, simulate
from stampede.cli import main
from stampede.errors import ServiceError
from stampede.live import timers
from stampede.live.program import instance
from stampede.live.program.backend import ProgramBackend, misses_its_query
from stampede.scenario.faults import Flush
from stampede.trace import Incident, Query

SCRIPT = Path(__file__).with_name("shop_program.py")
ONE_WORKER = ["--workers", "1", "--pool", "2", "--rate", "50", "--seconds", "0.2"]


def shop(mode):
    return shlex.join([sys.executable, "-S", str(SCRIPT), mode])


@pytest.fixture
def run(servers, monkeypatch):
    monkeypatch.setattr(sys.modules["stampede.api.simulate"], "servers_for", lambda live: servers)
    return lambda command: CliRunner().invoke(main, ["run", "--program", command, *ONE_WORKER])


@pytest.mark.live(timed=False)
@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("exits", "exited with code 3 before it listened"),
        ("never-listens", "did not listen within 2 s"),
        ("not-http", "which is not HTTP"),
        ("html", "HTTP 200 <html>. It must be 200 with a JSON object"),
        ("teapot", "HTTP 418 tea"),
        ("no-post", "/changed with HTTP 405"),
        ("no-db", "never called DB_URL"),
        ("no-redis", "never used REDIS_URL"),
    ],
)
def test_a_program_that_breaks_the_contract_gets_exit_code_2_and_its_last_output(run, monkeypatch, mode, words):
    if mode == "never-listens":
        monkeypatch.setattr(instance, "STARTUP_LIMIT", 2)
    result = run(shop(mode))
    assert result.exit_code == 2 and words in result.output and "my last words" in result.output


@pytest.mark.live(timed=False)
def test_a_missing_program_is_named(run):
    result = run("./no-such-shop mutex")
    assert result.exit_code == 2 and "There is no program './no-such-shop'" in result.output


@pytest.mark.live(timed=False)
def test_a_program_that_dies_halts_the_run(servers):
    with pytest.raises(ServiceError, match="exited by itself with code 4"):
        simulate(Program(shop("dies")), Scenario([Burst(1), Silence(2)], workers=1, pool=2), live=servers)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run"], "either FILE or --program"),
        (["run", "--program", ""], "A program is a command"),
        (["run", "--program", "'./shop"], "Check its quotes"),
        (["run", __file__, "--ttl", "3"], "--ttl needs --program"),
        (["check", "mutex"], "either FILE or --program"),
        (["check", "mutex", __file__, "--program", "./shop"], "either FILE or --program"),
        (["check", "mutex", "--program", "./shop", "--runs", "5"], "do not go with --program"),
        (["check", "bloom", "--program", "./shop"], "can be held to: cache-aside, mutex, singleflight, jitter"),
        (["compare", "--program", "./shop", "--ttl", "1"], "a TTL of at least 2.5 s"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, words):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2 and words in result.output


@pytest.mark.live
def test_faults_reach_a_program(servers):
    faults = [
        Cancel(at=QueryStarts(1, request=0)),
        Pause(worker=1, at=0.5, seconds=0.5),
        Ask(2, at=0.6, worker=1),
        Restart(at=QueryStarts(1, request=2)),
        Ask(3, at=1.5, worker=0),
        Ask(2, at=4, worker=0),
    ]
    trace = simulate(Program(shop("plain")), Scenario([Burst(1)], workers=2, pool=2, faults=faults), live=servers)
    assert [(request.worker, request.outcome) for request in trace.requests] == [
        (0, "cancelled"),
        (1, "ok"),
        (0, "lost"),
        (0, "ok"),
    ]
    assert trace.requests[1].ended > 1
    assert [(query.product, query.request) for query in trace.queries] == [(1, 0), (2, 1), (3, 2)]
    assert [command.name for command in trace.commands if command.key == "/product/2"] == ["GET", "SET", "GET"]


@pytest.mark.live
def test_an_old_price_breaks_a_cell_in_real_time_too(servers):
    board = scoreboard({"mine": Program(shop("plain"), ttl=3)}, failures=["price change"], live=servers)
    assert board["mine", "price change"].verdict == "broke"


def marked(mark):
    """The names of the processes that have inherited this variable."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process.name()] * (process.environ().get("STAMPEDE_TEST_MARK") == mark and alive(process))
    return found


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.live(timed=False)
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux hands a daemon to the process that started it.")
@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL], ids=["success", "Ctrl-C", "kill"])
def test_no_process_outlives_a_run(ending, tmp_path):
    start = "import signal; from stampede.cli import main; signal.signal(2, signal.default_int_handler); main()"
    command = [sys.executable, "-c", start, "run", "--program", shop("family"), *ONE_WORKER, "--seconds"]
    environment = os.environ | {"STAMPEDE_TEST_MARK": (mark := str(tmp_path))}
    with subprocess.Popen([*command, "60" if ending else "2"], env=environment, process_group=0) as owner:
        try:
            wait_until(lambda: marked(mark).count("sleep") == 2)
            if ending:
                os.killpg(owner.pid, ending)
            assert (owner.wait(60) == 0) == (ending is None)
        finally:
            owner.kill()
    wait_until(lambda: not marked(mark))


@pytest.mark.skipif(sys.platform == "win32", reason="A program cannot be played on Windows.")
@pytest.mark.parametrize(("before", "within", "is_distorted"), [(0.3, 0, True), (0, 0.3, False)])
def test_a_fault_excuses_only_the_time_that_it_takes_to_begin(monkeypatch, before, within, is_distorted):
    passed, redis = [], MagicMock()
    monkeypatch.setattr(timers, "clock", lambda: sum(passed))
    redis.servers.begin = lambda fault: passed.append(within)
    backend = ProgramBackend(Program("./shop"), Scenario([Burst(1)]), redis, None, None)
    backend._run.unanswered, backend._run.problem = 1, MagicMock()

    async def play():
        watch = asyncio.create_task(backend._watch_for_a_stall())
        await asyncio.sleep(0)
        passed.append(before)
        backend.begin(Incident(Flush(at=0), 0, 0))
        await watch

    asyncio.run(play())
    assert backend._run.problem.called == is_distorted


@pytest.mark.parametrize(
    ("delay", "came", "is_distorted"), [(0.02, 0.03, False), (0.02, 0.06, True), (0.06, 0.06, False)]
)
def test_a_fault_that_misses_the_query_that_it_was_aimed_at_distorts_the_run(delay, came, is_distorted):
    incident = Incident(Cancel(at=QueryStarts(1, delay=delay)), came, came)
    assert misses_its_query(incident, [Query(1, 0, 0, asked=0, started=0)], query_time=0.05) == is_distorted
