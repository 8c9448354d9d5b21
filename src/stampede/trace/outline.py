"""The steps that a trace's own records give. They have no lines, values or replies, which only a replay can record."""

from collections.abc import Iterator
from dataclasses import replace

from ..scenario.faults import Event
from . import narration
from .records import Command, Incident, Query
from .steps import Selection, Step, every_incident, folded, in_force, lane_of, lasts_until
from .trace import Trace


def as_text(key: object) -> str:
    return "" if key is None else (key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key))[:200]


def outline(trace: Trace, selection: Selection) -> list[Step]:
    steps = folded(sorted(_events(trace, selection), key=lambda step: step.time))
    return [replace(step, faults=tuple(i.label for i in in_force(trace.incidents, step.time))) for step in steps]


def _events(trace: Trace, selection: Selection) -> Iterator[Step]:
    """Of two events at the same time, the one that is yielded first is told first."""
    numbers = set(selection.requests)
    requests = [request for request in trace.requests if request.number in numbers]

    incidents = every_incident(trace)

    def within(time: float) -> bool:
        return selection.start <= time <= selection.end

    def lane(record: Command | Query, time: float) -> str:
        shown = within(time) if record.request is None else record.request in numbers
        return lane_of(record.request, record.worker) if shown else ""

    def fault(incident: Incident) -> Iterator[Step]:
        if within(incident.start) and selection.shows(incident):
            yield Step(incident.start, "fault", "", narration.fault_begins(incident, trace.scenario, incidents))
        end = lasts_until(incident)
        if end > incident.start and within(end) and (told := narration.fault_ends(incident)):
            yield Step(end, "fault ends", "", told)

    yield from (step for i in trace.incidents if not isinstance(i.fault.at, Event) for step in fault(i))
    for request in requests:
        yield Step(request.arrived, "arrival", lane_of(request.number, request.worker), narration.arrives(request))
    for command in trace.commands:
        if who := lane(command, command.sent):
            key = "" if command.name in narration.SCRIPTS else as_text(command.key)
            told = narration.sends(who, command) if command.ran is None else narration.runs(who, command, [key])
            time = command.sent if command.ran is None else command.ran
            yield Step(time, narration.kind_of(command), who, told, f"{command.name} {key}".rstrip())
    for query in (*trace.queries, *trace.listings):
        if who := lane(query, query.asked):
            if query.started is None or query.started > query.asked + 0.005:  # a live connection takes a moment
                yield Step(query.asked, "query queued", who, narration.queues(who, query))
            if query.started is not None:
                others = sum(q.product == query.product and q.asked < query.asked < q.ended for q in trace.queries)
                yield Step(query.started, "query", who, narration.query_starts(who, query, others))
            yield Step(query.ended, "query ends", who, narration.query_ends(who, query))
    yield from (step for i in trace.incidents if isinstance(i.fault.at, Event) for step in fault(i))
    for request in requests:
        kind, told = narration.ends(request)
        yield Step(request.ended, kind, lane_of(request.number, request.worker), told)
