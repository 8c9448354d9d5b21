"""The Redis that a run plays against: how a worker reaches it, and which faults it can suffer."""

import asyncio
import secrets
import socket
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from ...errors import Unplayable
from ...run.resp import Fields
from ...scenario.faults import Fault, Flush, RedisErrors, RedisHangs, RedisRefuses
from ...service.client import pool_options
from ..processes import programs
from ..processes.scope import HOST, Process, ProcessScope, free_port

GIVEN = "stampede.invalid:6379"  # the address at which the service's `redis` asks the proxy for the default server
ANY_COMMAND = ["PING"] if redis.VERSION < (5, 3) else []  # redis-py 5.2 asks what a connection is for
WARM_CONNECTIONS = 50  # for each worker: a shop that is open has a warm pool
_FULL = {"maxmemory-policy": "noeviction", "maxmemory": "1"}
_ROOMY: dict[Any, Any] = _FULL | {"maxmemory": "0"}  # Redis's defaults

# Runs in a worker, with the scenario's redis_timeout, and gives the service's `redis`. It is sent by pickle.
Dial = Callable[[float | None], Awaitable[Any]]


class Cache(ABC):
    """Subclass it to play against another set-up, such as Sentinel or Cluster, with faults of its own."""

    shared: ClassVar[bool] = False  # others use it too, so each command goes through the proxy and into one database

    @abstractmethod
    def prepare(self, scope: ProcessScope) -> Dial:
        """Get ready for a run: no keys and no faults. `scope` closes when that run ends."""

    @abstractmethod
    def urls(self) -> list[str]:
        """Once prepared: every server that the service's `redis` may connect to, each with its database."""

    @abstractmethod
    def size(self) -> tuple[int, int]:
        """After a run: the number of keys, and the bytes in their names and values."""

    def another(self, number: int, scope: ProcessScope) -> "Cache":
        """A prepared server for the code's first, second or later address besides the default one."""
        raise Unplayable(f"The code names an address other than localhost:6379, and a {type(self).__name__} has none.")

    def screen(self, server: str, database: str, name: str, fields: Fields) -> str | None:
        """Sees each command that goes through the proxy. Returns the error for one that must not be sent."""
        return None

    def limit(self, maxmemory: int, policy: str) -> None:
        """Leave this many bytes for the keys, until the next `prepare`. Only a throw-away Redis can."""
        raise NotImplementedError

    def evictions(self) -> int:
        return 0

    def why_not(self, fault: Fault) -> str | None:
        """The reason why this fault cannot be played, or None if it can."""
        return "this Redis has no way to suffer it"

    def begin(self, fault: Fault) -> None:
        """The traffic waits while this runs, so anything slow belongs on a thread."""
        raise NotImplementedError

    def end(self, fault: Fault) -> None:
        raise NotImplementedError


def address_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or 6379}"


async def dial(url: str, timeout: float | None) -> redis.asyncio.Redis:
    pool = redis.asyncio.ConnectionPool.from_url(url, **pool_options(timeout))
    with suppress(redis.TimeoutError, redis.ConnectionError):  # a worker may restart during an outage
        opening = (pool.get_connection(*ANY_COMMAND) for _ in range(WARM_CONNECTIONS))  # type: ignore[no-untyped-call]
        for connection in await asyncio.gather(*opening):
            await pool.release(connection)
    return redis.asyncio.Redis(connection_pool=pool)


def admin(url: str) -> redis.Redis:
    """A client for the runner itself, which never waits for long."""
    return redis.Redis.from_url(
        url, socket_timeout=10, socket_connect_timeout=5, retry=Retry(NoBackoff(), 0), protocol=2
    )


def answers(client: redis.Redis) -> bool:
    try:
        return bool(client.ping())
    except redis.RedisError:
        return False


def measure(client: redis.Redis, keys: Sequence[bytes]) -> tuple[int, int]:
    """A string counts with its length, and any other value with that of its dump."""
    pipe = client.pipeline(transaction=False)
    for key in keys:
        pipe.strlen(key)
    lengths = zip(keys, pipe.execute(raise_on_error=False), strict=True)
    return len(keys), sum(len(key) + (n if isinstance(n, int) else len(client.dump(key) or b"")) for key, n in lengths)


def measure_databases(client: redis.Redis, url: str) -> tuple[int, int]:
    """Those of a whole server. Database 0 is read through `client`, whose connection may have state."""
    others = [admin(f"{url}/{name.removeprefix('db')}") for name in client.info("keyspace") if name != "db0"]
    return total(measure(each, list(set(each.scan_iter(count=1000)))) for each in (client, *others))


def total(sizes: Iterable[tuple[int, int]]) -> tuple[int, int]:
    keys, lengths = zip((0, 0), *sizes, strict=True)
    return sum(keys), sum(lengths)


