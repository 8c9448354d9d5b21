"""The rules of `flash-sale` that hold outside the sale too, and the spaces in which they are searched."""

import math
from dataclasses import replace

from ..checking import generators
from ..checking.rules import HARMFUL, RECOVERY, Violation, culprits, fate, faults_during, is_calm
from ..scenario.faults import Cancel, Flush
from ..trace import Trace
from ._invalidation import changing, old_answer, old_answers
from ._outages import OUTAGES

BEHIND = 2.0  # seconds
ROOM = 5_000
MISSES = 25  # a second, that each worker must be able to load


def serves_changes(trace: Trace) -> Violation | None:
    """A fault near the change may cost its message, so copies get the time to recover, and a list of ids is excused.

    A flush may take with it the leases or the counters that guard against a stale set.
    """
    for request, change in old_answers(trace):
        returned = change.start if change.end == math.inf else change.end
        near = faults_during(trace, change.start - RECOVERY, returned + BEHIND, HARMFUL)
        disturbed = any(not isinstance(incident.fault, Cancel) for incident in near)
        due = returned + RECOVERY if disturbed else max(change.start + BEHIND, returned)
        if request.arrived <= due or not is_calm(trace, request.arrived, request.ended):
            continue
        if disturbed and request.version is None or not is_calm(trace, change.start, request.ended, Flush):
            continue
        limit = (
            f"{RECOVERY:g} s after a change and the faults around it" if disturbed else f"{BEHIND:g} s after a change"
        )
        return old_answer(trace, request, change, f"No old answer later than {limit}.")
    return None


def no_exceptions(trace: Trace) -> Violation | None:
    for request in trace.requests:
        if request.outcome == "failed":
            return Violation("No exception but Unavailable.", fate(request), [*culprits(trace, request), request])
    return None


_FAULTS = (*OUTAGES, generators.KILLS, generators.FAILURES, generators.SLOW_QUERIES)
SPACES = [
    changing(_FAULTS, runs=128),
    generators.everyday(
        [*generators.EVERYDAY, *OUTAGES, generators.ANNOUNCED_CHANGES, generators.SILENT_EDITS],
        query_times=(0.005, 0.05, 0.2),
        runs=64,
    ),
    generators.ageing(),
    replace(generators.edited(), runs=12),
    generators.many_ids(ROOM, MISSES, outage=True),
]
