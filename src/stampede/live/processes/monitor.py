"""Inside a worker: halts code that would never finish, could not work or reaches outside the run."""

import asyncio
import os
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from ...errors import ServiceError, Stalled, Unplayable
from ...run.startup import Platform, start_service
from ...run.threads import pass_requests_on
from ...run.watchdog import POLL_INTERVAL, Limits, Watchdog
from ...scenario import Scenario
from ...service import outside, slips, tracebacks
from ...service.db import Db
from ...service.interface import Service
from ..redis.sockets import Sockets

START_LIMIT = 30.0  # real seconds that `start()` may take


def _error_file(folder: Path) -> Path:
    """Where a worker that halts leaves the reason, since its event loop may be in no state to send it."""
    return folder / "error"


def fatal_error(folder: Path) -> ServiceError | None:
    error: ServiceError | None = pickle.loads(file.read_bytes()) if (file := _error_file(folder)).exists() else None
    return error


class WorkerMonitor:
    def __init__(self, folder: Path, sockets: Sockets, flush: Callable[[], None] = lambda: None) -> None:
        """The service may connect through `sockets` only. `flush` sends what it printed before a halt."""
        self._file, self._flush, self._sleep = _error_file(folder), flush, time.sleep
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._watchdog = Watchdog(os.getpid(), Limits())
        self.stepped = self._watchdog.stepped  # call it at any sign that the event loop is alive
        self.starting = False  # the service is being imported or made, which may block the event loop
        self._sockets = sockets
        time.sleep = self._blocked  # type: ignore[assignment]
        warnings._warn_unawaited_coroutine = self._never_awaited  # type: ignore[attr-defined]
        outside.forbid(outside.SOCKETS, lambda reason: None if sockets.is_connecting() else self._refuse(reason))
        sockets.before_blocking, sockets.stepped = partial(self._may_block, slips.BLOCKING_CLIENT), self.stepped
        pass_requests_on()
        self._beat()
        threading.Thread(target=self._watch, daemon=True).start()

    def halt(self, error: ServiceError) -> NoReturn:
        draft = self._file.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        draft.write_bytes(pickle.dumps(error))
        draft.replace(self._file)
        if threading.get_ident() == self._thread:
            self._flush()
        os._exit(1)

    def platform(self, redis: Any, db: Db, scenario: Scenario) -> Platform:
        blocking_client = partial(self._sockets.blocking_client, scenario.redis_timeout)
        return Platform(redis, blocking_client, db, scenario.threads, self._block)

    async def _block(self, function: Callable[..., Any], *args: Any) -> Any:
        self.starting = True
        try:
            return function(*args)
        finally:
            self.starting = False

    async def start(self, service: Service, platform: Platform) -> Any:
        task = asyncio.create_task(start_service(service, platform, self.halt))
        await asyncio.wait([task], timeout=START_LIMIT)
        if not task.done():
            cause = (
                f"start() is still running after {START_LIMIT:.0f} s, the limit on real servers. "
                "Look for a deadlock, and put an endless job in `asyncio.create_task(...)` or on a thread."
            )
            self.halt(ServiceError(cause + tracebacks.lines(tracebacks.waiting_at(task.get_coro()))))
        return task.result()

    def _refuse(self, reason: str, kind: type[ServiceError] = Unplayable) -> NoReturn:
        self.halt(kind(reason + tracebacks.lines(tracebacks.running_at(sys._getframe()))))

    def _never_awaited(self, coroutine: Any) -> None:
        if tracebacks.running_at(sys._getframe()):
            self.halt(slips.never_awaited(coroutine, dropped=True))

    def _may_block(self, slip: str) -> None:
        if threading.get_ident() == self._thread and not self.starting and tracebacks.running_at(sys._getframe()):
            self._refuse(slip, ServiceError)

    def _blocked(self, seconds: float) -> None:
        if threading.get_ident() == self._thread and not tracebacks.is_importing():
            self._may_block(slips.BLOCKED)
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
            if error := self._watchdog.poll():
                frames = sys._current_frames()
                suspects = [frames[self._thread]] if isinstance(error, Stalled) else frames.values()
                for places in filter(None, map(tracebacks.running_at, suspects)):
                    self.halt(error.at(tracebacks.lines(places)))
