"""A figure with its finding in words. It is drawn only when somebody looks at it."""

import io
import textwrap
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .style import tidy

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from PIL.Image import Image

WIDTH = 9.0  # inches


class Picture:
    def __init__(self, title: str, height: float, draw: Callable[["Figure"], object], text: str = "") -> None:
        """`title` is also the alt text, and `text` is printed below."""
        self.title, self.text = title, text
        self._height, self._draw = height, draw

    @cached_property
    def figure(self) -> "Figure":
        return self.draw_on(self.blank_figure())

    def blank_figure(self) -> "Figure":
        # Slow to import, and commands that draw nothing do without.
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        figure = Figure(figsize=(WIDTH, self._height), dpi=100, facecolor="white")
        FigureCanvasAgg(figure)  # it remembers the size of each text from one drawing to the next
        return figure

    def draw_on(self, figure: "Figure") -> "Figure":
        # Dollar signs are the shop's, not the start of a formula.
        title = textwrap.fill(self.title, 92)
        figure.suptitle(title, x=0.012, y=1 - 0.1 / self._height, ha="left", size=11, weight="bold", parse_math=False)
        self._draw(figure)
        return figure

    @property
    def png(self) -> bytes:
        return to_png(self.figure)

    def save(self, path: str | Path) -> None:
        self.figure.savefig(path)

    def __repr__(self) -> str:
        return f"{self.title}\n{self.text}".rstrip()

    def _ipython_display_(self) -> None:
        show({"image/png": self.png, "text/plain": self.title}, self.title)
        if self.text:
            print(self.text)


def to_image(figure: "Figure") -> "Image":
    """Straight from the canvas, and with no alpha channel, which is quicker than `savefig`."""
    from PIL.Image import frombuffer

    canvas: Any = figure.canvas
    canvas.draw()
    return frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba()).convert("RGB")


def to_png(figure: "Figure", compression: int = 6) -> bytes:
    file = io.BytesIO()
    to_image(figure).save(file, "png", compress_level=compression)
    return file.getvalue()


def show(bundle: dict[str, Any], alt: str, **options: Any) -> None:
    """`options` go to IPython's `publish_display_data`."""
    from IPython.display import publish_display_data

    publish_display_data(bundle, {"image/png": {"alt": alt}}, **options)  # type: ignore[no-untyped-call]


def title_room(title: str) -> float:
    """The inches that a title takes at the top of a figure."""
    return 0.2 + 0.19 * len(textwrap.wrap(title, 92))


def sketch(title: str, x: str, y: str, *, height: float = 3.4) -> tuple[Picture, "Axes"]:
    """Empty axes in the course's style, for a chart that a lesson draws itself.

    `x` and `y` label the axes, and `height` is in inches. Returns the picture to show, and the axes to draw on.
    """

    def draw(figure: "Figure") -> None:
        figure.set_layout_engine("constrained", rect=(0, 0, 1, 1 - (title_room(title) - 0.05) / height))
        tidy(figure.add_subplot(xlabel=x, ylabel=y))

    picture = Picture(title, height, draw)
    return picture, picture.figure.axes[0]
