"""Threads on virtual time. Each is a greenlet, which hands whatever it waits for to a task of the event loop.

So a thread gives way only where it waits or where `preemption` interrupts it, and a run repeats exactly. Events,
conditions, semaphores, queues and executors are the standard library's own, on top of `Lock`.
"""

import _thread
import asyncio
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from types import FrameType
from typing import Any

from greenlet import getcurrent, greenlet

from ..service import slips, tracebacks
from .loop import Halt
from .monitor import RunMonitor

run: RunMonitor | None = None  # the one that is being played

_real_ident, _real_lock = _thread.get_ident, _thread.allocate_lock
_MAIN = _real_ident()


def current_run() -> RunMonitor | None:
    """None on a real thread of the host, such as its heartbeat."""
    return run if _real_ident() == _MAIN else None


class _Stack(greenlet):
    thread: threading.Thread | None = None  # None for the main thread of a worker that is starting

    def frame(self) -> FrameType | None:
        return sys._getframe(1) if self is getcurrent() else self.gr_frame


def running() -> threading.Thread | None:
    """None on a worker's main thread."""
    return getattr(getcurrent(), "thread", None)


def may_wait() -> bool:
    return type(getcurrent()) is _Stack


def wait(waiting: Callable[..., Awaitable[Any]], *args: Any, slip: str = slips.WAITS) -> Any:
    """Block this thread on `await waiting(*args)`. On the event loop itself, that is the `slip`."""
    stack = getcurrent()
    if type(stack) is not _Stack:
        if run:
            run.refuse(slip, slip=True)
        raise Halt
    return stack.parent.switch(waiting, args)  # type: ignore[union-attr]


async def _drive(stack: _Stack) -> Any:
    """Runs the greenlet to its end, in this task's context."""
    loop = asyncio.get_running_loop()
    its_loop = None if stack.thread else loop
    stack.parent, stack.gr_context = getcurrent(), getcurrent().gr_context
    resume: Any = stack.switch
    given: tuple[Any, ...] = ()
    with tracebacks.ContinuedIn(stack.frame):
        while True:
            asyncio._set_running_loop(its_loop)
            try:
                result = resume(*given)
            finally:
                asyncio._set_running_loop(loop)
            if stack.dead:
                return result
            try:
                resume, given = stack.switch, (await result[0](*result[1]),)
            except BaseException as error:
                resume, given = stack.throw, (error,)


async def block(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function on a worker's main thread, where it may wait."""
    return await _drive(_Stack(partial(function, *args)))


def spawn(thread: Any, function: Callable[[], None]) -> Coroutine[Any, Any, None]:
    """The coroutine that calls a function on a new thread."""
    stack = _Stack(function)
    stack.thread, thread._simulated_frame = thread, stack.frame
    return _drive(stack)


def is_thread(task: object) -> bool:
    """Whether it is a task that runs a coroutine from `spawn`."""
    return isinstance(task, asyncio.Task) and getattr(task.get_coro(), "cr_code", None) is _drive.__code__


class Lock:
    """`threading.Lock`. Waiters get it in turn."""

    __slots__ = ("_locked", "_waiters", "__weakref__")

    def __new__(cls) -> Any:
        return super().__new__(cls) if current_run() else _real_lock()

    def __init__(self) -> None:
        self._locked = False
        self._waiters: deque[asyncio.Future[bool]] | None = None

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if timeout != -1 and (not blocking or timeout < 0):
            raise ValueError("timeout value must be positive, and is only for a blocking call")
        if timeout > threading.TIMEOUT_MAX:
            raise OverflowError("timeout value is too large")
        if not self._locked:
            self._locked = True
            return True
        return bool(blocking and timeout and wait(self._turn, timeout))

    __enter__ = acquire

    async def _turn(self, timeout: float) -> bool:
        loop = asyncio.get_running_loop()
        self._waiters = waiters = self._waiters or deque()
        waiters.append(turn := loop.create_future())
        timer = loop.call_later(timeout, self._give_up, turn) if timeout > 0 else None
        try:
            return bool(await turn)
        finally:
            if timer:
                timer.cancel()

    def _give_up(self, turn: asyncio.Future[bool]) -> None:
        if self._waiters and not turn.done():
            self._waiters.remove(turn)
            turn.set_result(False)

    def release(self) -> None:
        if not self._locked:
            raise RuntimeError("release unlocked lock")
        while self._waiters:
            if not (turn := self._waiters.popleft()).done():
                return turn.set_result(True)
        self._locked = False

    def __exit__(self, *error: object) -> None:
        self.release()

    def locked(self) -> bool:
        return self._locked
