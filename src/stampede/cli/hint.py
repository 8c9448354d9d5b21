"""`stampede hint`: a promise's hints, one more each time."""

import click

from .. import exercises
from ..checking import wording


@click.command()
@click.argument("exercise")
@click.argument("promise", required=False)
@click.argument("step", type=click.IntRange(1), default=1)
def hint(exercise: str, promise: str | None, step: int) -> None:
    """Print the first STEP hints for a promise. The first is a nudge, and the last nearly the answer."""
    click.echo(wording.hints(exercises.find(exercise), promise, step, _call))


def _call(*arguments: object) -> str:
    return " ".join(["stampede hint", *map(str, arguments)])
