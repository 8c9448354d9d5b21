"""`stampede grade`: a class's work, as a table, a spreadsheet and a page for each student."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
from tabulate import tabulate

from .. import exercises
from ..errors import StampedeError
from ..grading import feedback, sheet
from ..grading.download import files_in
from ..grading.grades import COPY, Transcript, grade_class, reasons
from ..grading.labs import find_lab
from ..grading.reader import LIMITS
from ..grading.roster import identify
from ..grading.sheet import printable
from ..grading.submission import Result
from ..run.supervisor import CORES
from ..service.tracebacks import headline
from ..trace.problems import plural


@click.command(context_settings={"show_default": True})
@click.argument("download", type=click.Path(exists=True, path_type=Path))
@click.option("--csv", type=click.Path(dir_okay=False, writable=True, path_type=Path), help="Write a CSV file.")
@click.option(
    "--feedback",
    "folder",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Write a page for each student into this folder.",
)
@click.option("--overwrite", is_flag=True, help="Replace a CSV file or pages that already exist.")
@click.option("--lab", "labs", multiple=True, help="Grade this lab; may be repeated.  [default: all handed in]")
@click.option("--as-named", is_flag=True, help="Take each file and folder at the top for one student, as it is named.")
@click.option("--jobs", type=click.IntRange(1), default=CORES, help="Notebooks graded at once.")
@click.option("--timeout", type=click.IntRange(1), default=LIMITS.seconds, help="Seconds for one notebook or promise.")
@click.option("--memory", type=click.IntRange(200), default=LIMITS.megabytes, help="Megabytes for one notebook.")
def grade(
    download: Path,
    csv: Path | None,
    folder: Path | None,
    overwrite: bool,
    labs: tuple[str, ...],
    as_named: bool,
    jobs: int,
    timeout: int,
    memory: int,
) -> None:
    """Grade DOWNLOAD: a zip or a folder from Canvas, Moodle or Blackboard, or with a file or folder for each student.

    This runs the students' code with your rights. It is no sandbox.
    """
    if csv and (not csv.parent.is_dir() or csv.suffix.lower() in (".ipynb", ".py", ".zip")):
        raise StampedeError(f"Cannot write {csv}. Name a .csv file in a folder that exists.")
    chosen = set(map(find_lab, labs))
    wanted = [exercise for exercise in exercises.in_order() if exercise.lab in chosen] or None
    with tempfile.TemporaryDirectory(prefix="stampede-", ignore_cleanup_errors=True) as scratch:
        files = files_in(download, Path(scratch), [path for path in (csv, folder) if path])
        title = "" if download.is_dir() else download.name
        students, strays = identify(files, Path(scratch), title=title, as_named=as_named)
        if all(file.skipped for student in students for file in student.files):
            found = [*strays, *(file for student in students for file in student.files)]
            raise StampedeError(
                f"There are no notebooks in {download} that can be graded. Name your platform's download, or a folder "
                f"of <student>.ipynb or <student>/*.ipynb.\n{_section('Not graded:', reasons(found))}".strip()
            )
        pages = feedback.pages(folder, students) if folder else []
        if not overwrite and (there := [path for path in (csv, *pages) if path and path.exists()]):
            raise StampedeError(
                f"Cannot write {there[0]}, since it already exists. Nothing was graded. "
                "Name another place, or add --overwrite."
            )
        limits = replace(LIMITS, seconds=timeout, megabytes=memory)
        transcripts = grade_class(students, wanted, limits, jobs, digests=bool(folder))
    if not transcripts[0].grades:
        raise StampedeError(
            f"No file in {download} can be read as a lab, or says which it answers. Name it with --lab."
        )
    unwritten = [_write(csv, partial(sheet.write, csv, transcripts, overwrite))] if csv else []
    for page, transcript in zip(pages, transcripts, strict=False):
        unwritten.append(_write(page, partial(feedback.write, page, transcript, overwrite)))
    click.echo(_summary(transcripts, reasons(strays)))
    if any(unwritten):
        raise StampedeError("\n".join(filter(None, unwritten)))


def _write(file: Path, write: Callable[[], None]) -> str | None:
    """Returns why it failed, if it did, so that the other files are still written."""
    try:
        write()
    except OSError as error:
        return f"Cannot write {file}: {error.strerror}. Close it if it is open elsewhere."
    except Exception as error:
        return f"Cannot write {file}, because of a bug in the grader ({headline(error)}). Please report this."
    return None


def _summary(transcripts: Sequence[Transcript], strays: Iterable[str]) -> str:
    grades = [(each.student.name, grade) for each in transcripts for grade in each.grades]
    classes: dict[str, list[str]] = {}
    for _, grade in grades:
        if grade.file and (grade.result.class_name or grade.result.status == "not attempted"):
            what = "nothing yet" if grade.result.status == "not attempted" else grade.result.class_name
            classes.setdefault(grade.file, []).append(f"{what} for {grade.exercise.name}")
    copies = (f"{name}: {grade.exercise.name}, in {grade.file}" for name, grade in grades if COPY in grade.flags)
    causes = (
        f"{name}: {grade.result.cause}{f' ({grade.file})' * (grade.file not in grade.result.cause)}"
        for name, grade in grades
        if grade.result.cause and grade.result.status != "not attempted"
    )
    parts = [
        _section("Judged:", (f"{file}: {', '.join(names)}" for file, names in classes.items())),
        _section("Not graded:", [*(line for each in transcripts for line in each.not_graded), *strays]),
        _table(transcripts),
        _most_broken([grade.result for _, grade in grades]),
        _section("Flagged as a verbatim copy of the solution:", copies),
        _section("No class to check:", causes),
    ]
    return "\n\n".join(filter(None, parts))


def _section(heading: str, lines: Iterable[str]) -> str:
    told = dict.fromkeys(map(printable, lines))
    return "\n  ".join([heading, *told]) if told else ""


def _table(transcripts: Sequence[Transcript], across: int = 5) -> str:
    """A few exercises at a time, so that it fits a terminal."""

    def cell(result: Result) -> str:
        tried = result.status in ("failed", "untested", "unfinished") and not result.cause
        return f"{result.status} {result.kept}/{len(result.report.verdicts)}" if tried else result.status

    rows = [[printable(each.student.name), *(cell(grade.result) for grade in each.grades)] for each in transcripts]
    columns = list(zip(*(each.grades for each in transcripts), strict=True))
    passed = [f"{sum(bool(grade.result) for grade in column)} of {len(rows)}" for column in columns]
    means = [f"{sum(grade.mark for grade in column) / len(rows):.2f}" for column in columns]
    headers = ["student", *(column[0].exercise.name for column in columns)]
    lines = [headers, *rows, ["(passed)", *passed], ["(mean mark)", *means]]
    blocks = ([[line[0], *line[at : at + across]] for line in lines] for at in range(1, len(headers), across))
    return "\n\n".join(tabulate(block, "firstrow", disable_numparse=True) for block in blocks)


def _most_broken(results: Sequence[Result], most: int = 10) -> str:
    counts = Counter((result.report.exercise.name, promise) for result in results for promise in result.broken)
    rows = [
        [plural(count, "student"), exercise, promise, exercises.find(exercise).promise(promise).statement]
        for (exercise, promise), count in counts.most_common(most)
    ]
    return f"The promises broken most:\n{tabulate(rows, tablefmt='plain')}" if rows else ""
