"""Each worker's own threads, and the parts of the `threading` module that start, list and join them."""

import _threading_local
import itertools
import multiprocessing.pool
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import Context, copy_context
from functools import partial, partialmethod
from types import ModuleType, SimpleNamespace
from typing import Any

from ..run.threads import REQUEST, excepthook
from . import threads
from .loop import MACHINE, Halt
from .machines import Machine
from .monitor import RunMonitor


class ThreadTable:
    """What CPython keeps once for each process."""

    def __init__(self, run: RunMonitor) -> None:
        self.alive: dict[threading.Thread, None] = {}  # in the order in which they started
        self.thread_numbers, self.executor_numbers = itertools.count(1), itertools.count()  # for default names
        self.excepthook: Any = partial(excepthook, run.crashed)
        self._idents = itertools.count(2**47, 2**23)  # as in forked processes, they are alike on all machines
        self.main = threading.Thread(name="MainThread", daemon=False)
        self.add(self.main)

    def add(self, thread: Any) -> threading.Event:
        """Mark the thread as started. Returns the event that is to be set when it ends."""
        self.alive[thread] = None
        thread._ident = thread._native_id = next(self._idents)
        thread._started.set()
        thread._simulated_end = ended = threading.Event()
        return ended


def of(run: RunMonitor) -> ThreadTable:
    """The table of the worker that is running."""
    machine = run.machines.current
    table: ThreadTable = machine.threads or ThreadTable(run)
    machine.threads = table
    return table


def current_thread(run: RunMonitor) -> threading.Thread:
    return threads.running() or of(run).main


def _start(run: RunMonitor, thread: Any) -> None:
    if not thread._initialized:
        raise RuntimeError("thread.__init__() not called")
    if thread._started.is_set():
        raise RuntimeError("threads can only be started once")
    table, machine = of(run), run.machines.current
    ended = table.add(thread)
    run.thread_starts()
    given = thread._context if sys.version_info >= (3, 14) else None

    def bootstrap() -> None:
        try:
            given.run(_run_on, machine, thread) if given is not None else thread.run()
        except BaseException:
            if not (run.error or run.closed):  # else it is the simulator that unwinds the thread
                thread._invoke_excepthook(thread)
        finally:
            _clear_locals(thread)
            del table.alive[thread]
            with suppress(Halt):
                ended.set()

    context = copy_context() if getattr(sys.flags, "thread_inherit_context", False) else Context()
    context.run(REQUEST.set, REQUEST.get())
    run.loop.create_task(threads.spawn(thread, bootstrap), context=context)


def _run_on(machine: Machine, thread: threading.Thread) -> None:
    """A callback that the thread schedules gets a copy of its context, which must say whose callback it is."""
    MACHINE.set(machine)
    thread.run()


def _clear_locals(thread: threading.Thread) -> None:
    """The pure-Python `local` would keep a thread's values for as long as the `Thread` object lives."""
    for name, local in list(vars(thread).items()):
        if name.startswith("_threading_local.") and local():
            local().dicts[id(thread)][1].clear()


def _hook_thread_class() -> None:
    cls: Any = threading.Thread
    real_start, real_join, real_is_alive, real_repr = cls.start, cls.join, cls.is_alive, cls.__repr__

    def start(self: Any) -> None:
        _start(run, self) if (run := threads.current_run()) else real_start(self)

    def join(self: Any, timeout: float | None = None) -> None:
        if not self._simulated_end:
            real_join(self, timeout)
        elif self is threading.current_thread():
            raise RuntimeError("cannot join current thread")
        else:
            self._simulated_end.wait(timeout)

    def is_alive(self: Any) -> bool:
        return not self._simulated_end.is_set() if self._simulated_end else bool(real_is_alive(self))

    def describe(self: Any) -> str:
        text: str = real_repr(self)
        return "stopped".join(text.rsplit("started", 1)) if self._simulated_end and not is_alive(self) else text

    cls._simulated_end = None
    cls.start, cls.join, cls.is_alive, cls.__repr__ = start, join, is_alive, describe


def _hook_excepthook() -> None:
    """Code assigns to `threading.excepthook`, so it takes a property of the module to give each worker its own."""
    host = SimpleNamespace(excepthook=threading.excepthook)

    def holder() -> Any:
        return of(run) if (run := threads.current_run()) else host

    class Module(ModuleType):
        @property
        def excepthook(self) -> Any:
            return holder().excepthook

        @excepthook.setter
        def excepthook(self, hook: Callable[[threading.ExceptHookArgs], object] | None) -> None:
            holder().excepthook = hook

    threading.excepthook = lambda news: (holder().excepthook or host.excepthook)(news)  # what `Thread` itself calls
    threading.__class__ = Module


def _hook_thread_pool() -> None:
    """`multiprocessing`'s pool of threads wakes its manager through a real pipe. A queue does the same."""
    pool: Any = multiprocessing.pool
    pool.ThreadPool.__init__ = partialmethod(pool.Pool.__init__, context=SimpleNamespace(SimpleQueue=queue.SimpleQueue))
    pool.ThreadPool._get_sentinels = lambda self: []
    pool.Pool._wait_for_updates = staticmethod(lambda sentinels, notifier: notifier.get())


def install() -> None:
    """Call once `queue.SimpleQueue` and `threading.local` are the pure-Python ones."""
    _hook_thread_class()
    _hook_excepthook()
    _hook_thread_pool()
    # A `local` needs no lock here. With one, a property of it that waits would hold up all other threads.
    _threading_local.RLock = nullcontext  # type: ignore[attr-defined, assignment]
