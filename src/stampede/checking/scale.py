"""Plays the exercises for another TTL and query time, by changing the unit of time.

Scenarios and rules are written in the course's seconds. A scenario is stretched before it is played, and its trace
shrunk back before it is judged. The reader is shown the real run, and words in real seconds.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

from ..scenario import Scenario
from ..scenario.faults import Event, Fault
from ..scenario.phases import DAY, Phase
from ..scenario.timings import Timings
from ..trace import Trace
from ..trace.records import TIMES

SHORT = 8.0  # a fault that lasts no longer is measured in queries, and not in TTLs

_NUMBER = r"\d[\d,]*(?:\.\d+)?"
_IN_WORDS = {
    "six minutes": "360 s",
    "five minutes": "300 s",
    "a minute": "60 s",
    "a fifth of a second": "0.2 s",
    "a second later": "1 s later",
    "req/s": "requests every 1 s",
}
_WORDS = rf"\b(?:{'|'.join(_IN_WORDS)}|(?:a|each|every) second\b(?! (?:time|query|miss|load|command)))"
_LENGTH = re.compile(rf"(?:({_NUMBER})( to ))?({_NUMBER}) (s|ms|min)\b")


@dataclass(frozen=True)
class Scale:
    unit: float = 1.0  # real seconds in one of the course's
    pace: float = 1.0  # the same for a query, a timeout or a short fault
    ttl: float = 1.0  # the same for a TTL

    @classmethod
    def of(cls, timings: Timings, by_ttl: bool) -> "Scale":
        """A promise is measured either `by_ttl` or by the time of a query."""
        return cls(timings.ttl_factor if by_ttl else timings.query_factor, timings.query_factor, timings.ttl_factor)

    def scenario(self, scenario: Scenario) -> Scenario:
        if self.unit == self.pace == 1:
            return scenario
        paced = {name: getattr(scenario, name) for name in ("query_time", "timeout", "redis_timeout")}
        return scenario.but(
            phases=list(map(self._phase, scenario.phases)),
            faults=list(map(self._fault, scenario.faults)),
            max_steps=round(scenario.max_steps * max(self.unit, 1)),
            **{name: value and round(value * self.pace, 9) for name, value in paced.items()},
        )

    def _phase(self, phase: Any) -> Phase:
        factors = {"seconds": self.unit, "every": self.unit, "rate": 1 / self.unit}
        names = factors.keys() & {field.name for field in fields(phase)}
        scaled: Phase = replace(phase, **{name: round(getattr(phase, name) * factors[name], 12) for name in names})
        return scaled

    def _fault(self, fault: Any) -> Fault:
        changes: dict[str, Any] = {}
        for name in ("at", "until", "seconds", "after", "out", "back", "query_time"):
            if isinstance(value := getattr(fault, name, None), Event):
                changes[name] = replace(value, delay=round(value.delay * self.pace, 12))
            elif value:
                factor = self.unit if name in ("at", "until") or value > SHORT else self.pace
                changes[name] = min(round(value * factor, 12), DAY)
        scaled: Fault = replace(fault, **changes)
        return scaled

    def trace(self, real: Trace, scenario: Scenario) -> Trace:
        """The run of `self.scenario(scenario)`, in the course's seconds."""
        if self.unit == self.pace == 1:
            return real
        originals = {id(played): fault for played, fault in zip(real.scenario.faults, scenario.faults, strict=True)}

        def shrunk(record: Any) -> Any:
            return replace(record, **{n: t / self.unit for n in (*TIMES, "stale") if (t := getattr(record, n, None))})

        def part(trace: Trace) -> Trace:
            tables: dict[str, Any] = {
                name: list(map(shrunk, getattr(trace, name)))
                for name in ("requests", "queries", "listings", "commands", "marks", "sizes")
            }
            incidents = [replace(shrunk(i), fault=originals[id(i.fault)]) for i in trace.incidents]
            setup = trace._setup and part(trace._setup)
            return replace(shrunk(trace), scenario=scenario, incidents=incidents, _setup=setup, **tables)  # type: ignore[no-any-return]

        return part(real)

    def text(self, text: str, quoted: Iterable[str] = ()) -> str:
        """With its times and rates in real seconds. What is `quoted` is the service's own, and stays."""
        if self.unit == 1:
            return text
        for quote in filter(None, quoted):
            if quote in text:
                return quote.join(self.text(part, quoted) for part in text.split(quote))

        def number(digits: str) -> str:
            return f"{round(float(digits.replace(',', '')) * self.unit, 3):,g}"

        text = re.sub(_WORDS, lambda found: _IN_WORDS.get(found[0].lower(), "every 1 s"), text, flags=re.IGNORECASE)
        return _LENGTH.sub(lambda m: f"{number(m[1]) + m[2] if m[1] else ''}{number(m[3])} {m[4]}", text)


current = Scale()  # of the promise that this process is trying


def ttls(seconds: float) -> float:
    """A time that is right for the course's TTL, within a promise that is measured by the time of a query."""
    return seconds * current.ttl / current.unit
