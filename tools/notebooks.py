"""Makes the committed form of a notebook: run from the top, with nothing of this machine or of live widgets.

    uv run python tools/notebooks.py notebooks/01-stampede.ipynb    # run it again
    uv run python tools/notebooks.py solutions/02-mutex.ipynb       # and remake its lab
    uv run python tools/notebooks.py notebooks/02-mutex.ipynb --text draft.md

`--text` takes the cells from a jupytext file, such as `jupytext --to md` writes.
"""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import click
import jupytext
import nbformat
from links import add_links
from nbclient import NotebookClient
from unchanged import keep_ids, keep_pictures

from labs import lab_from
from stampede.view.sliders import WIDGET

ROOT = Path(__file__).resolve().parents[1]
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def spaced(cell: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    """A folded answer has no margin below it, so it ends its cell, or it would seem to belong to what follows."""
    if cell.cell_type != "markdown":
        return [cell]
    parts = re.split(r"(?<=</details>)\n+", cell.source)
    return [nbformat.v4.new_markdown_cell(part, metadata=cell.metadata) for part in parts if part]


def drop_sliders(cell: nbformat.NotebookNode) -> None:
    """Of a set of sliders, keep the plain chart. The widget and the chart's HTML hold ids that change with each run."""
    for widget, chart in list(itertools.pairwise(cell.get("outputs", ()))):
        if WIDGET in widget.get("data", ()):
            cell.outputs.remove(widget)
            del chart.data["text/html"]


def run(notebook: nbformat.NotebookNode, path: Path) -> None:
    """Format and run `notebook`, and write it to `path`."""
    notebook.metadata = {"kernelspec": KERNEL}
    notebook.nbformat_minor = 5
    notebook.cells = [part for cell in notebook.cells for part in spaced(cell)]
    previous = nbformat.read(path, 4).cells if path.exists() else []
    keep_ids(notebook.cells, previous)
    add_links(notebook, path)
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata["tags"]} if cell.metadata.get("tags") else {}
    ruff = [sys.executable, "-m", "ruff", "format", "--isolated", "--line-length=92", "--stdin-filename", str(path)]
    formatted = subprocess.run(
        ruff, input=nbformat.writes(notebook), stdout=subprocess.PIPE, encoding="utf-8", check=True
    )
    notebook = nbformat.reads(formatted.stdout, 4)
    path.parent.mkdir(exist_ok=True)
    client = NotebookClient(notebook, record_timing=False, store_widget_state=False, coalesce_streams=True)
    client.execute(
        cwd=path.parent,
        stderr=subprocess.DEVNULL,
        env={"STAMPEDE_LIVE": "replay"} | dict(os.environ) | {"STAMPEDE_PROGRESS": "0"},
    )
    notebook.metadata = {
        "kernelspec": KERNEL,
        "language_info": {"name": "python", "pygments_lexer": "ipython3"},
    }
    for cell in notebook.cells:
        drop_sliders(cell)
    keep_pictures(notebook.cells, previous)
    nbformat.write(notebook, path)


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--text", type=click.Path(exists=True, path_type=Path))
def main(paths: tuple[Path, ...], text: Path | None) -> None:
    for path in paths:
        run(jupytext.read(text or path), path)
        if path.resolve().parent.name == "solutions":
            run(lab_from(nbformat.read(path, 4)), ROOT / "labs" / path.name)


if __name__ == "__main__":
    main()
