"""The exceptions that a learner raises, catches or reads."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Self, TypeVar

Choice = TypeVar("Choice")


class Unavailable(Exception):
    """The polite refusal: "try again shortly". It counts as refused, not as failed."""


class DatabaseError(Exception):
    """What `db.fetch` and `db.ids` raise when the database fails."""


class StampedeError(Exception):
    """Input that the course cannot use. The message names the cause and the next step."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through the course's own code."""
        return [f"{type(self).__name__}: {self}"]


class ScenarioError(StampedeError):
    """The scenario cannot be played."""


class UnusableProgram(StampedeError):
    """A program does not start, or does not keep the contract of docs/programs.md."""


class ServiceError(StampedeError):
    """The learner's class cannot be played, or brought the run to a halt."""

    # What the simulator knows of a run that it halted.
    steps: float = math.inf  # of its loop
    switches: Sequence[str] = ()  # the lines before which threads gave way
    races: Sequence[str] = ()  # in words


class Unplayable(ServiceError):
    """The code does something that the runner cannot play faithfully, so there is no verdict on it."""


class UnusableFile(ServiceError):
    """A Python file does not run or has no usable class, or a class cannot be copied to the workers."""


class Unwritten(ServiceError):
    """The service ran into a part that still raises NotImplementedError."""

    def __init__(self, message: str, where: str) -> None:
        super().__init__(message, where)
        self.where = where  # the learner's lines

    def __str__(self) -> str:
        return str(self.args[0])


class LimitExceeded(ServiceError):
    """The process that ran the learner's code had to be stopped, or ended by itself."""

    def __init__(self, cause: str, advice: str, where: str = "", doing: Any = None) -> None:
        """`cause` is ready to follow a subject. `doing` is what the job last said that it was doing."""
        super().__init__(cause, advice, where, doing)
        self.cause, self.advice, self.doing = cause, advice, doing

    def at(self, where: str, doing: Any = None) -> Self:
        return type(self)(self.cause, self.advice, where, doing)

    def __str__(self) -> str:
        return f"The code {self.cause}. {self.advice}{self.args[2]}"


class Stalled(LimitExceeded):
    """The limit was one of time."""


def choose(name: str, choices: Mapping[str, Choice], refusal: str) -> Choice:
    """The `refusal` comes before a name that is not among them, as in "There is no lab"."""
    if not isinstance(name, str) or name not in choices:
        raise StampedeError(f"{refusal} {name!r}. Choose from: {', '.join(choices)}.")
    return choices[name]


def require_number(name: str, value: object, low: float = 0, high: float = math.inf, *, whole: bool = False) -> None:
    """Refuse anything but a finite number from `low` to `high`."""
    if isinstance(value, Integral if whole else Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and low <= number <= high:
            return
    kind = "a whole number" if whole else "a number"
    bounds = f" from {low:,} to {high:,}" if high < math.inf else f" of at least {low:,}"
    raise ScenarioError(f"{name} must be {kind}{bounds if low > -math.inf else ''}, not {value!r}.")


def require_id(name: str, value: object) -> None:
    require_number(name, value, -math.inf, whole=True)
