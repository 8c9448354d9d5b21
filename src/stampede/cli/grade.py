"""`stampede grade`: a class's notebooks, as a table and as a spreadsheet."""

import csv
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click
from tabulate import tabulate

from .. import exercises
from ..errors import StampedeError
from ..grading.gradebook import assess, is_hidden, is_notebook, notebooks_in
from ..grading.labs import find_lab
from ..grading.reader import LIMITS
from ..grading.submission import Result
from ..run.supervisor import CORES
from ..trace.problems import plural

Marks = Mapping[str, Sequence[Result]]
COLUMNS = ["student", "exercise", "status", "kept", "promises", "broken", "file", "message", "class"]


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--csv", "sheet", type=click.Path(dir_okay=False, writable=True, path_type=Path), help="Write a CSV file."
)
@click.option("--lab", "labs", multiple=True, help="Grade this lab; may be repeated.  [default: all handed in]")
@click.option("--jobs", type=click.IntRange(1), default=CORES, help="Notebooks graded at once.")
@click.option("--timeout", type=click.IntRange(1), default=LIMITS.seconds, help="Seconds for one notebook or promise.")
@click.option("--memory", type=click.IntRange(200), default=LIMITS.megabytes, help="Megabytes for one notebook.")
def grade(folder: Path, sheet: Path | None, labs: tuple[str, ...], jobs: int, timeout: int, memory: int) -> None:
    """Check FOLDER/<student>/*.ipynb and FOLDER/<student>.ipynb.

    This runs the students' code with your rights. It is no sandbox.
    """
    if sheet and (not sheet.parent.is_dir() or is_notebook(sheet)):
        raise StampedeError(f"Cannot write {sheet}. Name a .csv file in a folder that exists.")
    chosen = set(map(find_lab, labs))
    wanted = [exercise for exercise in exercises.in_order() if exercise.lab in chosen] or None
    marks = assess(_students(folder), wanted, replace(LIMITS, seconds=timeout, megabytes=memory), jobs)
    if not any(marks.values()):
        raise StampedeError(f"No notebook in {folder} can be read as a lab. To see why for each, name one with --lab.")
    try:
        if sheet:
            _write(sheet, marks, folder)
    except OSError as error:
        raise StampedeError(f"Cannot write {sheet}: {error.strerror}. Close it if it is open elsewhere.") from None
    finally:
        parts = [_judged(marks, folder), _table(marks), _most_broken(marks), _not_graded(marks)]
        click.echo("\n\n".join(filter(None, parts)))


def _students(folder: Path) -> dict[str, list[Path]]:
    students: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir(), key=lambda path: path.name.casefold()):
        if is_hidden(path.name):
            continue
        if path.is_dir():
            students.setdefault(path.name, []).extend(notebooks_in(path))
        elif is_notebook(path):
            students.setdefault(path.stem, []).append(path)
    if not any(students.values()):
        raise StampedeError(f"There are no notebooks in {folder}. Save them as <student>.ipynb or <student>/*.ipynb.")
    return students


def _judged(marks: Marks, folder: Path) -> str:
    classes: dict[Path, list[str]] = {}
    for result in (result for results in marks.values() for result in results):
        if result.file and result.class_name and result.status != "not attempted":
            classes.setdefault(result.file, []).append(f"{result.class_name} for {result.report.exercise.name}")
    lines = [_printable(f"{file.relative_to(folder)}: {', '.join(names)}") for file, names in classes.items()]
    return "\n  ".join(["Judged:", *lines]) if lines else ""


def _table(marks: Marks, across: int = 5) -> str:
    """A few exercises at a time, so that it fits a terminal."""

    def cell(result: Result) -> str:
        tried = result.status in ("failed", "unfinished") and not result.cause
        return f"{result.status} {result.kept}/{len(result.report.verdicts)}" if tried else result.status

    rows = [[_printable(student), *map(cell, results)] for student, results in marks.items()]
    columns = list(zip(*marks.values(), strict=True))
    passed = [f"{sum(result.status == 'passed' for result in column)} of {len(marks)}" for column in columns]
    headers = ["student", *(column[0].report.exercise.name for column in columns)]
    lines = [headers, *rows, ["(passed)", *passed]]
    blocks = ([[line[0], *line[at : at + across]] for line in lines] for at in range(1, len(headers), across))
    return "\n\n".join(tabulate(block, "firstrow", disable_numparse=True) for block in blocks)


def _most_broken(marks: Marks, most: int = 10) -> str:
    results = [result for results in marks.values() for result in results]
    counts = Counter((result.report.exercise.name, promise) for result in results for promise in result.broken)
    rows = [
        [plural(count, "student"), exercise, promise, exercises.find(exercise).promise(promise).statement]
        for (exercise, promise), count in counts.most_common(most)
    ]
    return f"The promises broken most:\n{tabulate(rows, tablefmt='plain')}" if rows else ""


def _not_graded(marks: Marks) -> str:
    lines = dict.fromkeys(
        _printable(f"{student}: {result.cause}")
        for student, results in marks.items()
        for result in results
        if result.cause and result.status != "not attempted"
    )
    return "\n".join(["No class to check:", *lines]) if lines else ""


def _printable(text: str) -> str:
    """A student's text stays on its line, and sends the terminal no commands."""
    return "".join(letter if letter.isprintable() else "?" for letter in " ".join(text.split()))


def _write(sheet: Path, marks: Marks, folder: Path) -> None:
    # Excel takes a file for UTF-8 only if it opens with a byte-order mark.
    with sheet.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for student, results in marks.items():
            writer.writerows(map(_as_text, _row(student, result, folder)) for result in results)


def _row(student: str, result: Result, folder: Path) -> list[str]:
    verdicts = result.report.verdicts
    file = result.file.relative_to(folder).as_posix() if result.file else ""
    told = [f"{v.promise.name}: {v.message}" for v in verdicts if v.status != "passed"]
    message = _printable(result.cause or " ".join(told[:1]))
    counts = [str(result.kept), str(len(verdicts))]
    standing = [result.report.exercise.name, result.status, *counts, " ".join(result.broken)]
    return [student, *standing, file, message, result.class_name or ""]


def _as_text(value: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
