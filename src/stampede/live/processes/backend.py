"""The live back end of a class: it starts the workers' processes, passes orders to them, and takes their reports.

The process for a `Restart` is launched beforehand, so that Python's start-up neither adds to `after` nor slows the
traffic. When `start()` fails repeatedly, further ones are launched during the run.
"""

import asyncio
import hmac
import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from ...errors import Stalled
from ...run import output
from ...run.worker import Call
from ...scenario import Scenario
from ...scenario.faults import DEFAULT_SERVER, RedisRefuses, Restart
from ...scenario.shoppers import Arrival
from ...service.interface import Service
from ...trace import Command, Mark, Query, Request
from ...trace.problems import Kind
from ..backend import POLL_INTERVAL, LiveBackend
from ..redis.cache import Dial
from ..redis.conversation import Replied
from ..redis.proxy import Access
from .channel import NUMBER, TOKEN, Channel, Job
from .launcher import WorkerProcesses
from .monitor import START_LIMIT
from .scope import HOST, STARTUP_LIMIT, Process, ProcessScope

MAX_SPARES = 16


class ClassBackend(LiveBackend):
    _processes: WorkerProcesses
    _listener: asyncio.Server

    def __init__(self, service: Service, scenario: Scenario, *servers: Any) -> None:
        super().__init__(service.name, scenario, *servers)
        self._service = service
        self._token = secrets.token_bytes(TOKEN)
        self._channels: dict[int, Channel] = {}  # by the number of the process
        self._current = list(range(scenario.workers))  # the number of each worker's latest process
        # Python takes long to start, and would take the traffic's CPU. So a Restart finds its process waiting.
        restarts = sum(isinstance(fault, Restart) for fault in scenario.faults)
        spares = restarts and min(MAX_SPARES, restarts + 1)  # one more for a start() that raises
        self._spares = list(range(scenario.workers, scenario.workers + spares))
        self._milestones: dict[str, set[int]] = defaultdict(set)  # the workers that have reached each
        self._killed: set[int] = set()  # processes
        self._in_flight: dict[tuple[int, int], Command] = {}
        self._sent_directly = False  # a command went to the default server, and not through the proxy

    async def _play(
        self, scope: ProcessScope, dial: Dial, access: Access, arrivals: Iterator[tuple[Arrival, bool]]
    ) -> None:
        scenario, run = self._scenario, self._run
        self._listener = await asyncio.start_server(self._admit, HOST, 0)
        port = self._listener.sockets[0].getsockname()[1]
        job = Job(self._service, dial, access, scenario.but(phases=[], faults=[], products=None), port, self._token)
        size = scenario.workers + len(self._spares)
        self._processes = WorkerProcesses(scope, f"{__package__}.worker", job, size)
        await self._database.open()
        for number in range(size):
            await self._connected(number, number % scenario.workers)
        await self._set_capacities()
        for worker in run.living:
            self._proxy.assign(worker, worker)
            self._tasks.create_task(self._listen(worker, worker))
        run.scheduler.launch()
        await self._wait_for_workers("started", START_LIMIT + 5, "start")
        with self._clock.restart() as startup:
            run.open(startup, arrivals)
        while not run.over:
            await asyncio.sleep(POLL_INTERVAL)
        await self._wait_for_workers("finished", 15, "finish")
        run.uses_default_server = self._may_have_used_default_server()

    def _may_have_used_default_server(self) -> bool:
        """A connection to it shows nothing, since each worker opens a pool. One that is refused leaves no record."""
        refuses = any(isinstance(fault, RedisRefuses) and fault.hits(DEFAULT_SERVER) for fault in self._scenario.faults)
        return refuses or self._sent_directly or DEFAULT_SERVER in self._proxy.commanded

    def _close(self) -> None:
        for number in range(len(self._processes.processes)) if hasattr(self, "_processes") else ():
            if number not in self._channels:  # it must not dial a port that is no longer ours
                self._processes.processes[number].kill()
        if hasattr(self, "_listener"):
            self._listener.close()
        for channel in self._channels.values():
            channel.close()

    async def _wait_for_workers(self, milestone: str, seconds: float, order: str) -> None:
        """Give `order` to every worker that is able to obey, and wait until each has reached `milestone`."""
        run = self._run
        able = {worker for worker in run.living if not (run.over and run.pauses[worker])}
        for worker in able:
            self._channel(worker).post(order)
        deadline = run.now + seconds
        while not able <= self._milestones[milestone]:
            if run.now > deadline:
                raise Stalled(f"kept a worker from answering for {seconds:g} s", "Look for a blocking call.")
            await asyncio.sleep(POLL_INTERVAL)

    async def _connected(self, number: int, worker: int) -> None:
        """Wait for a new process's channel, unless a fault kills it first. Only the launch has a time limit."""
        waited = 0.0
        while number not in self._channels and number not in self._killed:
            if self._processes.processes[number].exit_code is not None:
                raise self._processes.exit_error(number, worker)
            if waited > (limit := STARTUP_LIMIT + self._scenario.workers) and not self._run.launched:
                raise Stalled(f"kept a worker from answering for {limit:g} s", "Look for a blocking call.")
            waited += await asyncio.sleep(0.05, 0.05)

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            hello = await reader.readexactly(TOKEN + NUMBER)
            if hmac.compare_digest(hello[:TOKEN], self._token):
                self._channels[int.from_bytes(hello[TOKEN:])] = Channel(reader, writer)
                return
        writer.close()

    async def _listen(self, process: int, worker: int) -> None:
        async for message in self._channels[process].messages():
            self._receive(process, worker, message)
        if process not in self._killed:
            raise self._processes.exit_error(process, worker)

    async def _restart(self, process: int, worker: int) -> None:
        await self._connected(process, worker)
        if process not in self._killed:
            self._channels[process].post("restart")
            await self._listen(process, worker)

    def _receive(self, process: int, worker: int, message: tuple[Any, ...]) -> None:
        """What a killed process did before it died is recorded. What it asks for is ignored."""
        run, origin, post = self._run, self._clock.origin, self._channels[process].post
        alive = process not in self._killed
        match message:
            case "began", number, time:
                self._began.setdefault(number, time - origin)
            case "accepts", free if alive:
                run.accepts(worker, free)
            case "sent", ticket, name, key, request, time:
                command = self._in_flight[process, ticket] = Command(name, key, worker, request, time - origin)
                run.commands.append(command)
                self._sent_directly = True
            case "ran", ticket, found, rejected, time:
                command = self._in_flight.pop((process, ticket))
                command.ran, command.found, command.rejected = time - origin, found, rejected
            case ("echoed",):
                self._proxy.release(process)
            case "answered" | "raised" as report, *details, time:
                getattr(run, report)(*details, time - origin)
            case "changed" | "problem" as report, *details:
                getattr(run, report)(*details)
            case "query", ticket, product, request, time if alive and not run.over:
                query = Query(product, worker, request, time - origin)
                self._database.ask(ticket, query, partial(post, "settle", ticket), self._tasks)
            case "restarted", failure if alive and not run.over:
                if failure:  # the next attempt takes a spare, so make up for it
                    self._spares.append(self._processes.launch())
                run.started(worker, failure)
            case "left", ticket if alive:
                self._database.leave(worker, ticket)
            case "marked", text, time:
                run.marks.append(Mark(time - origin, worker, text))
            case "printed", kind, content:
                output.show(kind, content)
            case "reached", milestone:
                self._milestones[milestone].add(worker)

    def _sent(self, process: int, name: str, key: Any, request: int | None) -> Replied | None:
        """The proxy has a command. One from before the process has its channel only opens the service's `redis`."""
        if process not in self._channels:
            return None
        return partial(self._ran, self._record(process, name, key, request), request)

    def _channel(self, worker: int) -> Channel:
        return self._channels[self._current[worker]]

    def _process(self, worker: int) -> Process:
        return self._processes.processes[self._current[worker]]

    # The core's orders.

    def send(self, request: Request) -> None:
        self._channel(request.worker).post("get", request.number, request.product)

    def notify(self, worker: int, call: Call, product: int) -> None:
        self._channel(worker).post("on_change", call, product)

    def cancel(self, worker: int, call: Call, problem: Kind | None) -> None:
        self._channel(worker).post("cancel", call, problem)
        if self._waits_for_commands and not problem:  # the reply to that command must not overtake the order
            self._proxy.hold(self._current[worker])
            self._channel(worker).post("echo")

    def kill(self, worker: int) -> None:
        self._database.forget(worker)
        self._killed.add(self._current[worker])
        self._process(worker).kill()

    def start(self, worker: int) -> None:
        self._current[worker] = self._spares.pop(0) if self._spares else self._processes.launch()
        self._proxy.assign(self._current[worker], worker)
        self._tasks.create_task(self._restart(self._current[worker], worker))

    def pause(self, worker: int) -> None:
        self._process(worker).pause()

    def resume(self, worker: int) -> None:
        self._process(worker).resume()
