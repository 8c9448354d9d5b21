"""Turns a trace into the numbers that a chart plots, one for each slice of time."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..trace import Request, Trace
from ..trace.table import column

Floats = NDArray[np.float64]

# How a request can end, in the order in which a chart stacks them, with each one's colour.
ENDINGS = {
    "answered with no query": "cache",
    "answered by a query": "database",
    "refused": "refused",
    "timed out": "timed out",
    "cancelled or lost": "waiting",
    "failed or wrong": "fault",
}
_ENDING = {"refused": 2, "timed out": 3, "cancelled": 4, "lost": 4, "failed": 5, "wrong": 5}


def _floats(records: Sequence[object], name: str) -> Floats:
    """A field of each record, with not a number for None."""
    return np.fromiter(column(records, name), float, len(records))


def peaks(spans: list[tuple[float, float]] | Floats, edges: Floats) -> Floats:
    """The most spans that overlap within each slice. An average would hide a spike that is shorter than one."""
    starts, ends = np.sort(np.array(spans, dtype=float).reshape(-1, 2), axis=0).T
    moments = np.concatenate([edges[:-1], starts[(starts >= edges[0]) & (starts < edges[-1])]])
    levels = np.searchsorted(starts, moments, "right") - np.searchsorted(ends, moments, "right")
    most = np.zeros(len(edges) - 1)
    np.maximum.at(most, np.searchsorted(edges, moments, "right") - 1, levels)
    return most


def database_load(trace: Trace, edges: Floats) -> tuple[Floats, Floats]:
    """The queries that run, and those that run or wait."""
    asked, started, ended = (
        np.append(_floats(trace.queries, name), _floats(trace.listings, name)) for name in ("asked", "started", "ended")
    )
    running = np.column_stack([started, ended])[~np.isnan(started)]
    return peaks(running, edges), peaks(np.column_stack([asked, ended]), edges)


def _slices(trace: Trace, edges: Floats) -> NDArray[np.intp]:
    arrived = _floats(trace.requests, "arrived")
    return np.clip(np.searchsorted(edges, arrived, "right") - 1, 0, len(edges) - 2)


def latency_ms(trace: Trace, edges: Floats) -> tuple[Floats, Floats]:
    """The p50 and the p99 of the requests that arrived in each slice; not a number where none did."""
    slices = _slices(trace, edges)
    latencies = 1000 * (_floats(trace.requests, "ended") - _floats(trace.requests, "arrived"))
    ordered = np.append(latencies[np.lexsort((latencies, slices))], np.nan)
    counts = np.bincount(slices, minlength=len(edges) - 1)
    first = np.cumsum(counts) - counts
    p50, p99 = (np.where(counts, first + np.ceil(counts * share).astype(int) - 1, -1) for share in (0.5, 0.99))
    return ordered[p50], ordered[p99]


def _likely_askers(trace: Trace) -> dict[int, float]:
    """For each query that names no request, one that waited all through it, with the time at which the query ended.

    A program's trace cannot say which of a worker's requests for a product made a query.
    """
    waiting: dict[tuple[int, int | None], list[Request]] = defaultdict(list)
    named = set(column(trace.queries, "request"))
    for request in sorted(trace.requests, key=lambda request: request.ended):
        if request.outcome == "ok" and request.number not in named:
            waiting[request.worker, request.product].append(request)
    askers = {}
    for query in sorted(trace.queries, key=lambda query: query.asked):
        if query.request is None and not query.failed:
            requests = waiting[query.worker, query.product]
            for place in range(bisect_left(requests, query.ended, key=lambda request: request.ended), len(requests)):
                if requests[place].arrived <= query.asked:
                    askers[requests.pop(place).number] = query.ended
                    break
    return askers


def ending_kinds(trace: Trace) -> list[int]:
    """For each request, the place in `ENDINGS` of the way it ended."""
    # A refresh that a request only set off, or a query that failed, did not give it its answer.
    queries = zip(*(column(trace.queries, name) for name in ("request", "ended", "failed")), strict=True)
    queried = _likely_askers(trace) if trace.live else {}
    for request, ended, failed in queries:
        if not failed:
            queried.setdefault(request, ended)
    requests = zip(*(column(trace.requests, name) for name in ("number", "outcome", "ended")), strict=True)
    return [_ENDING.get(outcome, int(queried.get(number, np.inf) <= ended)) for number, outcome, ended in requests]


def endings(trace: Trace, edges: Floats) -> Floats:
    """A row for each of `ENDINGS`: how many of the requests that arrived in each slice ended so."""
    counts = np.zeros((len(ENDINGS), len(edges) - 1))
    np.add.at(counts, (np.array(ending_kinds(trace), dtype=int), _slices(trace, edges)), 1)
    return counts
