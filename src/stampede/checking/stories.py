"""Tells a generated scenario in the shop's words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ..scenario import Scenario, faults
from ..scenario.keys import Unknown
from ..scenario.phases import Burst, Poll, Silence, Traffic, Warm
from ..trace import Incident, Trace
from ..trace.narration import fault_clause
from ..trace.problems import plural
from ..trace.steps import every_incident
from .scale import as_rate

MOST_SENTENCES = 10


def _seconds(time: float) -> str:
    return f"{round(time, 3):,.13g} s"


def _products(phase: Any, scenario: Scenario) -> str:
    keys = phase.keys
    if isinstance(keys, Unknown):
        return "ids that do not exist"
    ids = scenario.ids[:keys] if isinstance(keys, int) else keys
    if not isinstance(ids, Sequence):
        return "a mix of products"
    ids = ids if isinstance(phase, Traffic) else ids[: max(1, phase.requests)]
    known = ids[0] in scenario.ids or any(getattr(fault, "product", None) == ids[0] for fault in scenario.faults)
    if len(ids) > 1:
        return f"{len(ids):,} {'products' if known else 'ids that do not exist'}"
    return f"product {ids[0]}" if known else f"the unknown id {ids[0]}"


def _traffic(scenario: Scenario) -> Iterator[tuple[float, str]]:
    now = 0.0
    for phase in scenario.phases:
        if not isinstance(phase, Silence):
            what = _products(phase, scenario)
            where = f" on worker {phase.worker}" if phase.worker is not None and scenario.workers > 1 else ""
            match phase:
                case Burst(requests=1):
                    yield now, f"a request comes for {what}{where}"
                case Burst() | Warm():
                    yield now, f"{phase.requests:,} requests come for {what}{where}"
                case Traffic() | Poll():
                    exact = phase.requests / phase.seconds if phase.seconds else 0
                    rate = as_rate(round(exact, 1) or exact)
                    who = "1 request a second begins" if rate == "1" else f"{rate} requests a second begin"
                    yield now, f"{who} to ask for {what}{where}, for {_seconds(phase.seconds)}"
        now += phase.seconds


def _whose(event: Any) -> str:
    if event.request is not None:
        return f"request {event.request}'s"
    return "the" if event.worker is None else f"worker {event.worker}'s"


def command_at(trace: Trace | None, event: Any) -> str:
    commands = trace.commands if trace else ()
    own = (c for c in commands if event.request in (None, c.request) and event.worker in (None, c.worker))
    ran = sorted((c for c in own if c.ran is not None and c.ran >= event.since), key=lambda command: command.ran or 0)
    return f"{_whose(event)} command number {event.n}" + "".join(f" ({c.name})" for c in ran[event.n - 1 : event.n])


def moment(trace: Trace | None, event: Any) -> str:
    """With no `trace`, no time is told beside it, so a query needs its number."""
    if isinstance(event, faults.CommandRuns):
        return f"{'in the wait' if event.delay > 0.002 else 'just'} after {command_at(trace, event)}"
    if isinstance(event, faults.ChangeReturns):
        return "when on_change has returned"
    query = f"{_whose(event)} query" if trace else f"{_whose(event)} query number {event.n}".removeprefix("the ")
    if isinstance(event, faults.QueryStarts):
        return f"{'during' if event.delay else 'at the start of'} {query}"
    return f"{'just after' if event.delay else 'at the end of'} {query}"


def _planned(fault: faults.Fault, scenario: Scenario) -> tuple[float, str]:
    """One that waits for an event is told last."""
    what = f'the fault "{fault.label}" is due'
    if isinstance(fault, faults.Ask):
        what = f"one more request is due for product {fault.product}"
    if not isinstance(fault.at, faults.Event):
        return fault.at or 0, f"At {_seconds(fault.at or 0)} {what}."
    since = f", counting from {_seconds(fault.at.since)}" * bool(fault.at.since)
    return scenario.seconds, f"{what[0].upper()}{what[1:]} {moment(None, fault.at)}{since}."


def _lasting(trace: Trace, incident: Incident) -> str:
    fault = incident.fault
    if not isinstance(fault, faults.Lasting) or isinstance(fault, faults.DatabaseFails) and fault.queries:
        return ""
    length = incident.end - incident.start if incident.end < trace.end else fault.seconds
    return ", for good" if length is None else f", for {_seconds(length)}"


def tell(scenario: Scenario, trace: Trace | None) -> str:
    """With no `trace`, since the run was halted, the faults are told as they were planned."""
    steps = [(time, f"At {_seconds(time)} {what}.") for time, what in _traffic(scenario)]
    if trace:
        extra = Counter((r.arrived, r.product) for r in trace.requests) - Counter(a[:2] for a in scenario.arrivals())
        steps += [(at, f"At {_seconds(at)} one more request comes for product {key}.") for at, key in extra.elements()]
        for incident in trace.incidents:
            at, time = incident.fault.at, max(0, incident.start)
            when = f", {moment(trace, at)}," if isinstance(at, faults.Event) else ""
            what = fault_clause(incident, scenario, every_incident(trace)) + _lasting(trace, incident)
            steps.append((incident.start, f"At {_seconds(time)}{when} {what}."))
    else:
        steps += [_planned(fault, scenario) for fault in scenario.faults]
    counts = Counter(sentence for _, sentence in sorted(steps, key=lambda step: step[0]))
    sentences = [sentence if n == 1 else f"{sentence[:-1]}, {n} times over." for sentence, n in counts.items()]
    if len(sentences) > MOST_SENTENCES:
        sentences[MOST_SENTENCES - 2 : -1] = [f"({len(sentences) - MOST_SENTENCES + 1} more steps follow.)"]
    shop = f"The shop has {plural(scenario.workers, 'worker')}, and a query takes {_seconds(scenario.query_time)}."
    return " ".join([shop, *sentences])
