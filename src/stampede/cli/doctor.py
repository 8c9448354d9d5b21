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
_TOOLCHAINS = {"go": "examples/go", "javac": "examples/java", "mvn": "examples/java", "node": "examples/node"}


@click.command()
def doctor() -> None:
    """Show what is installed, and how to install the rest."""
    rows = [["Python", platform.python_version(), "everything", ""]]
    rows += [[name, version(name), "the simulator", ""] for name in ("redis", "fakeredis")]
    rows += [["jupyterlab", version("jupyterlab"), "the lessons", ""]]
    uses = _USES | _TOOLCHAINS
    paths = {program: programs.find(program) for program in uses}
    for program, path in paths.items():
        rows.append([program, programs.version(program) if path else "missing", uses[program], str(path or "")])
    click.echo(tabulate(rows, ["", "version", "needed for", "found at"], disable_numparse=True) + "\n")
    for variable in (programs.REDIS_URL, programs.POSTGRES_URL):
        if os.environ.get(variable):
            click.echo(f"{variable} is set, so live runs use that server.")
    if lacking := [program for program in _USES if not paths[program]]:
        click.echo(f"Every lesson and lab works without servers.\n{programs.how_to_get(lacking)}")
    if unbuilt := [program for program in _TOOLCHAINS if not paths[program]]:
        advice = f" To install them: {command}" if (command := programs.install_command(unbuilt)) else " They need WSL."
        click.echo(f"Only the examples in other languages need {', '.join(unbuilt)}.{advice}")
    if not (lacking or unbuilt):
        click.echo("Everything is installed.")
