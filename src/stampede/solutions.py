"""The course's own answers, taken from the solution notebooks so that no second copy can drift."""

import linecache
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from . import course, exercises
from .course.notebook import code_cells
from .run import confinement

SOLUTION_FILE = "solution "  # how the file name of a solution's code begins


@cache
def answer_cells(exercise: str) -> tuple[list[str], str]:
    """The cells with the tag `answer` before the solution's last check, and the name of the class that it checks."""
    cells = code_cells(course.source() / "solutions" / f"{exercises.find(exercise).lab}.ipynb")
    call = re.compile(rf'^check\("{exercise}", (\w+)\)', re.MULTILINE)
    last, name = [(n, found[1]) for n, cell in enumerate(cells) if (found := call.search(cell.source))][-1]
    return [cell.source for cell in cells[:last] if "answer" in cell.tags], name


def define(exercise: str, cells: Sequence[str]) -> type:
    """Run `cells`, and take the class that the exercise's solution checks."""
    names: dict[str, Any] = {"__name__": "__main__"}
    for number, source in enumerate(cells):
        filename = f"{SOLUTION_FILE}{exercise}, cell {number}"
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        exec(compile(source, filename, "exec"), names)
    cls: type = names[answer_cells(exercise)[1]]
    return cls


class Withheld:
    """What a submission gets for a solution. A lab may mention one, but cannot run it."""

    def __init__(self, *given: Any) -> None:
        confinement.refuse("use a solution or build on one: the course's own classes are no answer")

    get = __init__


@cache
def solution(exercise: str) -> type:
    """The course's own answer to `exercise`."""
    if confinement.is_confined():
        return Withheld
    return define(exercise, answer_cells(exercise)[0])
