"""`watch`: a player for any trace. It gets the details of a simulated run by playing that run again."""

from collections.abc import Iterable, Sequence
from functools import partial

from .. import sim
from ..errors import StampedeError, require_number
from ..run.progress import watcher
from ..trace import Request, Trace
from ..trace.outline import outline
from ..trace.selection import Failure, select
from ..trace.steps import Selection, Step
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
    selection = select(trace, still.requests, at)

    def opening(steps: Sequence[Step]) -> int:
        return next((n for n, step in enumerate(steps) if at is None or step.time >= at - 1e-6), len(steps) - 1)

    return StepPlayer(still, still.requests, partial(_record, trace, selection), opening)


def watch_failure(failure: Failure, title: str) -> Player | None:
    """The player of a failed check, open at the moment when the promise breaks. None if there is nothing to draw."""
    trace, culprit, still = failure.trace, failure.culprit, Timeline(failure.trace, failure.requests, title)
    record = partial(_record, trace, select(trace, failure.followed, failure.time))
    shows = culprit is not None and (culprit.outcome != "ok" or culprit.stale > 0 or failure.extra_query)
    return StepPlayer(still, failure.followed, record, failure.breaking, flagged=shows) if still.lanes else None


def _record(trace: Trace, selection: Selection) -> Recording:
    if trace._code is None:
        return outline(trace, selection), " ".join(filter(None, [_LIVE, trace.warning]))
    with watcher.get().progress(trace.service) as progress:
        replay = sim.record(trace, selection, progress)
    return (replay.steps, "") if replay and replay.steps else (outline(trace, selection), _UNREPEATABLE)
