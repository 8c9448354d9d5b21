"""The blocking client that a service is given, for a simulated thread."""

import sys
from typing import Any

import redis

from ...service import network
from ...service.client import pool_options
from . import client, sockets
from .link import Link

IDLE_POLL = 1.0  # seconds


def connect(link: Link) -> redis.Redis:
    options = pool_options(link.timeout, blocking=True)
    return Redis(connection_pool=redis.ConnectionPool(connection_class=Connection, link=link, **options))


class Redis(redis.Redis):
    """A plain command takes the short path of the asyncio client."""

    def __init__(self, *, connection_pool: redis.ConnectionPool, **options: Any) -> None:
        super().__init__(connection_pool=connection_pool, **options)
        self._link: Link = connection_pool.connection_kwargs["link"]
        self._short: Any = client.connect(self._link)
        self._short.response_callbacks = self.response_callbacks

    def execute_command(self, *args: Any, **options: Any) -> Any:
        if self._link.stateful or self.connection or client.needs_a_connection(args):
            return super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
        return sockets.wait(lambda: self._short.execute_command(*args, **options))


class Connection(redis.Connection):
    def __init__(self, *, link: Link, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._link = link

    def _connect(self) -> sockets.Socket:
        sock = sockets.Socket(lambda address: self._link, given=True)
        sock.connect((self.host, self.port))
        sock.settimeout(self.socket_timeout)
        return sock


def pace_listeners() -> None:
    """The thread of `run_in_thread` by default polls with no pause, and so would stop the virtual clock.

    In that case it waits instead, and a message or `stop` ends the wait at once.

    Its health checks can be up to IDLE_POLL late, and so can `stop` while it has no subscription.
    """
    for package in filter(sys.modules.__contains__, network.CLIENTS):
        module: Any = sys.modules[package].client

        class PubSubWorkerThread(module.PubSubWorkerThread):  # type: ignore[misc]
            def __init__(self, pubsub: Any, sleep_time: float, *args: Any, **options: Any) -> None:
                self._spins = sleep_time == 0
                super().__init__(pubsub, IDLE_POLL if self._spins else sleep_time, *args, **options)

            def stop(self, *args: Any, **options: Any) -> None:
                if self._spins and (sock := getattr(self.pubsub.connection, "_sock", None)):
                    sock.wake()
                super().stop(*args, **options)

        module.PubSubWorkerThread = PubSubWorkerThread
