"""A Redis Cluster of three shards, each a primary and its replica."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from redis.asyncio.cluster import ClusterNode, RedisCluster
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS
from redis.crc import key_slot

from ...service.client import pool_options
from ..processes.scope import HOST, ProcessScope, free_port
from .cache import Dial
from .nodes import Node
from .replicated import Replicated, is_primary

BUS = 10_000  # nodes talk to each other on a port that is this much higher


async def dial(ports: Sequence[int], password: str, timeout: float | None) -> RedisCluster:
    nodes = [ClusterNode(HOST, port) for port in ports]
    return await RedisCluster(startup_nodes=nodes, password=password, **pool_options(timeout))


class Cluster(Replicated):
    """The service's `redis` is a `redis.asyncio.RedisCluster`."""

    SHARDS = 3
    MILESTONES = {
        r"Marking node .+ as failing": "the other primaries agree that it is down",
        r"Cluster state changed: fail": "every shard stops serving",
        r"Starting a failover election": "its replica asks for their votes",
        r"Failover election won": "the replica becomes the primary",
        r"Cluster state changed: ok": "the shards serve again",
    }

    @classmethod
    def shard_of(cls, key: str) -> int:
        """The slots are dealt out in three equal ranges."""
        return key_slot(key.encode()) * cls.SHARDS // SLOTS

    def _build(self, scope: ProcessScope) -> None:
        settings = [*self._settings(), "cluster-enabled yes", f"cluster-node-timeout {self._detection_ms}"]
        for _ in range(2 * self.SHARDS):
            self.nodes.append(Node(scope, _free_pair(), self._password, settings))
            self.nodes[-1].wait()  # it has its ports before the next one's are chosen
        self._shards = list(zip(self.nodes[: self.SHARDS], self.nodes[self.SHARDS :], strict=True))
        for number, node in enumerate(self.nodes):
            _order(node, "SET-CONFIG-EPOCH", number + 1)
        for shard, (primary, _) in enumerate(self._shards):
            _order(primary, "ADDSLOTS", *(slot for slot in range(SLOTS) if slot * self.SHARDS // SLOTS == shard))
        for node in self.nodes:
            node.process.wait_until(partial(self._has_met_all, node))
        for primary, replica in self._shards:
            _order(replica, "REPLICATE", _order(primary, "MYID"))
        self._wait_for_copies()
        for node in self.nodes:
            node.process.wait_until(partial(self._knows_the_roles, node))

    def _has_met_all(self, node: Node) -> bool:
        """A node forgets a greeting that was not answered in time, so it is repeated."""
        known = _view(node)
        for other in self.nodes:
            if other is not node and other.port not in known:
                _order(node, "MEET", HOST, other.port)
        return len(known) == len(self.nodes) and not any("handshake" in flags for flags in known.values())

    def _knows_the_roles(self, node: Node) -> bool:
        return _serves(node) and sum("slave" in flags for flags in _view(node).values()) == self.SHARDS

    def size(self) -> tuple[int, int]:
        """A run may end in mid-failover, when no node would let its keys be read."""
        for node in self._holders() if self._harmed else ():
            node.client.config_set("cluster-allow-reads-when-down", "yes")
            node.client.readonly()
        return super().size()

    def _dial(self) -> Dial:
        return partial(dial, [node.port for node in self.nodes], self._password)

    def _settled(self) -> bool:
        return all(map(is_primary, self._holders())) and all(_serves(node) for node in self.nodes if node.alive)


def _order(node: Node, *words: object) -> Any:
    """The reply comes as Redis sent it."""
    return node.client.execute_command("CLUSTER", *words)  # type: ignore[no-untyped-call]


def _view(node: Node) -> dict[int, str]:
    """The port and the flags of each node that this one knows."""
    rows = [line.split() for line in _order(node, "NODES").decode().splitlines()]
    return {int(address.split("@")[0].rpartition(":")[2]): flags for _, address, flags, *_ in rows}


def _serves(node: Node) -> bool:
    return b"cluster_state:ok" in _order(node, "INFO")


def _free_pair() -> int:
    """A free port whose bus port is free too."""
    while True:
        with suppress(OSError), socket.create_server((HOST, port := free_port() - BUS)):
            return port
