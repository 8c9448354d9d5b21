"""Writes a scenario as Python code that rebuilds an equal one."""

import dataclasses
import importlib
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

WIDTH = 96
INDENT = "    "


class _Code(NamedTuple):
    """An expression. A long one may be broken between its `items`."""

    opening: str
    items: tuple["_Code", ...] = ()
    closing: str = ""

    def __str__(self) -> str:
        return self.opening + ", ".join(map(str, self.items)) + self.closing

    def lines(self, indent: str = "") -> list[str]:
        if len(indent + str(self)) < WIDTH or not self.items:
            return [indent + str(self)]
        lines, has_room = [indent + self.opening], False
        for item in self.items:
            if has_room and len(joined := f"{lines[-1]} {item},") <= WIDTH:
                lines[-1] = joined
            else:
                *above, last = item.lines(indent + INDENT)
                lines += [*above, last + ","]
                has_room = not above
        return [*lines, indent + self.closing.lstrip(",")]


def _code(value: Any, classes: set[type], prefix: str = "") -> _Code:
    """Adds to `classes` each one that the code names. `prefix` is a keyword, a dict's key or an assignment."""
    if dataclasses.is_dataclass(value):
        classes.add(type(value))
        arguments = (_code(given, classes, keyword) for keyword, given in _arguments(value))
        return _Code(f"{prefix}{type(value).__name__}(", tuple(arguments), ")")
    if isinstance(value, str | os.PathLike):
        return _Code(prefix + json.dumps(os.fspath(value), ensure_ascii=False))
    if isinstance(value, Mapping):
        items = (_code(item, classes, f"{_code(key, classes)}: ") for key, item in value.items())
        return _Code(prefix + "{", tuple(items), "}")
    if isinstance(value, Collection) and not isinstance(value, range):
        opening, closing = ("(", ",)" if len(value) == 1 else ")") if isinstance(value, tuple) else ("[", "]")
        return _Code(prefix + opening, tuple(_code(item, classes) for item in value), closing)
    if isinstance(value, Real) and not isinstance(value, bool):
        return _Code(prefix + repr(float(value) if value % 1 else round(value)))
    return _Code(prefix + repr(value))


def _arguments(value: Any) -> Iterator[tuple[str, Any]]:
    """Leaves out what has its default value, except an event's `n`. Whatever follows a gap or a keyword is named."""
    named = False
    for field in sorted(dataclasses.fields(value), key=lambda field: bool(field.kw_only)):
        given = getattr(value, field.name)
        usual = field.default is not dataclasses.MISSING and given == field.default and field.name != "n"
        named = named or usual or field.kw_only is True or field.name == "keys"
        if field.init and not usual:
            yield f"{field.name}=" * named, given


def expression(scenario: Any) -> str:
    return str(_code(scenario, set()))


def as_code(scenario: Any, service: object = None) -> list[str]:
    """Lines that import what they need and set `scenario`. Given a class's name or a program, they also play it."""
    classes: set[type] = set()
    lines = _code(scenario, classes, "scenario = ").lines()
    if dataclasses.is_dataclass(service):
        service = _code(service, classes)
    exported, names = vars(importlib.import_module("stampede")), defaultdict(list)
    for cls in classes:
        names["stampede" if exported.get(cls.__name__) is cls else cls.__module__].append(cls.__name__)
    if service:
        names["stampede"] += ["simulate", "watch"]
        lines += [f"trace = simulate({service}, scenario)", "watch(trace)"]
    return [*(f"from {module} import {', '.join(sorted(names[module]))}" for module in sorted(names)), *lines]
