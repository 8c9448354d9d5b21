"""Finds the learner's own lines in a stack, and words them without the paths of this machine."""

import linecache
import re
import sys
import sysconfig
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from itertools import groupby
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from ..trace.values import as_text

_LIBRARIES = (str(Path(__file__).parents[1]), sysconfig.get_path("stdlib"), "<frozen", "<string>")
_INSTALLED = re.compile(r".*(?:site|dist)-packages[/\\]")
# The frames of a Redis client, and of what stands in for the server, are the same in every error.
_PLUMBING = ("redis", "valkey", "fakeredis", "lupa", "stampede")
MOST_PLACES = 6  # of the learner's in one message, and as many of libraries
_GIVES = r"""(?:["']\]?)? *(?:: *str *=|[=:,]) *"""  # from a name to its value: an assignment, a dict or a default
# What comes before a password, and the password.
_PASSWORDS = [
    re.compile(f"({before}){password}", re.IGNORECASE)
    for before, password in (
        (r"://[^/\s:@]*:", r"""[^\s/"'{]+(?=@)"""),  # in a URL
        (r"(?:[?&,]|Connection\()password=", r"""[^\s"'{&,)]+"""),  # in a URL's query, or in the `repr` of a pool
        (rf"""(?:password{_GIVES}|\.auth\()b?(["'])""", r"(?:\\.|(?!\2).)+"),  # as a string
    )
]


def without_passwords(text: str) -> str:
    """For code or an error's message that is quoted in a report, which may be handed on."""
    for pattern in _PASSWORDS:
        text = pattern.sub(r"\1***", text)
    return text


@cache
def is_learners(filename: str) -> bool:
    """Code is the learner's unless it belongs to Python, an installed package or the course."""
    return not (_INSTALLED.match(filename) or filename.startswith(_LIBRARIES))


def _in_package(filename: str) -> str:
    """The path of an installed file, from its package on. It is empty for any other file."""
    return Path(filename[found.end() :]).as_posix() if (found := _INSTALLED.match(filename)) else ""


def is_learners_or_a_librarys(filename: str) -> bool:
    return is_learners(filename) or _in_package(filename).partition("/")[0] not in ("", *_PLUMBING)


Files = Callable[[str], bool]  # picks files by their names
LineNumber = tuple[str, int]  # a file's name and a number


class Place(NamedTuple):
    filename: str
    line: int
    function: str

    def __str__(self) -> str:
        file = Path(self.filename)
        # A kernel names each cell after a hash of its text.
        in_cell = file.suffix != ".py" or file.stem.isdigit()
        code = without_passwords(linecache.getline(self.filename, self.line).strip())
        name = _in_package(self.filename) or file.name
        return f"{self.function}, line {self.line}{'' if in_cell else f' of {name}'}: {code}"


def _places(frames: Iterable[tuple[FrameType, int | None]], files: Files) -> list[Place]:
    places = (Place(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in frames)
    return [place for place in places if files(place.filename)]


def raised_at(error: BaseException, files: Files = is_learners) -> list[Place]:
    """The learner's lines that an exception passed through, outermost first."""
    return _places(traceback.walk_tb(error.__traceback__), files)


_started_at: dict[FrameType, list[Place]] = {}


def run_thread(started_at: list[Place], run: Callable[[], None]) -> None:
    """While the thread is in none of the learner's lines, it is said to be at those that started it."""
    _started_at[sys._getframe()] = started_at
    try:
        run()
    finally:
        del _started_at[sys._getframe()]


def running_at(frame: FrameType | None, files: Files = is_learners) -> list[Place]:
    frames = list(traceback.walk_stack(frame)) if frame else []
    return _places(frames, files)[::-1] or [place for each, _ in frames for place in _started_at.get(each, ())]


_continued: dict[FrameType, Callable[[], FrameType | None]] = {}


class ContinuedIn:
    """Within it, a coroutine stands for a thread, whose innermost frame `innermost` gives."""

    def __init__(self, innermost: Callable[[], FrameType | None]) -> None:
        self._innermost = innermost

    def __enter__(self) -> None:
        _continued[sys._getframe(1)] = self._innermost

    def __exit__(self, *error: object) -> None:
        del _continued[sys._getframe(1)]


def frame_of(thread: Any) -> FrameType | None:
    """Where a thread stands. A simulated one has a method that tells."""
    if thread is None:
        return None
    return thread._simulated_frame() if hasattr(thread, "_simulated_frame") else sys._current_frames().get(thread.ident)


def waiting_at(coroutine: Any, files: Files = is_learners) -> list[Place]:
    """Where a suspended coroutine, and each coroutine or thread that it waits for, stands."""
    places: list[Place] = []
    while frame := getattr(coroutine, "cr_frame", None):
        if frame in _continued:
            return places + running_at(_continued[frame](), files)
        places += _places([(frame, frame.f_lineno)], files)
        coroutine = coroutine.cr_await
    return places


def lines(places: Iterable[Place]) -> str:
    """The innermost places, each on a line of its own, ready to follow a sentence."""
    shown, counts = list[Place](), Counter[bool]()
    for place, _ in groupby(reversed(list(places))):
        counts[own := is_learners(place.filename)] += 1
        if counts[own] <= MOST_PLACES:
            shown.append(place)
    return "".join(f"\n  in {place}" for place in reversed(shown))


def is_importing(frame: FrameType | None = None) -> bool:
    """Whether the caller, or else `frame`, was reached from the top level of a module."""
    frames = traceback.walk_stack(frame or sys._getframe())
    return any(
        frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__" for frame, _ in frames
    )


def headline(error: BaseException) -> str:
    text = without_passwords(as_text(error, str))[:300]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def describe(error: BaseException, files: Files = is_learners_or_a_librarys) -> str:
    """A short traceback through the learner's code and the libraries that it calls, ready to follow a sentence."""
    return f"{lines(raised_at(error, files))}\n  {headline(error)}"
