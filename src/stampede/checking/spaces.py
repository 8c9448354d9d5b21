"""Spaces of scenarios, and how seeded ones are sampled from them.

A round begins with a scenario of the space's own. Faults are then added one at a time, each at a step of the run
before. So they land where this service is doing something, its recovery included.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from random import Random

from ..scenario import Scenario, total_requests
from ..trace import Trace
from .history import felt_until, under_way
from .kinds import FaultKind
from .steps import CodeStep, steps

MOST_SHUFFLED = 1_000  # requests, since threads that give way between lines are slow to play


@dataclass(frozen=True)
class Space:
    """Every scenario in it must be one that a right answer of any design can survive."""

    name: str
    draw: Callable[[Random, int], Scenario]  # from the dice and the round's number: a shop, its traffic, any faults
    faults: Sequence[FaultKind] = ()
    runs: int = 200  # by default; a space with no faults to add never has fewer
    variants: int = 7  # the runs with added faults in each round
    exclusive: bool = False  # only a promise that names it is judged in it
    most_faults: int = 3  # that are added to one run
    fixed: Sequence[str] = ()  # the fields of its scenarios that shrinking must leave as they are
    ending: float = 0.0  # the last seconds of a scenario get no new fault, and show how the service recovered

    @property
    def round_size(self) -> int:
        return 1 + self.variants * bool(self.faults)

    def without(self, fault: type) -> "Space":
        """It adds no fault of this class."""
        return replace(self, faults=[kind for kind in self.faults if type(kind.extremes[0]) is not fault])

    def scenarios(self, seed: int, number: int) -> Generator[Scenario, Trace, None]:
        """The scenarios of one round. Send it the trace of each that it yields."""
        rng = Random(f"{self.name}/{seed}/{number}")
        drawn = self.draw(rng, number)
        is_small = total_requests(drawn.phases) <= MOST_SHUFFLED
        plain = yield drawn.but(seed=rng.randrange(1000), shuffle=rng.random() < 0.3 and is_small or drawn.shuffle)
        trace, left, last = plain, 0, None
        for _ in range(self.round_size - 1):
            for _ in range(10):  # a fault may not fit
                if not left:
                    trace, left, last = plain, rng.randint(min(2, self.most_faults), self.most_faults), None
                left, kind = left - 1, rng.choice(self.faults)
                if last and rng.random() < 0.35:
                    step: CodeStep | None = _meanwhile(rng, trace, last)
                else:
                    step = _draw_step(rng, trace, kind, last.time if last else -1, plain.scenario.seconds - self.ending)
                if step and (fault := kind.aim(rng.choice([*kind.extremes, *kind.others]), step, trace.scenario)):
                    trace, last = (yield trace.scenario.but(faults=[*trace.scenario.faults, fault])), step
                    break


def _meanwhile(rng: Random, trace: Trace, last: CodeStep) -> CodeStep:
    """In the same instant as the last fault, or early in the time for which that is felt."""
    felt = max((felt_until(i) - i.start for i in trace.incidents if i.fault is trace.scenario.faults[-1]), default=0)
    return last.later(last.kind, rng.random() * min(felt + 0.005, 0.3) * (rng.random() < 0.7))


def _draw_step(rng: Random, trace: Trace, kind: FaultKind, since: float, until: float) -> CodeStep | None:
    """Each sort of step is as likely as any other, so that a rare command is not lost among the cache hits."""
    sorts = defaultdict(list)
    for step in steps(trace):
        if since <= step.time <= until and step.kind in kind.steps:
            sorts[step.kind, step.signature, step.request is not None and min(step.n, 6)].append(step)
    if not sorts:
        return None
    alike = rng.choice(list(sorts.values()))
    step = alike[0] if rng.random() < 0.4 else rng.choice(alike)
    if step.kind != "query" and rng.random() < 0.2:
        step = step.later(step.kind, rng.uniform(0, trace.scenario.query_time))
    if (others := under_way(trace.requests, step.time, step.time)) and rng.random() < 0.2:  # it hits a bystander
        other = rng.choice(others)
        return step._replace(worker=other.worker, request=other.number, product=other.product, event=None)
    return step
