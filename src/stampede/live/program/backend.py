"""Plays a run against a program: a request is an HTTP call, and a fault of a worker is a signal to its processes.

Neither a query nor a command says which request it is for. The trace names a query's request only if no other is
possible, and a command's never. A fault that needs the request behind an event takes the oldest that is possible.
"""

import asyncio
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from ...errors import ScenarioError, ServiceError
from ...run.worker import Call
from ...scenario import Scenario
from ...scenario.faults import QueryStarts
from ...scenario.shoppers import Arrival
from ...scenario.timings import TTL
from ...service.program import Program
from ...trace import Incident, Query, Request
from ...trace.problems import Example, Kind
from ..backend import POLL_INTERVAL, LiveBackend
from ..postgres.database import Reply
from ..processes.scope import HOST, ProcessScope, free_port
from ..redis.cache import Dial
from ..redis.conversation import Replied
from ..redis.proxy import Access
from ..result import LiveTrace
from . import warm_up
from .db import DbServer, Leave
from .instance import Instance, Trouble

STALL = 0.05  # seconds for which the runner may stand still while requests are under way
LATE = 0.1  # seconds by which a request may go out late, even in a burst
_ADVICE = "Lower the load, or give the run a quieter machine."
_UNUSED = {
    "DB_URL": "never called DB_URL. It must get products from GET $DB_URL/product/{id}.",
    "REDIS_URL": "never used REDIS_URL and its password, so it has no cache, or is talking to another Redis.",
}


def misses_its_query(incident: Incident, queries: Iterable[Query], query_time: float) -> bool:
    """Whether a fault was aimed at the middle of a query, and came when that was over."""
    at, starts = incident.fault.at, (query.started for query in queries if query.started is not None)
    is_aimed = isinstance(at, QueryStarts) and at.delay < query_time
    return is_aimed and not any(start <= incident.start <= start + query_time for start in starts)


