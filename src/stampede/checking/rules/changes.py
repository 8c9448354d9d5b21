"""Rules about the changes of which a service is told through `on_change`."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from ...scenario.faults import Cancel, Change, Flush, Pause, RedisHangs, Restart, SlowLink
from ...trace import Incident, Request
from ..excuses import DEATHS, RECOVERY, lag, on, recent
from ..history import OUTAGE, History, Kinds
from .rule import Rule, Violation


def announcements(run: History) -> list[Incident]:
    return [incident for incident in run.incidents if isinstance(incident.fault, Change) and incident.fault.notify]


@dataclass(frozen=True)
class OnChangeReturns(Rule[Incident]):
    """`on_change` returns `within` so many seconds, or with no limit, before it times out."""

    within: float = math.inf
    needs = "a call of on_change"

    def cases(self, run: History) -> list[Incident]:
        return announcements(run)

    def keeps(self, run: History, change: Incident) -> bool:
        return change.end < change.start + self.within + 1e-9

    def applies(self, run: History, change: Incident) -> bool:
        return self.is_in_force(run, change.start, change.start + min(self.within, run.shop.timeout))

    def explain(self, run: History, change: Incident) -> Violation:
        expected = "on_change returns" + f" within {run.show(self.within)}" * (self.within < math.inf)
        end = "raised or timed out" if change.end == math.inf else f"took {run.show(change.end - change.start)}"
        return Violation(f"{expected}.", f"It was called at {run.show(change.start)}, and {end}.", run.requests[:1])


class Later(NamedTuple):
    request: Request
    change: Incident  # of its product, before it came


@dataclass(frozen=True)
class ServesChanges(Rule[Later]):
    """Once `on_change` has returned, and `within` so many seconds of the change, no request gets the older version."""

    within: float = 0.0
    needs = "a request after a change"

    def cases(self, run: History) -> Iterator[Later]:
        for change in announcements(run):
            for request in run.requests_for(getattr(change.fault, "product", None), change.start):
                if request.outcome == "ok" and request.arrived > change.start:
                    yield Later(request, change)

    def keeps(self, run: History, later: Later) -> bool:
        return not later.request.stale or later.change.start < later.request.arrived - later.request.stale - 1e-6

    def due(self, run: History, later: Later) -> tuple[float, str]:
        """From when no old answer may come, and that in words."""
        words = f"later than {run.show(self.within)} after a change" if self.within else "once on_change has returned"
        return max(later.change.start + self.within, later.change.end if later.change.end < math.inf else 0), words

    def _got_through(self, run: History, change: Incident) -> bool:
        """A call counts as never made if a fault kept it from returning, or took its worker or its Redis away."""
        if change.end == math.inf:
            return not recent(run, change.start, change.start + run.shop.timeout)
        return not run.faults(change.start, change.end + min(self.within, 0.1), on(OUTAGE | DEATHS, change.worker))

    def applies(self, run: History, later: Later) -> bool:
        return self._got_through(run, later.change) and later.request.arrived > self.due(run, later)[0]

    def explain(self, run: History, later: Later) -> Violation:
        request, change = later
        got = "None" if request.version is None else f"version {request.version}"
        event, since = (
            ("the change", change.start) if change.end > request.arrived else ("on_change returned", change.end)
        )
        happened = (
            f"Request {request.number} arrived {run.show(request.arrived - since)} after {event}, on worker "
            f"{request.worker}, and got product {request.product} as it used to be ({got})."
        )
        loads = [query.request for query in run.queries_before(change)]
        earlier = run.requests_for(request.product, end=change.end)
        copies = [other for other in earlier if other.worker == request.worker and other.number < request.number]
        senders = {command.request for command in run.trace.commands}
        copies = [other for other in copies if other.number in senders] or copies  # a hit in memory made no copy
        return Violation(f"No old answer {self.due(run, later)[1]}.", happened, [*loads[-1:], *copies[-1:], request])


@dataclass(frozen=True)
class ServesChangesInTime(ServesChanges):
    """`ServesChanges`, for a service with copies everywhere. A fault near the change may cost its message.

    So its copies then get the time to recover, and a list of ids is excused. A flush may take with it the leases or
    the counters that guard against a stale set.
    """

    def _is_disturbed(self, run: History, change: Incident) -> bool:
        end = (change.start if change.end == math.inf else change.end) + self.within
        return any(not isinstance(incident.fault, Cancel) for incident in recent(run, change.start, end))

    def due(self, run: History, later: Later) -> tuple[float, str]:
        if not self._is_disturbed(run, change := later.change):
            return super().due(run, later)
        returned = change.start if change.end == math.inf else change.end
        return returned + RECOVERY, f"later than {run.show(RECOVERY)} after a change and the faults around it"

    def applies(self, run: History, later: Later) -> bool:
        request, change = later
        return (
            super().applies(run, later)
            and self.is_in_force(run, request.arrived, request.ended)
            and not recent(run, change.start, request.ended, Flush)
            and not (request.version is None and self._is_disturbed(run, change))
        )


@dataclass(frozen=True)
class DropsCopies(ServesChanges):
    """`ServesChanges`, where a message takes `within` seconds to reach each worker, and a stale set is excused."""

    _: KW_ONLY
    cut_off: float  # the seconds that it may take a worker which has lost Redis

    def _done_by(self, run: History, start: float, seconds: float, delays: Kinds) -> float:
        """When something that takes `seconds` must be done, if it starts afresh after each fault that holds it up."""
        for incident in run.faults(0, run.trace.end, delays):
            if incident.start <= start + seconds:
                start = max(start, incident.end + lag(run.incidents))
        return start + seconds

    def _delays_messages(self, run: History, incident: Incident) -> bool:
        """A slow link holds up what is sent meanwhile, and that may be only the commands of requests."""
        if not isinstance(incident.fault, SlowLink):
            return isinstance(incident.fault, Pause)
        sent = run.commands_sent(incident.start, incident.end - 1e-9)
        changes = run.faults(incident.start - self.within, incident.end, Change)
        return bool(changes) or any(command.request is None for command in sent)

    def due(self, run: History, later: Later) -> tuple[float, str]:
        request, change = later
        due = self._done_by(run, change.end, self.within, on(self._delays_messages, request.worker, change.worker))
        lost_redis = run.faults(change.start - self.cut_off, due, on(OUTAGE, request.worker))
        starting = run.faults(change.start - 1, due, on(Restart, request.worker))  # and perhaps not listening yet
        if lost_redis or starting:
            return due + self.cut_off, f"from {run.show(self.cut_off)} after on_change has returned"
        return due, f"from {run.show(self.within)} after on_change has returned and any pause or slow link is over"

    def applies(self, run: History, later: Later) -> bool:
        overtook_a_load = (
            later.change.start <= self._done_by(run, query.ended, 0.02, on(Pause | SlowLink | RedisHangs, query.worker))
            for query in run.queries_before(later.change)
        )
        return super().applies(run, later) and not any(overtook_a_load)
