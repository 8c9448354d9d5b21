"""`stampede compare`: the scoreboard, with a row for each file."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..sim import load_service
from .run import may_be_live

if TYPE_CHECKING:
    from ..live.servers import Servers


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--beside", multiple=True, metavar="ROW", help="Only this row of the course's own. May be repeated.")
@click.option("--alone", is_flag=True, help="None of the course's own rows.")
@click.option("--failure", "failures", multiple=True, metavar="NAME", help="Only this failure. May be repeated.")
@click.option("--seed", default=0, help="The same seed gives the same board.")
@may_be_live
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
def compare(
    files: tuple[Path, ...],
    beside: tuple[str, ...],
    alone: bool,
    failures: tuple[str, ...],
    seed: int,
    live: "bool | Servers",
    as_json: bool,
) -> None:
    """Play every failure against the course's defences, real libraries and each FILE's ProductService.

    A live board has only the rows that you name.
    """
    from ..board import scoreboard  # slow to import

    if alone and beside:
        raise click.UsageError("Give --alone or --beside, not both.")
    with redirect_stdout(sys.stderr):  # the learner's prints stay out of the result
        services = {str(file): load_service(file) for file in files}
        rows = () if alone else beside or None
        board = scoreboard(services, beside=rows, failures=failures or None, seed=seed, live=live)
    if as_json:
        click.echo(json.dumps({row: {f: asdict(s) for f, s in cells.items()} for row, cells in board.scores.items()}))
    else:
        click.echo("\n\n".join([repr(board), *map(board.details, board.yours)]))
