"""Makes the host process's clocks, threads, randomness and identity those of the run that it plays.

The hooks are installed once, before any of the user's code is imported. Between runs they give the real thing.
"""

import _thread
import _threading_local
import asyncio
import builtins
import ctypes
import datetime
import gc
import hashlib
import importlib.machinery
import os
import platform
import queue
import random
import select
import signal
import socket
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

from ..run.threads import pass_requests_on
from ..service import network, outside, slips, tracebacks
from . import thread_table, threads, waits
from .monitor import RunMonitor
from .redis import blocking, sockets
from .waits import REAL_WAIT

CPUS = 4  # of a simulated machine, which sizes an executor's default pool


class Hook:
    """An object and not a function, so that like the builtin it stands for it never becomes a method."""

    def __init__(self, module: Any, name: str, virtual: Callable[..., Any]) -> None:
        self.__wrapped__, self._virtual = getattr(module, name), virtual
        self.__module__, self.__name__, self.__doc__ = module.__name__, name, self.__wrapped__.__doc__

    def __call__(self, *args: Any, **options: Any) -> Any:
        run = threads.run
        return self._virtual(run, *args, **options) if run else self.__wrapped__(*args, **options)

    def __reduce__(self) -> str:
        return self.__name__


class ThreadHook(Hook):
    """The host's own threads get the real thing."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        run = threads.current_run()
        return self._virtual(run, *args, **options) if run else self.__wrapped__(*args, **options)


def _sleep(run: RunMonitor, seconds: float) -> None:
    """On the event loop, only a module that is being imported may sleep, and that takes no time."""
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    if threads.may_wait() or not tracebacks.is_importing():
        threads.wait(asyncio.sleep, seconds, slip=slips.BLOCKED)


def _refusal(cause: str) -> Callable[..., None]:
    return lambda run, *args, **options: run.refuse(cause)


def _start_thread(run: RunMonitor, function: Any, args: Any, options: Any = None) -> int | None:
    (thread := threading.Thread(target=function, args=args, kwargs=options)).start()
    return thread.ident


def _ident(run: RunMonitor) -> int | None:
    return thread_table.current_thread(run).ident


def _tracing(name: str) -> Callable[..., None]:
    cause = f"The code calls `threading.{name}`, which the simulator cannot play. Leave that call out."
    return lambda run, func: func and run.refuse(cause)


def _seed(run: RunMonitor, *args: Any, **options: Any) -> None:
    run.machines.seed_random()
    random._inst.seed(*args, **options)


def _hash(run: RunMonitor, value: object) -> int:
    """As in real processes, text hashes differently on each worker. Dicts and sets keep the real hash."""
    caller = sys._getframe(2).f_code

    def salted(part: object) -> int:
        if isinstance(part, str | bytes):
            data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
            digest = hashlib.blake2b(data, key=run.machines.current.salt, digest_size=8).digest()
            return int.from_bytes(digest, signed=True)
        return _real_hash(tuple(map(salted, part)) if isinstance(part, tuple) else part)

    own = caller.co_name != "__hash__" and tracebacks.is_learners(caller.co_filename)
    return salted(value) if own else _real_hash(value)


def _clock(run: RunMonitor, which: int) -> float:
    return run.loop.wall_time() if which == time.CLOCK_REALTIME else run.loop.time()


def _uname(run: RunMonitor) -> Any:
    system, _, *rest = os.uname.__wrapped__()  # type: ignore[attr-defined]
    return os.uname_result((system, run.machines.current.name, *rest))


def _poll(run: RunMonitor) -> sockets.Poll:
    return sockets.Poll() if network.opened_by_redis_client() else run.refuse(REAL_WAIT)


def _wait_for(run: RunMonitor, fut: Any, timeout: float | None) -> Any:
    """A Redis client's write never waits here. Python 3.11 would give it a task, and so a run other steps than 3.12."""
    return fut if getattr(fut, "__name__", "") == "_send_packed_command" else _real_wait_for(fut, timeout)


