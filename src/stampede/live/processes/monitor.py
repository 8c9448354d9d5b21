"""Inside a worker: halts code that would never finish, could not work or reaches outside the run."""

import asyncio
import os
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ...errors import ServiceError
from ...run.watchdog import POLL_INTERVAL, Limits, Watchdog
from ...run.worker import start_service
from ...service import outside, slips, tracebacks
from ...service.db import Db
from ...service.interface import Service
from ..redis import command_hooks

START_LIMIT = 30.0  # real seconds that `start()` may take


def _error_file(folder: Path) -> Path:
    """Where a worker that halts leaves the reason, since its event loop may be in no state to send it."""
    return folder / "error"


def fatal_error(folder: Path) -> ServiceError | None:
    error: ServiceError | None = pickle.loads(file.read_bytes()) if (file := _error_file(folder)).exists() else None
    return error


class WorkerMonitor:
    def __init__(self, folder: Path, redis_urls: Sequence[str], flush: Callable[[], None] = lambda: None) -> None:
        """The service may connect to `redis_urls` only. `flush` sends what it printed before a halt."""
        self._file, self._flush, self._sleep = _error_file(folder), flush, time.sleep
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._watchdog = Watchdog(os.getpid(), Limits())
        self.stepped = self._watchdog.stepped  # call it at any sign that the event loop is alive
        time.sleep = self._blocked  # type: ignore[assignment]
        warnings._warn_unawaited_coroutine = self._never_awaited  # type: ignore[attr-defined]
        is_allowed = command_hooks.allow_connections(redis_urls)
        outside.forbid(outside.SOCKETS, lambda reason: None if is_allowed() else self._refuse(reason))
        self._beat()
        threading.Thread(target=self._watch, daemon=True).start()

    def halt(self, error: ServiceError) -> NoReturn:
        partial = self._file.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(error))
        partial.replace(self._file)
        if threading.get_ident() == self._thread:
            self._flush()
        os._exit(1)

    async def start(self, service: Service, redis: Any, db: Db) -> Any:
        task = asyncio.create_task(start_service(service, redis, db, self.halt))
        await asyncio.wait([task], timeout=START_LIMIT)
        if not task.done():
            cause = (
                f"start() is still running after {START_LIMIT:.0f} s, the limit on real servers. "
                "Look for a deadlock, and put an endless job in `asyncio.create_task(...)`."
            )
            self.halt(ServiceError(cause + tracebacks.lines(tracebacks.waiting_at(task.get_coro()))))
        return task.result()

    def _refuse(self, reason: str) -> NoReturn:
        self.halt(ServiceError(reason + tracebacks.lines(tracebacks.running_at(sys._getframe()))))

    def _never_awaited(self, coroutine: Any) -> None:
        if tracebacks.running_at(sys._getframe()):
            self.halt(slips.never_awaited(coroutine, dropped=True))

    def _blocked(self, seconds: float) -> None:
        in_service = threading.get_ident() == self._thread and tracebacks.running_at(sys._getframe())
        if in_service and not tracebacks.is_importing():
            self._refuse(slips.BLOCKED)
        self._sleep(seconds)

    def _beat(self) -> None:
        self.stepped()
        self._loop.call_later(2 * POLL_INTERVAL, self._beat)

    def _watch(self) -> None:
        modules = 0
        while True:
            self._sleep(POLL_INTERVAL)
            if modules != (modules := len(sys.modules)):
                self.stepped()
            error = self._watchdog.poll()
            if error and (places := tracebacks.running_at(sys._current_frames()[self._thread])):
                self.halt(error.at(tracebacks.lines(places)))
