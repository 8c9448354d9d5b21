"""`stampede check` and `stampede search`: one exercise, one file, a line for each promise."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from .. import exercises
from ..api.programs import check_program
from ..checking import wording
from ..checking.promises import Exercise
from ..checking.verdicts import Verdict
from ..course.notebook import is_plain_python
from ..errors import StampedeError
from ..grading.reader import Reading
from ..grading.submission import Result, opened
from ..run.output import each_traceback_once
from ..run.progress import progress_is_off, watcher
from ..scenario.source import expression
from ..scenario.timings import QUERY_TIME, TTL, Timings
from ..service import versions
from ..service.files import FileService
from ..service.program import Program
from ..sim import require_python_file, versions_of
from ..trace.digest import Digest
from . import junit
from .run import program_option, require_file_or_program, scalable

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _options(command: Callable[..., None]) -> Callable[..., None]:
    for add in (
        junit.option,
        click.option("--json", "as_json", is_flag=True, help="Print the verdicts as JSON."),
        click.option("--prints", is_flag=True, help="Show what the class prints, on stderr."),
        click.option("--runs", type=click.IntRange(0), help="About how many scenarios with random faults to sample."),
        click.option("--seed", default=0, show_default=True, help="Another seed gives other scenarios."),
        scalable,
        click.option("--allow", multiple=True, metavar="PROMISE", help="Accept that it is not kept. May be repeated."),
        click.option("--only", metavar="PROMISE", help="Try one promise."),
    ):
        command = add(command)
    return command


@click.command()
@click.argument("file", type=_FILE)
@_options
def search(file: Path, **options: Any) -> None:
    """Hold the ProductService in the Python file FILE to the general rules, with no exercise.

    The exit code is 0 if it kept all but those that you allow, 1 if it did not, and 2 if it could not be used.
    """
    require_python_file(file)
    _check("general", file, unconfined=True, **options)


@click.command()
@click.argument("exercise")
@click.argument("file", type=_FILE, required=False)
@program_option
@_options
@click.option("--unconfined", is_flag=True, help="Let your own code read and write files outside its folder.")
def check(exercise: str, file: Path | None, program: str | None, **options: Any) -> None:
    """Hold FILE to the promises of EXERCISE, or a program to their examples.

    FILE is a saved lab, or a .py file with a class ProductService. The exit code is 0 if it passed, 1 if it
    did not, and 2 if it could not be used.
    """
    require_file_or_program(file, program)
    if not file and (options["runs"] is not None or options["prints"] or options["unconfined"]):
        raise click.UsageError("--runs, --prints and --unconfined do not go with --program.")
    _check(exercise, file or Program(program or "", ttl=options["ttl"]), **options)


def _check(
    exercise: str,
    file: Path | Program,
    only: str | None,
    allow: tuple[str, ...],
    seed: int,
    runs: int | None,
    ttl: float,
    query_time: float,
    prints: bool,
    as_json: bool,
    junit_file: Path | None,
    unconfined: bool,
) -> None:
    with junit.report(junit_file, _name(file)) as suites:
        found, timings = exercises.find(exercise).allowing(allow), Timings(ttl, query_time)
        if only is not None:
            found.promise(only)
        digests = bool(junit_file) or not as_json
        if isinstance(file, Program):
            report = check_program(found, file, only=only, seed=seed, timings=timings)
            result, notes, ignored = Result(report, report.status), list[str](), None
        else:
            result, reading = _judge(
                found, file, prints, unconfined, only=only, seed=seed, runs=runs, timings=timings, digests=digests
            )
            notes, ignored = reading.notes, reading.ignored.get(exercise)
        given = {"--runs": (runs, None), "--ttl": (ttl, TTL), "--query-time": (query_time, QUERY_TIME)}
        options = [word for name, (value, usual) in given.items() if value != usual for word in (name, f"{value:.10g}")]
        options += [word for name in allow for word in ("--allow", name)]
        options += ["--unconfined"] * (unconfined and exercise != "general")
        if as_json:
            click.echo(json.dumps(result.as_json() | {"notes": notes, "ignored": ignored}))
        else:
            click.echo(wording.overview(result.report, "--runs ", runs))
            _explain(result, file, [note for note in notes if note not in result.cause], ignored, options)
        cases = [_case(result, verdict, file, options) for verdict in result.report.verdicts]
        suites.append(junit.Suite(f"{_name(file)}: {exercise}", cases, result.report.versions, result.report.notices))
    raise SystemExit(0 if result.report.accepted else 1)


def _name(file: Path | Program) -> str:
    return file.name if isinstance(file, Program) else str(file)


def _judge(exercise: Exercise, file: Path, prints: bool, unconfined: bool, **options: Any) -> tuple[Result, Reading]:
    with (
        tqdm(
            bar_format="Checking... {elapsed}", delay=3, leave=False, disable=progress_is_off() or prints or None
        ) as clock,
        opened(file, progress=clock.update, confined=not unconfined) as submission,
        redirect_stdout(sys.stderr),
        each_traceback_once(),
        watcher.get().preview() as preview,
    ):
        result, reading = submission.check(exercise, prints=prints, found=preview, **options), submission.reading
    if result.refusals:
        click.echo("\n".join([*result.refusals, "If the code is your own and needs that, add --unconfined."]), err=True)
    if result.status == "unreadable":
        raise StampedeError("\n".join([result.cause, *reading.notes]))
    if unconfined and not exercise.lab and isinstance(service := reading.otherwise, FileService):  # it runs the file
        result = replace(result, report=replace(result.report, versions=versions_of(service)))
    return result, reading


def _explain(result: Result, file: Path | Program, notes: list[str], ignored: str | None, options: list[str]) -> None:
    if isinstance(file, Path):
        click.echo(f"Judged: {result.class_name or 'no class'} in {file}")
    if ignored:
        click.echo(textwrap.fill(ignored, wording.WIDTH))
    if result.cause:
        click.echo("\n" + textwrap.fill(result.cause, wording.WIDTH))
    for verdict in [] if result.cause else wording.worth_explaining(result.report):
        click.echo(wording.explanation(verdict, _service(result, file), *_steps(result, verdict, file, options)))
    if notes:
        click.echo("\n".join(["", "These cells did not run to their end:", *(f"  {note}" for note in notes)]))


def _service(result: Result, file: Path | Program) -> str | Program | None:
    """How code that is pasted names what was judged."""
    if isinstance(file, Program):
        return file
    return expression(file) if is_plain_python(file) else result.class_name


def _steps(result: Result, verdict: Verdict, file: Path | Program, options: list[str]) -> list[str]:
    exercise, name = result.report.exercise, verdict.promise.name
    steps = [*wording.consequences(result.report, verdict), *wording.sections(result.digests.get(name, Digest()))]
    if isinstance(file, Program):
        which = ["check", exercise.name, "--program", file.command, "--only", name]
        steps += [f"Again:    {command(*which, '--seed', str(verdict.seed or 0), *options)}"]
    elif verdict.seed is not None:
        which = ["check", exercise.name] if exercise.lab else ["search"]
        again = command(*which, str(file), "--only", name, "--seed", str(verdict.seed), *options, "--prints")
        steps += wording.replay_step(again)
    if not verdict.slip:
        stuck = f"Stuck?    {command('hint', exercise.name, name)}"
        steps += [stuck] if exercise.lab else wording.defence_step(verdict)
    return steps


def _case(result: Result, verdict: Verdict, file: Path | Program, options: list[str]) -> junit.Case:
    name, message = verdict.promise.name, f"{verdict.outcome.capitalize()}: {verdict.promise.statement}"
    if verdict.status == "passed":
        return junit.Case(name, "passed")
    if verdict.status != "failed":
        is_halted = verdict.status == "not tried" and result.cause
        return junit.Case(name, "error" if is_halted else "skipped", message, verdict.message)
    steps, code = _steps(result, verdict, file, options), wording.to_paste(verdict, _service(result, file))
    details = "\n".join([verdict.message, *steps, versions.notice(result.report.versions), *code])
    return junit.Case(name, "skipped" if verdict.allowed else "error" if verdict.halt else "failure", message, details)


def command(*words: str) -> str:
    """A line that can be pasted into this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["stampede", *words])
