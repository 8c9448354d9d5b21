"""Finds the classes that a saved lab or a Python file hands in, by running it in another process."""

import linecache
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .. import blame, exercises
from ..errors import StampedeError
from ..isolation import Packed, pack
from ..service import load_service
from .debugging import is_debugging_task
from .inert import Inert, disarm
from .notebook import Cell, code_cells
from .process import Bench, CutOff, Send

MOST_CUT_OFFS = 3  # each costs a run from the top


@dataclass(frozen=True)
class Answer:
    service: Packed
    sources: Mapping[str, Any]  # linecache's entries for the cells, so that a failure can quote them


@dataclass(frozen=True)
class NoAnswer:
    status: Literal["failed", "not attempted", "unreadable", "timed out"]
    cause: str


@dataclass
class Reading:
    answers: dict[str, Answer | NoAnswer] = field(default_factory=dict)  # by exercise
    otherwise: Answer | NoAnswer | None = None  # for an exercise that is not among them
    notes: list[str] = field(default_factory=list)  # on cells that did not run to their end
    ignored: dict[str, str] = field(default_factory=dict)  # by exercise: a sentence on a check that does not count


class _Step(NamedTuple):
    cell: int
    line: int
    code: str


class _Interrupted(BaseException):
    """Raised in place of a statement that brought an earlier run down."""

    def __init__(self, why: NoAnswer) -> None:
        self.why = why


def read(file: Path, bench: Bench) -> Reading:
    try:
        return _read_python(file, bench) if file.suffix.lower() == ".py" else _read_lab(code_cells(file), bench)
    except StampedeError as error:
        return Reading(otherwise=NoAnswer("unreadable", str(error)))


def _read_python(file: Path, bench: Bench) -> Reading:
    found: list[Answer | NoAnswer] = []
    try:
        bench.run(partial(_load, file.resolve()), found.append)
    except CutOff as cut:
        return Reading(otherwise=_cut_off(f"The code at the top level of {file.name} {cut}.", cut))
    return Reading(otherwise=found[0])


def _load(file: Path, send: Send) -> None:
    disarm()
    send(None)
    try:
        send(Answer(pack(load_service(file)), {}))
    except StampedeError as error:
        send(NoAnswer("unreadable", str(error)))


def _read_lab(cells: Sequence[Cell], bench: Bench) -> Reading:
    """A statement that hangs or ends the process cannot be interrupted, so the next run stops its cell there."""
    fatal: dict[_Step, NoAnswer] = {}
    while True:
        heard: list[Any] = []
        try:
            bench.run(partial(_run_cells, cells, fatal), heard.append)
        except CutOff as cut:
            steps = [message for message in heard if isinstance(message, _Step)]
            where = f"Cell {steps[-1].cell}, at `{steps[-1].code[:80]}`," if steps else "The notebook"
            why = _cut_off(f"{where} {cut}.", cut)
            if steps and len(fatal) < MOST_CUT_OFFS:
                fatal[steps[-1]] = why
                continue
            cause = " ".join([*(known.cause for known in fatal.values()), why.cause, "Remove or mend that code."])
            return Reading(otherwise=NoAnswer(why.status, cause))
        reading: Reading = heard[-1]
        if not reading.answers:
            reading.otherwise = next(iter(fatal.values()), None)
        return reading


def _cut_off(cause: str, cut: CutOff) -> NoAnswer:
    return NoAnswer("timed out" if cut.timed_out else "failed", cause)


def _run_cells(cells: Sequence[Cell], fatal: Mapping[_Step, NoAnswer], send: Send) -> None:
    from .shell import open_shell  # slow to import

    reading = Reading()
    errors: dict[Cell, BaseException] = {}
    reached: set[tuple[Cell, str]] = set()
    handed_in: set[str] = set()

    def counts(exercise: str, given: type | str) -> bool:
        name = given if isinstance(given, str) else given.__name__
        if is_debugging_task(given, cell, cells, handed_in):
            reading.ignored[exercise] = (
                f"Cell {cell.number} checks {name}, which belongs to the lab's debugging task "
                "and does not count as your answer."
            )
            return False
        handed_in.add(name)
        return True

    def check(exercise: str, cls: type, *, only: str | None = None, seed: int = 0) -> Inert:
        exercises.find(exercise)
        reached.add((cell, exercise))
        if not counts(exercise, cls if isinstance(cls, type) else type(cls)):
            return Inert()
        try:
            sources = {name: entry for name, entry in linecache.cache.items() if name.startswith("<ipython-input")}
            reading.answers[exercise] = Answer(pack(cls), sources)
        except Exception as error:
            cause = str(error) if isinstance(error, StampedeError) else blame.headline(error)
            reading.answers[exercise] = NoAnswer(
                "failed", f"The check in cell {cell.number} got no usable class. {cause}"
            )
        return Inert()

    def step(line: int, code: str) -> None:
        if why := fatal.get(here := _Step(cell.number, line, code)):
            raise _Interrupted(why)
        send(here)

    def failed(error: BaseException) -> None:
        errors.setdefault(cell, error)

    shell = open_shell(check, step, failed)
    for cell in cells:
        shell.run_cell(cell.source)  # type: ignore[no-untyped-call]
        if cell in errors:
            why = _blame(cell, errors, cells)
            if why.status != "not attempted":
                reading.notes.append(_mishap(cell, errors[cell]).cause)
            for exercise, name in cell.checks():
                given = found if isinstance(found := shell.user_ns.get(name), type) else name
                if exercise in exercises.names() and (cell, exercise) not in reached and counts(exercise, given):
                    reading.answers[exercise] = NoAnswer(why.status, f"The check did not get to run. {why.cause}")
    send(reading)


def _blame(cell: Cell, errors: Mapping[Cell, BaseException], cells: Sequence[Cell]) -> NoAnswer:
    """Why `cell` failed. A name that is missing leads on to the cell that should have defined it."""
    error = errors[cell]
    own = _mishap(cell, error)
    if not isinstance(error, NameError) or not error.name:
        return own
    homes = [other for other in cells if other.defines(error.name)]
    if broken := [other for other in homes if other.number < cell.number and other in errors]:
        root = _blame(broken[-1], errors, cells)
        return NoAnswer(root.status, f"{error.name} was never defined. {root.cause}")
    if below := [other for other in homes if other.number > cell.number]:
        advice = f"It is defined further down, in cell {below[0].number}. Cells run from the top, so move that one up."
    else:
        advice = "No cell above defines it. Correct the name, or put back the cell that defined it."
    return NoAnswer("failed", f"{own.cause} {advice}")


def _mishap(cell: Cell, error: BaseException) -> NoAnswer:
    if isinstance(error, _Interrupted):
        return error.why
    if isinstance(error, NotImplementedError):
        return NoAnswer("not attempted", f"Cell {cell.number} is still to be written.")
    if isinstance(error, SyntaxError):
        what = f"{type(error).__name__} in line {error.lineno}: {error.msg}"
    else:
        what = blame.headline(error)
    return NoAnswer("failed", f"Cell {cell.number} raised {what.rstrip('.')}.")
