"""`watch`: a player for any trace. It gets the details of a simulated run by playing that run again."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate

from .. import sim
from ..errors import StampedeError, require_number
from ..run.progress import watcher
from ..trace import Request, Trace
from ..trace.narration import SCRIPTS
from ..trace.outline import outline
from ..trace.steps import Selection, Step, lane_of
from ..view.charts import chart
from ..view.player import Player
from ..view.player.flow import Flow
from ..view.player.stepping import Recording, StepPlayer
from ..view.timelines import MAX_LANES, Timeline, timeline

_LIVE = "A live or recorded run has no lines, replies or keys. Simulate the same scenario to see those."
_UNREPEATABLE = (
    "Lines, replies and keys come from playing the run again, and it went another way. "
    "So the class has been edited, or depends on something outside the run, such as a file."
)


def watch(
    trace: Trace, requests: Iterable[int | Request] | None = None, title: str | None = None, *, at: float | None = None
) -> Player:
    """Play `trace` back: a few requests step by step through their code, and heavy traffic as it flows.

    `requests`, given as records or numbers, picks up to 12 to step through from a run of any size. `title` replaces
    the heading, and `at` is the time in seconds at which the player opens. `watch(trace).save("run.html")` keeps it.
    """
    if not isinstance(trace, Trace):
        raise StampedeError('watch takes one trace, from simulate or from a comparison, as in watch(result["Mutex"]).')
    if at is not None:
        require_number("at", at, trace.start, trace.end)
    if requests is None and not 0 < len(trace.requests) <= MAX_LANES:
        return Player(chart(trace, title), lambda room: Flow(trace).data(room, at))
    still = timeline(trace, requests, title)
    selection = _selection(trace, still.requests, at)

    def opening(steps: Sequence[Step]) -> int:
        return next((n for n, step in enumerate(steps) if at is None or step.time >= at - 1e-6), len(steps) - 1)

    return StepPlayer(still, still.requests, partial(_record, trace, selection), opening)


def watch_failure(still: Timeline, suspects: Sequence[Request]) -> Player:
    """The player of a failed check, open at the moment when the promise breaks.

    The last of `suspects` broke it. Where several got the same bad answer, the check's message names the first.
    With no suspects, it shows what the workers did by themselves, and opens at their busiest.
    """
    trace, culprit = still.trace, suspects[-1] if suspects else None
    if culprit and (culprit.outcome in ("wrong", "timed out") or culprit.stale):
        culprit = next(r for r in suspects if (r.outcome, bool(r.stale)) == (culprit.outcome, bool(culprit.stale)))
    requests = trace.requests if culprit and len(trace.requests) <= MAX_LANES // 2 else still.requests
    lane, kinds, time = "", {"end", "bad end"}, trace.start
    if culprit:
        lane, time = lane_of(culprit.number, culprit.worker), culprit.ended
        loads = [query for query in trace.queries if query.product == culprit.product and query.started is not None]
        again = [query.started for query in loads[1:] if query.request == culprit.number]
        if culprit.outcome == "ok" and not culprit.stale and again:  # what is wrong with it is a query too many
            kinds, time = {"query"}, again[-1] or 0

    def opening(steps: Sequence[Step]) -> int:
        if not culprit:
            running = list(accumulate({"query": 1, "query ends": -1}.get(step.kind, 0) for step in steps))
            return running.index(max(running)) if any(running) else len(steps) - 1
        own = [n for n, step in enumerate(steps) if step.kind in kinds and step.lane.removesuffix("'s task") == lane]
        return own[-1] if own else len(steps) - 1

    record = partial(_record, trace, _selection(trace, requests, time))
    shows = culprit is not None and (culprit.outcome != "ok" or culprit.stale > 0 or "query" in kinds)
    return StepPlayer(still, requests, record, opening, flagged=shows)


def _selection(trace: Trace, requests: Sequence[Request], focus: float | None) -> Selection:
    """Of a run with other traffic, the time from the last fault before the requests until they have ended."""
    numbers, start, end = {request.number for request in requests}, trace.start, trace.end
    if requests:
        first = min(request.arrived for request in requests)
        earlier = [max(incident.start, trace.start) for incident in trace.incidents if incident.start <= first]
        if len(requests) < len(trace.requests):
            start, end = max(earlier, default=first), min(end, max(request.ended for request in requests))
        else:
            start = min(earlier, default=first)
    own = (c.key for c in trace.commands if c.request in numbers and c.name not in SCRIPTS)
    keys = [key if isinstance(key, bytes) else str(key).encode(errors="replace") for key in own]
    products = list(dict.fromkeys(request.product for request in requests))[:3]
    focus = start if focus is None else focus
    return Selection(sorted(numbers), start, end, trace.setup.start, focus, products, list(dict.fromkeys(keys))[:8])


def _record(trace: Trace, selection: Selection) -> Recording:
    if trace._code is None:
        return outline(trace, selection), " ".join(filter(None, [_LIVE, trace.warning]))
    with watcher.get().progress(trace.service) as progress:
        replay = sim.record(trace, selection, progress)
    return (replay.steps, "") if replay and replay.steps else (outline(trace, selection), _UNREPEATABLE)
