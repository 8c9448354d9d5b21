"""Keeps the first example of each kind of trouble, so that none hides in a count."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .records import Request

Kind = Literal["failed", "wrong", "timed out", "on_change", "background", "restart", "runner"]
Cause = Literal["unwritten", "database", "slip"]  # it was a NotImplementedError, a DatabaseError, or one of SLIPS
# These exceptions come from a mistake in the code, such as a misspelt name. redis-py's DataError is for a bad argument.
SLIPS = (
    "NameError",
    "UnboundLocalError",
    "AttributeError",
    "TypeError",
    "ImportError",
    "ModuleNotFoundError",
    "DataError",
)

_OPENINGS = {
    "failed": "{requests} failed. The first raised:",
    "wrong": "{requests} got a wrong answer. The first:",
    "timed out": "{requests} timed out. The first was still waiting:",
    "on_change": "on_change did not return:",
    "background": "A background task raised, and nothing was waiting for it:",
    "restart": "A restarted worker had to be started again, since ",
    "runner": "",
}


@dataclass(frozen=True)
class Problem:
    """The first example of something that the author of the service must get to see."""

    kind: Kind
    text: str
    cause: Cause | None = None
    example: str = ""  # the text without its opening


class Example(NamedTuple):
    text: str  # ready to follow a sentence
    cause: Cause | None = None


class Problems:
    def __init__(self) -> None:
        self._first: dict[Kind, Example | None] = {}
        self._counts: Counter[str] = Counter()

    def note(self, kind: Kind, example: Example) -> None:
        self._first[kind] = self._first.get(kind) or example

    def expect(self, kind: Kind) -> None:
        """A call has timed out. A worker that is paused or dead will never say where."""
        self._first.setdefault(kind, None)

    def count(self, requests: Iterable[Request]) -> None:
        """Call for each request, once it has ended."""
        if self._first:
            self._counts.update(request.outcome for request in requests)

    def report(self) -> list[Problem]:
        problems = []
        for kind, example in self._first.items():
            text, cause = example or Example(" for its worker." if kind == "timed out" else "\n  timed out")
            problems.append(
                Problem(
                    kind, _OPENINGS[kind].format(requests=plural(self._counts[kind], "request")) + text, cause, text
                )
            )
        return problems


def plural(count: int, noun: str) -> str:
    many = noun[:-1] + "ies" if noun.endswith("ry") else noun + "s"
    return f"{count:,} {noun if count == 1 else many}"
