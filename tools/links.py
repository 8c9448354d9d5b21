"""Gives a notebook its heading, and links to its lesson, lab and solution and to what comes next.

All three have one file name, and the names give the order. After adding a notebook, run this file to bring the others
up to date. It runs none of them.
"""

import re
from pathlib import Path

import nbformat

ROOT = Path(__file__).resolve().parents[1]
KINDS = {"notebooks": "Lesson", "labs": "Lab", "solutions": "Solution"}
MARK = " <!-- links -->"
HEADING = re.compile(rf"\A# (?:(?:{'|'.join(KINDS.values())}) )?(\d\w* · .*)(?:\n\n.*{MARK})?")
FOOTER = re.compile(rf"\n*^.*{MARK}\Z", re.MULTILINE)


def number(name: str) -> str:
    return name.partition("-")[0]


def links(path: Path) -> str:
    """A solution stands for its lab too, which may not have been made yet."""
    root, here = path.parents[1], path.parent.name
    parts = [
        f"**{kind}**" if folder == here else f"[{kind}](../{folder}/{path.name})"
        for folder, kind in KINDS.items()
        if folder == here or (root / folder.replace("labs", "solutions") / path.name).exists()
    ]
    files = [file for folder in ("notebooks", "labs") for file in (root / folder).glob("*.ipynb")]
    if later := [file for file in files if number(file.name) > number(path.name)]:
        after = min(later, key=lambda file: (number(file.name), file.parent.name != "notebooks"))
        folder = after.parent.name
        parts.append(f"Next: [{KINDS[folder].lower()} {number(after.name)}](../{folder}/{after.name})")
    return " · ".join(parts) + MARK


def add_links(notebook: nbformat.NotebookNode, path: Path) -> nbformat.NotebookNode:
    """Below the heading, and again in a last cell. A notebook outside the course's folders is left as it is."""
    path, cells = path.resolve(), notebook.cells
    if path.parent.name in KINDS:
        line = links(path)
        cells[0].source = HEADING.sub(lambda old: f"# {KINDS[path.parent.name]} {old[1]}\n\n{line}", cells[0].source)
        cells[-1].source = FOOTER.sub("", cells[-1].source)  # as text, it may have joined the cell before it
        cells[:] = [*(cells if cells[-1].source else cells[:-1]), nbformat.v4.new_markdown_cell(line, id="links")]
    return notebook


if __name__ == "__main__":
    for file in sorted(file for folder in KINDS for file in (ROOT / folder).glob("*.ipynb")):
        nbformat.write(add_links(nbformat.read(file, 4), file), file)
