"""Plays one scenario on virtual time."""

import asyncio
import gc
import io
import math
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import Any

from .. import blame, faults, hooks, isolation
from ..catalogue import Catalogue
from ..db import Db
from ..director import Director, route
from ..errors import ScenarioError, ServiceError, Unwritten
from ..problems import Problems
from ..scenario import Scenario
from ..service import START_LIMIT
from ..trace import Command, Incident, Trace, shift
from ..watching import Progress
from . import libraries
from .changes import Changes
from .client import connect
from .database import Database
from .guard import supervise
from .link import Link
from .loop import Halt
from .referee import Referee
from .server import Server
from .workers import Workers


def run(service: isolation.Packed, scenario: Scenario, progress: Progress = lambda done: None) -> Trace:
    for fault in scenario.faults:
        if type(fault).__module__ != faults.__name__:
            raise ScenarioError(
                f"{type(fault).__name__} cannot be simulated: it needs real servers, "
                "as in live=Servers(Sentinel()). See docs/failover.md."
            )
    hooks.install()
    libraries.separate()
    simulation = Simulation(service, scenario)
    planned = max(1, sum(phase.requests for phase in scenario.phases))
    workers = simulation.workers
    supervise(
        simulation.play,
        simulation.referee,
        scenario.random("service").randbytes(16),
        lambda: progress((len(workers.requests) - workers.unanswered) / planned),
    )
    return simulation.trace.opened()


