"""One Redis with no replica, which after a crash has only its disk."""

from functools import partial

from ...errors import ScenarioError
from ...scenario.faults import Fault
from ..processes.scope import ProcessScope, free_port
from .cache import Cache, Dial, dial
from .faults import Crash, Snapshot
from .nodes import Node, Nodes

# A run is too short for Redis's own schedule of snapshots, so the fault Snapshot says when there is one.
PERSISTENCE = {
    "none": ['save ""'],
    "rdb": ['save ""'],
    "aof": ['save ""', "appendonly yes", "appendfsync always"],
}


class Single(Nodes):
    """After a run, `restarts` has the number of keys just before each crash and just after the restart."""

    def __init__(self, persistence: str = "none") -> None:
        super().__init__()
        if persistence not in list(PERSISTENCE):
            raise ScenarioError(f'persistence is "none", "rdb" or "aof", not {persistence!r}.')
        self._persistence = persistence
        self._crashes = self._before = 0
        self.restarts: list[tuple[int, int]] = []

    def _build(self, scope: ProcessScope) -> None:
        self._crashes, self.restarts = 0, []
        self.nodes = [Node(scope, free_port(), self._password, PERSISTENCE[self._persistence])]
        self.nodes[0].wait()

    def _dial(self) -> Dial:
        return partial(dial, self.nodes[0].url)

    def _holders(self) -> list[Node]:
        return [node for node in self.nodes if node.alive]

    def another(self, number: int, scope: ProcessScope) -> Cache:
        other = Single(self._persistence)
        other.prepare(scope)
        other.restarts = self.restarts
        return other

    def why_not(self, fault: Fault) -> str | None:
        return None if isinstance(fault, Crash | Snapshot) else "the Redis faults of a Single are Crash and Snapshot"

    def begin(self, fault: Fault) -> None:
        super().begin(fault)
        self._crashes += isinstance(fault, Crash)
        for node in self._holders():
            if isinstance(fault, Crash):
                self._before = node.size()[0]
                node.kill()
            elif self._persistence == "rdb":
                node.client.save()

    def end(self, fault: Fault) -> None:
        """The traffic waits for the restart, so that the keys are counted before it adds any."""
        self._crashes -= 1
        if not self._crashes:
            (node,) = self.nodes
            node.start()
            node.wait()
            self.restarts.append((self._before, node.size()[0]))
