"""`stampede start`: a working copy of the course, opened in JupyterLab."""

import os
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
@click.option("--no-solutions", is_flag=True, help="Leave the solutions out of the folder.")
@click.option("--copy-only", is_flag=True, help="Do not start JupyterLab, as on a hub where it already runs.")
@click.pass_context
def start(ctx: click.Context, folder: Path | None, no_solutions: bool, copy_only: bool) -> None:
    """Copy the course to FOLDER (the working folder you are in, or my-course) and open it in JupyterLab.

    A file that is already there is never overwritten. Options after -- go to JupyterLab.
    """
    parts = tuple(name for name in course.PARTS if not (no_solutions and name == "solutions"))
    folder = _destination(folder)
    try:
        added = course.copy_to(folder, parts)
    except OSError as error:
        raise StampedeError(f"Cannot copy the course to {folder}: {error}. Name another folder.") from None
    click.echo(f"The course is in {folder.resolve()} ({len(added)} files added).")
    if copy_only:
        return
    options = [f"--LabApp.default_url=/lab/tree/{course.FIRST_LESSON}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0 and "--allow-root" not in ctx.meta["jupyter"]:
        options.append("--allow-root")  # the usual user in a container
    os.chdir(folder)

    from .jupyterlab import launch  # slow to import

    launch([*options, *ctx.meta["jupyter"]])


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
