"""Puts a service behind HTTP on real servers, for as long as a `with` block lasts."""

import asyncio
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from ..errors import ScenarioError
from ..scenario import Scenario
from ..service import network
from ..service.interface import Service
from ..service.packing import pack
from .http.app import SiteJob, ready
from .postgres.schema import Schema
from .postgres.server import require_pool
from .processes.launcher import WorkerProcesses
from .processes.scope import HOST, ServerError
from .redis.directory import Directory
from .redis.proxy import Access, Proxy
from .servers import Servers


@dataclass(frozen=True)
class Site:
    url: str
    _processes: WorkerProcesses
    _schema: Schema
    _redis: Directory
    _errors: list[Exception]  # why the proxy has halted the site

    @property
    def db_queries(self) -> int:
        with self._schema.connect() as connection:
            return self._schema.count(connection)

    def require_alive(self) -> None:
        """Raises if the service's code has brought a worker to a halt."""
        if self._errors:
            raise self._errors[0]
        self._processes.require_alive()

    def watch(self, tell: Callable[[str], None]) -> None:
        """Pass on what the workers print. It ends only with an exception."""
        told = 0  # of the addresses that the code has named
        with self._processes.processes[0].log.open(encoding="utf-8", errors="replace") as log:
            while True:
                if text := log.read():
                    tell(text)
                if named := self._redis.named[told:]:
                    tell(network.notice(named) + "\n")
                    told += len(named)
                self.require_alive()
                time.sleep(0.1)


@contextmanager
def serving(
    cls: type | Service, scenario: Scenario | None = None, servers: Servers | None = None, port: int = 0
) -> Iterator[Site]:
    """`scenario` gives the workers, pool, products and times. Its traffic and faults are not played."""
    service, scenario = pack(cls), scenario or Scenario([])
    require_pool(scenario.pool)
    for name in ("query_p99", "db_cores", "redis_rate", "maxmemory"):
        if getattr(scenario, name):
            raise ScenarioError(f"A served shop has no {name}. Leave it out, or play the scenario with `simulate`.")
    if scenario.pool < scenario.workers:
        raise ScenarioError(f"Each worker needs a connection of its own. Raise `pool` to {scenario.workers}.")
    _claim(port)
    with ExitStack() as stack:
        running = stack.enter_context((servers or Servers()).running())
        scope, dial, schema = stack.enter_context(running.prepared(scenario.ids))
        errors: list[Exception] = []
        redis = Directory(running.cache, scope)
        access = stack.enter_context(_on_a_thread(Proxy(redis, lambda *command: None, errors.append)))
        port = _claim(port)
        job = SiteJob(service, scenario, dial, access, schema, port)
        processes = WorkerProcesses(scope, f"{__package__}.http.app", job, 1)
        stack.callback(processes.processes[0].stop)  # it must not dial a port that is no longer the proxy's
        site = Site(f"http://{HOST}:{port}", processes, schema, redis, errors)

        def is_open() -> bool:
            site.require_alive()
            return ready(processes.folder) >= scenario.workers and _listens(port)

        processes.processes[0].wait_until(is_open)
        yield site
        site.require_alive()


@contextmanager
def _on_a_thread(proxy: Proxy) -> Iterator[Access]:
    over: Future[None] = Future()

    async def serve() -> None:
        with closing(proxy):
            await asyncio.wrap_future(over)

    runner = asyncio.Runner()
    with ThreadPoolExecutor(1, "Redis proxy") as thread:
        try:
            access = thread.submit(runner.run, proxy.open()).result()
            thread.submit(runner.run, serve())
            yield access
        finally:
            over.set_result(None)
            thread.submit(runner.close)


def _claim(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise ServerError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None


def _listens(port: int) -> bool:
    with socket.socket() as caller:
        return caller.connect_ex((HOST, port)) == 0
