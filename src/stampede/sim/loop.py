"""An event loop whose clock jumps to the next timer, and whose workers can be stopped in mid-step."""

import asyncio
import contextvars
import itertools
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import partial
from heapq import heappop, heappush
from random import Random
from typing import Any

from ..service import network
from .machines import Machine, Machines

MACHINE: ContextVar[Machine] = ContextVar("machine")  # every callback of a worker carries it in its context

EPOCH = 1_800_000_000.0  # a simulation launches 1,000 s after this, by `time.time()`
TICK = 1e-6  # the shortest wait; anything less could be lost in rounding and never move the clock
TOGETHER = 0.0005  # seconds
AUDIT_EVERY = 2048  # steps


class Halt(BaseException):
    """Unwinds the learner's code when the run is given up. The reason is kept elsewhere."""


# A callback, its arguments and its context. One with no context belongs to the simulator, and no pause holds it.
Job = Sequence[Any]


class Handle(list[Any]):
    """A job that can be cancelled. It is a list because a run makes millions, and no `__init__` then runs."""

    __slots__ = ("deadline",)
    deadline: float
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def cancel(self) -> None:
        self[:2] = None, ()

    def cancelled(self) -> bool:
        return self[0] is None

    def when(self) -> float:
        return self.deadline


def settle(future: asyncio.Future[Any], result: Any) -> None:
    if not future.done():
        future.set_result(result)


