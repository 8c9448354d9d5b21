"""The course's own answers, taken from the solution notebooks so that no second copy can drift."""

import linecache
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from .. import course, exercises


@cache
def answer_cells(exercise: str) -> tuple[list[str], str]:
    """The cells with the tag `answer` before the solution's last check, and the name of the class that it checks."""
    import nbformat  # slow to import

    lab = exercises.find(exercise).lab
    notebook = nbformat.read(course.source() / "solutions" / f"{lab}.ipynb", 4)  # type: ignore[no-untyped-call]
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    call = re.compile(rf'^check\("{exercise}", (\w+)\)', re.MULTILINE)
    last, name = [(n, found[1]) for n, cell in enumerate(cells) if (found := call.search(cell.source))][-1]
    return [cell.source for cell in cells[:last] if "answer" in cell.metadata.get("tags", ())], name


def define(exercise: str, cells: Sequence[str]) -> type:
    """Run `cells`, and take the class that the exercise's solution checks."""
    names: dict[str, Any] = {"__name__": "__main__"}
    for number, source in enumerate(cells):
        filename = f"solution {exercise}, cell {number}"
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        exec(compile(source, filename, "exec"), names)
    cls: type = names[answer_cells(exercise)[1]]
    return cls


@cache
def solution(exercise: str) -> type:
    """The course's own answer to `exercise`."""
    return define(exercise, answer_cells(exercise)[0])
