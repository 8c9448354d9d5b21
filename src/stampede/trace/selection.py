"""Which part of a run is worth stepping through: that of some requests, or of a broken promise."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

from ..scenario import Scenario, faults
from .narration import SCRIPTS
from .records import Incident, Request
from .steps import Selection, Step, every_incident, lane_of, lasts_until
from .trace import Trace

_WORKLOAD = faults.Change | faults.Ask | faults.Measure | faults.CallersEdit  # what the shop's users do
_FEW = 6  # requests, which are all stepped through
_HEAVY = 300  # requests; a run with more is compared with its faultless twin only until soon after the first fault
_SOON = 3.0  # seconds
_MOST_REPLAYED = 10_000  # requests, which take a few seconds to record


def select(trace: Trace, requests: Sequence[Request], focus: float | None) -> Selection:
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


def _kind(fault: faults.Fault) -> tuple[type, bool]:
    return type(fault), isinstance(fault.at, faults.Event)


class Failure:
    """A run that broke a promise, with its warm-up.

    The last of `suspects` broke it. Where several got the same bad answer, the check's message names the first.
    With no suspects, it was broken by what the workers did by themselves.
    """

    def __init__(self, trace: Trace, suspects: Sequence[Request]) -> None:
        setup, culprit = trace.setup, suspects[-1] if suspects else None
        self.trace = replace(
            trace,
            start=setup.start,
            requests=[*setup.requests, *trace.requests],
            queries=[*setup.queries, *trace.queries],
            listings=[*setup.listings, *trace.listings],
            commands=[*setup.commands, *trace.commands],
            incidents=every_incident(trace),
        )
        if culprit and (culprit.outcome in ("wrong", "timed out") or culprit.stale):
            culprit = next(r for r in suspects if (r.outcome, bool(r.stale)) == (culprit.outcome, bool(culprit.stale)))
        self._suspects, self.culprit = suspects, culprit
        self.lane = lane_of(culprit.number, culprit.worker) if culprit else None
        self.time, self.extra_query = culprit.ended if culprit else setup.start, False
        if culprit and culprit.outcome == "ok" and not culprit.stale:
            loads = [q for q in self.trace.queries if q.product == culprit.product and q.started is not None]
            if again := [query.started for query in loads[1:] if query.request == culprit.number]:
                self.time, self.extra_query = again[-1] or 0, True

    @cached_property
    def faults(self) -> list[Incident]:
        """Those of the one kind that is to blame. The others, such as the outage that opens a breaker, set the scene.

        It is the first kind that was aimed at a step of the code, or else the last kind to begin.
        """
        began = [i for i in self.trace.incidents if not isinstance(i.fault, _WORKLOAD)]
        began = [i for i in began if not self.culprit or i.start <= self.culprit.ended]
        blamed = [i for i in began if isinstance(i.fault.at, faults.Event)][:1] or began[-1:]
        return [incident for incident in began if _kind(incident.fault) == _kind(blamed[0].fault)]

    @property
    def faultless(self) -> Scenario:
        scenario, blamed = self.trace.scenario, _kind(self.faults[0].fault)
        return scenario.but(faults=[fault for fault in scenario.faults if _kind(fault) != blamed])

    @cached_property
    def struck(self) -> Request | None:
        """The request that the first of `faults` hit, itself or in one of its tasks.

        A slow link delays every request of its worker, so a suspect among those comes before the earliest.
        """
        if not self.faults:
            return None
        first, trace = self.faults[0], self.trace
        named = [first.request, getattr(first.fault.at, "request", None)]
        calls = [(not q.failed, q.asked, q.ended, q.worker, q.request) for q in trace.queries]
        if not isinstance(first.fault, faults.DatabaseFault):
            calls += [(False, r.arrived, r.ended, r.worker, r.number) for r in trace.requests if r.outcome == "lost"]
            calls += [
                (c.ran is not None and not c.rejected, c.sent, c.ran or c.sent, c.worker, c.request)
                for c in trace.commands
            ]
        delayed = {request.number for request in self._suspects if isinstance(first.fault, faults.SlowLink)}
        met = (
            (request not in delayed, unharmed, start, request)
            for unharmed, start, end, worker, request in calls
            if request is not None and start <= lasts_until(first) and end >= first.start
            if first.worker in (None, worker)
        )
        number = next((n for n in named if n is not None), min(met, default=(None,))[-1])
        return next((request for request in trace.requests if request.number == number), None)

    @cached_property
    def requests(self) -> list[Request]:
        """The suspects and the struck request, in the order of their arrival."""
        numbered = {request.number: request for request in [*self._suspects, self.struck] if request}
        return [numbered[number] for number in sorted(numbered)]

    @property
    def followed(self) -> Sequence[Request]:
        return self.trace.requests if self.culprit and len(self.trace.requests) <= _FEW else self.requests

    def breaking(self, steps: Sequence[Step]) -> int:
        """The place of the step at which the promise breaks. With no suspects, it is when most queries run."""
        if not self.culprit:
            running = list(accumulate({"query": 1, "query ends": -1}.get(step.kind, 0) for step in steps))
            return running.index(max(running)) if any(running) else len(steps) - 1
        kinds = {"query"} if self.extra_query else {"end", "bad end"}
        own = [n for n, step in enumerate(steps) if step.kind in kinds and step.owner == self.lane]
        return own[-1] if own else len(steps) - 1

    @property
    def since(self) -> float:
        """When the first fault began."""
        return self.faults[0].start if self.faults else math.inf

    @cached_property
    def selection(self) -> Selection:
        """For a digest. It begins no later than the first fault."""
        selection, light = select(self.trace, self.followed, self.time), len(self.trace.requests) <= _HEAVY
        soon = max(self.since, self.struck.ended if self.struck else self.since) + _SOON
        return replace(
            selection,
            start=min(selection.start, self.since),
            products=sorted({request.product for request in self.followed}),
            others=light,
            for_digest=True,
            lines_until=-math.inf if not self.faults else math.inf if light else soon,
        )

    @property
    def is_too_long(self) -> bool:
        """To be played again for a digest."""
        return sum(request.arrived <= self.selection.end for request in self.trace.requests) > _MOST_REPLAYED

    @property
    def compared(self) -> Selection:
        """The part that is played without the faults too."""
        until = self.selection.lines_until
        early = [request.number for request in self.followed if request.arrived <= until]
        return replace(self.selection, requests=early, end=min(self.selection.end, until))