class Loop(asyncio.AbstractEventLoop):
    connect: Callable[[Any, Any], Awaitable[Any]]  # gives a protocol a transport to the Redis at an address

    def __init__(self, machines: Machines, audit: Callable[[], None], crashed: Callable[[BaseException], None]) -> None:
        """`audit` is called every so many steps, and `crashed` with what a plain callback raised."""
        self.now = 0.0  # on the scenario's clock
        self.steps = 0
        self.commands_run = 0  # a long pipeline is one step, and must not pass for a stall
        self.running = False
        self.shuffler: Random | None = None  # set for a scenario with `shuffle`
        self.has_threads = False
        self.last: object = None  # the learner's callback that ran last
        self.observer: Callable[[Context | None], None] | None = None  # called after each step, with its context
        self.tasks: dict[asyncio.Task[Any], Machine] = {}  # held, so that no parked task is collected
        self.failed: deque[asyncio.Task[Any]] = deque()
        self._machines, self._audit, self._crashed = machines, audit, crashed
        self._offset = 1000.0
        self._ready: deque[Job] = deque()
        self._timers: list[tuple[float, int, Job]] = []
        self._giving_way: list[Job] = []
        self._order = itertools.count()
        # `push((when, serial(), (callback, args, None)))` is `at` with no Python call. Each command needs two.
        self.push, self.serial = partial(heappush, self._timers), self._order.__next__

    def run_forever(self) -> None:
        """Run until `stop`, or until nothing is left to run."""
        ready, timers, machines = self._ready, self._timers, self._machines
        every = 1 if self.observer else AUDIT_EVERY
        self.running = True
        while True:  # Python 3.11 optimises a function that is called once only if its loop has no condition
            if not self.running:
                return
            if ready:
                callback, args, context = job = ready.popleft()
                if callback is None:
                    continue
            elif timers:
                if self.shuffler:
                    self._wake_together(self.shuffler)
                    continue
                when, _, job = heappop(timers)
                callback, args, context = job
                if callback is None:
                    continue
                self.now = when
            else:
                return
            self.steps = steps = self.steps + 1
            if context is None:
                if callback is not settle:
                    callback(*args)
                elif not args[0].done():  # the commonest of all, and so written out
                    args[0].set_result(args[1])
            elif (machine := context.get(MACHINE)) and machine.parked is not None:
                machine.parked.append(job)
            else:
                if machine is not machines.current and machine:
                    machines.switch(machine)
                self.last = callback
                try:
                    if len(args) == 1:  # a future wakes a task, and a call with a star takes three times as long
                        context.run(callback, args[0])
                    else:
                        context.run(callback, *args) if args else context.run(callback)
                except BaseException as error:
                    self._crashed(error)
            if not steps % every:
                if not steps % AUDIT_EVERY:
                    self._audit()
                if self.observer:
                    self.observer(context)

    def _wake_together(self, shuffler: Random) -> None:
        """A busy worker finds several replies and timers at once, and the replies come in no set order.

        asyncio runs timers by their deadlines and ready callbacks in turn. Right code may rely on both, so they stay.
        """
        timers, due = self._timers, []
        if self._giving_way and timers[0][0] > self.now:
            return self._ready.append(self._giving_way.pop(shuffler.randrange(len(self._giving_way))))
        # Threads meet only if the clock waits for all of a burst, whose arrivals are scheduled one after another.
        last = self.now if self.has_threads and timers[0][0] <= self.now else timers[0][0] + TOGETHER
        while timers and timers[0][0] <= last:
            when, _, job = heappop(timers)
            if job[0] is not None:
                self.now = max(self.now, when)
                due.append(job)
        events = [job for job in due if job[2] is None]
        shuffler.shuffle(events)
        self._ready.extend(events.pop() if job[2] is None else job for job in due)

    def after_the_others(self) -> asyncio.Future[None]:
        """In a shuffled run, it is done once all else that is due now has run. The clock stands still until then."""
        self._giving_way.append((settle, (turn := self.create_future(), None), None))
        return turn

    def stop(self) -> None:
        self.running = False

    def at(self, when: float, callback: Callable[..., Any], *args: Any) -> None:
        """Schedule one of the simulator's own callbacks."""
        heappush(self._timers, (when, next(self._order), (callback, args, None)))

    def timer(self, when: float, callback: Callable[..., Any], *args: Any) -> Handle:
        """The same, for one that may be cancelled."""
        handle = Handle((callback, args, None))
        heappush(self._timers, (when, next(self._order), handle))
        return handle

    def pause(self, machine: Machine) -> None:
        """Hold back the machine's callbacks."""
        machine.parked = machine.parked or []

    def resume(self, machine: Machine) -> None:
        self._ready.extend(machine.parked or ())
        machine.parked = None

    def restart_clock(self) -> float:
        """Make this moment the scenario's time 0, unseen by the learner's clocks. Returns the shift."""
        shift, self.now = self.now, 0.0
        self._offset += shift
        self._timers[:] = sorted((when - shift, order, handle) for when, order, handle in self._timers)
        return shift

    def jobs(self) -> Iterator[Job]:
        """All that is scheduled."""
        jobs = itertools.chain(self._ready, self._giving_way, (timer[2] for timer in self._timers))
        return (job for job in jobs if job[0] is not None)

    def run_ready(self) -> None:
        """For the teardown: run what is ready and what that wakes, a few rounds deep, and no timer."""
        for _ in range(20):
            for _ in range(len(self._ready)):
                callback, args, context = self._ready.popleft()
                self.steps += 1
                if callback and context is not None:
                    self._machines.switch(context.get(MACHINE, self._machines.current))
                    with suppress(BaseException):
                        context.run(callback, *args)
        self._timers.clear()

    def elapsed(self) -> float:
        """A clock that `restart_clock` leaves alone."""
        return self.now + self._offset

    def wall_time(self) -> float:
        """`time.time()`, which is the same on all machines."""
        return EPOCH + (self.now + self._offset)

    # What asyncio itself asks of a loop.

    def time(self) -> float:
        return self.now + self._offset + self._machines.current.uptime

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        if context is not None and type(getattr(callback, "__self__", None)) is asyncio.Task:
            return self._ready.append((callback, args, context))  # a task's own step, which nobody cancels
        handle = Handle((callback, args, contextvars.copy_context() if context is None else context))
        self._ready.append(handle)
        return handle

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        handle = Handle((callback, args, contextvars.copy_context() if context is None else context))
        handle.deadline = self.time() + delay
        heappush(self._timers, (self.now + (delay if delay > TICK else TICK), next(self._order), handle))
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        return self.call_later(when - self.time(), callback, *args, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:  # type: ignore[override]
        if (context := options.get("context")) is not None and MACHINE not in context:
            context.run(MACHINE.set, self._machines.current)
        task = asyncio.Task(coro, loop=self, **{key: value for key, value in options.items() if value is not None})
        self.tasks[task] = context[MACHINE] if context else self._machines.current
        task.add_done_callback(self._reap, context=Context())
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        """Keep a task that raised for as long as nobody has looked at its exception."""
        del self.tasks[task]
        while self.failed and not self.failed[-1]._log_traceback:
            self.failed.pop()
        if task._log_traceback:
            self.failed.append(task)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Finalizers call this whenever the collector runs. `failed` has the same news at a fixed time."""

    get_debug = bool  # False, with no Python call, for every future and task that is made

    def is_running(self) -> bool:
        return self.running

    def is_closed(self) -> bool:
        return False

    def run_in_executor(self, executor: Any, function: Any, *args: Any) -> Any:  # type: ignore[override]
        machine = self._machines.current
        if executor is None:
            executor = machine.executor = machine.executor or ThreadPoolExecutor(thread_name_prefix="asyncio")
        return asyncio.wrap_future(executor.submit(function, *args), loop=self)

    def set_default_executor(self, executor: Any) -> None:
        self._machines.current.executor = executor

    async def create_connection(self, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any) -> Any:
        return await self.create_unix_connection(protocol_factory, (host, port))

    async def create_unix_connection(self, protocol_factory: Any, path: Any = None, **options: Any) -> Any:
        if not network.opened_by_redis_client():
            await self.sock_connect()
        return await self.connect(protocol := protocol_factory(), path), protocol

    # Each of these sets off the hook that refuses any other way of doing the same.

    async def sock_connect(self, *args: Any, **options: Any) -> Any:
        sys.audit("socket.connect")

    async def subprocess_exec(self, *args: Any, **options: Any) -> Any:
        sys.audit("subprocess.Popen")

    create_datagram_endpoint = create_server = getaddrinfo = sock_connect
    subprocess_shell = subprocess_exec
