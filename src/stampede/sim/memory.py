"""Measures what a worker holds on to, whatever its tables are called and wherever they are kept."""

import gc
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType, NoneType
from typing import Any

from redis.client import CaseInsensitiveDict

from ..run.threads import Threaded
from ..run.worker import Worker
from ..service import network
from .loop import MACHINE, Loop
from .machines import Machine
from .redis import blocking, client

REFERENCES = "all references"

_THE_SIMULATOR = ("stampede.sim.", "stampede.run.", "stampede.service.", "asyncio.streams")
_COLLECTIONS = {dict, list, set, tuple, deque, defaultdict, OrderedDict, Counter}
_LEAVES = {str, bytes, int, float, bool, NoneType, CodeType, CaseInsensitiveDict}  # the last holds redis-py's parsers
_SHARED = sys.stdlib_module_names | {*network.CLIENTS}


def _is_the_workers(value: Any) -> bool:
    """Its client counts, since a connection that is never given back stays in the client's pool."""
    kind = type(value)
    if kind is dict:  # the globals of a module, unless it is the worker's own, are everybody's
        return (
            "__spec__" not in value or getattr(sys.modules.get(str(value.get("__name__"))), "__dict__", 0) is not value
        )
    if kind is FunctionType and value.__closure__:
        return True
    if kind is FunctionType or issubclass(kind, type):  # a shared one leads to the host's caches, which keep changing
        module = str(getattr(value, "__module__", ""))
        return not (module.partition(".")[0] in _SHARED or module.startswith(_THE_SIMULATOR))
    return kind in (client.Redis, blocking.Redis, Threaded) or not (
        issubclass(kind, ModuleType) or str(kind.__module__).startswith(_THE_SIMULATOR)
    )


def _reached(worker: Worker, machine: Machine, loop: Loop) -> Iterator[tuple[Any, list[object]]]:
    """What can be reached from the worker's service, its own modules, and what it has scheduled, with its referents."""
    own = [getattr(module, "__dict__", {}) for module in machine.modules.values()]
    scheduled = [job[:2] for job in loop.jobs() if job[2] is not None and job[2].get(MACHINE) is machine]
    tasks = [task for task, owner in loop.tasks.items() if owner is machine]
    reached = [worker.service, *own, *scheduled, *tasks]
    seen = set(map(id, reached))
    for value in reached:
        yield value, (parts := gc.get_referents(value))
        for part in parts:
            if type(part) not in _LEAVES and id(part) not in seen:
                seen.add(id(part))
                if _is_the_workers(part):
                    reached.append(part)


def measure(worker: Worker, machine: Machine, loop: Loop) -> Counter[str]:
    """The worker's state in sums: of its REFERENCES, and of each attribute or global over the objects that have it."""
    sums: Counter[str] = Counter()
    for value, parts in _reached(worker, machine, loop):
        sums[REFERENCES] += len(parts)
        if type(value) is dict:
            for name, part in value.items():
                if type(name) is str and name.isidentifier():
                    sums[name] += _amount(part)
        elif type(value).__module__ != "builtins" and type(value) not in _COLLECTIONS or type(value) is CellType:
            for place, part in enumerate(parts):
                sums[f"{type(value).__name__}[{place}]"] += _amount(part)
    return sums


def _amount(value: Any) -> int:
    """A time or a token differs from run to run, so of anything but a count it only matters whether it is there."""
    return (
        len(value) if type(value) in _COLLECTIONS else int(value) if type(value) in (int, bool) else value is not None
    )
