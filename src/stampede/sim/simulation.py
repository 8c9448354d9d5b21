"""The simulator's back end: it plays one scenario on virtual time, in the host process."""

import asyncio
import gc
import io
import random
import sys
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from ..errors import ServiceError
from ..run.core import Run
from ..run.jobs import activity
from ..run.startup import Platform, start_service
from ..run.worker import Call, Worker
from ..scenario import Scenario, faults
from ..scenario.shoppers import Arrival
from ..service import annotations, tracebacks
from ..service.db import Db, Row
from ..service.interface import START_LIMIT, Service
from ..trace import Incident, Mark, Request, Size, Trace, narration
from ..trace.problems import Example, Kind
from ..trace.records import Sum
from ..trace.table import Chunk
from . import memory, threads
from .database import Database
from .loop import MACHINE, Halt
from .machines import Machine
from .monitor import RunMonitor
from .preemption import Preemption
from .redis import blocking, client
from .redis.link import Link
from .redis.network import Network
from .spill import spill
from .waits import RealWaits

# Coroutines that swallow even GeneratorExit, as a retry loop with a bare `except:` does. Collected, they would run on.
_unkillable: list[Coroutine[Any, Any, Any]] = []


@contextmanager
def _virtual(monitor: RunMonitor, seed: bytes) -> Iterator[None]:
    """Within it, the hooks and asyncio belong to the monitor's run."""
    gc.collect(1)  # so that the collector's timing does not depend on earlier runs
    loop = monitor.loop
    random._inst.seed(seed)
    threads.run, activity.steps = monitor, lambda: loop.steps + loop.commands_run + len(sys.modules)
    activity.sample = RealWaits(monitor).sample
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        monitor.machines.close()
        asyncio._set_running_loop(None)
        threads.run, activity.steps, activity.sample = None, lambda: None, lambda: None


@dataclass(slots=True)
class Process:
    worker: Worker
    machine: Machine
    context: Context  # each of its tasks starts with a copy


def _read_ahead(arrivals: Iterator[tuple[Arrival, bool]]) -> Iterator[tuple[Arrival, bool]]:
    """Drawing them in batches is twice as fast as drawing one between other work."""
    return chain.from_iterable(iter(lambda: list(islice(arrivals, 256)), []))


