"""A run's simulated Redis servers, one for each address that the code names, and each worker's links to them."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from ...run.core import Run
from ...scenario import faults
from ...service.network import Address, as_text
from ...trace import Incident
from ..monitor import RunMonitor
from .link import Link
from .server import Server
from .sockets import Transport

_LINK_FAULTS = faults.RedisRefuses | faults.RedisHangs | faults.SlowLink


class Network:
    def __init__(self, run: Run, monitor: RunMonitor, make_link: Callable[..., Link]) -> None:
        self.servers: dict[str, Server] = {}
        self.dropped: set[int] = set()  # the `id` of each command that never reached its server
        self.on_eviction: Callable[[str, int, bytes], None] = lambda server, database, key: None
        self._run, self._monitor, self._make_link = run, monitor, make_link
        self._links: dict[tuple[int, str], Link] = {}
        self._lasting: list[Incident] = []  # the faults that hold now, also for a server that is yet to be named
        for worker in range(run.scenario.workers):
            self.link(worker)

    def link(self, worker: int, name: str = faults.DEFAULT_SERVER) -> Link:
        if (link := self._links.get((worker, name))) is None:
            server = self.servers.get(name) or self._add_server(name)
            link = self._links[worker, name] = self._make_link(worker, server, self._run)
            for incident in self._lasting:
                if self._hits(incident, link):
                    link.begin(incident.fault)
        return link

    def _add_server(self, name: str) -> Server:
        loop, halt = self._monitor.loop, self._monitor.halt
        server = self.servers[name] = Server(name, loop, self._run.scenario, halt, self.dropped)
        if server.memory:
            server.memory.listeners.append(lambda database, key: self.on_eviction(name, database, key))
        for incident in self._lasting:
            if isinstance(incident.fault, faults.RedisErrors) and incident.fault.hits(name):
                server.begin_errors(incident.fault.error)
        return server

    def link_to(self, address: str) -> Link:
        """For a client that the running worker has built."""
        self._run.redirected.add(address)
        return self.link(self._monitor.machines.current.worker, faults.server_name(address))

    async def connect(self, protocol: Any, address: Address) -> Transport:
        return await Transport.open(self.link_to(as_text(address)), protocol)

    def hang_up(self, worker: int) -> None:
        for link in self._links.values():
            if link.worker == worker:
                link.hang_up()

    # Faults.

    @staticmethod
    def _hits(incident: Incident, link: Link) -> bool:
        fault = incident.fault
        its_worker = incident.worker in (None, link.worker)
        return its_worker and isinstance(fault, _LINK_FAULTS) and fault.hits(link.server.name)

    def _servers_of(self, fault: faults.OnServers) -> list[Server]:
        return [server for name, server in self.servers.items() if fault.hits(name)]

    def begin(self, incident: Incident) -> None:
        loop = self._monitor.loop
        match fault := incident.fault:
            case faults.Flush():
                for server in self._servers_of(fault):
                    loop.at(loop.now, server.flush)
                return
            case faults.RedisErrors():
                for server in self._servers_of(fault):
                    server.begin_errors(fault.error)
            case faults.RedisRefuses(worker=None):
                for server in self._servers_of(fault):
                    server.restart()
        self._lasting.append(incident)
        for link in self._links.values():
            if self._hits(incident, link):
                link.begin(fault)

    def end(self, incident: Incident) -> None:
        self._lasting = [other for other in self._lasting if other is not incident]
        if isinstance(fault := incident.fault, faults.RedisErrors):
            for server in self._servers_of(fault):
                server.errors.remove(fault.error)
        for link in self._links.values():
            if self._hits(incident, link):
                link.end(fault)

    # What the servers hold together.

    def remove_expired(self) -> None:
        for server in self.servers.values():
            server.remove_expired()

    def contents(self) -> Counter[str]:
        sums: Counter[str] = Counter()
        for server in self.servers.values():
            sums.update(server.contents())
        return sums

    def size(self) -> tuple[int, int]:
        """The number of keys, and the bytes in their names and values."""
        sizes = [size for server in self.servers.values() for size in server.key_sizes()]
        return len(sizes), sum(sizes)

    @property
    def evictions(self) -> int:
        return sum(server.memory.evictions for server in self.servers.values() if server.memory)
