"""Stampede: a hands-on course on keeping a database alive when its Redis cache fails it."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import DatabaseError, StampedeError, Unavailable
from .scenario import Scenario
from .scenario.access_log import AccessLog
from .scenario.faults import (
    Ask,
    CallersEdit,
    Cancel,
    Change,
    ChangeReturns,
    CommandRuns,
    DatabaseFails,
    Flush,
    Kill,
    Measure,
    Pause,
    QueryEnds,
    QueryStarts,
    RedisErrors,
    RedisHangs,
    RedisRefuses,
    Restart,
    SlowDatabase,
    SlowLink,
)
from .scenario.keys import Mix, Unknown, Weights, Zipf
from .scenario.phases import Burst, Poll, Silence, Traffic, Warm
from .service.annotations import mark
from .service.program import Program
from .trace import Trace
from .view import interrupts as _interrupts
from .view.style import COLOURS

if TYPE_CHECKING:
    from .api.check import check, hint, replay, search
    from .api.compare import compare
    from .api.simulate import simulate
    from .api.watch import watch
    from .board import scoreboard
    from .bugs import hunt
    from .live.recordings import live_or_recorded, recorded
    from .sizing import size
    from .view.charts import chart
    from .view.picture import sketch
    from .view.sliders import explore
    from .view.timelines import timeline

_interrupts.shorten_tracebacks()

# These load when first used, since a live worker or a command that draws nothing starts far sooner without them.
_HOMES = {
    "check": "api.check",
    "hint": "api.check",
    "hunt": "bugs",
    "scoreboard": "board",
    "replay": "api.check",
    "search": "api.check",
    "compare": "api.compare",
    "simulate": "api.simulate",
    "size": "sizing",
    "chart": "view.charts",
    "sketch": "view.picture",
    "explore": "view.sliders",
    "timeline": "view.timelines",
    "watch": "api.watch",
    "live_or_recorded": "live.recordings",
    "recorded": "live.recordings",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stampede' has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "AccessLog",
    "Ask",
    "Burst",
    "COLOURS",
    "CallersEdit",
    "Cancel",
    "Change",
    "ChangeReturns",
    "CommandRuns",
    "DatabaseError",
    "DatabaseFails",
    "Flush",
    "Kill",
    "Measure",
    "Mix",
    "Pause",
    "Poll",
    "Program",
    "QueryEnds",
    "QueryStarts",
    "RedisErrors",
    "RedisHangs",
    "RedisRefuses",
    "Restart",
    "Scenario",
    "Silence",
    "SlowDatabase",
    "SlowLink",
    "StampedeError",
    "Trace",
    "Traffic",
    "Unavailable",
    "Unknown",
    "Warm",
    "Weights",
    "Zipf",
    "chart",
    "check",
    "hint",
    "hunt",
    "live_or_recorded",
    "mark",
    "recorded",
    "replay",
    "compare",
    "explore",
    "scoreboard",
    "search",
    "simulate",
    "size",
    "sketch",
    "timeline",
    "watch",
]
