"""One colour for each concept, in every chart and diagram. The hues are Okabe and Ito's colour-blind-safe set."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..trace import Incident

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = {
    "cache": "#0072B2",
    "local cache": "#56B4E9",
    "database": "#D55E00",
    "queue": "#F5C7A3",
    "lock": "#CC79A7",
    "good": "#009E73",
    "refused": "#E6C700",
    "waiting": "#B4B4B4",
    "timed out": "#6E6E6E",
    "fault": "#1A1A1A",
}


def tidy(axes: "Axes") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9, length=3, color=COLOURS["timed out"])


def mark_faults(axes: "Axes", incidents: list[Incident], scale: float = 1.0, name: Callable[[str], str] = str) -> None:
    """A line where each fault began, shaded while it lasted.

    `scale` turns seconds into the axis's unit, and `name` a fault's label into the text at its line, if any.
    """
    left, right = axes.get_xlim()
    rows: dict[str, int] = {}
    for incident in {(incident.label, incident.start): incident for incident in incidents}.values():
        start, end = max(left, incident.start * scale), min(right, incident.end * scale)
        if start > right or end < left:
            continue
        first = incident.label not in rows  # a repeat is faint and unnamed, so that each name has one clear line
        row = rows.setdefault(incident.label, len(rows))
        axes.axvline(start, color=COLOURS["fault"], linewidth=0.9, linestyle=":", alpha=1 if first else 0.25)
        if end > start:
            axes.axvspan(start, end, color=COLOURS["fault"], alpha=0.06, linewidth=0)
        if first and (text := name(incident.label)):
            late = start > left + 0.8 * (right - left) and len(text) > 2
            axes.annotate(
                text,
                (start, 1),
                xycoords=("data", "axes fraction"),
                xytext=(-3 if late else 3, -2 - 11 * (row % (3 if len(text) > 2 else 2))),
                textcoords="offset points",
                ha="right" if late else "left",
                va="top",
                fontsize=8.5,
                bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5},
            )
    axes.set_xlim(left, right)
