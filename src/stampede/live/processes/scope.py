"""Throw-away processes and folders. All that a scope made is gone when it closes or its owner dies."""

import signal
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...errors import StampedeError
from ...run.processes import Reaper

HOST = "127.0.0.1"
STARTUP_LIMIT = 60.0  # seconds that a program may take to come up


class ServerError(StampedeError):
    """A real server is missing, unusable or not ours to use."""


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


class ProcessScope(Reaper):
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
        try:
            return super().order(name, *arguments)
        except OSError as error:
            raise ServerError(f"Cannot set up the live run: {error}. Run `stampede doctor`.") from None
        except EOFError:
            raise ServerError("These servers have been shut down. Use them inside their `with` block.") from None


class ScopeOwner(ABC):
    """Servers that run for the length of a `with` block."""

    _scope: ProcessScope | None = None  # while they run

    @abstractmethod
    def _start(self, scope: ProcessScope) -> None: ...

    def __enter__(self) -> Self:
        if self._scope:
            raise ServerError(f"This {type(self).__name__} is running already. Use it in one `with` block at a time.")
        with ExitStack() as on_error:
            self._start(scope := on_error.enter_context(ProcessScope()))
            self._scope = scope
            on_error.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        scope, self._scope = self._scope, None
        if scope:
            scope.close()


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

    def log_tail(self, most: int = 5) -> str:
        lines = self.log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
        return "".join(f"\n  {line}" for line in lines[-most:])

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
