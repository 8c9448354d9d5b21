"""Interrupts threads between the lines of the user's code, as a real machine may. Only a shuffled run does so.

The seed picks some lines, and every thread gives way before those. So a race survives when its traffic is shrunk.

Any boundary between two lines counts. Some versions of CPython never switch between two lines that call nothing, but
Python does not promise that. A thread is not interrupted while it imports a module.
"""

import asyncio
import linecache
import re
import traceback
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import cache
from types import FrameType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..run.threads import REQUEST
from ..scenario import Scenario
from ..service.tracebacks import Place, without_passwords
from ..trace.records import Race
from ..trace.steps import lane_of
from . import thread_table, threads, tracing
from .machines import Machine
from .monitor import RunMonitor

SHARE = 0.3  # of the lines, which the seed picks
MOST_ROUNDS = 3  # of a loop, in which a thread gives way at the same line in one instant

# All threads share the real import lock, and the pure-Python `local` holds one thread's values at a time.
_UNINTERRUPTED = (f"{__package__}.", "importlib.", "_frozen_importlib", "_threading_local")
_WRITE = re.compile(r"^del |^\w+[.[][^=]*= |\.(add|append|clear|discard|move_to_end|pop\w*|remove|setdefault|update)\(")


class _Visit(NamedTuple):
    serial: int
    place: Place
    request: int | None


def _may_switch(frame: FrameType) -> bool:
    """Not if the user's code was called in the middle of the simulator's own, as a finalizer can be."""
    modules = (each.f_globals.get("__name__") or "" for each, _ in traceback.walk_stack(frame))
    return not any(name.startswith(_UNINTERRUPTED) and name != thread_table.__name__ for name in modules)


def _text(place: Place) -> str:
    """How `Scenario.switches` names a line."""
    code = without_passwords(linecache.getline(place.filename, place.line).strip())
    return code or f"{place.function}, line {place.line}"


def _conflict(own: str, other: str) -> list[int]:
    """Ranks a line that ran while `own` was interrupted. The likeliest cause changes an attribute that both name."""
    attributes, words = (len({*re.findall(name, own)} & {*re.findall(name, other)}) for name in (r"\.\w+", r"\w+"))
    return [bool(attributes and _WRITE.search(other)), attributes, words]


class Preemption(ExitStack):
    def __init__(self, scenario: Scenario, monitor: RunMonitor) -> None:
        super().__init__()
        self.races: dict[str, Race | None] = {}  # for each line at which a thread gave way, the likeliest race there
        self.interrupted: set[asyncio.Task[object] | None] = set()  # the tasks of the threads that are giving way now
        self._scenario, self._monitor = scenario, monitor
        self._wanted = scenario.shuffle if scenario.switches is None else bool(scenario.switches)
        self._is_picked = cache(self._picks)
        self._best: dict[str, list[int]] = defaultdict(list)  # the rank of each of those races
        self._serial = 0
        self._latest: dict[Machine, dict[Place, _Visit]] = defaultdict(dict)
        self._previous = WeakKeyDictionary[object, Place]()  # the line that each thread ran last
        self._instant, self._rounds = 0.0, Counter[object]()

    def thread_starts(self) -> None:
        """Tracing begins with the first thread, so a service that has none does not pay for it."""
        self._monitor.loop.has_threads = True
        if self._wanted:
            self._wanted = False
            self.enter_context(tracing.each_line(self._before_line))

    def _picks(self, place: Place) -> bool:
        if self._scenario.switches is None:
            return self._scenario.random(f"switch/{_text(place)}").random() < SHARE
        return _text(place) in map(str.strip, self._scenario.switches)

    def _before_line(self, frame: FrameType) -> None:
        place, thread = Place(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name), threads.running()
        if thread and self._is_picked(place) and self._is_due(thread, place) and _may_switch(frame):
            self._give_way(self._previous.get(thread), place)
        if self._scenario.switches:  # a search has no use for the races until it has shrunk a failure
            self._serial += 1
            self._latest[self._monitor.machines.current][place] = _Visit(self._serial, place, REQUEST.get())
            if thread:
                self._previous[thread] = place

    def _is_due(self, thread: object, place: Place) -> bool:
        if self._instant != self._monitor.loop.now:
            self._instant, self._rounds = self._monitor.loop.now, Counter()
        self._rounds[thread, place] += 1
        return self._rounds[thread, place] <= MOST_ROUNDS and not (self._monitor.closed or self._monitor.error)

    def _give_way(self, previous: Place | None, place: Place) -> None:
        since, machine, line = self._serial, self._monitor.machines.current, _text(place)
        self.races.setdefault(line, None)
        tracing.switch_away(threads.wait, self._stand_aside)
        if meanwhile := [visit for visit in self._latest[machine].values() if visit.serial > since]:
            own = f"{_text(previous) if previous else ''} {line}"
            rank, rival = max((_conflict(own, _text(visit.place)), visit) for visit in meanwhile)
            if rank >= self._best[line]:
                self._best[line] = rank
                lanes = lane_of(REQUEST.get(), machine.worker), lane_of(rival.request, machine.worker)
                after = str(previous) if previous and _text(previous) != line else ""
                self.races[line] = Race(*lanes, after, str(place), str(rival.place))

    async def _stand_aside(self) -> None:
        self.interrupted.add(task := asyncio.current_task())
        await self._monitor.loop.after_the_others()
        self.interrupted.remove(task)
