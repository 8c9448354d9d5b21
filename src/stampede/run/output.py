"""Carries what a service prints and logs from its own process, simulated or live, to the caller."""

import io
import logging
import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..trace.problems import plural
from ..trace.values import Shown, as_text, encodable, plain
from .progress import watcher

# Takes "stdout" or "stderr" with a text, or "log" with the fields of a record. Any thread may call it.
Post = Callable[[str, Any], None]

_OPENING = "Traceback (most recent call last):"
# What makes two tracebacks alike: their files and lines, and the types of their exceptions.
_KIND = re.compile(r'File (".*", line \d+)|^([\w.]+)(?::|$)', re.MULTILINE)


class _Setting(NamedTuple):
    level: int = logging.NOTSET
    propagate: bool = True
    disabled: bool = False
    handled: bool = False  # it has handlers or filters, which stay in the caller


def _loggers() -> list[logging.Logger]:
    known = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in known if isinstance(logger, logging.Logger))]


def _settings() -> dict[str, _Setting]:
    found = {e.name: _Setting(e.level, e.propagate, e.disabled, bool(e.handlers or e.filters)) for e in _loggers()}
    return {name: setting for name, setting in found.items() if setting != _Setting()}


@dataclass(frozen=True)
class LogSettings:
    """How the loggers are set up in the process that makes it."""

    loggers: dict[str, _Setting] = field(default_factory=_settings)
    disabled_up_to: int = field(default_factory=lambda: logging.root.manager.disable)

    def apply(self, handler: logging.Handler) -> None:
        """`handler` stands in for the caller's. Where the caller has none, the service's own `basicConfig` works."""
        for logger in {*_loggers(), *map(logging.getLogger, self.loggers)}:
            logger.level, logger.propagate, logger.disabled, handled = self.loggers.get(logger.name, _Setting())
            # A host that is reused has the handlers of its last job. A library's NullHandler is to stay.
            silent: list[logging.Handler] = [each for each in logger.handlers if type(each) is logging.NullHandler]
            logger.handlers, logger.filters = [handler] if handled else silent, []
        logging.disable(self.disabled_up_to)  # which also makes the loggers forget their former levels


class _Pipe(io.RawIOBase):
    def __init__(self, name: str, post: Post) -> None:
        self.name, self._post = name, post

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._post(self.name, str(data, "utf-8", "backslashreplace"))
        return len(data)


class _Forwarder(logging.Handler):
    """Sends each record once, however many loggers it passes, since the caller passes it along them again."""

    def __init__(self, post: Post) -> None:
        super().__init__()
        self._post, self._stderr = post, sys.stderr

    def handle(self, record: logging.LogRecord) -> bool:
        # The simulator redirects stderr while it runs code whose output must not be seen, as in a replay.
        if sys.stderr is self._stderr and not hasattr(record, "_forwarded"):
            try:
                self._post("log", _fields(record))
            except Exception:
                self.handleError(record)
            record._forwarded = True
        return True


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    """The message's arguments, the exception and any `extra` objects cannot travel, so they become text."""
    fields = vars(record) | {"msg": record.getMessage(), "args": None, "exc_info": None}
    if record.exc_info:
        fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
    return {name: as_text(v, str) if type(copy := plain(v)) is Shown else copy for name, v in fields.items()}


def discard(kind: str, content: object) -> None:
    """A `Post` for output that nobody is to see."""


def capture(post: Post, settings: LogSettings) -> None:
    """In the service's process. The streams are Python's own, so they accept and refuse what Python's would."""
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_Pipe(name, post), "utf-8", "backslashreplace", newline="\n", write_through=True)
        for name in ("stdout", "stderr")
    )
    settings.apply(_Forwarder(post))
    traceback.TracebackException.print = _print_at_once  # type: ignore[method-assign]


def _print_at_once(self: traceback.TracebackException, *, file: Any = None, **options: Any) -> None:
    """`traceback.print_exc` would write line by line, and the caller could not tell a repeat."""
    (file or sys.stderr).write("".join(self.format(**options)))


class _Tracebacks:
    """Counts those of each kind, since a library may log one for every request of an outage."""

    def __init__(self) -> None:
        self._counts: Counter[object] | None = None
        self._was_repeat = False

    @contextmanager
    def once(self) -> Iterator[None]:
        """Within it, only the first traceback of each kind is shown."""
        outer, self._counts = self._counts, (counts := Counter[object]())
        try:
            yield
        finally:
            self._counts = outer
            if repeats := counts.total() - len(counts):
                watcher.get().tell(f"Each kind of traceback is shown once, which left out {plural(repeats, 'repeat')}.")

    def is_repeat(self, text: str) -> bool:
        """The line's end that `print` writes after a repeat counts as a part of it."""
        follows, self._was_repeat = self._was_repeat, False
        if self._counts is not None and _OPENING in text:
            self._counts[kind := tuple(_KIND.findall(text[text.index(_OPENING) :]))] += 1
            self._was_repeat = self._counts[kind] > 1
        return self._was_repeat or follows and text == "\n"


_tracebacks = _Tracebacks()
each_traceback_once = _tracebacks.once


def show(kind: str, content: Any) -> None:
    """In the caller, for each thing that was posted."""
    if kind == "log":
        record = logging.makeLogRecord(content)
        if record.levelname == f"Level {record.levelno}":  # only the caller knows its name
            record.levelname = logging.getLevelName(record.levelno)
        if _tracebacks.is_repeat(record.exc_text or ""):
            record.exc_text = None  # the caller's handlers still get every record
        logging.getLogger(record.name).handle(record)
    elif not _tracebacks.is_repeat(content):
        stream = getattr(sys, kind)
        stream.write(encodable(content, getattr(stream, "encoding", None) or "utf-8"))
