"""`stampede check` and `stampede search`: one exercise, one file, a line for each promise."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from .. import exercises
from ..checking import wording
from ..course.notebook import is_plain_python
from ..errors import StampedeError
from ..grading.submission import Result, opened
from ..run.output import each_traceback_once
from ..run.progress import progress_is_off, watcher
from ..scenario.source import expression
from ..scenario.timings import QUERY_TIME, TTL, Timings
from ..sim import require_python_file
from ..trace.digest import Digest
from .run import scalable


def _options(command: Callable[..., None]) -> Callable[..., None]:
    for add in (
        click.option("--json", "as_json", is_flag=True, help="Print the verdicts as JSON."),
        click.option("--prints", is_flag=True, help="Show what the class prints, on stderr."),
        click.option("--runs", type=click.IntRange(0), help="About how many scenarios with random faults to sample."),
        click.option("--seed", default=0, show_default=True, help="Another seed gives other scenarios."),
        scalable,
        click.option("--only", metavar="PROMISE", help="Try one promise."),
        click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path)),
    ):
        command = add(command)
    return command


@click.command()
@_options
def search(file: Path, **options: Any) -> None:
    """Hold the ProductService in the Python file FILE to the general rules, with no exercise.

    The exit code is 0 if it kept them all, 1 if it did not, and 2 if the file could not be used.
    """
    require_python_file(file)
    _check("general", file, **options)


@click.command()
@click.argument("exercise")
@_options
def check(exercise: str, file: Path, **options: Any) -> None:
    """Hold FILE to the promises of EXERCISE.

    FILE is a saved lab, or a .py file with a class ProductService. The exit code is 0 if it passed, 1 if it
    did not, and 2 if it could not be used.
    """
    _check(exercise, file, **options)


def _check(
    exercise: str,
    file: Path,
    only: str | None,
    seed: int,
    runs: int | None,
    ttl: float,
    query_time: float,
    prints: bool,
    as_json: bool,
) -> None:
    found, timings = exercises.find(exercise), Timings(ttl, query_time)
    if only is not None:
        found.promise(only)
    with (
        tqdm(
            bar_format="Checking... {elapsed}", delay=3, leave=False, disable=progress_is_off() or prints or None
        ) as clock,
        opened(file, progress=clock.update) as submission,
        redirect_stdout(sys.stderr),
        each_traceback_once(),
        watcher.get().preview() as preview,
    ):
        result = submission.check(
            found, only=only, seed=seed, runs=runs, timings=timings, prints=prints, digests=not as_json, found=preview
        )
    notes, ignored = submission.reading.notes, submission.reading.ignored.get(exercise)
    if result.status == "unreadable":
        raise StampedeError("\n".join([result.cause, *notes]))
    if as_json:
        click.echo(json.dumps(result.as_json() | {"notes": notes, "ignored": ignored}))
    else:
        given = {"--runs": (runs, None), "--ttl": (ttl, TTL), "--query-time": (query_time, QUERY_TIME)}
        options = [word for name, (value, usual) in given.items() if value != usual for word in (name, f"{value:.10g}")]
        click.echo(wording.overview(result.report, "--runs ", runs))
        _explain(result, file, [note for note in notes if note not in result.cause], ignored, options)
    raise SystemExit(0 if result else 1)


def _explain(result: Result, file: Path, notes: list[str], ignored: str | None, options: list[str]) -> None:
    exercise = result.report.exercise.name
    service = expression(file) if is_plain_python(file) else result.class_name
    click.echo(f"Judged: {result.class_name or 'no class'} in {file}")
    if ignored:
        click.echo(textwrap.fill(ignored, wording.WIDTH))
    if result.cause:
        click.echo("\n" + textwrap.fill(result.cause, wording.WIDTH))
    for verdict in [] if result.cause else wording.worth_explaining(result.report):
        name, steps = verdict.promise.name, wording.consequences(result.report, verdict)
        steps += wording.sections(result.digests.get(name, Digest()))
        if verdict.seed is not None:
            which = ["search"] if exercise == "general" else ["check", exercise]
            again = command(*which, str(file), "--only", name, "--seed", str(verdict.seed), *options, "--prints")
            steps += wording.replay_step(again)
        if not verdict.slip:
            steps.append(f"Stuck?    {command('hint', exercise, name)}")
        click.echo(wording.explanation(verdict, service, *steps))
    if notes:
        click.echo("\n".join(["", "These cells did not run to their end:", *(f"  {note}" for note in notes)]))


def command(*words: str) -> str:
    """A line that can be pasted into this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["stampede", *words])
