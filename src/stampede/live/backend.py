"""What the live back ends share: the clock, the database, the way to Redis, and the trace. Each adds its workers."""

import asyncio
import gc
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import psycopg

from ..run.core import Backend, Run
from ..scenario import Scenario
from ..scenario.faults import CommandRuns
from ..scenario.shoppers import Arrival
from ..service.db import Row
from ..trace import Command, Incident, Request
from ..trace.problems import Example
from ..trace.replies import read_reply
from .postgres.database import Database
from .postgres.schema import Schema
from .processes.scope import ProcessScope
from .redis.cache import Dial
from .redis.conversation import Replied
from .redis.directory import Directory
from .redis.proxy import Access, Proxy, is_of_a_link
from .result import LiveTrace, sendings, shortfall
from .timers import TimerQueue

POLL_INTERVAL = 0.005  # seconds


class Over(Exception):
    """Ends the run's tasks."""


class LiveBackend(Backend, ABC):
    _tasks: asyncio.TaskGroup

    def __init__(
        self, name: str, scenario: Scenario, redis: Directory, schema: Schema, connection: psycopg.Connection[Any]
    ) -> None:
        self.interrupted = threading.Event()
        self._name, self._scenario, self._redis = name, scenario, redis
        self._schema, self._connection = schema, connection
        self._clock = TimerQueue()
        self._run = Run(scenario, self._clock, self)
        self._database = Database(schema, self._run)
        self._errors: list[Exception] = []  # why the proxy has halted the run
        self._proxy = Proxy(redis, self._sent, self._errors.append)
        self._began: dict[int, float] = {}  # when each request reached its worker, or joined the shared queue
        self._waits_for_commands = any(
            isinstance(getattr(fault, when, None), CommandRuns) for fault in scenario.faults for when in ("at", "until")
        )

    @abstractmethod
    async def _play(
        self, scope: ProcessScope, dial: Dial, access: Access, arrivals: Iterator[tuple[Arrival, bool]]
    ) -> None:
        """Launch the workers, open the run, and return when it is over."""

    @abstractmethod
    def _sent(self, process: int, name: str, key: Any, request: int | None) -> Replied | None:
        """The proxy has a command."""

    @abstractmethod
    def _close(self) -> None:
        """Let go of the workers, before the ports that they use are closed."""

    @property
    def progress(self) -> float:
        return self._run.now / (self._scenario.seconds + 0.1) if self._run.launched else 0.0

    def play(self, scope: ProcessScope, dial: Dial) -> LiveTrace:
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:  # psycopg's need, on Windows
            gc.freeze()  # a collection that went through all of a kernel's objects would hold up the traffic
            try:
                runner.run(self._main(scope, dial))
            except ExceptionGroup as group:
                if not isinstance(first := [*self._errors, *group.exceptions][0], Over):
                    raise first from None
            finally:
                gc.unfreeze()
        return self._take_trace()

    async def _main(self, scope: ProcessScope, dial: Dial) -> None:
        scenario = self._scenario
        arrivals = list(scenario.plan())  # drawn now, so that the drawing delays none
        access = await self._proxy.open(detour=self._waits_for_commands or any(map(is_of_a_link, scenario.faults)))
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self._tasks.create_task(self._watch_for_interrupt())
                self._tasks.create_task(self._clock.run())
                await self._play(scope, dial, access, iter(arrivals))
                raise Over
        finally:
            with closing(self._proxy):
                self._close()
            if hasattr(self._database, "pool"):
                await self._database.pool.close()

    async def _watch_for_interrupt(self) -> None:
        while not (self.interrupted.is_set() or self._errors):
            await asyncio.sleep(10 * POLL_INTERVAL)
        raise Over

    async def _set_capacities(self) -> None:
        """Call when the workers have been launched, and the machine is quiet."""
        await self._database.calibrate()
        if self._scenario.maxmemory:
            await asyncio.to_thread(self._redis.limit, int(self._scenario.maxmemory), self._scenario.maxmemory_policy)

    def _record(self, process: int, name: str, key: Any, request: int | None) -> Command:
        self._run.commands.append(command := Command(name, key, self._proxy.workers[process], request, self._run.now))
        return command

    def _ran(self, command: Command, request: int | None, reply: object) -> None:
        """The proxy passes the reply on after this, so a fault that waits for the command begins first."""
        command.ran, (command.found, command.rejected) = self._run.now, read_reply(reply)
        self._run.scheduler.observe(CommandRuns, command.worker, request)

    # The core's orders, but for those that go to a worker.

    def queued(self, request: Request) -> None:
        self._began[request.number] = self._run.now

    def write(self, product: int, row: Row | None) -> None:
        self._schema.write(self._connection, product, row)

    def begin(self, incident: Incident) -> None:
        self._proxy.begin(incident.fault)

    def end(self, incident: Incident) -> None:
        self._proxy.end(incident.fault)

    def stop(self) -> None:
        """`_play` sees that the run is over."""

    def _take_trace(self) -> LiveTrace:
        """The workers' reports came in no order, and some after the end."""
        run, end = self._run, self._run.ended
        run.queries.sort(key=lambda query: query.asked)
        for query in run.queries:
            query.ended = min(query.ended, end)
            if query.started is not None and query.started > end:
                query.started = end
        run.commands = sorted((command for command in run.commands if command.sent <= end), key=lambda c: c.sent)
        run.marks.sort(key=lambda mark: mark.time)
        behind = shortfall(self._scenario, sendings(run.requests, self._began, run.scheduler.incidents), run.queries)
        if behind:
            run.problem("runner", Example(str(behind)))
        count = self._schema.count(self._connection)
        size, evictions = self._redis.size(), self._redis.evictions()
        run.redirected.update(self._redis.named)
        return run.trace(
            LiveTrace,
            self._name,
            size,
            live=True,
            postgres_queries=count,
            shortfall=behind,
            redis_evictions=evictions,
        )
