"""Redis processes that belong together, and how long they live."""

import os
import secrets
from abc import abstractmethod
from collections.abc import Sequence

from redis.backoff import NoBackoff
from redis.retry import Retry

from ...scenario.faults import Fault
from ..processes import programs
from ..processes.scope import HOST, ProcessScope, ScopeOwner, ServerError
from .cache import Cache, Dial, admin, answers, measure_databases, total


class Node:
    """One process, with a folder of its own. It listens on loopback only, and asks for the password."""

    def __init__(
        self, scope: ProcessScope, port: int, password: str, settings: Sequence[str], program: str = "redis-server"
    ) -> None:
        self.port, self.url = port, f"redis://:{password}@{HOST}:{port}"
        self.client = admin(self.url)
        self.client.set_retry(Retry(NoBackoff(), 1))  # Sentinel throws out the clients of a node that it promotes
        self._scope, self._program, self._folder = scope, programs.require(program), scope.folder()
        lines = [f"bind {HOST}", f"port {port}", f"requirepass {password}", "tcp-backlog 4096", *settings, ""]
        (self._folder / "redis.conf").write_text("\n".join(lines), encoding="utf-8")
        self.start()

    def start(self) -> None:
        folder, environment = self._folder, os.environ | {"TZ": "UTC"}  # the log's clock
        command = [self._program, "./redis.conf"]
        self.process = self._scope.start(command, folder / "log", cwd=str(folder), env=environment)
        self.alive = True

    def wait(self) -> None:
        self.process.wait_until(lambda: answers(self.client))

    def kill(self) -> None:
        """SIGKILL. It returns when the process is gone."""
        self.process.stop()
        self.alive = False

    def size(self) -> tuple[int, int]:
        """Unlike DBSIZE, this leaves out keys that have expired and are not yet removed."""
        return measure_databases(self.client, self.url)


class Nodes(Cache, ScopeOwner):
    """Each run gets new nodes, which end with it. Inside a `with` block they stay, until a fault has harmed them."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._password = secrets.token_hex(16)
        self._harmed = False

    @abstractmethod
    def _build(self, scope: ProcessScope) -> None:
        """Add the nodes, and return when they are ready for traffic and for faults."""

    @abstractmethod
    def _dial(self) -> Dial: ...

    @abstractmethod
    def _holders(self) -> list[Node]:
        """Living nodes that between them have each key once."""

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._forget()

    def _forget(self) -> None:
        for node in self.nodes:
            node.client.close()
        self.nodes = []

    def _start(self, scope: ProcessScope) -> None:
        for node in self.nodes if self._scope else ():
            node.kill()
        self._forget()
        self._harmed = True  # until the last of them is up
        self._build(scope)
        self._harmed = False

    def _require_running(self) -> None:
        if not self._scope:
            name = type(self).__name__
            raise ServerError(f"This {name} is not running. Use it inside `with {name}() as redis:`.")

    def prepare(self, scope: ProcessScope) -> Dial:
        if self._harmed or not self._scope:
            self._start(self._scope or scope)
        for node in self._holders():
            node.client.flushall()
            node.client.script_flush()
            node.client.config_resetstat()
        return self._dial()

    def urls(self) -> list[str]:
        return [node.url for node in self.nodes]

    def size(self) -> tuple[int, int]:
        return total(node.size() for node in self._holders())

    def begin(self, fault: Fault) -> None:
        self._harmed = True
