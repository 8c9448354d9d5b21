"""However a run ends, its processes and files are gone."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from live.test_external_servers import schemas
from stampede.live.processes import programs
from stampede.live.redis.cache import admin
from stampede.run import reaper

pytestmark = pytest.mark.live(timed=False)

RUN = """
import asyncio, os, signal, sys
from answers.cache_aside import Plain
from stampede import Burst, Pause, QueryStarts, RedisHangs, Scenario, simulate

class Service(Plain):
    async def get(self, product_id):
        await self.redis.set("key", 1)
        if product_id == 2:
            await asyncio.sleep(0.3)
            print("under way", flush=True)
            while not os.path.exists(GO):
                await asyncio.sleep(0.02)
            if ENDING == "error":
                os._exit(1)
        return await self.db.fetch(product_id)

signal.signal(signal.SIGINT, signal.default_int_handler)  # pytest in the background hands it down ignored
ENDING, GO = sys.argv[1:]
faults = [Pause(worker=0, at=QueryStarts(1))]
if "STAMPEDE_REDIS_URL" not in os.environ:
    faults.append(RedisHangs(at=QueryStarts(1, delay=0.2)))
scenario = Scenario([Burst(2, 2)], workers=2, pool=2, faults=faults, timeout=1.5 if ENDING == "success" else 60)
simulate(Service, scenario, live=True, quiet=True)
"""


@pytest.fixture
def temp():
    """pytest's own temporary folders are closed to the user that root runs PostgreSQL as."""
    with tempfile.TemporaryDirectory(prefix="clearing é ") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def started_in(temp):
    """The reapers have left the owner's family, but have its environment."""
    found = []
    for process in psutil.process_iter(["cmdline"]):
        with suppress(psutil.Error):
            is_reaper = "".join(process.info["cmdline"] or ()).endswith("reaper.py")
            if is_reaper and process.environ().get("TMPDIR") == str(temp):
                found += [process, *process.children(recursive=True)]
    return found


def end_a_run(ending, temp, tmp_path, **environment):
    path = [folder for folder in os.get_exec_path() if not (Path(folder) / "postgres").exists()]
    hidden = programs.find("postgres").parent.match("/usr/lib/postgresql/*/bin")
    environment |= {"TMPDIR": str(temp), "PYTHONPATH": str(Path(__file__).parents[1])}
    environment |= {"PATH": os.pathsep.join(path)} if hidden else {}
    command = [sys.executable, "-u", "-c", RUN, ending, tmp_path / "go"]
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, process_group=0) as owner:
        try:
            assert owner.stdout.readline() == b"under way\n"
            processes = started_in(temp)
            assert list(temp.iterdir())
            assert any(process.status() == psutil.STATUS_STOPPED for process in processes)
            names = {process.name() for process in processes}
            if ending == "restart":
                for process in processes:
                    if process.name() == "postgres":
                        process.suspend()
                reaper.kill(psutil.Process(owner.pid).children(recursive=True))
                os.killpg(owner.pid, signal.SIGKILL)
            elif ending == "Ctrl-C":
                os.killpg(owner.pid, signal.SIGINT)
            else:
                (tmp_path / "go").touch()
            assert (owner.wait(60) == 0) == (ending == "success")
        finally:
            owner.kill()
    if ending != "restart":
        assert not list(temp.iterdir())
    deadline = time.monotonic() + 30
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(filter(alive, processes))
    assert not list(temp.iterdir())
    return names


@pytest.mark.parametrize("ending", ["success", "error", "Ctrl-C", "restart"])
def test_nothing_is_left_of_our_own_servers(ending, temp, tmp_path):
    assert {"redis-server", "postgres"} <= end_a_run(ending, temp, tmp_path)


def test_a_restart_leaves_nothing_on_external_servers(servers, temp, tmp_path):
    redis, before = admin(servers.cache.url), schemas(servers.postgres_url)
    redis.flushall()
    urls = {programs.REDIS_URL: servers.cache.url, programs.POSTGRES_URL: servers.postgres_url}
    end_a_run("restart", temp, tmp_path, **urls)
    assert redis.keys() == []
    assert schemas(servers.postgres_url) == before
