"""Reads the requests out of an access log: Apache's or nginx's common or combined format, or a CSV."""

import csv
import fileinput
import math
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple, cast

from apachelogs import COMBINED, COMMON, parse_apache_timestamp
from apachelogs.directives import format2regex

from ..errors import ScenarioError

MAX_LINES, MAX_BYTES = 5_000_000, 2_000_000_000
LONGEST_LINE = 65_536  # characters; the rest of a longer one counts as another line
PROBED = 1_000  # lines, in which a file must show what it is
_FORMATS = "Give Apache's or nginx's common or combined log, or a CSV with the columns time and key, in UTF-8."


class Entry(NamedTuple):
    time: float
    key: str
    missing: bool  # the answer was a 404
    is_get: bool


Parser = Callable[[str], Entry | None]  # None, or a ValueError, for a line that cannot be read


@lru_cache(4_096)
def _moment(text: str) -> float:
    """From seconds, milli-, micro- or nanoseconds since 1970, ISO 8601 or Apache's own form. UTC unless it says."""
    if re.fullmatch(r"\d+([.,]\d+)?", text) and math.isfinite(number := float(text.replace(",", "."))):
        while number > 1e11:  # which in seconds would be the year 5000
            number /= 1000
        return number
    try:
        moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    except ValueError:
        moment = parse_apache_timestamp(text.title())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


# From the time on, since the fields before it are not needed, and on a line that is no log take minutes to rule out.
_COMBINED, _COMMON = (format2regex(form[form.index("%t") :])[1] for form in (COMBINED, COMMON))
_SERVER_LINES = [re.compile(_COMBINED + "(?: |$)"), re.compile(_COMMON + "$")]  # nginx's usual one has further fields


def _server_line(line: str) -> Entry | None:
    rest = line[line.find(" [") + 1 :].encode().decode("ascii", "backslashreplace")  # as both servers write a target
    if not (found := _SERVER_LINES[0].match(rest) or _SERVER_LINES[1].match(rest)):
        return None
    stamp, request, status = found.group(1, 2, 3)
    method, _, rest = request.partition(" ")
    before, _, last = rest.rpartition(" ")
    target = before if last[:5].upper() == "HTTP/" else rest
    return Entry(_moment(stamp), target, status == "404", method.upper() == "GET" and bool(target))


def _cells(line: str, delimiter: str) -> list[str]:
    """Each line is read by itself, so that one torn inside its quotes does not swallow the next."""
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))]


def _csv_row(names: list[str], delimiter: str, line: str) -> Entry | None:
    row = dict(zip(names, cells := _cells(line, delimiter), strict=False))
    if any(names[len(cells) :]) or any(cells[len(names) :]) or not row["key"]:
        return None
    return Entry(
        _moment(row["time"]), row["key"], row.get("status") == "404", row.get("method", "GET").upper() == "GET"
    )


def _csv_parser(header: str) -> Parser | None:
    for delimiter in ",;\t|":
        with suppress(csv.Error):
            if {"time", "key"} <= set(names := _cells(header.lower(), delimiter)):
                return partial(_csv_row, names, delimiter)
    return None


def _tried(parser: Parser, line: str) -> Entry | None:
    try:
        return parser(line)
    except (ValueError, OverflowError, csv.Error):
        return None


@contextmanager
def _opened(path: Path) -> Iterator[IO[str]]:
    try:
        with fileinput.hook_compressed(path, "r", encoding="utf-8-sig", errors="backslashreplace") as file:
            yield cast(IO[str], file)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ScenarioError(f"{path.name} cannot be read: {cause}. Check its path, or copy it again.") from None


def _lines(file: IO[str]) -> Iterator[tuple[int, str]]:
    """Each with its number, but not those that are blank or an empty row of a spreadsheet."""
    for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE), ""), 1):
        if (line := line.rstrip("\r\n ")).strip(' \t,;|"'):
            yield number, line


def _recognise(path: Path) -> tuple[Parser, int]:
    """The file's parser, and the number of its header's line or 0."""
    with _opened(path) as file:
        head = list(islice(_lines(file), PROBED))
    for place, (number, line) in enumerate(head):
        if _tried(_server_line, line):
            return _server_line, 0
        if parser := _csv_parser(line):
            rows = head[place + 1 :]
            if rows and not any(_tried(parser, row) for _, row in rows):
                raise ScenarioError(
                    f"No row of {path.name} can be read. Line {rows[0][0]} is {quoted(rows[0][1])}. Give each row "
                    "a key, and a time such as 2025-03-01T12:00:00Z or the seconds since 1970."
                )
            return parser, number
    first = f"Its line {head[0][0]} is {quoted(head[0][1])}." if head else "It is empty."
    raise ScenarioError(f"{path.name} is no access log. {first} {_FORMATS}")


def _require_size(path: Path) -> None:
    lines = size = 0
    with _opened(path) as file:
        for block in iter(partial(file.read, 2**22), ""):
            lines, size = lines + block.count("\n"), size + len(block)
            if lines > MAX_LINES + 1 or max(size, path.stat().st_size) > MAX_BYTES:
                raise ScenarioError(
                    f"{path.name} is too long. A log has at most {MAX_LINES:,} lines and {MAX_BYTES / 1e9:g} GB, "
                    f"unpacked. Take its busiest stretch, or its start with `head -n {MAX_LINES}`."
                )


def entries(path: Path) -> Iterator[tuple[int, str, Entry | None]]:
    """Each line below any header, with its number and what it says."""
    parser, header = _recognise(path)
    _require_size(path)
    with _opened(path) as file:
        for number, line in _lines(file):
            if number > header:
                yield number, line, _tried(parser, line)


def quoted(text: str) -> str:
    """Short, and with no character that a terminal would obey."""
    return repr(text[:120]) + "..." * (len(text) > 120)
