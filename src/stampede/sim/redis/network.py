"""A run's simulated Redis servers, one for each address that the code names, and each worker's links to them."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from ...run.core import Run
from ...run.fault_targets import FaultTargets
from ...scenario import faults
from ...service.network import Address, as_text
from ..monitor import RunMonitor
from .link import Link
from .server import Server
from .sockets import Transport


def _hits_link(fault: faults.Fault, ends: tuple[int, str]) -> bool:
    worker, server = ends
    return isinstance(fault, faults.LinkFault) and fault.worker in (None, worker) and fault.hits(server)


class Network:
    def __init__(self, run: Run, monitor: RunMonitor, make_link: Callable[..., Link]) -> None:
        self._servers = FaultTargets[str, Server](faults.hits_server)
        self._links = FaultTargets[tuple[int, str], Link](_hits_link)
        self.servers = self._servers.by_name
        self.dropped: set[int] = set()  # the `id` of each command that never reached its server
        self.on_eviction: Callable[[str, int, bytes], None] = lambda server, database, key: None
        self._run, self._monitor, self._make_link = run, monitor, make_link
        for worker in range(run.scenario.workers):
            self.link(worker)

    def link(self, worker: int, name: str = faults.DEFAULT_SERVER) -> Link:
        if link := self._links.by_name.get((worker, name)):
            return link
        server = self.servers.get(name) or self._add_server(name)
        return self._links.add((worker, name), self._make_link(worker, server, self._run))

    def _add_server(self, name: str) -> Server:
        server = Server(name, self._monitor.loop, self._run.scenario, self._monitor.halt, self.dropped)
        if server.memory:
            server.memory.listeners.append(lambda database, key: self.on_eviction(name, database, key))
        return self._servers.add(name, server)

    def link_to(self, address: str) -> Link:
        """For a client that the running worker has built."""
        self._run.redirected.add(address)
        return self.link(self._monitor.machines.current.worker, faults.server_name(address))

    async def connect(self, protocol: Any, address: Address) -> Transport:
        return await Transport.open(self.link_to(as_text(address)), protocol)

    def hang_up(self, worker: int) -> None:
        for link in self._links.by_name.values():
            if link.worker == worker:
                link.hang_up()

    def is_used(self, server: str) -> bool:
        return any(link.is_used for link in self._links.by_name.values() if link.server.name == server)

    def begin(self, fault: faults.Fault) -> None:
        self._servers.begin(fault)
        self._links.begin(fault)

    def end(self, fault: faults.Fault) -> None:
        self._servers.end(fault)
        self._links.end(fault)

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
