"""Carries over from a notebook's previous version whatever has not changed, so that a diff shows only what has."""

import base64
import difflib
import hashlib
import io
import itertools
from collections.abc import Iterator

from nbformat import NotebookNode
from PIL import Image

SIMILAR = 0.5  # the share of its words that an edited cell has in common with its previous version


def keep_ids(cells: list[NotebookNode], previous: list[NotebookNode]) -> None:
    """A cell that stayed, moved or was edited keeps its id. A new cell's id comes from its source."""
    ids: dict[int, str] = {}
    for position, before in _matches(cells, previous):
        if position not in ids and before.id not in ids.values():
            ids[position] = before.id
    taken = {before.id for before in previous}
    for position, cell in enumerate(cells):
        hashes = (hashlib.sha256(f"{n} {cell.source}".encode()).hexdigest()[:8] for n in itertools.count())
        cell.id = ids.get(position) or next(new for new in hashes if new not in taken)
        taken.add(cell.id)


def _matches(cells: list[NotebookNode], previous: list[NotebookNode]) -> Iterator[tuple[int, NotebookNode]]:
    """Each cell's position with a previous cell that it may be, the surest first."""
    new, old = ([(cell.cell_type, cell.source) for cell in side] for side in (cells, previous))
    moved_or_edited, candidates = [], []
    for change, start, end, old_start, old_end in difflib.SequenceMatcher(None, new, old, False).get_opcodes():
        if change == "equal":  # by their order, since two cells may have the same source
            yield from zip(range(start, end), previous[old_start:old_end], strict=True)
        else:
            moved_or_edited += range(start, end)
            candidates += previous[old_start:old_end]
    pairs = [(_similarity(cells[at], before), at, before) for at in moved_or_edited for before in candidates]
    for similarity, position, before in sorted(pairs, key=lambda pair: -pair[0]):
        if similarity >= SIMILAR:
            yield position, before


def _similarity(cell: NotebookNode, other: NotebookNode) -> float:
    if cell.cell_type != other.cell_type:
        return 0
    return difflib.SequenceMatcher(None, cell.source.split(), other.source.split(), False).ratio()


def keep_pictures(cells: list[NotebookNode], previous: list[NotebookNode]) -> None:
    """A picture with the same pixels keeps its bytes, which differ from one PNG encoder to the next."""
    known = {_pixels(data["image/png"]): data["image/png"] for data in _pictures(previous)}
    for data in _pictures(cells):
        new = data["image/png"]
        data["image/png"] = known.get(_pixels(new), new)
        if "text/html" in data:  # a player holds its picture too
            data["text/html"] = data["text/html"].replace(new.strip(), data["image/png"].strip())


def _pictures(cells: list[NotebookNode]) -> list[NotebookNode]:
    return [out.data for cell in cells for out in cell.get("outputs", ()) if "image/png" in out.get("data", ())]


def _pixels(png: str) -> tuple[tuple[int, int], bytes]:
    image = Image.open(io.BytesIO(base64.b64decode(png)))
    return image.size, image.convert("RGBA").tobytes()
