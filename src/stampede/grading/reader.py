"""Finds the classes that a saved lab or a Python file hands in, by running it in another process."""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from .. import exercises, sim
from ..course.notebook import Cell, code_cells, is_plain_python
from ..errors import LimitExceeded, Stalled, StampedeError, Unplayable
from ..run.jobs import Environment, activity
from ..run.progress import Progress
from ..run.supervisor import run_jobs
from ..run.watchdog import Limits
from ..service import tracebacks
from ..service.interface import Service
from ..service.packing import pack
from ..service.stubs import Stub
from ..trace.values import as_text
from .debugging import is_debugging_task
from .solutions import inherits_course_code

MOST_CUT_OFFS = 3  # each costs a run from the top

OPEN_QUESTION = "An open question"  # the last heading of each lab
LIMITS = Limits(seconds=180, step=10)  # to read one file, or for one job of a check
SHELL = f"{__package__}.shell"


@dataclass(frozen=True)
class NoAnswer:
    status: Literal["failed", "not attempted", "unreadable", "timed out"]
    cause: str


@dataclass
class Reading:
    answers: dict[str, Service | NoAnswer] = field(default_factory=dict)  # by exercise
    otherwise: Service | NoAnswer | None = None  # for an exercise that is not among them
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


def read(file: Path, environment: Environment, limits: Limits, progress: Progress) -> Reading:
    try:
        if is_plain_python(file):
            return Reading(otherwise=sim.load_service(file, environment, limits))
        return _read_lab(code_cells(file), environment, limits, progress)
    except LimitExceeded as error:
        return Reading(otherwise=_stopped(f"The code at the top level of {file.name}", error))
    except StampedeError as error:
        return Reading(otherwise=NoAnswer("unreadable", str(error)))


def _read_lab(cells: Sequence[Cell], environment: Environment, limits: Limits, progress: Progress) -> Reading:
    """A statement that hangs or ends the process cannot be interrupted, so the next run stops its cell there."""
    fatal: dict[_Step, NoAnswer] = {}
    while True:
        job = partial(_run_cells, cells, fatal, limits.megabytes)
        *steps, result = (
            r for _, r in run_jobs([job], SHELL, environment=environment, limits=limits, progress=progress)
        )
        if isinstance(result, Reading):
            if not result.answers:
                result.otherwise = next(iter(fatal.values()), None)
            return result
        why = _stopped(f"Cell {steps[-1].cell}, at `{steps[-1].code[:80]}`," if steps else "The notebook", result)
        if isinstance(result, Unplayable) and environment.confinement:  # the kernel stopped it at a connection
            environment.confinement.note(why.cause)
        if not steps or len(fatal) == MOST_CUT_OFFS:
            cause = " ".join([*(known.cause for known in fatal.values()), why.cause, "Remove or mend that code."])
            return Reading(otherwise=NoAnswer(why.status, cause))
        fatal[steps[-1]] = why


def _stopped(subject: str, error: StampedeError) -> NoAnswer:
    if not isinstance(error, LimitExceeded):
        return NoAnswer("failed", f"{subject} was stopped. {str(error).splitlines()[0]}")
    return NoAnswer("timed out" if isinstance(error, Stalled) else "failed", f"{subject} {error.cause}.")


def _run_cells(cells: Sequence[Cell], fatal: Mapping[_Step, NoAnswer], megabytes: int) -> Iterator[Reading]:
    from .shell import open_shell  # slow to import

    reading = Reading()
    errors: dict[Cell, BaseException] = {}
    reached: set[tuple[Cell, str]] = set()
    handed_in: set[str] = set()
    checked_whole: dict[str, str] = {}  # by exercise: the name of the last class that was checked with no `only=`

    def counts(exercise: str, given: type | str, in_part: bool) -> bool:
        name = given if isinstance(given, str) else given.__name__
        if is_debugging_task(given, cell, cells, handed_in):
            reading.ignored[exercise] = (
                f"Cell {cell.number} checks {name}, which belongs to the lab's debugging task "
                "and does not count as your answer."
            )
            return False
        if exercise in reading.answers and isinstance(given, type) and inherits_course_code(given):
            reading.ignored[exercise] = (
                f"Cell {cell.number} checks a class that comes from the course, which does not count as your answer."
            )
            return False
        if not in_part:
            checked_whole[exercise] = name
        elif exercise in checked_whole and (name != checked_whole[exercise] or cell.heading == OPEN_QUESTION):
            reading.ignored[exercise] = (
                f"Cell {cell.number} checks {name} with only=, so it is taken for an experiment. "
                "To hand that class in, check it without only=."
            )
            return False
        handed_in.add(name)
        return True

    def check(exercise: str, cls: type, **options: object) -> Stub:
        exercises.find(exercise)
        reached.add((cell, exercise))
        if not counts(exercise, cls if isinstance(cls, type) else type(cls), options.get("only") is not None):
            return Stub()
        try:
            reading.answers[exercise] = pack(cls)
        except Exception as error:
            cause = str(error) if isinstance(error, StampedeError) else tracebacks.headline(error)
            reading.answers[exercise] = NoAnswer(
                "failed", f"The check in cell {cell.number} got no usable class. {cause}"
            )
        return Stub()

    def step(line: int, code: str) -> None:
        if psutil.Process().memory_info().rss > megabytes * 2**20:
            threading.Event().wait()  # for the watchdog, which then names the statement that took the memory
        if why := fatal.get(here := _Step(cell.number, line, code)):
            raise _Interrupted(why)
        activity.steps = lambda: here
        activity.send(here)

    def failed(error: BaseException) -> None:
        errors.setdefault(cell, error)

    shell = open_shell(check, step, failed)
    for cell in cells:
        shell.run_cell(cell.source)  # type: ignore[no-untyped-call]
        if cell in errors:
            why = _cause_of(cell, errors, cells)
            if why.status != "not attempted":
                reading.notes.append(_mishap(cell, errors[cell]).cause)
            in_part = bool(re.search(r"\bonly\s*=", cell.source))
            for exercise, name in cell.checks():
                given = found if isinstance(found := shell.user_ns.get(name), type) else name
                is_missed = exercise in exercises.names() and (cell, exercise) not in reached
                if is_missed and counts(exercise, given, in_part):
                    reading.answers[exercise] = NoAnswer(why.status, f"The check did not get to run. {why.cause}")
    activity.steps = lambda: None
    yield reading


def _cause_of(cell: Cell, errors: Mapping[Cell, BaseException], cells: Sequence[Cell]) -> NoAnswer:
    """Why `cell` failed. A name that is missing leads on to the cell that should have defined it."""
    error = errors[cell]
    own = _mishap(cell, error)
    if not isinstance(error, NameError) or not error.name:
        return own
    homes = [other for other in cells if other.defines(error.name)]
    if broken := [other for other in homes if other.number < cell.number and other in errors]:
        root = _cause_of(broken[-1], errors, cells)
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
        what = f"{type(error).__name__} in line {error.lineno}: {as_text(error.msg, str)}"
    else:
        what = tracebacks.headline(error)
    return NoAnswer("failed", f"Cell {cell.number} raised {what.rstrip('.')}.")