class OwnRedis(Cache):
    """One throw-away redis-server, which only those who know its random password can use."""

    process: Process

    def __init__(self, scope: ProcessScope, spares: int = 0) -> None:
        """The spares are for other addresses. A server that started in mid-run would hold up the traffic."""
        self._scope, self._program = scope, programs.require("redis-server")
        self._folder: Path = scope.folder()
        port, password = free_port(), secrets.token_hex(16)
        settings = f'bind {HOST}\nport {port}\nrequirepass {password}\nsave ""\ntcp-backlog 4096\nmaxclients 60000\n'
        (self._folder / "redis.conf").write_text(settings, encoding="utf-8")
        self.url = f"redis://:{password}@{HOST}:{port}"
        self._client = admin(self.url)
        self._faults: list[Fault] = []
        self._frozen = self._flush_due = False
        self._launch(set())
        self._awake()  # it has its port before the next one's is chosen
        self._others = [OwnRedis(scope) for _ in range(spares)]

    def _launch(self, errors: set[str]) -> None:
        """The errors hold from the first command."""
        self._down, self._errors, self._memory = False, errors, _ROOMY
        command: list[object] = [self._program, "./redis.conf"]
        if "OOM" in errors:
            command += ["--maxmemory", 1]
        if "READONLY" in errors:
            command += ["--replicaof", HOST, self._dead_end]
        self.process = self._scope.start(command, self._folder / "log", cwd=str(self._folder))

    @cached_property
    def _dead_end(self) -> int:
        """A port that we hold and do not listen on. Its replica never syncs, and so keeps its keys."""
        holder = socket.socket()
        weakref.finalize(self, holder.close)
        holder.bind((HOST, 0))
        return int(holder.getsockname()[1])

    def _awake(self) -> redis.Redis:
        self.process.wait_until(lambda: answers(self._client))
        return self._client

    def _heal(self) -> redis.Redis:
        self._faults.clear()
        self._update()
        return self._awake()

    def prepare(self, scope: ProcessScope) -> Dial:
        self._heal().flushall()
        self._client.script_flush()
        self._client.config_set(*chain(*_ROOMY.items()))
        self._client.config_resetstat()
        return partial(dial, self.url)

    def urls(self) -> list[str]:
        return [self.url]

    def size(self) -> tuple[int, int]:
        return measure_databases(self._heal(), self.url)

    def another(self, number: int, scope: ProcessScope) -> Cache:
        if number > len(self._others):
            self._others.append(OwnRedis(self._scope))
        self._others[number - 1].prepare(scope)
        return self._others[number - 1]

    def limit(self, maxmemory: int, policy: str) -> None:
        """On top of what Redis needs for itself, once it has shrunk the buffers of the idle connections."""
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline and sum(int(c["tot-mem"]) > 8_192 for c in self._client.client_list()) > 1:
            time.sleep(0.2)
        self._client.config_set("maxmemory-policy", policy, "maxmemory", self._client.info()["used_memory"] + maxmemory)

    def evictions(self) -> int:
        return int(self._heal().info()["evicted_keys"])

    def why_not(self, fault: Fault) -> str | None:
        if isinstance(fault, RedisErrors) and fault.error == "LOADING":
            return "a real server says LOADING for as long as its data takes to read, and not for a given time"
        return None if isinstance(fault, Flush | RedisRefuses | RedisHangs | RedisErrors) else super().why_not(fault)

    def begin(self, fault: Fault) -> None:
        if isinstance(fault, Flush):
            self._flush_due = True
        else:
            self._faults.append(fault)
        self._update()

    def end(self, fault: Fault) -> None:
        self._faults.remove(fault)
        self._update()

    def _update(self) -> None:
        """A server that refuses has saved its keys and exited. One that hangs has had SIGSTOP."""
        down = any(isinstance(fault, RedisRefuses) for fault in self._faults)
        frozen = any(isinstance(fault, RedisHangs) for fault in self._faults) and not down
        errors = {fault.error for fault in self._faults if isinstance(fault, RedisErrors)}
        if self._frozen and not frozen:
            self.process.resume()
        if down and not self._down:
            self._awake().shutdown(save=True)
            self.process.stop()
            self._down = True
        elif self._down and not down:
            if self._flush_due:
                (self._folder / "dump.rdb").unlink()
                self._flush_due = False
            self._launch(errors)
        if not (down or frozen):
            self._set_errors(errors)
            if self._flush_due:
                self._flush()
        if frozen and not self._frozen:
            self._awake()
            self.process.pause()
        self._frozen = frozen

    def _set_errors(self, errors: set[str]) -> None:
        changed = errors ^ self._errors
        if "OOM" in changed:
            if "OOM" in errors:
                self._memory = self._awake().config_get(*_FULL)
            self._awake().config_set(*chain(*(_FULL if "OOM" in errors else self._memory).items()))
        if "READONLY" in changed:
            self._awake().replicaof(*((HOST, self._dead_end) if "READONLY" in errors else ("NO", "ONE")))
        self._errors = errors

    def _flush(self) -> None:
        """A replica is writable just for the FLUSHALL. Redis runs what arrives together with nothing in between."""
        pipe = self._awake().pipeline(transaction=False)
        pipe.config_set("replica-read-only", "no")
        pipe.flushall()
        pipe.config_set("replica-read-only", "yes")
        pipe.execute()
        self._flush_due = False
