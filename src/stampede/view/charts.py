"""The course's main chart: the database's load, latency and outcomes, over time and side by side."""

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from tabulate import tabulate

from ..errors import StampedeError, choose
from ..trace import Trace
from ..trace.problems import plural
from . import series
from .picture import Picture, title_room, to_png
from .style import COLOURS, mark_faults, tidy

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


THIN = 0.12  # of the bottom panel's tallest stack


class Chart(Picture):
    """It keeps its traces: `result["Mutex"].db_queries`."""

    def __init__(self, traces: Mapping[str, Trace], title: str | None = None) -> None:
        self.traces = dict(traces)
        title = with_warning(title or finding(self.traces), self.traces)
        warnings = [f"{name}: {trace.warning}" for name, trace in self.traces.items() if trace.warning]
        super().__init__(
            title, 4.15 + title_room(title), self._draw_columns, "\n".join([table(self.traces), *warnings])
        )

    def __getitem__(self, name: str) -> Trace:
        return choose(name, self.traces, "This chart has no trace")

    @property
    def _names(self) -> list[str]:
        return [textwrap.fill(name, 100 // len(self.traces)) for name in self.traces]

    @property
    def layout(self) -> tuple[int, float, float]:
        """The columns, the height and the inches above the panels. Charts that agree in it can share a figure."""
        several = len(self.traces) > 1
        names = several * (0.1 + 0.17 * max(name.count("\n") + 1 for name in self._names))
        return len(self.traces), self._height, title_room(self.title) + names + 0.17 * len(self._fault_key)

    @property
    def _fault_numbers(self) -> dict[str, str]:
        """More than two faults are numbered, since their names would run into each other and into the data."""
        incidents = sorted((i for trace in self.traces.values() for i in trace.incidents), key=lambda i: i.start)
        labels = dict.fromkeys(incident.label for incident in incidents)
        return {label: str(number) for number, label in enumerate(labels, 1)} if len(labels) > 2 else {}

    @property
    def _fault_key(self) -> list[str]:
        entries = [f"{number}: {label}".replace(" ", "\xa0") for label, number in self._fault_numbers.items()]
        return textwrap.wrap("    ".join(entries), 125, max_lines=3, placeholder=" …")

    def _draw_columns(self, figure: "Figure") -> None:
        traces = self.traces
        panels = _cleared_panels(figure) if figure.axes else _new_panels(figure, *self.layout)
        start = min(trace.start for trace in traces.values())
        end = max(start + 0.01, *(trace.end for trace in traces.values()))
        coarse = _edges(start, end, max(len(trace.requests) for trace in traces.values()))
        panels[0, 0].set_xlim(start - 0.005 * (end - start), end)
        tops, numbers = np.zeros(3), self._fault_numbers
        counts = [series.endings(trace, coarse) for trace in traces.values()]
        fullest = max(each.sum(axis=0).max() for each in counts)
        marked = [_endings(axes, each, coarse, fullest) for axes, each in zip(panels[2], counts, strict=True)]
        tops[2] = fullest * (1.4 if any(marked) else 1)
        for name, trace, column in zip(self._names, traces.values(), panels.T, strict=True):
            drawn = _load(column[0], trace, np.linspace(start, end, 301))
            tops = np.maximum(tops, (drawn, _latency(column[1], trace, coarse), 0))
            mark_faults(column[0], list(trace.incidents), name=lambda label: numbers.get(label, label))
            for axes in column[1:]:
                mark_faults(axes, list(trace.incidents), name=lambda label: "")
            if len(traces) > 1:
                column[0].set_title(name, size=10, loc="left", y=1, parse_math=False)
        if numbers:
            place = (0.115, 1 - (title_room(self.title) - 0.04) / self._height)
            panels[0, 0].text(*place, "\n".join(self._fault_key), transform=figure.transFigure, size=8.5, va="top")
        labels = (
            "database\n(queries at once)",
            "latency\n(ms)",
            f"requests\n(per {_span(coarse[1] - coarse[0])})",
        )
        for axes, label, top, ticks in zip(panels[:, 0], labels, tops, (4, 2, 2), strict=True):
            axes.set_ylim(0, max(top, 1) * 1.18)
            axes.set_ylabel(label, size=9.5)
            axes.yaxis.set_label_coords(0.047, 0.5, _beside(figure, axes))
            axes.locator_params(axis="y", nbins=ticks, integer=True)
            axes.yaxis.set_major_formatter("{x:,.0f}")
        legend = {a.get_label(): a for axes in panels.flat for a in axes.get_legend_handles_labels()[0]}
        figure.legend(
            legend.values(),
            legend,
            loc="lower center",
            ncols=min(len(legend), 5),
            fontsize=8.5,
            frameon=False,
            columnspacing=1.2,
        )


class Redrawer:
    """Draws one chart after another on the same figure, since making its axes and ticks is much of the work."""

    def __init__(self) -> None:
        self._figure: Figure | None = None
        self._layout: object = None

    def png(self, picture: Picture) -> bytes:
        """The same pixels as `picture.png`, packed more quickly and less tightly."""
        if not isinstance(picture, Chart) or "figure" in vars(picture):  # its maker may have drawn on it
            return to_png(picture.figure, compression=1)
        if not self._figure or picture.layout != self._layout:
            self._figure, self._layout = picture.blank_figure(), picture.layout
        return to_png(picture.draw_on(self._figure), compression=1)


def _new_panels(figure: "Figure", columns: int, height: float, above: float) -> Any:
    grid: dict[str, Any] = {"left": 0.115, "right": 0.98, "top": 1 - above / height, "bottom": 0.88 / height}
    grid |= {"hspace": 0.14, "wspace": 0.08, "height_ratios": [2, 1, 1]}
    panels = figure.subplots(3, columns, sharex=True, sharey="row", squeeze=False, gridspec_kw=grid)
    for axes in panels.flat:
        tidy(axes)
        axes.locator_params(axis="x", nbins=max(3, 8 // columns))
    for axes in panels[2]:
        axes.set_xlabel("time (s)", size=9.5, labelpad=2)
    # Left to place a label itself, matplotlib lays out the ticks once more, even if the label is empty.
    for axis in [*(axes.xaxis for axes in panels[:2].flat), *(axes.yaxis for axes in panels[:, 1:].flat)]:
        axis.set_label_coords(0, 0)
    return panels


def _cleared_panels(figure: "Figure") -> Any:
    figure.legends.clear()
    for axes in figure.axes:
        for artist in [*axes.lines, *axes.collections, *axes.patches, *axes.texts]:
            artist.remove()
    return np.array(figure.axes).reshape(3, -1)


def _beside(figure: "Figure", axes: "Axes") -> Any:
    """Across the figure and up the axes, so that the rows' labels line up with no layout pass."""
    from matplotlib.transforms import blended_transform_factory

    return blended_transform_factory(figure.transFigure, axes.transAxes)


def _edges(start: float, end: float, requests: int) -> series.Floats:
    """Slices of a round length, long enough to hold several requests each."""
    wanted = (end - start) / min(100, max(20, requests / 10))
    width = next(w for power in range(-3, 6) for w in (10.0**power, 2 * 10.0**power, 5 * 10.0**power) if w >= wanted)
    return start + width * np.arange(int((end - start) / width) + 2, dtype=float)


def _span(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.999 else f"{seconds:.0f} s"


def _fill(axes: "Axes", edges: series.Floats, low: Any, high: series.Floats, colour: str, label: str) -> None:
    if np.any(high > low):
        low, high = (np.append(np.broadcast_to(level, high.shape), 0) for level in (low, high))
        axes.fill_between(edges, low, high, step="post", color=COLOURS[colour], linewidth=0, label=label)


def _load(axes: "Axes", trace: Trace, edges: series.Floats) -> float:
    running, all_queries = series.database_load(trace, edges)
    _fill(axes, edges, 0, running, "database", "queries running")
    _fill(axes, edges, running, all_queries, "queue", "queries queued")
    pool = trace.scenario.pool
    axes.axhline(pool, color=COLOURS["fault"], linewidth=1, linestyle="--", label=f"pool: {plural(pool, 'connection')}")
    return max(pool, all_queries.max())


def _latency(axes: "Axes", trace: Trace, edges: series.Floats) -> float:
    p50, p99 = series.latency_ms(trace, edges)
    middles = (edges[:-1] + edges[1:]) / 2
    axes.plot(middles, p99, ".-", color=COLOURS["fault"], linewidth=1, markersize=3, label="latency, p99")
    axes.plot(middles, p50, ".-", color=COLOURS["good"], linewidth=1, markersize=3, label="latency, p50")
    return float(np.nan_to_num(p99).max())


def _endings(axes: "Axes", endings: series.Floats, edges: series.Floats, fullest: float) -> bool:
    """Returns whether a band was too thin to see, and so is pointed out above the stack, with its count."""
    level, thin = np.zeros(len(edges) - 1), []
    for row, ((label, colour), counts) in enumerate(zip(series.ENDINGS.items(), endings, strict=True)):
        _fill(axes, edges, level, level + counts, colour, label)
        level = level + counts
        if row and 0 < counts.max() < THIN * fullest:
            thin.append((row > 1, counts.sum(), row, label, colour))
    if not thin:
        return False
    _, total, row, label, colour = max(thin)  # a request that got no answer matters more than one that cost a query
    times, across = ((edges[:-1] + edges[1:]) / 2)[endings[row] > 0], axes.get_xaxis_transform()
    axes.plot(times, [0.68] * len(times), "v", color=COLOURS[colour], markersize=4, transform=across)
    late = times[0] > np.mean(axes.get_xlim())
    place, side = (times[-1], "right") if late else (times[0], "left")
    axes.text(place, 0.79, f"{total:,.0f} {label}", transform=across, ha=side, size=8.5)
    return True


def finding(traces: Mapping[str, Trace]) -> str:
    if len(traces) > 1:
        return "Database queries: " + "; ".join(f"{t.db_queries:,} ({name})" for name, t in traces.items())
    (trace,) = traces.values()
    found = plural(trace.db_queries, "database query")
    if trace.requests:
        found = f"{plural(len(trace.requests), 'request')} cost {found}"
    if missed := len(trace.requests) - trace.ok:
        return f"{found}, and {missed:,} of the requests went without a right answer"
    if queue := trace.peak_queue:
        return f"{found}, and up to {queue:,} queued for a connection"
    return f"{found}, and the pool had room" if trace.queries else found


def with_warning(title: str, traces: Mapping[str, Trace]) -> str:
    """The title names the distorted runs, since it is the only text that stays with a saved picture."""
    distorted = [name for name, trace in traces.items() if trace.warning]
    return f"DISTORTED: the load generator fell behind ({'; '.join(distorted)}). {title}" if distorted else title


def table(traces: Mapping[str, Trace]) -> str:
    rows = [[name, t.db_queries, len(t.commands), t.p50_ms, t.p99_ms, t.tally()] for name, t in traces.items()]
    headers = ["", "queries", "Redis commands", "p50 ms", "p99 ms", "requests"]
    return tabulate(rows, headers, intfmt=",", floatfmt=",.1f", disable_numparse=[0])


def chart(traces: Trace | Mapping[str, Trace], title: str | None = None) -> Chart:
    """Draw one trace, or several side by side on shared axes: `chart({"Before": one, "After": other})`.

    `title` replaces the heading, which says what the traces cost.
    """
    named = {traces.service: traces} if isinstance(traces, Trace) else traces
    if not (isinstance(named, Mapping) and named and all(isinstance(t, Trace) for t in named.values())):
        raise StampedeError("chart takes what simulate returns, or a dict of names and such traces.")
    return Chart({str(name): trace for name, trace in named.items()}, title)