_real_hash, _real_wait_for = builtins.hash, asyncio.wait_for
_gmtime, _localtime, _ctime, _asctime, _strftime = time.gmtime, time.localtime, time.ctime, time.asctime, time.strftime
_CLOCKS: dict[str, Callable[..., float]] = {
    "time": lambda run: run.loop.wall_time(),
    "monotonic": lambda run: run.loop.time(),
    "perf_counter": lambda run: run.loop.time(),
    "process_time": lambda run: 0.0,
    "thread_time": lambda run: 0.0,
    "clock_gettime": _clock,
}
_VIRTUAL: dict[tuple[Any, str], Callable[..., Any]] = {
    **{(time, name): clock for name, clock in _CLOCKS.items()},
    **{(time, f"{name}_ns"): lambda *args, clock=clock: int(clock(*args) * 1e9) for name, clock in _CLOCKS.items()},
    (time, "gmtime"): lambda run, when=None: _gmtime(time.time() if when is None else when),
    (time, "localtime"): lambda run, when=None: _localtime(time.time() if when is None else when),
    (time, "ctime"): lambda run, when=None: _ctime(time.time() if when is None else when),
    (time, "asctime"): lambda run, *when: _asctime(*when or [time.localtime()]),
    (time, "strftime"): lambda run, form, *when: _strftime(form, *when or [time.localtime()]),
    (time, "sleep"): _sleep,
    (os, "urandom"): lambda run, size: run.entropy.randbytes(size),
    (os, "getpid"): lambda run: run.machines.current.pid,
    (os, "uname"): _uname,
    (socket, "gethostname"): lambda run: run.machines.current.name,
    (platform, "node"): lambda run: run.machines.current.name,
    (uuid, "getnode"): lambda run: run.machines.current.pid,
    (uuid, "uuid1"): lambda run, *args, **options: uuid.UUID(bytes=os.urandom(16), version=1),
    (os, "cpu_count"): lambda run: CPUS,
    (os, "process_cpu_count"): lambda run: CPUS,
    (asyncio.tasks, "all_tasks"): lambda run, loop=None: {t for t in run.tasks(run.machines.current) if not t.done()},
    (select, "select"): _refusal(REAL_WAIT),
    (select, "poll"): _poll,
    (asyncio.tasks, "wait_for"): _wait_for,
    (signal, "pause"): _refusal(REAL_WAIT),
    (asyncio.events, "new_event_loop"): _refusal(
        "The code starts an event loop of its own, which the simulator cannot play. Write the whole class with "
        "`async def`, or all of it without."
    ),
    (random, "seed"): _seed,
    (builtins, "hash"): _hash,
    (warnings, "_warn_unawaited_coroutine"): lambda run, coroutine: run.halt(
        slips.never_awaited(coroutine, dropped=True)
    ),
}
_THREADS: dict[tuple[Any, str], Callable[..., Any]] = {
    (_thread, "allocate_lock"): lambda run: threads.Lock(),
    (_thread, "RLock"): lambda run: threading._PyRLock(),  # type: ignore[attr-defined]
    (_thread, "get_ident"): _ident,
    (_thread, "get_native_id"): _ident,
    (_thread, "start_new_thread"): _start_thread,
    (threading, "current_thread"): thread_table.current_thread,
    (threading, "main_thread"): lambda run: thread_table.of(run).main,
    (threading, "enumerate"): lambda run: list(thread_table.of(run).alive),
    (threading, "active_count"): lambda run: len(thread_table.of(run).alive),
    (threading, "_counter"): lambda run: next(thread_table.of(run).thread_numbers),
    **{
        (threading, name): _tracing(name)
        for name in ("settrace", "settrace_all_threads", "setprofile", "setprofile_all_threads")
    },
}


def install() -> None:
    _hook_unseeded_generators()
    # The import system keeps the real locks, since its table of them is shared by all workers.
    importlib._bootstrap._thread = SimpleNamespace(**vars(_thread))  # type: ignore[attr-defined]
    hooks = [Hook(*place, virtual) for place, virtual in _VIRTUAL.items() if hasattr(*place)]
    hooks += [ThreadHook(*place, virtual) for place, virtual in _THREADS.items() if hasattr(*place)]
    replacements: dict[int, object] = {id(hook.__wrapped__): hook for hook in hooks}
    replacements[id(threading.Lock)] = threads.Lock
    replacements[id(threading.local)] = _threading_local.local
    replacements[id(queue.SimpleQueue)] = queue._PySimpleQueue  # type: ignore[attr-defined]
    # This also reaches every module that has already run `from time import monotonic`.
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and module.__name__ not in (__name__, threads.__name__, waits.__name__):
            names = vars(module)
            names.update({name: replacements[id(value)] for name, value in names.items() if id(value) in replacements})
    ThreadPoolExecutor._counter = ThreadHook(  # type: ignore[attr-defined]
        ThreadPoolExecutor, "_counter", lambda run: next(thread_table.of(run).executor_numbers)
    )
    thread_table.install()
    pass_requests_on()
    _forget_tasks()
    _hook_datetime()
    _remember_bytecode()
    outside.forbid(outside.SOCKETS | outside.LOOKUPS | outside.PROCESSES, _refuse)
    network.redirect(_socket, active=lambda: threads.current_run() is not None)
    blocking.pace_listeners()
    sys.unraisablehook = lambda unraisable: None  # a finalizer runs at no fixed time, so its error is no result


def _socket() -> sockets.Socket:
    assert threads.run
    return sockets.Socket(threads.run.link_to)


def _refuse(reason: str) -> None:
    if threads.run:
        threads.run.refuse(reason)


def _forget_tasks() -> None:
    """asyncio keeps every task in one weak set, which costs each request time and would mix the workers' tasks."""
    for name in ("_all_tasks", "_scheduled_tasks"):  # by the version of Python
        if hasattr(asyncio.tasks, name):
            getattr(asyncio.tasks, name).add = bool


def _hook_datetime() -> None:
    """A subclass would not reach a module that imported `datetime` earlier, so the types themselves are changed."""

    def now(cls: Any, tz: datetime.tzinfo | None = None) -> Any:
        return cls.fromtimestamp(time.time(), tz)

    def utcnow(cls: Any) -> Any:
        return cls.now(datetime.UTC).replace(tzinfo=None)

    def today(cls: Any) -> Any:
        return cls.fromtimestamp(time.time())

    for kind, methods in ((datetime.datetime, [now, utcnow]), (datetime.date, [today])):
        gc.get_referents(kind.__dict__)[0].update({method.__name__: classmethod(method) for method in methods})
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def _hook_unseeded_generators() -> None:
    """`random.Random()` takes its seed from the system without going through `os.urandom`."""
    real_seed = random.Random.seed

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        real_seed(self, threads.run.entropy.getrandbits(128) if a is None and threads.run else a, version)

    random.Random.seed = seed  # type: ignore[method-assign]


def _remember_bytecode() -> None:
    """Every worker of every run imports the same libraries, so each file is read and compiled only once."""
    loader: Any = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    @cache
    def remembered(name: str, path: str, changed: int) -> Any:
        return get_code(loader(name, path), name)

    loader.get_code = lambda self, name: (
        remembered(name, self.path, os.stat(self.path).st_mtime_ns) if type(self) is loader else get_code(self, name)
    )