class Simulation:
    def __init__(self, service: Service, scenario: Scenario, link: Callable[..., Link] = Link) -> None:
        """`link` makes each link between a worker and a Redis server."""
        self._service, self._scenario = service, scenario
        self.loader = service  # gives each worker its class
        self._monitor = monitor = RunMonitor(scenario, self._crashed)
        self._loop = loop = monitor.loop
        self.run = run = Run(scenario, loop, self)
        monitor.requests, monitor.tasks = lambda: run.arrived, self._tasks
        self.preemption = Preemption(scenario, monitor)
        monitor.thread_starts = self.preemption.thread_starts
        self._database = Database(run, loop)
        self.network = Network(run, monitor, link)
        monitor.link_to, loop.connect = self.network.link_to, self.network.connect
        self._send: Callable[[dict[str, Chunk]], None] | None = None
        monitor.tidy = self._tidy
        self._processes: list[Process] = []  # all that the run has had
        self._current = [self._new_process(number) for number in range(scenario.workers)]
        self._starting: dict[int, asyncio.Task[None]] = {}

    def stream(self, send: Callable[[dict[str, Chunk]], None]) -> None:
        """Have a long run's older records sent as it goes. The trace then has only the rest."""
        self._send = send

    def observe(self, after_step: Callable[[Context | None], None]) -> None:
        self._loop.observer = after_step

    def _tidy(self) -> None:
        self.network.remove_expired()
        if self._send:
            spill(self.run, self.network.dropped, self._send)

    def play(self) -> Trace:
        """The whole run, with its set-up moved to `trace.setup`. Raises if the run was halted."""
        monitor, run = self._monitor, self.run
        annotations.listener = lambda text: run.marks.append(Mark(run.now, monitor.machines.current.worker, text))
        sys.set_asyncgen_hooks(finalizer=self._close_generator)
        with _virtual(monitor, self._scenario.random("service").randbytes(16)), self.preemption:
            self._launch()
            if not monitor.error:
                run.open(self._loop.restart_clock(), _read_ahead(self._scenario.plan()))
                self._loop.run_forever()
                for task in [*self._loop.failed, *self._loop.tasks]:
                    if task._log_traceback and (error := task.exception()) is not None:
                        self._crashed(error)
            run.uses_default_server = self.network.is_used(faults.DEFAULT_SERVER)
            size, service = self.network.size(), self._service
            trace = (
                None
                if monitor.error
                else run.trace(
                    Trace,
                    service.name,
                    size,
                    _code=service,
                    _races=self.preemption.races,
                    redis_evictions=self.network.evictions,
                ).opened()
            )
            self._tear_down()
        if halt := monitor.error:
            races = self.preemption.races
            halt.steps, halt.switches, halt.races = self._loop.steps, [*races], narration.races(races, self._scenario)
            raise halt
        assert trace
        return trace

    def _launch(self) -> None:
        self.run.scheduler.launch()
        for worker, process in enumerate(self._current):
            self._starting[worker] = self._loop.create_task(self._first_start(worker), context=process.context.copy())
        limit = self._loop.timer(START_LIMIT, self._loop.stop)
        self._loop.run_forever()
        limit.cancel()
        for task in self._starting.values():
            cause = (
                f"start() has not returned after {START_LIMIT:.0f} s, and traffic waits for it. It is deadlocked, "
                "or it runs an endless job that belongs in `asyncio.create_task(...)` or on a thread."
            )
            self._monitor.halt_at(cause, tracebacks.waiting_at(task.get_coro()))

    def _new_process(self, worker: int) -> Process:
        machine, context = self._monitor.machines.add(worker), Context()
        context.run(MACHINE.set, machine)
        self._processes.append(Process(Worker(self.run, self._monitor.halt), machine, context))
        return self._processes[-1]

    async def _start(self, worker: int, failed: Callable[[ServiceError], None]) -> None:
        process, link, db = self._current[worker], self.network.link(worker), Db(partial(self._database.run, worker))
        clients = client.connect(link), partial(blocking.connect, link)
        platform = Platform(*clients, db, self._scenario.threads, threads.block, partial(self._accepts, worker))
        process.worker.service = await start_service(self.loader, platform, failed)

    def _accepts(self, worker: int, free: bool) -> None:
        if not self._monitor.closed:
            self.run.accepts(worker, free)

    async def _first_start(self, worker: int) -> None:
        await self._start(worker, self._monitor.halt)
        del self._starting[worker]
        if not self._starting:
            self._loop.stop()

    def _tasks(self, machine: Machine | None = None) -> list[asyncio.Task[Any]]:
        calls = (
            task for each in self._processes if machine in (None, each.machine) for task in each.worker.tasks.values()
        )
        return [*calls, *(task for task, owner in self._loop.tasks.items() if machine in (None, owner))]

    def _crashed(self, error: BaseException) -> None:
        if not (isinstance(error, Halt) or self._monitor.closed):
            self._current[0].worker.crashed(error)

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        if not self._monitor.closed:
            self._loop.create_task(generator.aclose())

    # The back end.

    def send(self, request: Request) -> None:
        process, number = self._current[request.worker], request.number
        call = process.worker.get(number, request.product)
        process.worker.tasks[number] = asyncio.Task(call, loop=self._loop, context=process.context.copy())

    def queued(self, request: Request) -> None:
        """On virtual time no request is sent late, so there is nothing to note."""

    def notify(self, worker: int, call: Call, product: int) -> None:
        job, context = self._current[worker].worker.on_change(call, product), self._current[worker].context.copy()
        self._current[worker].worker.tasks[call] = asyncio.Task(job, loop=self._loop, context=context)

    def cancel(self, worker: int, call: Call, problem: Kind | None) -> None:
        if problem == "timed out" and self._is_deadlocked():
            cause = (
                "Deadlock: a request waits for something that nothing is left to release. "
                "Look for a lock that is taken twice, or a future or event that is never set."
            )
            waiting = self._current[worker].worker.tasks[call].get_coro()
            self._monitor.halt_at(cause, tracebacks.waiting_at(waiting, tracebacks.is_learners_or_a_librarys))
        self._current[worker].worker.cancel(call, problem)

    def _is_deadlocked(self) -> bool:
        """After a fault, an endless wait is the fault's doing, and it shows as a timeout."""
        planned = (not self.run.phases_over) + self.run.scheduler.due
        return not self.run.scheduler.incidents and not any(islice(self._loop.jobs(), planned, None))

    def kill(self, worker: int) -> None:
        """A kill is a pause without end, so it runs no `finally`."""
        self.pause(worker)
        self._database.forget(worker)
        self.network.hang_up(worker)

    def start(self, worker: int) -> None:
        async def start() -> None:
            errors: list[ServiceError] = []
            await self._start(worker, errors.append)
            if not self._monitor.closed:
                self.run.started(worker, Example(str(errors[0])) if errors else None)

        self._current[worker] = self._new_process(worker)
        self._loop.create_task(start(), context=self._current[worker].context.copy())

    def pause(self, worker: int) -> None:
        self._loop.pause(self._current[worker].machine)

    def resume(self, worker: int) -> None:
        self._loop.resume(self._current[worker].machine)

    def write(self, product: int, row: Row | None) -> None:
        """The modelled database reads the catalogue itself."""

    def begin(self, incident: Incident) -> None:
        if isinstance(incident.fault, faults.Measure):
            self.run.sizes.append(self._measure())
        else:
            self.network.begin(incident.fault)

    def _measure(self) -> Size:
        in_redis, in_workers = self.network.contents(), Counter[str]()
        for process in map(self._current.__getitem__, self.run.living):
            in_workers.update(memory.measure(process.worker, process.machine, self._loop))
        references = in_workers.pop(memory.REFERENCES, 0)
        contents: dict[Sum, int] = {("redis", name): amount for name, amount in in_redis.items()}
        contents |= {("workers", name): amount for name, amount in in_workers.items()}
        return Size(self.run.now, references, in_redis["keys"], contents)

    def end(self, incident: Incident) -> None:
        self.network.end(incident.fault)

    def stop(self) -> None:
        self._loop.stop()

    def _tear_down(self) -> None:
        """Unwind every task here and now, or the collector would do so in the middle of a later run."""
        loop, monitor = self._loop, self._monitor
        monitor.closed = True
        for process in self._processes:
            loop.resume(process.machine)
        # A killed worker's `finally` must not seem to have run.
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            for _ in range(5):  # each `finally` that awaits needs another round
                for task in self._tasks():
                    task.cancel()
                loop.run_ready()
            for task in self._tasks():
                coroutine: Any = task.get_coro()
                if tracebacks.waiting_at(coroutine):
                    _unkillable.append(coroutine)
                else:
                    with suppress(BaseException):
                        coroutine.close()
            self._current.clear()
            self._processes.clear()
            loop.failed.clear()
            loop.last = None
            if monitor.error or monitor.machines.imported > 10 * self._scenario.workers:
                gc.collect()  # neither a coroutine that was never awaited nor the libraries' copies may linger
