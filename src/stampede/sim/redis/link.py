"""The network between one worker and one Redis server: how long it takes, and how it fails."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from statistics import NormalDist
from typing import Any, Protocol

from ...run.core import Run
from ...run.threads import REQUEST
from ...scenario.faults import DEFAULT_SERVER, CommandRuns, Fault, RedisHangs, RedisRefuses, SlowLink
from ...trace import Command
from ...trace.replies import read_reply
from ..loop import Loop
from .server import Server

# Round trips are lognormal: with a constant one, pollers march in step and take far longer than on a real
# server. The tail is cut, so that a check's limits can leave room for the worst case.
SIGMA = 0.6
LONGEST = 8  # times the mean
_BITS = 10


@lru_cache(1)
def _halves(mean: float) -> list[float]:
    """Half of a round trip, at evenly spaced quantiles."""
    logs = NormalDist(-(SIGMA**2) / 2, SIGMA)
    return [mean * min(math.exp(logs.inv_cdf((n + 0.5) / 2**_BITS)), LONGEST) / 2 for n in range(2**_BITS)]


class Closable(Protocol):
    def close(self) -> None: ...

    def cut(self) -> None: ...


class Link:
    def __init__(self, worker: int, server: Server, run: Run) -> None:
        scenario = run.scenario
        self.worker, self.server = worker, server
        self.loop: Loop = server.loop
        self.timeout = scenario.redis_timeout
        self.refusing = self.hanging = False
        self.is_used = False  # a client has sent a command, or tried to connect
        self.stateful = False  # the given client's pool has a connection with state, such as another database
        self.wires: dict[Closable, None] = {}  # the open connections
        self._scheduler, self._commands = run.scheduler, run.commands
        self._halves = _halves(scenario.round_trip)
        stream = f"link {worker}" if server.name == DEFAULT_SERVER else f"link {worker} to {server.name}"
        self._draw = partial(scenario.random(stream).getrandbits, _BITS)
        self._faults: list[Fault] = []
        self._out = self._back = 0.0
        self._held: list[Callable[[], None]] = []

    def legs(self) -> tuple[float, float]:
        """The time to Redis and the time back, for something sent now."""
        half = self._halves[self._draw()]
        return half + self._out, half + self._back

    def record(self, name: str, key: Any, payload: Any, database: int = 0) -> Command:
        """`payload` and `database` are for the step recorder. `payload` is the fields, or the key of a plain GET."""
        self.is_used = True
        command = Command(name, key, self.worker, REQUEST.get(), self.loop.now)
        self._commands.append(command)
        return command

    def ran(self, command: Command, reply: object, database: int = 0) -> None:
        command.ran, command.found = self.loop.now, reply is not None
        if reply is not None and type(reply) is not bytes:
            command.found, command.rejected = read_reply(reply)
        if self._scheduler.observes:
            self._scheduler.observe(CommandRuns, self.worker, command.request)

    def hold(self, action: Callable[[], None]) -> None:
        """Put off what reached a hanging Redis until it wakes."""
        self._held.append(action)

    def begin(self, fault: Fault) -> None:
        self._faults.append(fault)
        self._update()

    def end(self, fault: Fault) -> None:
        self._faults.remove(fault)
        self._update()

    def hang_up(self) -> None:
        """The worker is dead. Redis still runs what was on its way."""
        for wire in list(self.wires):
            wire.close()

    def _update(self) -> None:
        slow = [fault for fault in self._faults if isinstance(fault, SlowLink)]
        self._out, self._back = sum(fault.out for fault in slow), sum(fault.back for fault in slow)
        self.refusing = any(isinstance(fault, RedisRefuses) for fault in self._faults)
        self.hanging = any(isinstance(fault, RedisHangs) for fault in self._faults)
        if self.refusing:
            for wire in list(self.wires):
                wire.cut()
        if not self.hanging:
            for action in self._held:
                self.loop.at(self.loop.now, action)
            self._held.clear()
