"""The reaper: a process that removes its owner's programs and their files when the owner is gone.

It takes one order a line on stdin, and the end of stdin is the order to clear up, which even SIGKILL gives.
`processes.Reaper` is the other end. It runs as a script and imports nothing of the course, so that it starts quickly.
"""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import psutil

GRACE = 3.0  # seconds that a program has to obey its stop signal
PR_SET_CHILD_SUBREAPER = 36


def suspended_family(head: psutil.Process) -> list[psutil.Process]:
    """A process and its descendants. It is suspended first, or it could start another after we have looked."""
    with suppress(psutil.Error):
        head.suspend()
        return [head, *head.children(recursive=True)]
    return [head]


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):  # psutil refuses an id that has passed to another process
            process.kill()


class Orders:
    def __init__(self) -> None:
        self._adopted: list[psutil.Process] = []
        self._programs: list[tuple[subprocess.Popen[bytes], int | None]] = []
        self._folders: list[str] = []
        self._cleanups: list[tuple[list[str], str]] = []

    def folder(self) -> str:
        self._folders.append(tempfile.mkdtemp(prefix="stampede-"))
        return self._folders[-1]

    def start(self, command: list[str], log: str, stop_signal: int | None, options: dict[str, Any]) -> list[int]:
        with open(log, "ab") as output:
            options.update(stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
            program = subprocess.Popen(command, **options)
        self._programs.append((program, stop_signal))
        return [len(self._programs) - 1, program.pid]

    def adopt(self, pid: int) -> None:
        """Also remove this process, which the owner has started itself."""
        self._adopted = [*filter(psutil.Process.is_running, self._adopted), psutil.Process(pid)]

    def poll(self, number: int) -> int | None:
        """What a program leaves running goes with it, at once, while its id cannot be another's."""
        program = self._programs[number][0]
        if program.returncode is None and program.poll() is not None and sys.platform != "win32":
            with suppress(OSError):
                os.killpg(program.pid, signal.SIGKILL)
        return program.returncode

    def send(self, number: int, signum: int) -> None:
        """To the program's whole process group, where there are groups."""
        program = self._programs[number][0]
        if self.poll(number) is not None:
            return
        if sys.platform == "win32":
            program.send_signal(signum)
        else:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that has only zombies
                os.killpg(program.pid, signum)

    def stop(self, number: int) -> None:
        program, stop_signal = self._programs[number]
        if self.poll(number) is not None:
            return
        family = suspended_family(psutil.Process(program.pid))
        if stop_signal:
            for member in family:
                with suppress(psutil.Error):
                    member.send_signal(stop_signal)
                    member.resume()  # a stopped process sees no signal but SIGKILL
            with suppress(subprocess.TimeoutExpired):
                program.wait(GRACE)
        if sys.platform != "win32":
            self.send(number, signal.SIGKILL)  # the group may have orphans, which are not of the family
        kill(family)
        program.wait()

    def afterwards(self, command: list[str], given: str) -> None:
        self._cleanups.append((command, given))

    def clear(self) -> None:
        for process in self._adopted:
            kill(suspended_family(process))
        for number in reversed(range(len(self._programs))):
            with suppress(psutil.Error):
                self.stop(number)
        for orphan in psutil.Process().children():
            kill(suspended_family(orphan))
        for command, given in self._cleanups:
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(command, input=given.encode(), stdout=subprocess.DEVNULL, timeout=60)
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)


def allow_many_files() -> None:
    """For this process and those that it starts. Each request in flight may hold a connection."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536) if hard > 0 else 10_240), hard))


def main() -> None:
    if sys.platform != "win32" and os.fork():  # whoever kills the owner's children must not find the reaper among them
        os._exit(0)
    if sys.platform == "linux":  # a daemon that a program leaves behind becomes our child
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    allow_many_files()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    orders = Orders()
    try:
        for line in sys.stdin.buffer:
            ticket, order, arguments = json.loads(line)
            if order == "close":
                break
            try:
                reply = [ticket, getattr(orders, order)(*arguments), None]
            except (OSError, psutil.Error) as error:
                reply = [ticket, None, str(error)]
            with suppress(OSError):
                os.write(1, json.dumps(reply).encode() + b"\n")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        orders.clear()


if __name__ == "__main__":
    main()
