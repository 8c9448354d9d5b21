"""Calls a function before each line of the user's code. That slows a run, so an ordinary one has no listener."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

from ..service import tracebacks

Listener = Callable[[FrameType], object]

_listeners: list[Listener] = []
_is_learners = cache(tracebacks.is_learners)


def _on_call(frame: FrameType, event: str, value: Any) -> Any:
    return _on_line if _is_learners(frame.f_code.co_filename) else None


def _on_line(frame: FrameType, event: str, value: Any) -> Any:
    if event == "line":
        for listener in _listeners:
            listener(frame)
    return _on_line


@contextmanager
def each_line(listener: Listener) -> Iterator[None]:
    """Python has one trace function, so all listeners share it. They may leave in any order."""
    before = sys.gettrace()
    _listeners.append(listener)
    sys.settrace(_on_call)
    try:
        yield
    finally:
        _listeners.remove(listener)
        if not _listeners:
            sys.settrace(None if before is _on_call else before)


def switch_away(wait: Callable[..., object], *args: Any) -> None:
    """A listener must block its thread through this. Python traces nothing while a listener runs, on any greenlet."""

    def traced() -> None:
        sys.settrace(sys.gettrace())  # Python 3.11 needs this to start tracing again
        wait(*args)

    sys.call_tracing(traced, ())
