"""A close-up of a few requests, one lane each: what they asked Redis, when they waited, and how they ended."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..errors import StampedeError
from ..trace import Command, Query, Request, Trace
from ..trace.narration import kind_of
from ..trace.problems import plural
from .charts import with_warning
from .picture import Picture, title_room
from .style import COLOURS, mark_faults, tidy

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_LANES = 12

# For each kind of command: its marker, its colour, and whether it is filled.
MARKERS = {
    "read: found": ("o", "cache", True),
    "read: nothing": ("o", "cache", False),
    "read: bits": ("s", "cache", False),
    "write": ("s", "cache", True),
    "not written": ("P", "cache", False),
    "lock taken": ("D", "lock", True),
    "lock busy": ("D", "lock", False),
    "delete or script": ("v", "lock", True),
    "other command": ("P", "timed out", True),
    "rejected": ("s", "fault", False),
    "never ran": ("x", "fault", True),
}


def ending(request: Request) -> str:
    if request.outcome == "ok":
        answer = "None" if request.version is None else f"version {request.version}"
        return f"{answer} (stale)" if request.stale else "ok" if request.version == 1 else answer
    if request.outcome == "wrong":
        return "wrong: None" if request.detail == "None" else "wrong answer"
    if request.outcome == "failed":
        return f"failed: {textwrap.shorten(request.detail.split(':')[0], 20, placeholder='…')}"
    return request.outcome


@dataclass
class Lane:
    name: str
    request: Request | None = None  # None for what a worker does outside any request
    commands: list[Command] = field(default_factory=list)
    queries: list[Query] = field(default_factory=list)


class Timeline(Picture):
    def __init__(self, trace: Trace, requests: Sequence[Request], title: str) -> None:
        self.trace, self.requests = trace, requests
        self.lanes = _lanes(trace, requests)
        title = with_warning(title, {trace.service: trace})
        super().__init__(title, 1.6 + title_room(title) + 0.36 * len(self.lanes), self._draw_lanes, trace.warning)

    def _draw_lanes(self, figure: "Figure") -> None:
        height = figure.get_figheight()
        axes = figure.add_axes((0.185, 0.95 / height, 0.62, 1 - (0.95 + title_room(self.title)) / height))
        start, end = self._window()
        # Milliseconds suit a close-up, but only near 0 do they make readable labels.
        scale, unit = (1000, "ms") if max(abs(start), abs(end)) < 2 else (1, "s")
        margin = 0.02 * (end - start) or 0.001
        axes.set(xlim=((start - margin) * scale, (end + margin) * scale), ylim=(len(self.lanes) - 0.4, -1.6))
        for row, lane in enumerate(self.lanes):
            _draw_lane(axes, row, lane, scale)
        mark_faults(axes, list(self.trace.incidents), scale)
        tidy(axes)
        axes.set_yticks(range(len(self.lanes)), [lane.name for lane in self.lanes], size=8.5)
        axes.set_xlabel(f"time ({unit})", size=9.5)
        axes.ticklabel_format(axis="x", useOffset=False)
        legend = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
        figure.legend(legend.values(), legend, loc="lower center", ncols=6, fontsize=8.5, frameon=False)

    def _window(self) -> tuple[float, float]:
        spans = [(lane.request.arrived, lane.request.ended) for lane in self.lanes if lane.request]
        spans += [(query.asked, query.ended) for lane in self.lanes for query in lane.queries]
        spans += [(c.sent, c.ran or c.sent) for lane in self.lanes for c in lane.commands]
        return min(start for start, _ in spans), max(end for _, end in spans)


def _lanes(trace: Trace, requests: Sequence[Request]) -> list[Lane]:
    several = len({request.product for request in requests}) > 1
    lanes: dict[object, Lane] = {}
    for request in requests:
        product = f"\nproduct {request.product}" if several else ""
        lanes[request.number] = Lane(f"request {request.number}, worker {request.worker}{product}", request)
    start = min((request.arrived for request in requests), default=trace.start)
    end = max((request.ended for request in requests), default=trace.end)

    def lane_of(record: Command | Query, time: float) -> Lane | None:
        if record.request is None and start <= time <= end:
            return lanes.setdefault(("worker", record.worker), Lane(f"worker {record.worker}, no request"))
        return lanes.get(record.request)

    for command in trace.commands:
        if lane := lane_of(command, command.sent):
            lane.commands.append(command)
    for query in (*trace.queries, *trace.listings):
        if lane := lane_of(query, query.asked):
            lane.queries.append(query)
    return list(lanes.values())


def _draw_lane(axes: "Axes", row: int, lane: Lane, scale: float) -> None:
    def bars(spans: list[tuple[float, float]], thickness: float, colour: str, label: str, hatch: str = "") -> None:
        if spans := [(start * scale, (end - start) * scale) for start, end in spans if end > start]:
            place = (row - thickness / 2, thickness)
            axes.broken_barh(spans, place, facecolor=COLOURS[colour], edgecolor="white", lw=0, hatch=hatch, label=label)

    if request := lane.request:
        bars([(request.arrived, request.ended)], 0.14, "waiting", "waiting")
        if request.outcome == "ok" and not request.latency:
            axes.plot(request.ended * scale, row, "o", color=COLOURS["local cache"], ms=5, label="from memory")
        bad = request.outcome != "ok" or request.stale
        axes.annotate(
            ending(request),
            (request.ended * scale, row),
            xytext=(7, 0),
            textcoords="offset points",
            va="center",
            size=8.5,
            weight="bold" if bad else "normal",
            color=COLOURS["fault" if bad else "good"],
            bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5},
            parse_math=False,
        )
    queries = lane.queries
    bars(
        [(q.asked, q.ended if q.started is None else q.started) for q in queries],
        0.5,
        "queue",
        "query queued",
    )
    for failed, label in ((False, "query"), (True, "query, failing")):
        ran = [(q.started, q.ended) for q in queries if q.started is not None and q.failed == failed]
        bars(ran, 0.5, "database", label, "////" if failed else "")
    times = defaultdict(list)
    for command in lane.commands:
        times[kind_of(command)].append((command.sent if command.ran is None else command.ran) * scale)
    for kind, (marker, colour, filled) in MARKERS.items():
        if times[kind]:
            # Reads and locks follow each other within a millisecond, so they get tracks of their own.
            track = [row + (0.17 if colour == "lock" else -0.17)] * len(times[kind])
            face = COLOURS[colour] if filled else "white"
            axes.plot(
                times[kind],
                track,
                marker,
                color=COLOURS[colour],
                mfc=face,
                ms=5,
                label=kind,
                zorder=2.5 if colour == "timed out" else 3 + filled,
            )


def _notable(trace: Trace) -> list[Request]:
    """All of a few requests. Of many: the first that queried, that ended badly, and the slowest."""
    if len(trace.requests) <= MAX_LANES:
        return list(trace.requests)
    queried = {query.request for query in trace.queries}
    picks = [r for r in trace.requests if r.number in queried][:4]
    picks += [r for r in trace.requests if r.outcome != "ok"][:2]
    picks += sorted(trace.requests, key=lambda request: -request.latency)[:2]
    return sorted({r.number: r for r in picks}.values(), key=lambda request: request.number)


def timeline(trace: Trace, requests: Iterable[int | Request] | None = None, title: str | None = None) -> Timeline:
    """Draw `requests` of `trace`, given as records or numbers. By default: all of a few, or the most telling of many.

    `title` replaces the heading, which counts the requests and queries.
    """
    if not isinstance(trace, Trace):
        raise StampedeError("timeline takes what simulate returns.")
    if requests is None:
        chosen = _notable(trace)
    else:
        numbers = {request.number if isinstance(request, Request) else request for request in requests}
        chosen = [request for request in trace.requests if request.number in numbers]
        if len(chosen) < len(numbers) or len(chosen) > MAX_LANES:
            raise StampedeError(f"Choose at most {MAX_LANES} of the requests in trace.requests, or their numbers.")
    if not chosen:
        raise StampedeError("There are no requests to draw. Give the scenario some traffic.")
    cost = plural(trace.db_queries, "database query")
    found = f"{plural(len(trace.requests), 'request')} ({trace.tally()}) cost {cost}"
    return Timeline(trace, chosen, title or found)