class Simulation:
    """Launches the workers, sends the traffic, and is the stage on which the director plays the faults."""

    trace: Trace

    def __init__(self, service: isolation.Packed, scenario: Scenario) -> None:
        self._service, self._scenario = service, scenario
        self.referee = Referee(scenario, self._crashed)
        self._loop = self.referee.loop
        self._problems = Problems()
        self._catalogue = Catalogue(scenario.ids)
        self._director = Director(scenario.faults, self)
        self._database = Database(scenario, self._catalogue, self._loop, self._director)
        self._server = Server(self._loop, self.referee.halt)
        self._commands: list[Command] = []
        self._links = [
            Link(worker, scenario, self._server, self._director, self._commands) for worker in range(scenario.workers)
        ]
        self.workers = Workers(scenario, self._catalogue, self.referee, self._problems, self._stuck)
        self.workers.idle = self._stop_if_done
        self._starting: dict[int, asyncio.Task[None]] = {}
        self._launched = 0.0
        self._arrivals = scenario.arrivals()
        self._phases_over = False
        self._changes = Changes(scenario.timeout, self.workers, self.referee, self._director, self._problems)

    def play(self) -> None:
        """Runs on the simulation's thread, whose settings end with it."""
        hooks.here.world = self.referee
        asyncio._set_running_loop(self._loop)
        sys.set_coroutine_origin_tracking_depth(4)
        sys.set_asyncgen_hooks(finalizer=self._close_generator)
        try:
            self._launch()
            if not self.referee.verdict:
                self._open()
                self._loop.run_forever()
                self.trace = self._take_trace()
        finally:
            self._tear_down()
            asyncio._set_running_loop(None)

    def _launch(self) -> None:
        self._director.launch()
        for worker in range(self._scenario.workers):
            self._starting[worker] = self.workers.spawn(worker, self._start(worker))
        limit = self._loop.timer(START_LIMIT, self._loop.stop)
        self._loop.run_forever()
        limit.cancel()
        for task in self._starting.values():
            cause = (
                f"start() has not returned after {START_LIMIT:.0f} s, and traffic waits for it. It is deadlocked, "
                "or it runs an endless job that belongs in `asyncio.create_task(...)`."
            )
            self.referee.halt(cause, blame.waiting_at(task.get_coro()))

    async def _start(self, worker: int) -> None:
        try:
            cls = self._service.unpack()
            service = cls(connect(self._links[worker]), Db(partial(self._database.run, worker)))
            self.workers.services[worker] = service
            if hasattr(service, "start"):
                await service.start()
        except BaseException as error:
            self.referee.look_for_missing_await(error)
            kind = Unwritten if isinstance(error, NotImplementedError) else ServiceError
            self.referee.stop(kind(f"{self._service.name} could not start:{blame.describe(error)}"))
        del self._starting[worker]
        if not self._starting:
            self._loop.stop()

    def _open(self) -> None:
        self._launched = -self._loop.restart_clock()
        shift(
            [*self._database.queries, *self._commands, *self.referee.marks, *self._director.incidents], self._launched
        )
        self._director.open(self._scenario.opening)
        self._plan_arrival()

    def _plan_arrival(self) -> None:
        if arrival := next(self._arrivals, None):
            self._loop.at(arrival[0], self._arrive, arrival[1], arrival[2])
        else:
            self._loop.at(max(self._scenario.seconds, self.now), self._end_phases)

    def _arrive(self, product: int, worker: int) -> None:
        self.workers.ask(product, worker)
        self._plan_arrival()

    def _end_phases(self) -> None:
        self._phases_over = True
        self._stop_if_done()

    def _done(self) -> bool:
        return self._phases_over and not (self.workers.unanswered or self._director.due or self._changes.open)

    def _stop_if_done(self) -> None:
        if self._done():  # but first what is ready, such as the `finally` of a request that was just cancelled
            self._loop.at(self.now, lambda: self._loop.stop() if self._done() else None)

    def _stuck(self) -> bool:
        """After a fault, an endless wait is the fault's doing, and it shows as a timeout."""
        planned = (not self._phases_over) + self._director.due
        return not self._director.incidents and not self._loop.has_more_than(planned)

    def _crashed(self, error: BaseException) -> None:
        if not isinstance(error, Halt):
            self.referee.look_for_missing_await(error)
            self._problems.note("background", lambda: blame.describe(error))

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        if not self.referee.closed:
            self._loop.create_task(generator.aclose())

    # The director's stage.

    @property
    def now(self) -> float:
        return self._loop.now

    def later(self, delay: float, action: Callable[[], None]) -> None:
        def act() -> None:
            action()
            self._stop_if_done()

        self._loop.at(self.now + delay, act)

    def begin(self, incident: Incident) -> None:
        worker = incident.worker or 0
        match fault := incident.fault:
            case faults.Flush():
                self._loop.at(self.now, self._server.execute, [b"FLUSHALL"])
            case faults.Kill():
                self.workers.kill(worker)
                self._database.forget(worker)
                self._links[worker].hang_up()
            case faults.Pause():
                self._loop.pause(worker)
            case faults.Cancel():
                self.workers.cancel(incident.request)
            case faults.Ask():
                self.workers.ask(fault.product, worker)
            case faults.Change():
                self._catalogue.change(fault.product, self.now, fault.delete)
                incident.worker = route(worker, self.workers.living)
                if fault.notify:
                    self._changes.notify(incident, fault.product)
            case _:
                for link in self._links_of(incident):
                    link.begin(fault)

    def end(self, incident: Incident) -> None:
        match incident.fault:
            case faults.Pause():
                held = (
                    isinstance(other.fault, faults.Pause) and other.worker == incident.worker and other.end == math.inf
                    for other in self._director.incidents
                )
                if incident.worker in self.workers.living and not any(held):
                    self._loop.resume(incident.worker)
            case _:
                for link in self._links_of(incident):
                    link.end(incident.fault)

    def _links_of(self, incident: Incident) -> list[Link]:
        return self._links if incident.worker is None else [self._links[incident.worker]]

    # The end.

    def _take_trace(self) -> Trace:
        for task in [*self._loop.failed, *self._loop.tasks]:
            if task._log_traceback and (error := task.exception()):
                self._crashed(error)
        queries = self._database.queries
        for query in queries:
            if query.ended == math.inf:
                query.ended = self.now
        keys, size = self._server.size()
        return Trace(
            service=self._service.name,
            scenario=self._scenario,
            start=self._launched,
            end=self.now,
            requests=list(self.workers.requests),
            queries=[query for query in queries if query.product is not None],
            listings=[query for query in queries if query.product is None],
            commands=list(self._commands),
            incidents=list(self._director.incidents),
            problems=self._problems.report(self.workers.requests),
            marks=list(self.referee.marks),
            redis_keys=keys,
            redis_bytes=size,
        )

    def _tear_down(self) -> None:
        """Unwind every task here and now, or the collector would do so in the middle of a later run."""
        loop, referee = self._loop, self.referee
        referee.closed = True
        self.workers.idle = lambda: None
        self._phases_over = False
        for worker in range(self._scenario.workers):
            loop.resume(worker)
        with redirect_stdout(io.StringIO()):  # a killed worker's `finally` must not seem to have run
            for _ in range(5):  # each `finally` that awaits needs another round
                for task in [*referee.serving.values(), *loop.tasks]:
                    task.cancel()
                loop.run_ready()
            for task in [*referee.serving.values(), *loop.tasks]:
                with suppress(BaseException):
                    task.get_coro().close()
            self.workers.services.clear()
            loop.failed.clear()
            loop.last = None
            if referee.verdict:
                gc.collect()  # coroutines that were never awaited must not be blamed on the next run
