"""A promise's chosen examples. An example is data: a story and a scenario, which may lead to further examples."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from ..scenario import Scenario
from ..scenario.faults import Fault, QueryStarts, SlowLink
from .history import History, Span
from .steps import CodeStep, steps
from .stories import command_at, moment

MOST_STEPS = 30  # a load takes fewer; a worker that takes more is polling
_INSTANT = 1e-6


def _no_more(run: History) -> Iterable["Example"]:
    return ()


@dataclass(frozen=True)
class Example:
    story: str  # opens any failure; a template for `Scale.say`
    scenario: Scenario  # its seed is added to the check's
    _: KW_ONLY
    then: Callable[[History], Iterable["Example"]] = _no_more  # further examples, timed from this one's run
    acts: Mapping[str, Span] = field(default_factory=dict)  # names for its parts, which a failure uses
    overload: bool = False  # it is held to its promise's own rules alone, since it may overwhelm a service
    every_step: bool = False  # each fault is played at all its steps, and not only at those that no other example has

    def but(self, twist: str, *faults: Fault, **shop: Any) -> "Example":
        """The story goes on with `twist`, and the scenario gets these `faults` and other values for its fields."""
        scenario = self.scenario.but(faults=[*self.scenario.faults, *faults], **shop)
        return replace(self, story=f"{self.story} {twist}".strip(), scenario=scenario, then=_no_more)


Steps = Callable[[History, CodeStep], bool]


def the_loader(run: History, step: CodeStep) -> bool:
    """The steps of the worker that makes the first query."""
    return step.worker == (run.queries[0].worker if run.queries else 0)


def at_each_step(example: Example, twist: str, fault: Callable[..., Fault], of: Steps = the_loader) -> Example:
    """The example, and then again with `fault(at=...)` at each command and query, whose words follow `twist`."""

    def then(run: History) -> Iterator[Example]:
        chosen = [s for s in steps(run.trace) if of(run, s) and (s.kind == "command" or s.event is QueryStarts)]
        for step in sorted(chosen, key=lambda step: step.kind == "command")[:MOST_STEPS]:
            yield example.but(f"{twist} {moment(run.trace, step.at)}.", fault(at=step.at))

    return replace(example, then=then)


def delaying_each_command(
    example: Example, twist: str, meanwhile: Callable[[float], Sequence[Fault]], of: Steps, **way: Any
) -> Example:
    """The example, and then again with each command held up on its `way`, as by `out=0.3` or `back=0.3`.

    `meanwhile` is given the time at which the command is sent, and says what else happens.
    """

    def then(run: History) -> Iterator[Example]:
        commands = (step for step in steps(run.trace) if step.kind == "command" and of(run, step))
        for step in list({step.began: step for step in commands}.values())[:12]:
            link = SlowLink(at=step.began - _INSTANT, seconds=2 * _INSTANT, worker=step.worker, **way)
            yield example.but(f"{twist} It is {command_at(run.trace, step.at)}.", link, *meanwhile(step.began))

    return replace(example, then=then)
