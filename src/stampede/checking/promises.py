"""What an exercise is made of: promises, each with a rule and chosen examples, and spaces of scenarios to search."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from ..errors import StampedeError, choose
from ..scenario.timings import LONGEST_TTL, Timings
from .examples import Example
from .rules import Rule
from .scale import Scale
from .spaces import Space

BASICS = ("right", "heals")  # every example is held to these promises too, or failing all requests would keep most


@dataclass(frozen=True)
class Promise:
    name: str
    wording: str  # the statement, as a template for `Scale.say`
    _: KW_ONLY
    rule: Rule[Any]  # the promise is kept only if some run puts this to the test
    examples: Sequence[Example]
    hints: Sequence[str]  # two or three, from a nudge to nearly the answer
    also: Sequence[Rule[Any]] = ()  # further rules that no run may break; they need not be put to the test
    in_examples: Sequence[Rule[Any]] = ()  # the same, for rules that are fair only in its examples
    spaces: Sequence[str] | None = None  # the names of the spaces in which it is searched, if not all the exercise's
    seeds: int = 1  # on how many the examples are played
    by_ttl: bool = False  # its times grow with the user's TTL, and not with the time of a query
    scale: Scale = Scale()

    @property
    def statement(self) -> str:
        """One line, which the lab repeats word for word."""
        return self.scale.say(self.wording, self.rule)

    @property
    def rules(self) -> list[Rule[Any]]:
        return [self.rule, *self.also]

    def holds_in(self, space: Space) -> bool:
        return not space.exclusive if self.spaces is None else space.name in self.spaces


@dataclass(frozen=True)
class Exercise:
    name: str
    lab: str  # the notebook's file name, with no ending
    promises: Sequence[Promise]
    part: int = 1  # its place in the lab
    spaces: Sequence[Space] = ()
    queries_per_ttl: int = 600  # the fewest for which its promises are fair; the course's own shop has 600
    longest_ttl: int = LONGEST_TTL  # less if its examples keep a key busy for a whole TTL
    # Given if a program can be checked. For each promise that real time cannot judge as it stands, it has the fields
    # that change, or else the reason why the promise is not tried.
    for_programs: Mapping[str, Mapping[str, Any] | str] | None = None
    allowed: frozenset[str] = frozenset()  # the promises whose failure the user knows and accepts

    @property
    def runs(self) -> int:
        """How many scenarios a check samples by default."""
        return sum(space.runs for space in self.spaces)

    @property
    def basics(self) -> list[Rule[Any]]:
        """A failure that is allowed must not break the other promises too."""
        return [promise.rule for promise in self.promises if promise.name in set(BASICS) - self.allowed]

    def allowing(self, names: Iterable[str]) -> "Exercise":
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise StampedeError(f'allow is a list of names, as in allow=["{self.promises[-1].name}"].')
        return replace(self, allowed=frozenset(self.promise(name).name for name in names))

    def scaled(self, timings: Timings) -> "Exercise":
        timings.require_queries_per_ttl(self.queries_per_ttl, f"The check {self.name!r}")
        timings.require_ttl_up_to(self.longest_ttl, f"The check {self.name!r}")
        return replace(self, promises=[replace(p, scale=Scale.of(timings, p.by_ttl)) for p in self.promises])

    def promise(self, name: str) -> Promise:
        return choose(name, {promise.name: promise for promise in self.promises}, f"{self.name} has no promise")
