"""Throw-away processes and folders. All that a scope made is gone when it closes or its owner dies."""

import json
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

from ...errors import StampedeError

HOST = "127.0.0.1"
STARTUP_LIMIT = 60.0  # seconds that a program may take to come up
PYTHON = (sys.executable, "-P")  # a learner's redis.py in the current folder must not be imported


class ServerError(StampedeError):
    """A real server is missing, unusable or not ours to use."""


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


class ProcessScope:
    def __init__(self) -> None:
        apart: dict[str, Any] = {"start_new_session": True}  # out of reach of Ctrl-C
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        command = [*PYTHON, str(Path(__file__).with_name("supervisor.py"))]
        self._supervisor = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **apart)
        self._tickets, self._lock = count(), threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Returns when everything is gone."""
        if self._supervisor.returncode is None:
            self._supervisor.communicate(b'[0, "close", []]\n')

    def folder(self) -> Path:
        """A new folder that only this user can read."""
        return Path(self.order("folder"))

    def start(
        self, command: Sequence[object], log: Path, *, stop_signal: int | None = None, **options: Any
    ) -> "Process":
        """Its output is added to `log`. It is ended by `stop_signal`, or else killed. The options are Popen's."""
        words = [str(word) for word in command]
        number, pid = self.order("start", words, str(log), stop_signal, options)
        return Process(self, number, pid, Path(words[0]).name, log)

    def afterwards(self, command: Sequence[str], given: str) -> None:
        """Run `command`, with `given` on its stdin, once the processes have ended and before the folders go."""
        self.order("afterwards", command, given)

    def order(self, name: str, *arguments: object) -> Any:
        orders, replies = self._supervisor.stdin, self._supervisor.stdout
        assert orders and replies
        with self._lock, suppress(OSError, ValueError):
            ticket = next(self._tickets)  # an interrupted order leaves its reply behind
            orders.write(json.dumps([ticket, name, arguments]).encode() + b"\n")
            orders.flush()
            for answered, result, error in map(json.loads, replies):
                if answered == ticket:
                    if error:
                        raise ServerError(f"Cannot set up the live run: {error}. Run `stampede doctor`.")
                    return result
        raise ServerError("These servers have been shut down. Use them inside their `with` block.")


@dataclass(frozen=True)
class Process:
    scope: ProcessScope
    number: int
    pid: int
    name: str
    log: Path

    @property
    def exit_code(self) -> int | None:
        code: int | None = self.scope.order("poll", self.number)
        return code

    def stop(self) -> None:
        """Returns when the process is gone: by SIGKILL, unless it was started with a stop signal."""
        self.scope.order("stop", self.number)

    def kill(self) -> None:
        """SIGKILL, with no wait. Windows takes SIGTERM for it."""
        self.scope.order("send", self.number, getattr(signal, "SIGKILL", signal.SIGTERM))

    def pause(self) -> None:
        self.scope.order("send", self.number, signal.SIGSTOP)

    def resume(self) -> None:
        self.scope.order("send", self.number, signal.SIGCONT)

    def log_tail(self) -> str:
        lines = self.log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
        return "".join(f"\n  {line}" for line in lines[-5:])

    def wait_until(self, ready: Callable[[], object]) -> None:
        """Raises, with the end of the log, if the process exits first or takes too long."""
        deadline = time.monotonic() + STARTUP_LIMIT
        while True:
            over = self.exit_code is not None or time.monotonic() > deadline
            if ready():
                return
            if over:
                raise ServerError(f"{self.name} did not start. Run `stampede doctor`. It said:{self.log_tail()}")
            time.sleep(0.01)
