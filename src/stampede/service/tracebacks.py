"""Finds the learner's own lines in a stack, and words them without the paths of this machine."""

import inspect
import linecache
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

_LIBRARIES = (str(Path(__file__).parents[1]), sysconfig.get_path("stdlib"), "<frozen", "<string>")


@cache
def is_learners(filename: str) -> bool:
    """Code is the learner's unless it belongs to Python, an installed package or the course."""
    installed = "site-packages" in filename or "dist-packages" in filename
    return not (installed or filename.startswith(_LIBRARIES))


class Place(NamedTuple):
    filename: str
    line: int
    function: str

    def __str__(self) -> str:
        file = Path(self.filename)
        # A kernel names each cell after a hash of its text.
        in_cell = file.suffix != ".py" or file.stem.isdigit()
        code = linecache.getline(self.filename, self.line).strip()
        return f"{self.function}, line {self.line}{'' if in_cell else f' of {file.name}'}: {code}"


def _learners(frames: Iterable[tuple[FrameType, int | None]]) -> list[Place]:
    places = (Place(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in frames)
    return [place for place in places if is_learners(place.filename)]


def raised_at(error: BaseException) -> list[Place]:
    """The learner's lines that an exception passed through, outermost first."""
    return _learners(traceback.walk_tb(error.__traceback__))


def running_at(frame: FrameType | None) -> list[Place]:
    return _learners(traceback.walk_stack(frame))[::-1] if frame else []


def waiting_at(coroutine: Any) -> list[Place]:
    """Where a suspended coroutine, and each one that it awaits, stands."""

    def frames(link: Any) -> Iterator[tuple[FrameType, int]]:
        while frame := getattr(link, "cr_frame", None):
            yield frame, frame.f_lineno
            link = link.cr_await

    return _learners(frames(coroutine))


def lines(places: Iterable[Place]) -> str:
    """The innermost places, each on a line of its own, ready to follow a sentence."""
    return "".join(f"\n  in {place}" for place in [place for place, _ in groupby(places)][-6:])


def is_importing() -> bool:
    """Whether the caller was reached from the top level of a module."""
    frames = traceback.walk_stack(inspect.currentframe())
    return any(
        frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__" for frame, _ in frames
    )


def headline(error: BaseException) -> str:
    text = str(error)[:300]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def describe(error: BaseException) -> str:
    """A short traceback, ready to follow a sentence."""
    return f"{lines(raised_at(error))}\n  {headline(error)}"
