"""A primary, its replica, and three Sentinels that watch them."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import redis.asyncio

from ...service.client import pool_options
from ..processes.scope import HOST, ProcessScope, free_port
from .cache import Dial
from .nodes import Node
from .replicated import Replicated

NAME = "shop"  # under which the Sentinels know the primary


async def dial(ports: Sequence[int], password: str, timeout: float | None) -> Any:
    options: dict[str, Any] = pool_options(timeout) | {"password": password}
    sentinels: Any = redis.asyncio.Sentinel([(HOST, port) for port in ports], sentinel_kwargs=options, **options)
    client = sentinels.master_for(NAME)
    with suppress(redis.RedisError):
        await client.ping()  # a shop that is open has found its primary
    return client


class Sentinel(Replicated):
    """The service's `redis` is a `redis.asyncio.Redis` that asks a Sentinel for the primary whenever it connects."""

    SHARDS = 1
    MILESTONES = {
        r"\+sdown master": "a Sentinel suspects the primary",
        r"\+odown master": "two Sentinels agree that it is down",
        r"\+elected-leader": "one Sentinel is elected to act",
        r"(MASTER|PRIMARY) MODE enabled": "the replica becomes the primary",
        r"\+switch-master": "the Sentinels give out its address",
    }

    def _build(self, scope: ProcessScope) -> None:
        primary = Node(scope, free_port(), self._password, self._settings())
        primary.wait()
        replica = Node(scope, free_port(), self._password, [*self._settings(), f"replicaof {HOST} {primary.port}"])
        self.nodes, self._shards = [primary, replica], [(primary, replica)]
        replica.wait()
        self._wait_for_copies()
        ids: dict[int, str] = {}
        while len(ids) < 3:
            ids[free_port()] = secrets.token_hex(20)
        # If all three stood for election at once, nobody would win. So the last is slow to suspect, and only votes.
        for port, slowness in zip(ids, (1, 1, 3), strict=True):
            settings = [
                f"sentinel myid {ids[port]}",
                f"sentinel monitor {NAME} {HOST} {primary.port} 2",
                f"sentinel auth-pass {NAME} {self._password}",
                f"sentinel down-after-milliseconds {NAME} {slowness * self._detection_ms}",
                f"sentinel failover-timeout {NAME} 5000",
                # They would find each other by themselves, in a few seconds.
                *(f"sentinel known-sentinel {NAME} {HOST} {other} {ids[other]}" for other in ids if other != port),
            ]
            self.nodes.append(Node(scope, port, self._password, settings, "redis-sentinel"))
        for sentinel in self.nodes[2:]:
            sentinel.wait()
        for sentinel in self.nodes[2:]:
            sentinel.process.wait_until(partial(_knows_everybody, sentinel))

    def _dial(self) -> Dial:
        return partial(dial, [sentinel.port for sentinel in self.nodes[2:]], self._password)

    def _settled(self) -> bool:
        named = {_ask(sentinel, "master")["port"] for sentinel in self.nodes[2:]}
        return named == {holder.port for holder in self._holders()}


def _ask(sentinel: Node, about: str) -> Any:
    return getattr(sentinel.client, f"sentinel_{about}")(NAME)


def _knows_everybody(sentinel: Node) -> bool:
    replicas, others = _ask(sentinel, "slaves"), _ask(sentinel, "sentinels")
    linked = [replica["master-link-status"] for replica in replicas] == ["ok"]
    return linked and not any(peer["is_disconnected"] or peer["is_sdown"] for peer in (*replicas, *others))
