"""`stampede compare`: the scoreboard, with a row for each file and program."""

import json
import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..api.services import Playable
from ..errors import Unplayable
from ..service.program import Program
from ..sim import load_service
from . import junit
from .run import may_be_live, scalable

if TYPE_CHECKING:
    from ..board import Board
    from ..board.failures import Failure
    from ..board.scores import Score
    from ..live.servers import Servers

_OUTCOMES: dict[str, junit.Outcome] = {"held": "passed", "broke": "failure", "untested": "skipped", "halted": "error"}


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--program",
    "programs",
    multiple=True,
    metavar="COMMAND",
    help="A service in any language, as one more FILE. It is played live. May be repeated.",
)
@click.option("--beside", multiple=True, metavar="ROW", help="Only this row of the course's own. May be repeated.")
@click.option("--alone", is_flag=True, help="None of the course's own rows.")
@click.option("--failure", "failures", multiple=True, metavar="NAME", help="Only this failure. May be repeated.")
@click.option("--seed", default=0, help="The same seed gives the same board.")
@click.option(
    "--require",
    "required",
    multiple=True,
    metavar="NAME",
    help="Exit with 1 unless each FILE holds under this failure. May be repeated.",
)
@click.option(
    "--allow",
    "allowed",
    multiple=True,
    metavar="NAME",
    help="Accept that a FILE breaks under this failure, and require all the others. May be repeated.",
)
@scalable
@may_be_live
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@junit.option
def compare(
    files: tuple[Path, ...],
    programs: tuple[str, ...],
    beside: tuple[str, ...],
    alone: bool,
    failures: tuple[str, ...],
    seed: int,
    required: tuple[str, ...],
    allowed: tuple[str, ...],
    ttl: float,
    query_time: float,
    live: "bool | Servers",
    as_json: bool,
    junit_file: Path | None,
) -> None:
    """Play every failure against the course's defences, real libraries and each FILE's ProductService.

    A live or scaled board has only the rows that you name. The exit code is 1 if a file did not hold under a
    required failure, and 2 if a file or an option could not be used.
    """
    from ..board import scoreboard  # slow to import
    from ..board.failures import find

    if alone and beside:
        raise click.UsageError("Give --alone or --beside, not both.")
    if required and allowed:
        raise click.UsageError("Give --require or --allow, not both. --allow requires all that it does not name.")
    if (required or allowed) and not (files or programs):
        raise click.UsageError(f"{'--require' if required else '--allow'} judges your own files. Name at least one.")
    with junit.report(junit_file, "scoreboard") as suites:
        named = [find(name).name for name in (*required, *allowed)]
        columns = list(dict.fromkeys([*failures, *named])) if failures else None
        with redirect_stdout(sys.stderr):  # the learner's prints stay out of the result
            services: dict[str, Playable] = {str(file): load_service(file) for file in files}
            services |= {command: Program(command) for command in programs}
            rows = () if alone else beside or None
            board = scoreboard(
                services, beside=rows, failures=columns, seed=seed, ttl=ttl, query_time=query_time, live=live
            )
        if as_json:
            click.echo("".join(f"{notice}\n" for notice in board.notices), nl=False, err=True)
            table = {row: {f: asdict(s) for f, s in cells.items()} for row, cells in board.scores.items()}
            click.echo(json.dumps(table))
        else:
            click.echo("\n\n".join([repr(board), *map(board.details, board.yours)]))
        for row in board.yours or board.scores:
            suites.append(junit.Suite(row, [_case(board, row, failure, allowed) for failure in board.failures]))
    _gate(board, [failure.name for failure in board.failures] if allowed else required, allowed)


def _is_allowed(name: str, score: "Score", allowed: Collection[str]) -> bool:
    """As in a check, a halt cannot be allowed."""
    return name in allowed and score.verdict in ("broke", "untested")


def _case(board: "Board", row: str, failure: "Failure", allowed: Collection[str]) -> junit.Case:
    score = board[row, failure.name]
    is_allowed = _is_allowed(failure.name, score, allowed)
    message = f"{score.verdict.capitalize()}{', which is allowed' * is_allowed}: {failure.story}"
    figure = f"It shows {score.headline}, and the limit is {failure.limit:g} ({failure.unit})." * bool(score.figures)
    details = "\n".join(filter(None, [figure, score.note, score.warning, *board.notices]))
    return junit.Case(failure.name, "skipped" if is_allowed else _OUTCOMES[score.verdict], message, details)


def _gate(board: "Board", required: Collection[str], allowed: Collection[str]) -> None:
    cells = [(row, name, board[row, name]) for row in board.yours for name in dict.fromkeys(required)]
    missed = [(row, name, score) for row, name, score in cells if not (score or _is_allowed(name, score, allowed))]
    for row, name, score in missed:
        if score.unplayable:
            raise Unplayable(f'{row} has no verdict under "{name}". {score.note}')
    if missed:
        causes = (
            f'{row} did not hold under "{name}" ({score.verdict}: {score.headline}).' for row, name, score in missed
        )
        raise click.ClickException("\n".join(causes))
