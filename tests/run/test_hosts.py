"""Host processes: kept warm, used side by side, stopped on demand, and gone with their owner."""

import gc
import os
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest
from answers.cache_aside import Plain
from services import marks, running

from stampede import Burst, Scenario, StampedeError, Traffic, compare, mark, sim, simulate
from stampede.run import reaper, supervisor
from stampede.scenario.timings import Timings
from stampede.service.packing import pack


@pytest.fixture(params=[True, False] if supervisor.FORKS else [False], ids=lambda forks: "fork" if forks else "reuse")
def forks(request, monkeypatch):
    """Both ways in which a host runs its jobs."""
    monkeypatch.setattr(supervisor, "FORKS", request.param)
    supervisor.close_hosts()
    yield request.param
    supervisor.close_hosts()


def test_runs_agree_print_in_order_and_go_on_after_a_stop(forks, capsys):
    async def greets(redis, db):
        print("hello")
        mark((os.getpid(), hash("kettle")))

    def interrupt(done):
        if done:
            raise KeyboardInterrupt

    first = simulate(running(greets), Scenario([Burst(2)]))
    with pytest.raises(KeyboardInterrupt):
        sim.run(pack(Plain), Scenario([Traffic(10_000, 90)]), interrupt)
    both = compare({"a": running(greets), "b": running(greets)}, first.scenario)
    assert marks(first) == marks(both["a"]) == marks(both["b"])
    assert first.requests == both["b"].requests
    assert capsys.readouterr().out == "hello\n" * 6


def test_a_run_that_exits_is_named_and_the_next_one_works(forks):
    async def exits(redis, db):
        os._exit(0)

    with pytest.raises(StampedeError, match="made Python exit"):
        simulate(running(exits), Scenario([Burst(1)]))
    assert simulate(Plain, Scenario([Burst(1)])).ok == 1


def meet(folder, mine, other):
    """Ends only if the other job runs at the same time."""
    (folder / mine).touch()
    while not (folder / other).exists():
        time.sleep(0.01)
    print(mine, end="")
    yield mine


def test_jobs_run_side_by_side_and_are_told_in_order(tmp_path, capsys):
    jobs = [partial(meet, tmp_path, "a", "b"), partial(meet, tmp_path, "b", "a")]
    results = supervisor.run_jobs(jobs, sim.HOST, cores=2, limits=supervisor.Limits(seconds=60))
    assert list(results) == [(0, "a"), (1, "b")]
    assert capsys.readouterr().out == "ab"


def has_imported(name, *used):
    yield name in sys.modules


def test_a_host_imports_the_courses_modules_once_for_all_jobs(forks):
    asks = partial(has_imported, Timings.__module__)
    results = supervisor.run_jobs([asks, partial(asks, Timings), asks], sim.HOST, cores=1)
    assert [imported for _, imported in results] == [False, True, True]


def count_garbage():
    yield gc.collect()


def test_a_job_leaves_no_garbage_for_a_later_one_to_collect(forks):
    """The garbage of ten checks took so long to collect that a right answer was stopped as an endless loop."""
    for _ in range(3):
        simulate(Plain, Scenario([Burst(100)]))
    assert list(supervisor.run_jobs([count_garbage], sim.HOST, cores=1))[0][1] < 100


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


SCRIPT = """
import itertools
from stampede import Burst, Scenario, simulate
from stampede.run import supervisor
supervisor.FORKS = {forks}

class Service:
    def __init__(self, redis, db): ...
    async def get(self, product_id):
        print("under way")
        {stuck}

simulate(Service, Scenario([Burst(1)]))  # with no guard for __main__
"""


# The first sum gives the heartbeat time to send the print. The second never lets another thread run.
IN_COMPILED_CODE = "sum(n for n in range(5_000_000)); sum(itertools.repeat(1))"


@pytest.mark.parametrize("stuck", ["while True: pass", IN_COMPILED_CODE], ids=["in Python", "in compiled code"])
def test_no_process_outlives_its_owner(forks, stuck, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT.format(forks=forks, stuck=stuck))
    with subprocess.Popen([sys.executable, "-u", tmp_path / "script.py"], stdout=subprocess.PIPE, text=True) as owner:
        assert owner.stdout.readline() == "under way\n"
        family = list(filter(alive, psutil.Process(owner.pid).children(recursive=True)))
        time.sleep(1)
        owner.kill()
    assert len(family) == 1 + forks
    deadline = time.monotonic() + 30
    while any(map(alive, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    survivors = list(filter(alive, family))
    reaper.kill(survivors)
    assert not survivors


@pytest.mark.skipif(not supervisor.FORKS, reason="elsewhere a job runs in the host itself")
def test_a_job_ends_when_its_host_is_killed():
    async def body(redis, db):
        os.kill(os.getppid(), 9)
        while True:
            pass

    # The caller reads the host's stderr to its end, and the job holds that open for as long as it lives.
    with pytest.raises(StampedeError, match="exit or crash"):
        simulate(running(body), Scenario([Burst(1)]))
