"""A trace on its way between processes. Columns of plain values pickle several times faster than records."""

import dataclasses
import gc
import pickle
import reprlib
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from ..scenario import Scenario
from .records import Command, Incident, Mark, Query, Request
from .trace import Trace

_TABLES = {"requests": Request, "queries": Query, "listings": Query, "commands": Command, "marks": Mark}
_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})
_BASES: dict[Any, Any] = {str: str.__str__, int: int, float: float, bytes | bytearray | memoryview: bytes}


class Shown(str):
    """Stands for a value that cannot travel, and looks like it."""

    def __repr__(self) -> str:
        return str(self)


def plain(value: Any) -> Any:
    """The receiver cannot unpickle the user's own types."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind in (tuple, list, set, frozenset):
        return kind(map(plain, value))
    if isinstance(value, dict):
        return {plain(key): plain(value[key]) for key in value}
    for base, convert in _BASES.items():
        if isinstance(value, base):
            return convert(value)
    return Shown(reprlib.repr(value))


def _pack(kind: type, records: Sequence[Any]) -> bytes:
    columns = [list(map(attrgetter(field.name), records)) for field in dataclasses.fields(kind)]
    for number, field in enumerate(dataclasses.fields(kind)):
        if field.name in ("key", "text") and not _PLAIN.issuperset(map(type, columns[number])):
            columns[number] = list(map(plain, columns[number]))
    return pickle.dumps(columns)


def _unpack(kind: type, packed: bytes) -> list[Any]:
    """The collector waits meanwhile: it would go through the caller's whole heap several times, and find nothing."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return list(map(kind, *pickle.loads(packed)))
    finally:
        if collecting:
            gc.enable()


def encode(trace: Trace) -> dict[str, Any]:
    """All of a trace but its scenario, which the receiver has."""
    fields = {field.name: getattr(trace, field.name) for field in dataclasses.fields(trace) if field.name != "scenario"}
    places = {id(fault): place for place, fault in enumerate(trace.scenario.faults)}
    fields["incidents"] = [(places[id(i.fault)], i.start, i.end, i.worker, i.request) for i in trace.incidents]
    fields["_setup"] = trace._setup and encode(trace._setup)
    return fields | {name: _pack(kind, fields[name]) for name, kind in _TABLES.items()}


def decode(fields: dict[str, Any], scenario: Scenario) -> Trace:
    tables: dict[str, Any] = {name: _unpack(kind, fields[name]) for name, kind in _TABLES.items()}
    tables["incidents"] = [Incident(scenario.faults[place], *rest) for place, *rest in fields["incidents"]]
    tables["_setup"] = fields["_setup"] and decode(fields["_setup"], scenario)
    return Trace(scenario=scenario, **fields | tables)
