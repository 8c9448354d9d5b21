"""Notices compiled code that waits on the real clock, which would pass for no time at all.

It takes two samples in which the thread sleeps at one line, so a wait of under about 0.1 s can go unnoticed.
"""

import os
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from ..errors import Unplayable
from ..service import tracebacks
from .monitor import RunMonitor

_sleep, _MAIN = time.sleep, threading.main_thread().ident or 0
REAL_WAIT = (
    "The code waits inside a compiled library or the operating system, on the real clock, which the simulator "
    "cannot play. Use `time.sleep` or `db` in its place."
)


def _is_asleep() -> bool:
    """Reading the file lets go of the GIL, so a thread that only waited for that is seen to run."""
    stat = Path(f"/proc/self/task/{os.readlink('/proc/self')}/stat").read_text()
    return stat.rpartition(")")[2].split()[0] == "S"


class RealWaits:
    """The host's heartbeat calls `sample`, on its own thread. Only Linux shows whether a thread sleeps."""

    def __init__(self, monitor: RunMonitor) -> None:
        self._monitor = monitor
        self._seen: Counter[tracebacks.Place] = Counter()

    def sample(self) -> None:
        frame, steps = sys._current_frames()[_MAIN], self._monitor.loop.steps
        if sys.platform != "linux" or not _is_asleep():
            return
        places = tracebacks.running_at(frame)
        _sleep(0.001)
        if places and _is_asleep() and self._monitor.loop.steps == steps and not tracebacks.is_importing(frame):
            self._seen[places[-1]] += 1
            if self._seen[places[-1]] == 2:  # once may be a slow disk
                self._monitor.halt(Unplayable(REAL_WAIT + tracebacks.lines(places)))
