"""The board as a picture and as text."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING

from tabulate import tabulate

from ..errors import StampedeError, choose
from ..trace.problems import plural
from ..view.picture import WIDTH, Picture, show, title_room
from ..view.style import COLOURS
from .failures import FAILURES, Failure, find
from .scores import Score

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKS = {"held": "", "broke": "!", "untested": "", "halted": "!"}
_FILLS = {"held": "good", "broke": "waiting", "untested": "refused", "halted": "fault"}
_LEGEND = {
    "held": "Green and bold: held.",
    "broke": "Grey: over the limit, or requests unanswered.",
    "untested": "Yellow: not put to the test.",
    "halted": "Black: could not run to its end.",
}
_HEADERS = ["requests", "queries", "at once", "p99 ms", "errors", "refused", "stale s", "Redis commands"]
_KEY = "With a !, the service broke the limit, left requests unanswered or could not run to its end."
_ROW, _HEAD, _NAMES = 0.26, 0.85, 1.45  # inches


class Text(str):
    """Shows as it is when a cell ends with it."""

    def __repr__(self) -> str:
        return str(self)


class Board(Picture):
    """It keeps its scores: `board["mutex", "hot key"].figures.queries`."""

    def __init__(
        self,
        scores: Mapping[str, Mapping[str, Score]],
        yours: Sequence[str] = (),
        columns: Sequence[Failure] = FAILURES,
        notices: Sequence[str] = (),
    ) -> None:
        self.scores, self.yours, self.notices = scores, yours, list(filter(None, notices))
        self.failures = [find(name, columns) for name in next(iter(scores.values()))]
        whole = [row for row in scores if len(self.held(row)) == len(self.failures)]
        if yours:
            title = ". ".join(map(self._summary, yours))
        else:
            title = f"{len(whole)} of {plural(len(scores), 'service')} held in every column shown"
            title += f": {'; '.join(whole)}" if whole else ""
        if distorted := sum(bool(score.warning) for cells in scores.values() for score in cells.values()):
            title = f"DISTORTED: the load generator fell behind ({plural(distorted, 'cell')}, marked ?). {title}"
        height = title_room(title) + _HEAD + _ROW * len(scores) + 0.35
        super().__init__(title, height, self._draw_grid, "\n\n".join(filter(None, [self._grid(), self.notes])))

    def _summary(self, row: str) -> str:
        """No count of green cells, which would tie a cache that hangs for ever with one that is a little wasteful."""
        scores = self.scores[row].items()
        words = {"broke": "broke under", "halted": "was halted under", "untested": "was not put to the test by"}
        parts = {words[verdict]: [name for name, s in scores if s.verdict == verdict] for verdict in words}
        told = [f"{what} {', '.join(names)}" for what, names in parts.items() if names]
        return f"{row} {', and '.join(told) or 'held in every column shown'}"

    def _row(self, row: str) -> Mapping[str, Score]:
        return choose(row, self.scores, "This board has no row")

    def __getitem__(self, cell: tuple[str, str]) -> Score:
        if not (isinstance(cell, tuple) and len(cell) == 2):
            raise StampedeError('A cell has a row and a failure, as in board["mutex", "hot key"].')
        row, failure = cell
        return choose(failure, self._row(row), "This board has no failure")

    def held(self, row: str) -> list[str]:
        """The failures under which a row held."""
        return [failure for failure, score in self._row(row).items() if score.held]

    def details(self, name: str) -> Text:
        """All the figures of one row, or of one failure."""
        columns = {failure.name: {row: self[row, failure.name] for row in self.scores} for failure in self.failures}
        scores = choose(name, {**columns, **self.scores}, "This board has no row or failure")
        heading = name if name in self.scores else f"{name}: {find(name, self.failures).story}"
        lines = [
            [key, _marked(s.verdict, s), s.scenario, *(astuple(s.figures) if s.figures else ())]
            for key, s in scores.items()
        ]
        table = tabulate(lines, ["", "", "in", *_HEADERS], intfmt=",", floatfmt=",.1f", disable_numparse=[0])
        warnings = [f"? {key}: {score.warning}" for key, score in scores.items() if score.warning]
        return Text("\n".join([heading, table, *warnings]))

    @property
    def notes(self) -> str:
        """What went wrong in your own rows, and which runs of any row are distorted. Equal notes are told once."""
        cells: dict[tuple[str, str], list[str]] = {}
        for row, scores in self.scores.items():
            for failure, score in scores.items():
                for note in filter(None, [score.note if row in self.yours else "", score.warning]):
                    cells.setdefault((row, note), []).append(failure)
        notes = (f"{row}, under {', '.join(failures)}:\n{note}" for (row, note), failures in cells.items())
        return "\n\n".join([*self.notices, *notes])

    def _grid(self) -> str:
        headers = ["", *("\n".join([*_heading(f), f.unit, f"<= {f.limit:g}"]) for f in self.failures)]
        lines = [
            [row, *(f"{_MARKS[score.verdict]} {_marked(score.headline, score)}".strip() for score in scores.values())]
            for row, scores in self.scores.items()
        ]
        align = ["left", *["right"] * len(self.failures)]
        return f"{tabulate(lines, headers, disable_numparse=True, colalign=align)}\n{_KEY}"

    def _ipython_display_(self) -> None:
        """The text is the picture's stand-in, since both show the same grid."""
        show({"image/png": self.png, "text/plain": f"{self.title}\n{self._grid()}"}, self.title)
        if self.notes:
            print(self.notes)

    def _draw_grid(self, figure: "Figure") -> None:
        from matplotlib.patches import Rectangle

        height, rows = figure.get_figheight(), len(self.scores)
        width = min(1.3, (WIDTH - _NAMES - 0.1) / len(self.failures)) * len(self.failures)
        axes = figure.add_axes((_NAMES / WIDTH, 0.35 / height, width / WIDTH, rows * _ROW / height))
        axes.set(xlim=(0, len(self.failures)), ylim=(rows, 0))
        axes.axis("off")
        for x, failure in enumerate(self.failures):
            heading = "\n".join(_heading(failure)).strip()
            axes.text(x + 0.5, -1.4, heading, ha="center", va="bottom", size=7.5, weight="bold")
            axes.text(x + 0.5, -0.15, f"{failure.unit}\n≤ {failure.limit:g}", ha="center", va="bottom", size=7)
        for y, (row, scores) in enumerate(self.scores.items()):
            name = row if len(row) <= 19 else f"{row[:8]}…{row[-10:]}"
            weight = "bold" if row in self.yours else "normal"
            axes.text(-0.08, y + 0.5, name, ha="right", va="center", size=8.5, weight=weight, parse_math=False)
            for x, score in enumerate(scores.values()):
                dark = score.verdict in ("held", "halted")
                fill, alpha = COLOURS[_FILLS[score.verdict]], 1.0 if dark else 0.35
                axes.add_patch(Rectangle((x + 0.05, y + 0.09), 0.9, 0.82, color=fill, alpha=alpha, linewidth=0))
                ink = "white" if dark else COLOURS["fault"]
                text = _marked(score.headline, score)
                size = min(8.5, 92 * width / len(self.failures) / len(text))  # points, so that it stays in its cell
                style = {"color": ink, "weight": "bold" if score.held else "normal", "size": size}
                axes.text(x + 0.5, y + 0.53, text, style, ha="center", va="center")
        shown = {score.verdict for scores in self.scores.values() for score in scores.values()}
        key = " ".join(words for verdict, words in _LEGEND.items() if verdict in shown)
        figure.text(_NAMES / WIDTH, 0.12 / height, key, size=8.5)


def _marked(text: str, score: Score) -> str:
    return f"{text} ?" if score.warning else text


def _heading(failure: Failure) -> list[str]:
    first, _, last = failure.name.partition(" ")
    return [first, last]
