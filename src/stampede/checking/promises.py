"""What an exercise is made of: promises, each with chosen examples and a rule, and spaces of scenarios to search."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import ServiceError, StampedeError, Unwritten
from ..run.jobs import activity
from ..scenario import Scenario
from ..scenario.timings import Timings
from ..service.interface import Service
from ..trace import Request, Trace
from ..trace.problems import plural
from . import scale as scaling
from .rules import Rule, Violation, fate
from .scale import Scale
from .spaces import Space

LANES = 6  # requests on a failure's timeline


class Broken(Exception):
    """A promise was broken, in the run `trace`, and `requests` show it best."""

    def __init__(self, violation: Violation, trace: Trace) -> None:
        self.expected, self.happened, self.trace = violation.expected, violation.happened, trace
        by_number = {r.number: r for r in (*trace.setup.requests, *trace.requests)}
        numbers = dict.fromkeys(r.number if isinstance(r, Request) else r for r in violation.requests)
        self.requests = [by_number[number] for number in numbers if number in by_number][:LANES]


class Trial:
    """One promise against one class, on one seed."""

    def __init__(self, service: Service, seed: int, shared: dict[Any, Trace | ServiceError], scale: Scale) -> None:
        """`shared` holds the runs that several promises judge."""
        self.seed, self.scale, scaling.current = seed, scale, scale
        self.story = ""
        self.scenario: Scenario | None = None
        self.trace: Trace | None = None
        self.real: Trace | None = None  # the same run in real seconds
        self.redirected: set[str] = set()
        self.runs = 0
        self._service, self._shared = service, shared

    def play(self, story: str, scenario: Scenario, *, shared: bool = False) -> Trace:
        """`story` tells the learner what the scenario does, in the shop's words.

        A `shared` run is played once for all the promises of a group.
        """
        from ..sim.host import play  # only the host may import it

        scenario, story = scenario.but(seed=self.seed), self.scale.text(story)
        self.story, self.scenario, activity.doing = story, self.scale.scenario(scenario), (story, self.seed)
        results, key = self._shared if shared else {}, (story, self.seed)
        if key not in results:
            self.runs += 1
            try:
                results[key] = play(self._service, self.scenario)
            except ServiceError as error:
                results[key] = error
        if isinstance(trace := results[key], ServiceError):
            raise trace
        self.real, self.trace = trace, self.scale.trace(trace, scenario)
        self.redirected.update(trace.redirected)
        for problem in trace.problems:
            if problem.cause == "unwritten":
                raise Unwritten(problem.text, problem.example)
        return self.trace

    def expect(self, kept: object, expected: str, happened: str, requests: Iterable[Request | int | None] = ()) -> None:
        """Unless `kept`, the promise is broken in the latest run. `requests` may be given by number."""
        if not kept:
            assert self.trace, "play a scenario first"
            raise Broken(Violation(expected, happened, requests), self.trace)

    def expect_answers(
        self, requests: Sequence[Request], within: float | None = None, beside: Iterable[Request | int | None] = ()
    ) -> None:
        """Each of `requests` got the right answer, in `within` seconds. `beside` are drawn with those that did not."""
        assert requests, "a promise about no requests cannot be broken"
        bad = [r for r in requests if r.outcome != "ok" or within is not None and r.latency > within]
        if bad:
            who = "The request gets" if len(requests) == 1 else f"All {len(requests):,} requests get"
            expected = f"{who} the right answer{f' within {within:g} s' if within else ''}."
            count = f"{plural(len(bad), 'request')} did not. " if len(requests) > 1 else ""
            self.expect(False, expected, count + fate(bad[0]), [*beside, *bad[:3]])


def examples(rule: Rule, *stories: tuple[str, Scenario]) -> Callable[[Trial], None]:
    """A test that holds each of some chosen scenarios to a rule."""

    def test(trial: Trial) -> None:
        for story, scenario in stories:
            if violation := rule(trial.play(story, scenario)):
                trial.expect(False, *violation)

    return test


@dataclass(frozen=True)
class Promise:
    name: str
    statement: str  # one line, which the lab repeats word for word
    test: Callable[[Trial], None]  # plays the chosen examples
    hints: Sequence[str]  # two or three, from a nudge to nearly the answer
    seeds: int = 2  # on how many the examples are played
    group: str = ""  # neighbours of one group are tried in one process, and can share a run
    rule: Rule | None = None  # what must hold in every generated run
    spaces: Sequence[str] | None = None  # the names of the spaces in which it must hold, if not all the exercise's
    by_ttl: bool = False  # its times grow with the user's TTL, and not with the time of a query
    scale: Scale = Scale()

    def holds_in(self, space: Space) -> bool:
        return self.rule is not None and (not space.exclusive if self.spaces is None else space.name in self.spaces)


@dataclass(frozen=True)
class Exercise:
    name: str
    lab: str  # the notebook's file name, with no ending
    promises: Sequence[Promise]
    part: int = 1  # its place in the lab
    spaces: Sequence[Space] = ()
    queries_per_ttl: int = 600  # the fewest for which its promises are fair; the course's own shop has 600

    @property
    def runs(self) -> int:
        """How many scenarios a check generates by default."""
        return sum(space.runs for space in self.spaces)

    def scaled(self, timings: Timings) -> "Exercise":
        timings.require_queries_per_ttl(self.queries_per_ttl, f"The check {self.name!r}")
        scales = [Scale.of(timings, promise.by_ttl) for promise in self.promises]
        promises = [
            replace(p, scale=s, statement=s.text(p.statement)) for p, s in zip(self.promises, scales, strict=True)
        ]
        return replace(self, promises=promises)

    def promise(self, name: str) -> Promise:
        for promise in self.promises:
            if promise.name == name:
                return promise
        names = ", ".join(promise.name for promise in self.promises)
        raise StampedeError(f"{self.name} has no promise {name!r}. Choose from: {names}.")
