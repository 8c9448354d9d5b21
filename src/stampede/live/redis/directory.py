"""A run's Redis servers: one for each address that the code names."""

from ...errors import Unplayable
from ...run.fault_targets import FaultTargets
from ...scenario.faults import DEFAULT_SERVER, hits_server, server_name
from ..processes.scope import ProcessScope
from .cache import GIVEN, Cache, address_of, total

MAX_SERVERS = 16


class Directory:
    def __init__(self, cache: Cache, scope: ProcessScope) -> None:
        """`cache` is prepared already. It is the default server, and supplies the others."""
        self.cache, self._scope = cache, scope
        self.named: list[str] = []  # the addresses that the code's own clients have connected to
        self.servers = FaultTargets[str, Cache](hits_server)
        self.servers.add(DEFAULT_SERVER, cache)
        urls = cache.urls()
        # Where the client that the service is given may connect.
        self._given = {} if cache.shared else {address_of(url): url for url in urls}
        self._limit: tuple[int, str] | None = None

    def is_given(self, address: str) -> bool:
        return address == GIVEN or address in self._given

    def find(self, address: str) -> tuple[str, str]:
        """The name and the URL of the server that stands for an address."""
        if address in self._given:
            return DEFAULT_SERVER, self._given[address]
        if len(self._given) > 1:
            raise Unplayable(
                "Sentinel and Cluster are played only with `async def get` and the `redis` that it is given. "
                "Play this code on one Redis."
            )
        name = DEFAULT_SERVER if address == GIVEN else server_name(address)
        if address != GIVEN and address not in self.named:
            self.named.append(address)
        return name, (self.servers.by_name.get(name) or self._add(name)).urls()[0]

    def _add(self, name: str) -> Cache:
        if (count := len(self.servers.by_name)) == MAX_SERVERS:
            raise Unplayable(
                f"A live run has at most {MAX_SERVERS} Redis servers, and {name} is one more. Simulate it."
            )
        server = self.cache.another(count, self._scope)
        if self._limit:
            server.limit(*self._limit)
        return self.servers.add(name, server)

    def limit(self, maxmemory: int, policy: str) -> None:
        self._limit = maxmemory, policy
        self.cache.limit(maxmemory, policy)

    def size(self) -> tuple[int, int]:
        """The user's own server may have several names, and counts once."""
        return total(server.size() for server in set(self.servers.by_name.values()))

    def evictions(self) -> int:
        return sum(server.evictions() for server in set(self.servers.by_name.values()))
