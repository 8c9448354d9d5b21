"""`stampede grade`: a class's work, as a table, a spreadsheet, a gradebook and a page for each student."""

import tempfile
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
from tabulate import tabulate

from .. import exercises
from ..checking import wording
from ..errors import StampedeError
from ..grading import feedback, gradebook, sheet
from ..grading.download import files_in
from ..grading.grades import COPY, Transcript, grade_class, reasons
from ..grading.labs import find_lab
from ..grading.reader import LIMITS
from ..grading.roster import identify
from ..grading.sheet import printable
from ..grading.submission import Result
from ..run.supervisor import CORES, kernel_confines
from ..service.tracebacks import headline
from ..trace.problems import plural

_LEFT_OPEN = (
    "This system's kernel cannot confine the submissions, so only what Python sees is refused. Compiled code, and code "
    "that is written to get round that, can still reach your files and the network. If you distrust the class, grade "
    "on Linux or in a container."
)


@click.command(context_settings={"show_default": True})
@click.argument("download", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--gradebook",
    "exported",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Write a copy of this Canvas gradebook or Moodle worksheet, with the marks filled in.",
)
@click.option("--column", help="The gradebook's column for the marks, if there is a choice.")
@click.option("--replace-marks", is_flag=True, help="In the copy, replace marks that the gradebook has already.")
@click.option(
    "--csv", type=click.Path(dir_okay=False, writable=True, path_type=Path), help="Write each result in full."
)
@click.option(
    "--feedback",
    "folder",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Write a page for each student into this folder.",
)
@click.option("--overwrite", is_flag=True, help="Replace the files of an earlier run.")
@click.option("--lab", "labs", multiple=True, help="Grade this lab; may be repeated.  [default: all handed in]")
@click.option("--as-named", is_flag=True, help="Take each file and folder at the top for one student, as it is named.")
@click.option("--jobs", type=click.IntRange(1), default=CORES, help="Notebooks graded at once.")
@click.option("--timeout", type=click.IntRange(1), default=LIMITS.seconds, help="Seconds for one notebook or promise.")
@click.option("--memory", type=click.IntRange(200), default=LIMITS.megabytes, help="Megabytes for one notebook.")
def grade(
    download: Path,
    exported: Path | None,
    column: str | None,
    replace_marks: bool,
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

    The exit code is 0 whatever the marks are, 1 if the grader failed on a file, and 2 if it could not do as asked.
    """
    if not exported and (column or replace_marks):
        raise StampedeError("--column and --replace-marks are for a gradebook. Name it with --gradebook.")
    book = gradebook.read(exported, column) if exported else None
    copy = exported.with_name(f"{exported.stem}-marked.csv") if exported else None
    if csv and exported and copy and csv.resolve() in (exported.resolve(), copy.resolve()):
        raise StampedeError(f"{csv} is the gradebook or its copy. Give --csv another name.")
    if csv and (not csv.parent.is_dir() or csv.suffix.lower() in (".ipynb", ".py", ".zip")):
        raise StampedeError(f"Cannot write {csv}. Name a .csv file in a folder that exists.")
    chosen = set(map(find_lab, labs))
    wanted = [exercise for exercise in exercises.in_order() if exercise.lab in chosen] or None
    with tempfile.TemporaryDirectory(prefix="stampede-", ignore_cleanup_errors=True) as scratch:
        files = files_in(download, Path(scratch), [path for path in (csv, folder, exported, copy) if path])
        title = "" if download.is_dir() else download.name
        students, strays = identify(files, Path(scratch), title=title, as_named=as_named)
        if all(file.skipped for student in students for file in student.files):
            found = [*strays, *(file for student in students for file in student.files)]
            raise StampedeError(
                f"There are no notebooks in {download} that can be graded. Name your platform's download, or a folder "
                f"of <student>.ipynb or <student>/*.ipynb.\n{_section('Not graded:', reasons(found))}".strip()
            )
        pages = feedback.pages(folder, students) if folder else []
        if not overwrite and (there := [path for path in (csv, copy, *pages) if path and path.exists()]):
            raise StampedeError(
                f"Cannot write {there[0]}, since it already exists. Nothing was graded. "
                "Name another place, or add --overwrite."
            )
        if not kernel_confines():
            click.echo(textwrap.fill(_LEFT_OPEN, wording.WIDTH), err=True)
        limits = replace(LIMITS, seconds=timeout, megabytes=memory)
        transcripts = grade_class(download, students, wanted, limits, jobs, digests=bool(folder))
    if not transcripts[0].grades:
        raise StampedeError(
            f"No file in {download} can be read as a lab, or says which it answers. Name it with --lab."
        )
    unwritten = [_write(csv, partial(sheet.write, csv, transcripts, overwrite))] if csv else []
    for page, transcript in zip(pages, transcripts, strict=False):
        unwritten.append(_write(page, partial(feedback.write, page, transcript, overwrite)))
    click.echo(_summary(transcripts, reasons(strays)))
    if book and copy:
        unwritten.append(_hand_back(book, copy, transcripts, bool(labs), replace_marks, overwrite))
    if failed := [each.student.name for each in transcripts if each.grader_failed]:
        click.echo("\n" + _section("The grader failed on a file of these students, so mark them by hand:", failed))
    if any(unwritten):
        raise StampedeError("\n".join(filter(None, unwritten)))
    raise SystemExit(1 if failed else 0)


def _hand_back(
    book: gradebook.Gradebook,
    copy: Path,
    transcripts: Sequence[Transcript],
    labs_named: bool,
    replace_marks: bool,
    overwrite: bool,
) -> str | None:
    """Write the gradebook's copy, and say who is not in it. Returns why it was not written, if it was not."""
    graded = [grade.exercise for grade in transcripts[0].grades]
    labs = dict.fromkeys(exercise.lab for exercise in graded)
    if len(labs) > 1 and not labs_named:  # one student's extra lab would lower the marks of all the others
        return f"{copy} was not written, since the class handed in {', '.join(labs)}. Name those that count with --lab."
    written = book.fill(transcripts, replace_marks)
    for heading, lines in book.notes.items():
        click.echo("\n" + _section(heading, lines))
    if not written:
        return f"{copy} was not written, since it would have no mark from this run. The lists above say why."
    if why := _write(copy, partial(book.write, copy, overwrite)):
        return why
    click.echo(
        f"\nWrote {plural(written, 'mark')} for {', '.join(exercise.name for exercise in graded)}, out of "
        f"{book.points:g} points, in the column {printable(book.heading)}.\n"
        f"Import {copy} into {book.platform}."
    )
    return None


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
        _section("Refused access:", (line for each in transcripts for line in each.refusals)),
        _section("Names that can be read in two ways:", sorted(line for e in transcripts for line in e.student.doubts)),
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
