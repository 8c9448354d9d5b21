"""`stampede export`: the course as a static site."""

from pathlib import Path

import click

from ..errors import StampedeError


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--no-solutions", is_flag=True, help="Leave out the solutions and the instructor's guide.")
def export(folder: Path, no_solutions: bool) -> None:
    """Write the lessons, labs and docs to FOLDER as a static site, with their saved charts and working players.

    It runs no notebook and fetches nothing. FOLDER must be new, empty or an earlier export.
    """
    from ..export import export  # slow to import

    try:
        pages = export(folder, solutions=not no_solutions)
    except OSError as error:
        raise StampedeError(f"Cannot write the site to {folder}: {error}. Name another folder.") from None
    click.echo(f"Wrote {pages} pages. Open {(folder / 'index.html').resolve().as_uri()}")
