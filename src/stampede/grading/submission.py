"""Checks a saved file from outside: one process reads it, and fresh ones check its classes.

Nothing that the file did to the first process, on purpose or not, can reach a verdict.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from ..checking import wording
from ..checking.checker import examine
from ..checking.promises import Exercise
from ..checking.verdicts import PromiseStatus, Report, Verdict, chosen
from ..errors import Unplayable
from ..run.jobs import Environment
from ..run.progress import Progress
from ..run.watchdog import Limits
from ..trace.digest import Digest
from .bugs import grader_failed
from .readable import Share, confinement_of, usual_variables
from .reader import LIMITS, NoAnswer, read
from .solutions import runs_course_code

Standing = Literal["passed", "untested", "unfinished", "failed", "timed out", "unreadable", "not attempted"]

MOST_NEIGHBOURS, LARGEST_NEIGHBOUR = 200, 2**20  # files and bytes


@dataclass(frozen=True)
class Result:
    report: Report
    status: Standing
    file: Path | None = None
    cause: str = ""  # why no promise could be tried
    digests: dict[str, Digest] = field(default_factory=dict)  # by broken promise, if they were asked for
    class_name: str | None = None  # of the class that was judged
    others: Sequence["Result"] = ()  # of the learner's other files for this exercise
    outranked: "Result | None" = None  # of the notebook with the lab's own name, if another notebook did better
    refusals: Sequence[str] = ()  # what the file's confinement kept it from doing, each with its line
    grader_failed: bool = False

    def __bool__(self) -> bool:
        return self.status == "passed"

    def as_json(self) -> dict[str, Any]:
        file = self.file and str(self.file)
        return self.report.as_json() | {"file": file, "class": self.class_name, "refusals": list(self.refusals)}

    @property
    def kept(self) -> int:
        return self.report.count("passed")

    @property
    def broken(self) -> list[str]:
        """The promises that a run was seen to break."""
        return [v.promise.name for v in self.report.verdicts if v.status == "failed"]


def untried(exercise: Exercise, why: NoAnswer, file: Path | None = None, only: str | None = None) -> Result:
    status: PromiseStatus = "not attempted" if why.status == "not attempted" else "not tried"
    verdicts = [Verdict(promise, status, why.cause) for promise in chosen(exercise, only)]
    return Result(Report(exercise, verdicts, only), why.status, file, why.cause)


def ungraded(exercise: Exercise, error: Exception, file: Path | None) -> Result:
    return replace(untried(exercise, NoAnswer("unreadable", grader_failed(error)), file), grader_failed=True)


class Submission:
    """A file that has been read, once for all its exercises."""

    def __init__(self, file: Path, environment: Environment, limits: Limits, progress: Progress) -> None:
        self.file, self._environment, self._limits, self._progress = file, environment, limits, progress
        self.reading = read(file, environment, limits, progress)

    def check(self, exercise: Exercise, *, prints: bool = False, **options: Any) -> Result:
        """The `options` are `digests`, and those of `examine`."""
        confinement = self._environment.confinement
        if confinement:  # what was refused while the file was read belongs to each of its results
            confinement = replace(confinement, refusals=list(confinement.refusals))
        result = self._judge(exercise, replace(self._environment, prints=prints, confinement=confinement), **options)
        return replace(result, refusals=confinement.refusals if confinement else ())

    def _judge(
        self,
        exercise: Exercise,
        environment: Environment,
        only: str | None = None,
        digests: bool = False,
        **options: Any,
    ) -> Result:
        service = self.reading.answers.get(exercise.name, self.reading.otherwise) or self._no_call(exercise)
        if isinstance(service, NoAnswer):
            return untried(exercise, service, self.file, only)
        limits = replace(self._limits, step=min(self._limits.step, Limits.step))
        try:
            report = examine(
                exercise, service, only=only, environment=environment, limits=limits, progress=self._progress, **options
            )
        except Unplayable as error:
            return untried(exercise, NoAnswer("unreadable", str(error)), self.file, only)
        if (
            exercise.lab
            and report.count("passed")
            and runs_course_code(service, replace(environment, prints=False), limits)
        ):
            cause = (
                f"{service.name} is one of the course's own classes, or is built on one, so it is no answer. "
                "Write a class of your own, which takes nothing from service(...) or solution(...)."
            )
            return replace(untried(exercise, NoAnswer("failed", cause), self.file, only), class_name=service.name)
        status: Standing = "timed out" if any(verdict.stalled for verdict in report.verdicts) else report.status
        told = {
            verdict.promise.name: wording.digest_of(
                verdict, environment=environment, limits=limits, progress=self._progress
            )
            for verdict in wording.worth_explaining(report)[: wording.MOST_DIGESTS * digests]
        }
        light = [replace(verdict, trace=None) for verdict in report.verdicts]  # a class's traces would fill the memory
        return Result(replace(report, verdicts=light), status, self.file, "", told, service.name)

    def _no_call(self, exercise: Exercise) -> NoAnswer:
        if ignored := self.reading.ignored.get(exercise.name):
            advice = f'Add check("{exercise.name}", YourClass) below your own class, and save.'
            return NoAnswer("unreadable", f"{self.file.name} hands in no class. {ignored} {advice}")
        others = f" It checks: {', '.join(self.reading.answers)}." if self.reading.answers else ""
        return NoAnswer(
            "unreadable",
            f'{self.file.name} never calls check("{exercise.name}", ...), so it hands in no class.{others} '
            f'The exercise is in the lab {exercise.lab}. If its cell was deleted, add check("{exercise.name}", '
            "YourClass) below your class, and save.",
        )


@contextmanager
def opened(
    file: Path,
    limits: Limits = LIMITS,
    progress: Progress = lambda done: None,
    *,
    share: Share | None = None,
    confined: bool = True,
) -> Iterator[Submission]:
    """Its code runs in a scratch folder, among copies of its author's small files that lie beside it."""
    home = file.resolve().parent
    with tempfile.TemporaryDirectory(prefix="stampede-", ignore_cleanup_errors=True) as folder:
        scratch = os.path.realpath(folder)
        confinement = confinement_of(file, scratch, share) if confined else None
        neighbours = (path for path in home.glob("[!.]*") if path.suffix != ".ipynb" and os.path.isfile(path))
        own = (path for path in neighbours if not confinement or confinement.may_read(str(path)))
        for path in islice(own, MOST_NEIGHBOURS):
            with suppress(OSError):
                if path.stat().st_size <= LARGEST_NEIGHBOUR:
                    shutil.copyfile(path, Path(scratch, path.name))
        imports = [*map(os.path.abspath, sys.path), scratch, str(home)]
        environment = Environment(scratch, imports, prints=False, submitted=True, confinement=confinement)
        if share:
            environment = replace(environment, variables=usual_variables())
        yield Submission(file, environment, limits, progress)
