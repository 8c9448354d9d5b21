"""Limits are fair, and no process is left behind."""

import os
import subprocess
import sys
import tempfile

import psutil
import pytest
from saved import CHECK, IMPORTS, RIGHT, save

from stampede.grading.submission import opened
from stampede.run.supervisor import kernel_confines
from stampede.run.watchdog import Limits, Watchdog


def has_ended(pid):
    try:
        process = psutil.Process(pid)
        for _ in range(200):
            if process.status() == psutil.STATUS_ZOMBIE or psutil.wait_procs([process], 0.1)[0]:
                return True
    except psutil.NoSuchProcess:
        return True
    process.kill()
    return False


def looks_until_stopped(monkeypatch, cpu_between_looks):
    clock = [0, 0]
    monkeypatch.setattr(psutil.Process, "cpu_times", lambda self: clock)
    monkeypatch.setattr(psutil.Process, "children", lambda self, recursive: [])
    watchdog = Watchdog(os.getpid(), Limits(seconds=2, megabytes=10**6))
    for looks in range(1000):
        clock[0] += cpu_between_looks
        if watchdog.poll():
            return looks


@pytest.mark.parametrize(("cpu", "looks"), [(0.2, 10), (0.02, 100), (0, 10)], ids=["alone", "crowded", "asleep"])
def test_a_process_pays_for_computing_and_sleeping_but_not_for_a_busy_machine(monkeypatch, cpu, looks):
    assert looks_until_stopped(monkeypatch, cpu) == pytest.approx(looks, abs=1)


def test_what_a_notebook_started_ends_with_it(tmp_path):
    start = "import subprocess, sys\nchild = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(60)'])"
    file = save(tmp_path / "a.ipynb", IMPORTS, start, RIGHT + "    pid = child.pid", CHECK)
    with opened(file, confined=kernel_confines()) as done:  # audit hooks alone let it start nothing
        assert has_ended(done.reading.answers["cache-aside"].unpack()[0].pid)


def test_an_interrupt_ends_the_process_and_removes_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cell = "import os, pathlib\npathlib.Path('note').write_text(f'{os.getpid()} {os.getcwd()}')"
    notes = []

    def progress(done):
        notes.extend(text for note in tmp_path.glob("*/note") if (text := note.read_text()))
        if notes:
            raise KeyboardInterrupt

    with (
        pytest.raises(KeyboardInterrupt),
        opened(save(tmp_path / "a.ipynb", cell, "while True: pass"), progress=progress),
    ):
        pass
    pid, folder = notes[0].split(" ", 1)
    assert has_ended(int(pid)) and not os.path.exists(folder)


def test_an_endless_loop_does_not_outlive_a_killed_command(tmp_path):
    loop = "import os\n        print(os.getpid.__wrapped__())\n        while True: pass"
    file = tmp_path / "loop.py"
    file.write_text(RIGHT.replace("self.redis, self.db = redis, db", loop))
    command = [sys.executable, "-m", "stampede", "check", "cache-aside", file, "--prints"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}) as parent:
        pid = int(parent.stderr.readline())
        parent.kill()
    assert has_ended(pid)
