"""A class's grades: a mark for each student and exercise, and the reason for each file that did not count."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from statistics import fmean

from ..checking.promises import Exercise
from ..course.notebook import readable_cells
from ..run.watchdog import Limits
from .assessment import assess
from .copies import functions_in, holds_solution
from .download import File
from .marks import mark
from .readable import Share
from .reader import NoAnswer
from .roster import Student
from .submission import Result, ungraded, untried

COPY = "copy of the solution"
LATE = "late"
REFUSED = "refused access"


@dataclass(frozen=True)
class Grade:
    result: Result
    mark: float
    file: str = ""  # as the download names it
    flags: Sequence[str] = ()

    @property
    def exercise(self) -> Exercise:
        return self.result.report.exercise


@dataclass(frozen=True)
class Transcript:
    student: Student
    grades: Sequence[Grade]
    not_graded: Sequence[str]  # a line for each file or folder, with the reason
    refusals: Sequence[str] = ()  # a line for each access that was refused, in any of the student's files

    @property
    def mark(self) -> float:
        return fmean(grade.mark for grade in self.grades)

    @property
    def grader_failed(self) -> bool:
        """On any of the student's files, so the marks may be too low."""
        results = (each for grade in self.grades for each in (grade.result, *grade.result.others))
        return any(result.grader_failed for result in results) or any(f.grader_failed for f in self.student.files)


def grade_class(
    download: Path,
    students: Sequence[Student],
    wanted: Sequence[Exercise] | None,
    limits: Limits,
    jobs: int,
    digests: bool,
) -> list[Transcript]:
    work = {
        student.name: dict.fromkeys((f.path for f in student.files if not f.skipped), Share(student.readable, download))
        for student in students
    }
    results = assess(work, wanted, limits, jobs, digests=digests)
    return [_transcript(student, results[student.name]) for student in students]


def _transcript(student: Student, results: Sequence[Result]) -> Transcript:
    shown = {file.path: str(file.shown) for file in student.files}
    counted = {result.file for result in results}
    files = [
        file if file.skipped or file.path in counted else replace(file, skipped=_why_not(file.path, results, shown))
        for file in student.files
    ]
    lines = list(reasons(files))
    if all(file.skipped for file in student.files) and any(file.kind != "empty folder" for file in student.files):
        why = NoAnswer("unreadable", f"Nothing that was handed in can be graded. {' '.join(lines[:3])}")
        results = [untried(result.report.exercise, why) for result in results]
    modules = [file.path for file in student.files if file.path.suffix == ".py" and file.kind != "archive"]

    def grade(result: Result) -> Grade:
        if not result.file:
            return Grade(result, mark(result.report))
        beside = [module for module in modules if module.parent == result.file.parent]
        try:
            functions = functions_in(cell.source for file in (result.file, *beside) for cell in readable_cells(file))
            flags = {
                COPY: holds_solution(result.report.exercise.name, functions),
                LATE: result.file in student.late,
                REFUSED: any(each.refusals for each in (result, *result.others)),
            }
            return Grade(result, mark(result.report), shown[result.file], [flag for flag in flags if flags[flag]])
        except Exception as error:
            return Grade(ungraded(result.report.exercise, error, result.file), 0.0, shown[result.file])

    tried = [each for result in results for each in (result, *result.others)]
    refusals = dict.fromkeys(f"{shown[each.file]}: {text}" for each in tried if each.file for text in each.refusals)
    return Transcript(student, list(map(grade, results)), lines, list(refusals))


def _why_not(file: Path, results: Sequence[Result], shown: dict[Path, str]) -> str:
    for result in results:
        for other in result.others:
            if other.file == file and result.file:
                standing = f"For {result.report.exercise.name} its status is {other.status}."
                return f"{other.cause or standing} {shown[result.file]} counted instead."
    return "It is for a lab that was not graded."


def reasons(files: Sequence[File], many: int = 4) -> Iterator[str]:
    """A line for each file that is skipped. In one folder, `many` with the same reason share a line."""
    groups: dict[tuple[PurePosixPath, str], list[File]] = defaultdict(list)
    for file in files:
        if file.skipped:
            groups[file.shown.parent, file.skipped].append(file)
    for (folder, why), alike in groups.items():
        if len(alike) >= many and folder.parts:
            yield f"{folder}/{{{', '.join(file.shown.name for file in alike)}}}: {why}"
        else:
            yield from (f"{file.shown}: {why}" for file in alike)
