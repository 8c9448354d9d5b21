"""Measures what a worker holds on to, whatever its tables are called and wherever they are kept."""

import gc
import sys
from types import ModuleType

from ..run.threads import Threaded
from ..run.worker import Worker
from .loop import MACHINE, Loop
from .machines import Machine
from .redis import blocking, client

_THE_SIMULATOR = ("stampede.sim.", "stampede.run.", "stampede.service.")
_SHARED = sys.stdlib_module_names | {"redis"}


def _is_the_workers(value: object) -> bool:
    """Its client counts, since a connection that is never given back stays in the client's pool."""
    kind = type(value)
    if issubclass(kind, type):  # a shared class leads to the host's caches, which change from run to run
        module = str(getattr(value, "__module__", ""))
        return not (module.partition(".")[0] in _SHARED or module.startswith(_THE_SIMULATOR))
    return kind in (client.Redis, blocking.Redis, Threaded) or not (
        issubclass(kind, ModuleType) or str(kind.__module__).startswith(_THE_SIMULATOR)
    )


def references(worker: Worker, machine: Machine, loop: Loop) -> int:
    """How many references can be reached from the worker's service, its own modules, and what it has scheduled."""
    own = [getattr(module, "__dict__", {}) for module in machine.modules.values()]
    scheduled = [job[:2] for job in loop.jobs() if job[2] is not None and job[2].get(MACHINE) is machine]
    tasks = [task for task, owner in loop.tasks.items() if owner is machine]
    reached, count = [worker.service, *own, *scheduled, *tasks], 0
    seen = {id(getattr(module, "__dict__", None)) for module in sys.modules.values()} | set(map(id, reached))
    for value in reached:
        if _is_the_workers(value):
            parts = gc.get_referents(value)
            count += len(parts)
            for part in parts:
                if id(part) not in seen:
                    seen.add(id(part))
                    reached.append(part)
    return count
