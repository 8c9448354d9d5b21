"""Makes each simulated worker a process on a machine of its own, although all run in one interpreter.

A machine has its own modules, process id, host name, monotonic clock and `hash`. The standard library, what the
simulator itself imports (redis-py among it) and packages with compiled code are shared.
"""

import hashlib
import importlib.machinery
import os
import random
import sys
import weakref
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from types import ModuleType
from typing import Any

from ..service import tracebacks

_EXTENSIONS = tuple(importlib.machinery.EXTENSION_SUFFIXES)
_shared: set[str] = set()  # names in sys.modules
_shared_packages = set(sys.stdlib_module_names)


class Machine:
    def __init__(self, worker: int, serial: int, seed: int) -> None:
        """`serial` counts the machines of a run, since a worker that restarts gets a new one."""
        self.worker, self.pid, self.name = worker, 4000 + serial, f"worker-{serial}"
        self.uptime = 3600.0 * serial  # by which its monotonic clock is ahead of the first machine's
        self.salt = hashlib.sha256(f"{seed}/{serial}".encode()).digest()
        self.modules: dict[str, ModuleType] = {}
        self.random_state: Any = None  # set once it has seeded `random`; until then it draws from the run's stream
        self.threads: Any = None  # its `ThreadTable`, once it needs one
        self.executor: Any = None  # the default of `run_in_executor`
        self.parked: list[Sequence[Any]] | None = None  # the callbacks that wait while it is paused or dead


def share_loaded_modules() -> None:
    """Call once, when the simulator has been imported."""
    _shared.update(set(sys.modules) - {"__main__"})
    _shared_packages.update(name.partition(".")[0] for name in _shared)
    sys.modules[__name__] = sys.modules.pop(__name__)  # it is now the last, which `_unsorted_modules` relies on


def _unsorted_modules() -> set[str]:
    """The names in `sys.modules` that are not known to be shared. It skips the hundreds that the host began with."""
    later = takewhile(__name__.__ne__, reversed(sys.modules))
    return {*later, *sys.modules.keys() & {"__main__"}} - _shared


@cache
def _has_compiled_code(folder: str) -> bool:
    return any(file.endswith(_EXTENSIONS) for _, _, files in os.walk(folder) for file in files)


def _is_shared(name: str) -> bool:
    """A compiled module cannot be loaded twice, and the rest of its package leans on it."""
    package = name.partition(".")[0]
    own, top = (getattr(sys.modules.get(each), "__dict__", {}) for each in (name, package))
    if package in _shared_packages:
        return not own.get("PER_WORKER")
    if (own.get("__file__") or "").endswith(_EXTENSIONS) or package.startswith(("_cython", "cython_runtime")):
        return True
    return any(not tracebacks.is_learners(folder) and _has_compiled_code(folder) for folder in top.get("__path__", ()))


class Machines:
    """Swaps in the modules and the random state of whichever machine runs next."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._all: list[Machine] = []
        self.current = self._host = Machine(-1, 0, seed)  # for the code that runs the simulation
        self._alike = False  # whether all machines have modules of the same names
        self._count = -1  # of sys.modules, after the last swap
        self._run_stream: Any = None

    @property
    def imported(self) -> int:
        return sum(len(machine.modules) for machine in self._all)

    def add(self, worker: int) -> Machine:
        self._all.append(Machine(worker, len(self._all), self._seed))
        self._count = -1
        return self._all[-1]

    def switch(self, new: Machine) -> None:
        old, modules = self.current, sys.modules
        self.current = new
        if self._alike and len(modules) == self._count:
            modules |= new.modules
        else:
            self._remove_modules(old, new)
            modules |= new.modules
            self._count = len(modules)
        if old.random_state or new.random_state:
            if old.random_state:
                old.random_state = random.getstate()
            else:
                self._run_stream = random.getstate()
            random.setstate(new.random_state or self._run_stream)

    def _remove_modules(self, old: Machine, new: Machine) -> None:
        """Give `old` what it has imported, and take out of `sys.modules` what `new` lacks."""
        modules = sys.modules
        if len(modules) != self._count or not old.modules:
            for name in _unsorted_modules():
                if name not in old.modules and _is_shared(name):
                    _shared.add(name)
                else:
                    old.modules[name] = modules[name]
            self._alike = all(machine.modules.keys() == old.modules.keys() for machine in self._all)
        for name in old.modules.keys() - new.modules.keys():
            modules.pop(name, None)

    def seed_random(self) -> None:
        """The current machine is about to seed `random`, which must not affect the others."""
        if not self.current.random_state:
            self._run_stream = self.current.random_state = random.getstate()

    def close(self) -> None:
        self._count = -1
        self.switch(self._host)
        self._drop_finalizers()

    def _drop_finalizers(self) -> None:
        """`weakref.finalize` is shared. A callback from a machine's module would keep its modules alive for ever."""
        own = {name for machine in self._all for name in machine.modules}
        for finalizer, entry in list(weakref.finalize._registry.items()):  # type: ignore[attr-defined]
            if getattr(entry.func, "__module__", None) in own:
                finalizer.detach()
