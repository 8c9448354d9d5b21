"""`stampede progress`: where the learner stands on every exercise."""

import json
import textwrap
from pathlib import Path

import click
from tabulate import tabulate

from .. import exercises
from ..checking import wording
from ..grading.assessment import assess, notebooks_in
from ..grading.labs import is_kept_copy, labs_folder
from ..grading.reader import LIMITS
from ..grading.submission import Result
from .check import command


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), required=False)
@click.option("--json", "as_json", is_flag=True, help="Print the standing as JSON.")
def progress(folder: Path | None, as_json: bool) -> None:
    """Check every lab in your working FOLDER (my-course, or the one you are in), as it was last saved."""
    labs = labs_folder(folder)
    files = [file for file in notebooks_in(labs) if not is_kept_copy(file)]
    (results,) = assess({"you": dict.fromkeys(files)}, exercises.in_order(), LIMITS).values()
    if as_json:
        click.echo(json.dumps([r.as_json() | {"lab": r.report.exercise.lab, "status": r.status} for r in results]))
        return
    headers = ["lab", "exercise", "status", "promises kept", "broken"]
    click.echo(tabulate(map(_row, results), headers, disable_numparse=True))
    if judged := [_judged(r, labs) for r in results if r.file and r.status != "not attempted"]:
        click.echo(f"\nJudged, in {labs}:\n{textwrap.indent(tabulate(judged, tablefmt='plain'), '  ')}")
    left = [result for result in results if not result]
    click.echo(f"\n{len(results) - len(left)} of {len(results)} exercises passed.")
    for cause in dict.fromkeys(r.cause for r in left if r.cause and r.status != "not attempted"):
        click.echo(textwrap.fill(cause, wording.WIDTH))
    if left:
        exercise, file = left[0].report.exercise, left[0].file
        place = [] if folder is None else [str(folder)]
        step = command("check", exercise.name, str(file)) if file else command("reset", exercise.lab, *place)
        click.echo(f"Next: {exercise.name}, in the lab {exercise.lab}.\n  {step}")


def _row(result: Result) -> list[str]:
    exercise = result.report.exercise
    kept = "" if result.cause or result.status == "not attempted" else f"{result.kept} of {len(exercise.promises)}"
    if kept and (untried := result.report.count("not tried")):
        kept += f", {untried} not tried"
    status = f"{result.status} (in a copy)" if result.outranked is not None else result.status
    return [exercise.lab, exercise.name, status, kept, ", ".join(result.broken)]


def _judged(result: Result, labs: Path) -> list[str]:
    assert result.file
    text = f"{result.class_name or 'no class'} in {result.file.relative_to(labs)}"
    if (own := result.outranked) is not None and own.file:
        text += f" ({own.file.relative_to(labs)} itself: {own.status})"
    return [result.report.exercise.name, text]
