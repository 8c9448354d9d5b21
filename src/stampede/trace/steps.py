"""A few requests of a run, one event at a time, with the state of the shop after each event."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from ..scenario import faults
from .problems import plural
from .records import Incident, Outcome
from .trace import Trace


class Function(NamedTuple):
    name: str  # with its class
    first_line: int
    source: str


class Line(NamedTuple):
    function: Function
    number: int  # within its cell or file

    @property
    def code(self) -> str:
        return self.function.source.split("\n")[self.number - self.function.first_line].strip()

    def __str__(self) -> str:
        return f"in {self.function.name.rpartition('.')[2]}, line {self.number}: {self.code}"


class Position(NamedTuple):
    """Where one task stands."""

    lane: str
    lines: tuple[Line, ...]  # outermost first


class Entry(NamedTuple):
    """A key in Redis."""

    value: str
    expires: float  # on the scenario's clock; infinite with no TTL
    writer: str  # the lane whose command changed it last, if that is known


@dataclass(frozen=True)
class Step:
    time: float
    kind: str  # for a command that ran, its `kind_of`
    lane: str  # from `lane_of`, to which "'s task" or "'s thread" may be added; "" for faults, expiries, other traffic
    sentence: str
    command: str = ""
    reply: str = ""
    positions: tuple[Position, ...] = ()
    keys: dict[str, Entry] | None = None  # None if they were not recorded
    more_keys: bool = False  # Redis has others too, which these requests have not used lately
    rows: tuple[str, ...] = ()  # the database's rows of the products that these requests ask for
    faults: tuple[str, ...] = ()  # those in force
    line: Line | None = None  # the learner's innermost one, of the task that took this step
    ran: tuple[Line, ...] = ()  # for a digest, the lines that this task has run so far, the latest last
    outcome: Outcome | None = None  # in a replay: of the request that ends, or "failed" for a query that does

    @property
    def owner(self) -> str:
        """The lane of the request or the worker, whichever of its tasks took the step."""
        return self.lane.partition("'")[0]

    def ttl(self, key: str) -> float:
        """The seconds that a key has left."""
        return (self.keys or {})[key].expires - self.time


class Replay(NamedTuple):
    """What is seen when a run is played again."""

    steps: list[Step]
    last_run: dict[tuple[str, Line], float]  # when a lane or its tasks last ran a line, earliest first


@dataclass(frozen=True)
class Selection:
    """The part of a run to step through: some requests, and from `start` to `end` the faults and background work."""

    requests: Sequence[int]
    start: float
    end: float
    launched: float  # when the workers' `start()` began
    focus: float  # a run with too many steps keeps those around this time
    products: Sequence[int] = ()
    keys: Sequence[bytes] = ()  # that the requests are known to use
    others: bool = True  # other traffic gets a step where it changes those keys
    for_digest: bool = False  # the steps are not folded, and `Replay.last_run` is filled
    lines_until: float = math.inf  # after this, it is filled only for the requests that are under way

    def shows(self, incident: Incident) -> bool:
        """A digest has no room for changes to other products."""
        fault = incident.fault
        return not (self.for_digest and isinstance(fault, faults.Change) and fault.product not in self.products)

    def fingerprint(self, trace: Trace) -> object:
        """The same for two runs if this part of them went the same way."""
        parts, numbers = (trace.setup, trace), set(self.requests)
        ends = {(r.number, r.outcome, r.ended) for part in parts for r in part.requests if r.number in numbers}
        return ends, {(c.name, c.sent) for part in parts for c in part.commands if self.start <= c.sent < self.end}


def lane_of(request: int | None, worker: int) -> str:
    return f"worker {worker}" if request is None else f"request {request}"


def every_incident(trace: Trace) -> list[Incident]:
    """Those of the warm-up too."""
    return [*(incident for incident in trace.setup.incidents if incident not in trace.incidents), *trace.incidents]


def lasts_until(incident: Incident) -> float:
    """A killed worker stays dead. A change is over at once, although its incident lasts as long as `on_change`."""
    if isinstance(incident.fault, faults.Kill):
        return math.inf
    return incident.start if isinstance(incident.fault, faults.Change) else incident.end


def in_force(incidents: Iterable[Incident], time: float) -> list[Incident]:
    held: list[Incident] = []
    for incident in incidents:
        if incident.start <= time:
            if isinstance(incident.fault, faults.Restart):
                held = [i for i in held if not (isinstance(i.fault, faults.Kill) and i.worker == incident.worker)]
            if time < lasts_until(incident):
                held.append(incident)
    return held


def folded(steps: Iterable[Step]) -> list[Step]:
    """Makes one step of rounds of polling that change nothing, and of a run of changes by other traffic."""
    result: list[Step] = []
    for kind, group in groupby(_with_repeats(steps), lambda pair: pair[0]):
        run = [step for _, step in group]
        if kind == "repeat" and len(run) > 2:
            lanes = list(dict.fromkeys(step.lane for step in run))
            who = lanes[0].capitalize() + " goes" if len(lanes) == 1 else f"{len(lanes)} of them go"
            sentence = f"{who} round the same lines for {len(run)} more steps, and nothing changes."
            result.append(replace(run[-1], kind="repeat", lane=lanes[0] * (len(lanes) == 1), sentence=sentence))
        elif kind == "meanwhile" and len(run) > 1:
            earlier = f" Other traffic made {plural(len(run) - 1, 'change')} before that."
            result.append(replace(run[-1], sentence=run[-1].sentence + earlier))
        else:
            result += run
    return result


def _with_repeats(steps: Iterable[Step]) -> Iterator[tuple[str, Step]]:
    """A step is a repeat if its lane has taken it already since the keys or the faults last changed.

    Where the keys were not recorded, only a command that cannot have changed them is known to be one.
    """
    seen: set[object] = set()
    state = None
    for step in steps:
        if state != (state := (step.keys, step.faults, step.rows)):
            seen.clear()
        own = tuple(position for position in step.positions if position.lane == step.lane)
        signature = step.lane, step.sentence, step.command, step.reply, own
        harmless = step.keys is not None or step.kind.startswith("read") or step.kind == "lock busy"
        repeats = step.lane and signature in seen and harmless and "query" not in step.kind
        yield "repeat" if repeats else "meanwhile" if step.kind == "meanwhile" else "", step
        seen.add(signature)