class ProgramBackend(LiveBackend):
    def __init__(self, program: Program, scenario: Scenario, *servers: Any) -> None:
        super().__init__(program.name, scenario, *servers)
        self._require_playable()
        self._program, self._warm_up = program, warm_up.WarmUp(scenario)
        self._instances: list[Instance] = []  # by the number of the process
        self._current: dict[int, Instance] = {}  # each worker's, unless it is dead
        self._starts: dict[int, asyncio.Task[None]] = {}  # each worker's latest Restart
        self._db_servers: list[DbServer] = []
        self._calls: dict[Call, asyncio.Task[None]] = {}
        self._requests: list[dict[int, Request]] = [{} for _ in range(scenario.workers)]  # under way on each worker
        self._unattributed: list[Query] = []  # those that more than one request may have caused
        self._tickets = count()
        self._used: set[str] = set()  # of DB_URL and REDIS_URL
        self._looked = 0.0  # when the runner was last seen to be running, plus the time that faults took since

    def _require_playable(self) -> None:
        if sys.platform == "win32":
            raise ScenarioError("A program cannot be played on Windows, which has no process groups. Use WSL.")
        if len(self._redis.cache.urls()) > 1:
            raise ScenarioError("A program is given one Redis, so it cannot be played on Sentinel or Cluster.")
        for name in ("threads", "redis_timeout"):
            if getattr(self._scenario, name):
                raise ScenarioError(f"The course cannot set a program's {name}. Set that in the program itself.")

    async def _play(
        self, scope: ProcessScope, dial: Dial, access: Access, arrivals: Iterator[tuple[Arrival, bool]]
    ) -> None:
        run, self._scope, self._access = self._run, scope, access
        await self._database.open()
        instances = [await self._launch(worker) for worker in run.living]
        for instance in instances:
            if not await instance.listening():
                raise instance.unusable(f"exited with code {await instance.exit_code()} before it listened.")
        self._tasks.create_task(self._watch_for_exits())
        await asyncio.wait([self._tasks.create_task(self._warm_up.warm(instance)) for instance in instances])
        self._warm_up.remove_keys(self._redis.cache.urls())
        await self._set_capacities()
        await self._require_alive()
        run.scheduler.launch()
        with self._clock.restart() as startup:
            run.open(startup, arrivals)
        while not run.over:
            await self._watch_for_a_stall()
        await self._require_alive()
        if run.requests and (unused := [what for variable, what in _UNUSED.items() if variable not in self._used]):
            raise instances[0].unusable(" It also ".join(unused))

    async def _launch(self, worker: int) -> Instance:
        await (db := DbServer(partial(self._ask, worker))).open()
        self._db_servers.append(db)
        process, taken = len(self._instances), {instance.port for instance in self._instances}
        self._proxy.assign(process, worker)
        variables = {
            "REDIS_URL": f"redis://:{self._access.password(process)}@{HOST}:{self._access.port}",
            "DB_URL": db.url,
            "CACHE_TTL": f"{self._program.ttl or TTL:.10g}",
        }
        port = next(port for port in iter(free_port, None) if port not in taken)  # a slow starter has yet to bind its
        self._current[worker] = instance = Instance(self._program, self._scope, port, variables)
        self._instances.append(instance)
        return instance

    async def _restart(self, worker: int) -> None:
        """It is not warmed up, since a real restart is not."""
        instance = await self._launch(worker)
        if await instance.listening():
            self._run.started(worker, None)
        else:
            self._run.started(worker, Example(instance.tell("exited before it listened.")))

    async def _watch_for_exits(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            await self._require_alive()

    async def _require_alive(self) -> None:
        for worker, instance in list(self._current.items()):
            if (code := await instance.exit_code()) is not None and not instance.killed and worker in self._run.living:
                what = f"exited by itself with code {code}, as worker {worker}."
                raise ServiceError(instance.tell(what)) if self._run.is_open else instance.unusable(what)

    async def _watch_for_a_stall(self) -> None:
        """Every query and command passes through the runner, so they all stand still when it does."""
        run = self._run
        self._looked, was_busy = run.now, run.unanswered
        await asyncio.sleep(POLL_INTERVAL)
        if (stall := run.now - self._looked - POLL_INTERVAL) > STALL and (was_busy or run.unanswered):
            run.problem("runner", Example(f"The runner stood still for {stall * 1000:.0f} ms. {_ADVICE}"))

    @contextmanager
    def _no_stall(self) -> Iterator[None]:
        """To stop or start a server takes a while, which is no stall. One that came before it still counts."""
        began = self._run.now
        yield
        self._looked += self._run.now - began

    def _close(self) -> None:
        for instance in self._instances:
            instance.process.stop()
            instance.client.close()
        for db in self._db_servers:
            db.close()

    # What the program asks for.

    def _possible(self, worker: int, product: int | None = None) -> list[int]:
        """The requests that the worker has, or has for a product. The oldest is first."""
        return [number for number, request in self._requests[worker].items() if product in (None, request.product)]

    def _ask(self, worker: int, product: int | None, reply: Reply) -> Leave:
        self._used.add("DB_URL")
        if product is not None and self._warm_up.owns(product):
            row = self._warm_up.row(product)
            return asyncio.get_running_loop().call_later(warm_up.QUERY_TIME, reply, row, None).cancel
        if self._run.over or worker not in self._current:
            return lambda: None
        possible = [] if product is None else self._possible(worker, product)
        query, ticket = Query(product, worker, min(possible, default=None), self._run.now), next(self._tickets)
        if len(possible) > 1:
            self._unattributed.append(query)
        self._database.ask(ticket, query, reply, self._tasks)
        return partial(self._database.leave, worker, ticket)

    def _sent(self, process: int, name: str, key: Any, request: int | None) -> Replied | None:
        self._used.add("REDIS_URL")
        if not self._run.is_open:
            return None
        command = self._record(process, name, key, None)
        return partial(self._ran, command, next(iter(self._requests[command.worker]), None))

    # The core's orders.

    def send(self, request: Request) -> None:
        self._requests[request.worker][request.number] = request
        self._calls[request.number] = self._tasks.create_task(self._get(self._current[request.worker], request))

    def queued(self, request: Request) -> None:
        super().queued(request)
        if (late := self._run.now - request.arrived) > LATE and not self._run.pauses[request.worker]:
            self._run.problem("runner", Example(f"A request went out {late * 1000:.0f} ms late. {_ADVICE}"))

    async def _get(self, instance: Instance, request: Request) -> None:
        answer = await instance.get(request.product, partial(self.queued, request))
        self._forget(request.worker, request.number)
        if isinstance(answer, Trouble):
            self._run.raised(request.number, answer.text, None if answer.is_refusal else Example(f"\n  {answer.text}"))
        else:
            self._run.answered(request.number, answer)

    def notify(self, worker: int, call: Call, product: int) -> None:
        self._calls[call] = self._tasks.create_task(self._on_change(self._current[worker], call, product))

    async def _on_change(self, instance: Instance, call: Call, product: int) -> None:
        trouble = await instance.on_change(product)
        self._run.changed(call, Example(f"\n  {trouble.text}") if trouble else None)

    def _forget(self, worker: int, call: Call) -> asyncio.Task[None] | None:
        if isinstance(call, int):
            self._requests[worker].pop(call, None)
        return self._calls.pop(call, None)

    def cancel(self, worker: int, call: Call, problem: Kind | None) -> None:
        if task := self._forget(worker, call):
            task.cancel()

    def kill(self, worker: int) -> None:
        """It stands still at once. Finding all that it has started takes longer, and is left to a thread."""
        self._database.forget(worker)
        if start := self._starts.pop(worker, None):
            start.cancel()
        for number in list(self._requests[worker]):
            self.cancel(worker, number, None)
        if instance := self._current.pop(worker, None):
            instance.killed = True
            instance.process.pause()
            self._tasks.create_task(asyncio.to_thread(instance.process.stop))

    def start(self, worker: int) -> None:
        self._starts[worker] = self._tasks.create_task(self._restart(worker))

    def pause(self, worker: int) -> None:
        if instance := self._current.get(worker):
            instance.process.pause()

    def resume(self, worker: int) -> None:
        if instance := self._current.get(worker):
            instance.process.resume()

    def begin(self, incident: Incident) -> None:
        with self._no_stall():
            super().begin(incident)

    def end(self, incident: Incident) -> None:
        with self._no_stall():
            super().end(incident)

    def _take_trace(self) -> LiveTrace:
        for query in self._unattributed:
            query.request = None
        for incident in self._run.scheduler.incidents:
            if misses_its_query(incident, self._run.queries, self._scenario.query_time):
                self._run.problem("runner", Example(f'The fault "{incident.label}" came after its query. {_ADVICE}'))
        return super()._take_trace()
