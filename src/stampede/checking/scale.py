"""Plays the exercises for another TTL and query time, by changing the unit of time.

Scenarios and rules are written in the course's seconds. A scenario is stretched before it is played, and its trace
shrunk back before it is judged. The reader is shown the real run, and words in real seconds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from string import Formatter
from typing import Any

from ..scenario import Scenario
from ..scenario.faults import Event
from ..scenario.timings import Timings
from ..trace import Trace
from ..trace.records import TIMES

SHORT = 8.0  # a fault that lasts no longer is measured in queries, and not in TTLs

_MOMENTS = ("at", "until", "since")
_LENGTHS = ("seconds", "every", "after", "out", "back")
_PACED = ("query_time", "query_p99", "timeout", "redis_timeout", "delay")


class Ttl(float):
    """Seconds of a scenario that grow with the TTL, even where its other times grow with the time of a query."""


@dataclass(frozen=True)
class Scale:
    unit: float = 1.0  # real seconds in one of the course's
    pace: float = 1.0  # the same for a query, a timeout or a short fault
    ttl: float = 1.0  # the same for a TTL

    @classmethod
    def of(cls, timings: Timings, by_ttl: bool = False) -> "Scale":
        """A promise is measured either `by_ttl` or by the time of a query."""
        return cls(timings.ttl_factor if by_ttl else timings.query_factor, timings.query_factor, timings.ttl_factor)

    def ttls(self, seconds: float) -> float:
        """A time that is right for the course's TTL, in this scale's unit."""
        return seconds * (self.ttl / self.unit)

    def resolve(self, scenario: Scenario) -> Scenario:
        """With each `Ttl` in this scale's unit."""
        return _retimed(scenario, lambda part, name, time: self.ttls(time) if isinstance(time, Ttl) else time)

    def stretch(self, scenario: Scenario) -> Scenario:
        """The scenario to play, in real seconds."""
        if self == Scale():
            return scenario

        def real(part: object, name: str, value: float) -> float:
            if name == "rate":
                return value / self.unit
            is_fault_length = hasattr(part, "at") and name not in _MOMENTS
            return value * (self.pace if name in _PACED or is_fault_length and value <= SHORT else self.unit)

        steps = round(scenario.max_steps * max(self.unit, self.ttl, 1))
        return _retimed(self.resolve(scenario), real).but(max_steps=steps)

    def shrink(self, real: Trace, scenario: Scenario) -> Trace:
        """The run of `self.stretch(scenario)`, in the course's seconds."""
        if self == Scale():
            return real
        scenario = self.resolve(scenario)
        originals = dict(zip(real.scenario.faults, scenario.faults, strict=True))

        def shrunk(record: Any) -> Any:
            return replace(record, **{n: t / self.unit for n in (*TIMES, "stale") if (t := getattr(record, n, None))})

        def part(trace: Trace) -> Trace:
            tables: dict[str, Any] = {
                name: list(map(shrunk, getattr(trace, name)))
                for name in ("requests", "queries", "listings", "commands", "marks", "sizes")
            }
            incidents = [replace(shrunk(i), fault=originals[i.fault]) for i in trace.incidents]
            setup = trace._setup and part(trace._setup)
            return replace(shrunk(trace), scenario=scenario, incidents=incidents, _setup=setup, **tables)  # type: ignore[no-any-return]

        return part(real)

    def show(self, value: float, unit: str = "s") -> str:
        """A quantity of the course's, as it is really played. Any other `unit` is a format, for a plain number."""
        real = value * self.unit
        match unit:
            case "s":
                return f"{round(real, 3) or round(real, 4):,.10g} s"
            case "ms":
                return f"{1000 * real:,.0f} ms"
            case "min":
                return f"{round(real / 60, 1):,.10g} min"
            case "number":  # of seconds
                return f"{round(real, 3):,.10g}"
            case "ttl":  # seconds that grow with the TTL
                return self.show(self.ttls(value))
            case "rate":  # so many a second
                return as_rate(value / self.unit)
            case "per":  # follows "once" or "one query"
                return "a second" if real == 1 else f"every {self.show(value)}"
        return format(value, unit)

    def say(self, template: str, rule: object = None) -> str:
        """Fills in fields such as `{6:s}` and `{600:rate}`, which hold a number or name a parameter of the `rule`."""
        return "".join(
            words + (self.show(float(name) if name[0].isdigit() else getattr(rule, name), unit or "") if name else "")
            for words, name, unit, _ in Formatter().parse(template)
        )


def as_rate(rate: float) -> str:
    """With a long TTL, a rate may be far below one a second."""
    return f"{round(rate, 3):,g}" if rate >= 0.01 or not rate else f"{rate:.{1 - math.floor(math.log10(rate))}f}"


def _retimed(scenario: Scenario, convert: Callable[[object, str, float], float]) -> Scenario:
    """Passes each time and rate through `convert`, with the part that holds it and the name of its field."""

    def retimed(part: Any) -> Any:
        changes: dict[str, Any] = {}
        for name in (field.name for field in fields(part)):
            if name in ("phases", "faults"):
                changes[name] = list(map(retimed, getattr(part, name)))
            elif name in (*_MOMENTS, *_LENGTHS, *_PACED, "rate") and (value := getattr(part, name)):
                changes[name] = retimed(value) if isinstance(value, Event) else round(convert(part, name, value), 12)
        return replace(part, **changes)

    return retimed(scenario)  # type: ignore[no-any-return]
