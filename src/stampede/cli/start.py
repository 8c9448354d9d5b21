"""`stampede start`: a working copy of the course, opened in JupyterLab."""

import os
import sqlite3
import textwrap
from pathlib import Path

import click

from .. import course
from ..errors import StampedeError


class WithJupyterOptions(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click would take the first word after `--` for the folder."""
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["jupyter"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


@click.command(cls=WithJupyterOptions)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), required=False)
@click.option("--no-solutions", is_flag=True, help="Leave out the solutions and the instructor's guide.")
@click.option("--copy-only", is_flag=True, help="Do not start JupyterLab, as on a hub where it already runs.")
@click.pass_context
def start(ctx: click.Context, folder: Path | None, no_solutions: bool, copy_only: bool) -> None:
    """Copy the course to FOLDER (the working folder you are in, or my-course) and open it in JupyterLab.

    After an upgrade, it refreshes the files that you never edited. An edited file is never overwritten.
    Options after -- go to JupyterLab.
    """
    folder = _destination(folder)
    try:
        update = course.copy_to(folder, solutions=not no_solutions)
    except OSError as error:
        raise StampedeError(
            f"Cannot copy the course to {folder}: {error}. None of your edits was touched. "
            "Name another folder, or put that right and run `stampede start` again."
        ) from None
    _report(folder, update)
    try:
        course.trust()
    except (OSError, sqlite3.Error) as error:
        click.echo(f"Cannot tell Jupyter to trust the course ({error}). To get a player, run its cell.", err=True)
    if copy_only:
        return
    options = [f"--LabApp.default_url=/lab/tree/{course.FIRST_LESSON}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0 and "--allow-root" not in ctx.meta["jupyter"]:
        options.append("--allow-root")  # the usual user in a container
    os.chdir(folder)

    from .jupyterlab import launch  # slow to import

    launch([*options, *ctx.meta["jupyter"]])


def _report(folder: Path, update: course.Update) -> None:
    refreshed = f", {len(update.refreshed)} refreshed" if update.refreshed else ""
    click.echo(f"The course is in {folder.resolve()} ({len(update.added)} files added{refreshed}).")
    edited = (
        "These have a newer version, and were left alone because you edited them. To get it beside yours, run "
        "`stampede reset LAB` for a lab. Rename any other file, and run `stampede start` again."
    )
    running = (
        "These have a newer version, and were left alone because they are running in JupyterLab. Choose "
        "File > Close and Shut Down Notebook for each, and run `stampede start` again."
    )
    for advice, files in ((edited, update.edited), (running, update.running)):
        if files:
            click.echo("\n  ".join([textwrap.fill(advice, 100), *(file.as_posix() for file in files)]))


def _destination(folder: Path | None) -> Path:
    """Neither the usual name nor one of the course's own subfolders asks for a course inside a course."""
    if folder is None or (folder == course.WORKING_FOLDER and not course.is_working_folder(folder)):
        return course.working_folder()
    path = folder.resolve()
    for part in (path, *path.parents):
        if course.is_working_folder(part):
            break
        if part.name in course.FOLDERS and course.is_working_folder(part.parent):
            return part.parent
    return folder
