"""`stampede check`: one exercise, one file, a line for each promise."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from contextlib import redirect_stdout
from pathlib import Path

import click
from tqdm import tqdm

from .. import exercises
from ..checking import wording
from ..errors import StampedeError
from ..grading.submission import Result, opened
from ..run.progress import progress_is_off


@click.command()
@click.argument("exercise")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--only", metavar="PROMISE", help="Try one promise.")
@click.option("--seed", default=0, show_default=True, help="The first seed that each promise is tried on.")
@click.option("--prints", is_flag=True, help="Show what the class prints, on stderr.")
@click.option("--json", "as_json", is_flag=True, help="Print the verdicts as JSON.")
def check(exercise: str, file: Path, only: str | None, seed: int, prints: bool, as_json: bool) -> None:
    """Hold FILE to the promises of EXERCISE.

    FILE is a saved lab, or a .py file with a class ProductService. The exit code is 0 if it passed, 1 if it
    did not, and 2 if it could not be used.
    """
    found = exercises.find(exercise)
    if only is not None:
        found.promise(only)
    with (
        tqdm(
            bar_format="Checking... {elapsed}", delay=3, leave=False, disable=progress_is_off() or prints or None
        ) as clock,
        opened(file, progress=clock.update) as submission,
        redirect_stdout(sys.stderr),
    ):
        result = submission.check(found, only=only, seed=seed, prints=prints)
    notes, ignored = submission.reading.notes, submission.reading.ignored.get(exercise)
    if result.status == "unreadable":
        raise StampedeError("\n".join([result.cause, *notes]))
    if as_json:
        click.echo(json.dumps(result.as_json() | {"notes": notes, "ignored": ignored}))
    else:
        _explain(result, file, [note for note in notes if note not in result.cause], ignored)
    raise SystemExit(0 if result else 1)


def _explain(result: Result, file: Path, notes: list[str], ignored: str | None) -> None:
    exercise = result.report.exercise.name
    click.echo(wording.overview(result.report))
    click.echo(f"Judged: {result.class_name or 'no class'} in {file}")
    if ignored:
        click.echo(textwrap.fill(ignored, wording.WIDTH))
    if result.cause:
        click.echo("\n" + textwrap.fill(result.cause, wording.WIDTH))
    for verdict in [] if result.cause else wording.worth_explaining(result.report):
        name, steps = verdict.promise.name, wording.consequences(result.report, verdict)
        if lanes := result.timelines.get(name):
            steps += ["Timeline, in seconds:", *(f"  {lane}" for lane in lanes.splitlines())]
        if verdict.seed is not None:
            again = command("check", exercise, str(file), "--only", name, "--seed", str(verdict.seed), "--prints")
            steps.append(f"Replay:   {again}")
        click.echo(wording.explanation(verdict, *steps, f"Stuck?    {command('hint', exercise, name)}"))
    if notes:
        click.echo("\n".join(["", "These cells did not run to their end:", *(f"  {note}" for note in notes)]))


def command(*words: str) -> str:
    """A line that can be pasted into this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["stampede", *words])
