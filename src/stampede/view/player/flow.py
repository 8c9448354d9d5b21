"""The flow player's data: exact counts for each frame of the show, and a sample of the trips to draw as moving dots."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from ...scenario import faults
from ...trace import Trace
from ...trace.narration import duration, kind_of
from ...trace.steps import lasts_until
from .. import series
from ..series import Floats
from . import as_json, stored_size

FRAMES = 400
SILENCE = 0.04  # the share of the show that a silence takes, however long it was
MOST_TRIPS = 5_000
MOST_ROWS = 8  # of workers
MOST_FAULTS = 40

_COMMANDS = {"read: found": "hit", "read: nothing": "miss", "lock taken": "lock", "lock busy": "busy"}
_COMMANDS |= {"never ran": "unanswered"}


def silences(trace: Trace) -> tuple[Floats, float]:
    """The long stretches in which nothing happens, as rows of start and end, and the seconds that each is cut to."""
    spans = [(r.arrived, r.ended) for r in trace.requests]
    spans += [(q.asked, q.ended) for q in (*trace.queries, *trace.listings)]
    moments = (trace.start, trace.end, *(c.sent for c in trace.commands), *(i.start for i in trace.incidents))
    busy = np.clip([*spans, *zip(moments, moments, strict=True)], trace.start, trace.end)
    busy = busy[np.argsort(busy[:, 0])]
    gaps = np.column_stack([np.maximum.accumulate(busy[:-1, 1]), busy[1:, 0]])
    lengths = np.maximum(0, gaps[:, 1] - gaps[:, 0])
    cut = trace.end - trace.start
    for _ in range(20):  # the show gets shorter as the silences do
        cut = max(1e-3, SILENCE * (trace.end - trace.start - np.maximum(0, lengths - cut).sum()))
    return gaps[lengths > 2 * cut], cut


class Flow:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._silences, cut = silences(trace)
        self._times = np.array([trace.start, *self._silences.flat, max(trace.end, trace.start + 1e-3)])
        lengths = np.diff(self._times)
        lengths[1::2] = cut
        self._frames = FRAMES * np.concatenate([[0], np.cumsum(lengths)]) / lengths.sum()
        self._seconds = float(lengths.sum())
        self._edges = np.interp(np.arange(FRAMES + 1), self._frames, self._times)
        self._per_row = math.ceil(trace.scenario.workers / MOST_ROWS)

    def frame(self, time: Any) -> Any:
        return np.interp(time, self._times, self._frames)

    def _counts(self, times: Any) -> list[int]:
        frames = np.minimum(self.frame(np.array(times, dtype=float)).astype(int), FRAMES - 1)
        return np.bincount(frames, minlength=FRAMES).tolist()  # type: ignore[no-any-return]

    def data(self, room: int, at: float | None) -> dict[str, Any]:
        """It opens at the time `at`."""
        trace, trips = self._trace, self._trips()
        running, all_queries = series.database_load(trace, self._edges)
        data = {
            "view": "flow",
            "opening": 0 if at is None else min(FRAMES - 1, int(self.frame(at))),
            "note": trace.warning,
            "seconds": self._seconds,
            "times": self._edges.round(5).tolist(),
            "silences": [[*self.frame(gap).round(2), duration(gap[1] - gap[0])] for gap in self._silences],
            "faults": self._faults(),
            "pool": trace.scenario.pool,
            "running": running.astype(int).tolist(),
            "queued": (all_queries - running).astype(int).tolist(),
            "queries": self._counts([query.asked for query in trace.queries]),
            "commands": self._counts([command.sent for command in trace.commands]),
            "workers": self._workers(),
            "endings": [
                [label, colour, self._counts([time for time, _ in trips[label]])]
                for label, colour in series.ENDINGS.items()
                if trips[label]
            ],
        }
        every = max(1, math.ceil(sum(map(len, trips.values())) / MOST_TRIPS))
        while True:
            data |= {"every": every, "trips": {kind: self._sample(trips[kind], every) for kind in trips if trips[kind]}}
            if stored_size(as_json(data)) <= room or every > len(trace.requests) + len(trace.commands):
                return data
            every *= 2

    def _trips(self) -> dict[str, list[tuple[float, int]]]:
        """By kind, each with its time and its worker. A miss that leads straight to a query is one trip with it."""
        trace, trips = self._trace, defaultdict[str, list[tuple[float, int]]](list)
        labels = list(series.ENDINGS)
        for request, ending in zip(trace.requests, series.ending_kinds(trace), strict=True):
            trips["arrival"].append((request.arrived, request.worker))
            trips[labels[ending]].append((request.ended, request.worker))
        asked = {query.request: query.asked for query in reversed(trace.queries) if query.request is not None}
        missed = set()
        for command in trace.commands:
            kind, time = _COMMANDS.get(kind_of(command), "other"), command.ran or command.sent
            if kind == "miss" and command.request in asked and 0 <= asked[command.request] - time < 0.01:
                missed.add(command.request)
            else:
                trips[kind].append((time, command.worker))
        for query in (*trace.queries, *trace.listings):
            trips["miss and query" if query.request in missed else "query"].append((query.asked, query.worker))
            if query.started is not None:
                trips["row"].append((query.ended, query.worker))
        return trips

    def _sample(self, trips: list[tuple[float, int]], every: int) -> list[list[int]]:
        """The tenths of a frame from each trip to the next, and each one's row. The first is always among them."""
        ordered, random = np.array(sorted(trips)), np.random.default_rng(0)
        picks = np.arange(0, len(ordered), every)
        picks[1:] -= random.integers(0, every, len(picks) - 1)  # a fixed stride could meet only some of the workers
        tenths = (10 * self.frame(ordered[picks, 0])).astype(int)
        return [np.diff(tenths, prepend=0).tolist(), (ordered[picks, 1] // self._per_row).astype(int).tolist()]

    def _workers(self) -> list[list[Any]]:
        """Each row's name, and in each frame the requests that it has under way."""
        spans, workers = defaultdict(list), self._trace.scenario.workers
        for request in self._trace.requests:
            spans[request.worker // self._per_row].append((request.arrived, request.ended))
        rows = []
        for row, first in enumerate(range(0, workers, self._per_row)):
            last = min(workers, first + self._per_row) - 1
            name = f"worker {first}" if first == last else f"workers {first}–{last}"
            rows.append([name, series.peaks(spans[row], self._edges).astype(int).tolist()])
        return rows

    def _faults(self) -> list[list[Any]]:
        """Each one's label, its first and last frame, and the part of the shop that it stops, if any."""
        found, incidents = [], self._trace.incidents
        for incident in incidents[:: math.ceil(len(incidents) / MOST_FAULTS) or 1]:
            end, part = lasts_until(incident), None
            if isinstance(incident.fault, faults.Kill):
                later = (i for i in incidents if isinstance(i.fault, faults.Restart) and i.start >= incident.start)
                end = next((i.start for i in later if i.worker == incident.worker), end)
            if isinstance(incident.fault, faults.WorkerFault) and self._per_row == 1:
                part = str(incident.worker)
            elif isinstance(incident.fault, faults.RedisRefuses | faults.RedisHangs) and incident.worker is None:
                part = "Redis"
            found.append([incident.label, *self.frame([incident.start, min(end, self._trace.end)]).round(2), part])
        return found
