"""`stampede doctor`: what is installed, and the command that installs what is not."""

import os
import platform
from importlib.metadata import version

import click
from tabulate import tabulate

from ..live.processes import programs

_USES = {
    "redis-server": "live runs",
    "postgres": "live runs",
    "redis-sentinel": "lesson 10b",
    "wrk": "loading `stampede serve`",
}


@click.command()
def doctor() -> None:
    """Show what is installed, and how to install the rest."""
    rows = [["Python", platform.python_version(), "everything", ""]]
    rows += [[name, version(name), "the simulator", ""] for name in ("redis", "fakeredis")]
    rows += [["jupyterlab", version("jupyterlab"), "the lessons", ""]]
    paths = {program: programs.find(program) for program in _USES}
    for program, path in paths.items():
        rows.append([program, programs.version(program) if path else "missing", _USES[program], str(path or "")])
    click.echo(tabulate(rows, ["", "version", "needed for", "found at"], disable_numparse=True) + "\n")
    for variable in (programs.REDIS_URL, programs.POSTGRES_URL):
        if os.environ.get(variable):
            click.echo(f"{variable} is set, so live runs use that server.")
    if lacking := [program for program, path in paths.items() if not path]:
        click.echo(f"Every lesson and lab works without servers.\n{programs.how_to_get(lacking)}")
    else:
        click.echo("Everything is installed.")
