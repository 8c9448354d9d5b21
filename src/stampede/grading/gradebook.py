"""Fills a class's marks into a Canvas gradebook or a Moodle grading worksheet. docs/grading.md has the sources."""

import csv
import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import StampedeError
from .grades import Transcript
from .roster import Student

_BYTE_ORDER_MARK = "\ufeff"
_CANVAS_ASSIGNMENT = re.compile(r"(.*) \((\d+)\)", re.DOTALL)
_MOODLE_IDENTIFIER = re.compile(r"\D+\d+")  # "Participant 77", in the language of whoever downloads
# As in Canvas's importer, the last dot or comma is the decimal point.
_POINTS = re.compile(r"(?P<whole>\d[\d., \xa0\u202f]*?)(?:[.,](?P<fraction>\d+))?")
_EXPORT = "In Canvas, export the gradebook. In Moodle, download the assignment's grading worksheet."


@dataclass
class Row:
    """A student's line."""

    cells: list[str]
    id: str
    name: str
    aliases: Sequence[str] = ()  # the other names by which a file could go
    group: str | None = None  # in a Moodle assignment that groups hand in
    locked: bool = False

    def __str__(self) -> str:
        return f"{self.name} ({self.id})"

    def goes_by(self, name: str) -> bool:
        return _letters(name) in set(map(_letters, (self.name, *self.aliases))) - {""}


@dataclass
class Gradebook:
    platform: str
    table: list[list[str]]  # every line, with the students' `rows` among them
    rows: list[Row]
    column: int
    heading: str  # of that column
    points: float
    decimal_point: str
    delimiter: str = ","
    encoding: str = "utf-8"
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # the lines under each heading

    def fill(self, transcripts: Sequence[Transcript], replace_marks: bool) -> int:
        """Returns how many marks it wrote. Everybody who got none is named in the `notes`."""
        handed_in = (each for each in transcripts if any(file.kind != "empty folder" for file in each.student.files))
        matches = [(each, self._rows_of(each.student)) for each in handed_in]
        claims = Counter(id(row) for _, rows in matches for row in rows)
        written = 0
        for transcript, rows in matches:
            if not rows or any(claims[id(row)] > 1 for row in rows):
                self.notes["No row of their own in the gradebook:"].append(transcript.student.name)
            elif not transcript.grader_failed:
                written += sum(self._enter(row, transcript.mark, replace_marks) for row in rows)
        for row in self.rows:
            if id(row) not in claims:
                self.notes["Nothing was handed in under these names, so their cells are unchanged:"].append(str(row))
        return written

    def _rows_of(self, student: Student) -> list[Row]:
        if student.platform not in ("Canvas", "Moodle"):
            named = [row for row in self.rows if row.goes_by(student.name)]
            return named if len(named) == 1 else []
        if student.platform != self.platform:
            return []
        if self.platform == "Canvas":
            return [row for row in self.rows if row.id == student.id]
        # Moodle numbers groups apart from students, so a number alone could be somebody else's.
        name = _letters(student.name.removesuffix(f" ({student.id})"))
        if members := [row for row in self.rows if row.group is not None and _letters(row.group) == name]:
            return members
        return [row for row in self.rows if row.id == student.id and name in _letters(row.cells[0] + row.name)]

    def _enter(self, row: Row, mark: float, replace_marks: bool) -> bool:
        old, new = row.cells[self.column].strip(), f"{mark * self.points:.2f}".replace(".", self.decimal_point)
        if row.locked:
            self.notes["Excused, locked or not assigned, so their cells are unchanged:"].append(str(row))
        elif old and _number(old) != _number(new) and not replace_marks:
            self.notes["Marked already, and kept unless you add --replace-marks:"].append(f"{row}: {old}, not {new}")
        else:
            row.cells[self.column] = new
            return True
        return False

    def write(self, file: Path, overwrite: bool) -> None:
        with file.open("w" if overwrite else "x", encoding=self.encoding, newline="") as text:
            csv.writer(text, delimiter=self.delimiter).writerows(self.table)


def read(file: Path, column: str | None) -> Gradebook:
    """`column` names the assignment in Canvas, or the column of the grades in Moodle."""
    try:
        text = file.read_bytes().decode()
        delimiter = max(",;", key=text.partition("\n")[0].count)  # Canvas has a setting for it
        lines = io.StringIO(text.removeprefix(_BYTE_ORDER_MARK), newline="")
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a worksheet holds the students' online texts
        table = list(csv.reader(lines, delimiter=delimiter, strict=True))
    except (UnicodeDecodeError, csv.Error) as error:
        raise StampedeError(f"{file.name} is not a CSV file in UTF-8 ({error}). {_EXPORT}") from None
    header, *body = [line for line in table if "".join(line).strip()] or [[]]
    if uneven := [line for line in body if len(line) != len(header)]:
        raise StampedeError(
            f"In {file.name}, the line of {uneven[0][0][:60]!r} has {len(uneven[0])} cells, and the first line has "
            f"{len(header)}. Use the file as it was exported. {_EXPORT}"
        )
    if header[:2] == ["Student", "ID"] or header[:3] == ["LastName", "FirstName", "ID"]:
        platform, (rows, place, points) = "Canvas", _canvas(header, body, column)
    elif body and all(_MOODLE_IDENTIFIER.fullmatch(line[0].strip()) for line in body):
        platform, (rows, place, points) = "Moodle", _moodle(header, body, column or "Grade")
    else:
        raise StampedeError(f"{file.name} is neither a Canvas gradebook nor a Moodle grading worksheet. {_EXPORT}")
    if not (most := _number(points)):
        raise StampedeError(
            f"{header[place]} is not marked in points: its maximum in {file.name} is {points[:40]!r}. "
            f"Give the assignment its points in {platform}, and export it again."
        )
    decimal_point = "," if re.search(r",\d+$", points.strip()) else "."
    encoding = "utf-8-sig" if text.startswith(_BYTE_ORDER_MARK) else "utf-8"
    return Gradebook(platform, table, rows, place, header[place], most, decimal_point, delimiter, encoding)


def _canvas(header: list[str], body: list[list[str]], assignment: str | None) -> tuple[list[Row], int, str]:
    """The students' rows, the assignment's column and its points."""
    points = next((line for line in body if line[0].strip() == "Points Possible"), None)
    if points is None:
        raise StampedeError("The gradebook has no line of Points Possible. Export it again, and leave that line in.")
    names = {}  # by column: its heading, and the assignment's title and id
    for place, title in enumerate(header):
        is_total = "(" in points[place]  # it says "(read only)", and its heading may end in a year
        if (found := _CANVAS_ASSIGNMENT.fullmatch(title)) and not is_total:
            names[place] = title, *found.groups()
    places = [place for place in names if assignment in (None, *names[place])]
    if len(places) != 1:
        titles = ", ".join(repr(header[place]) for place in places or names) or "it has none"
        raise StampedeError(f"Name one of the gradebook's assignments with --column: {titles}.")
    (place,), id_place = places, header.index("ID")
    logins = [header.index(title) for title in ("SIS User ID", "SIS Login ID") if title in header]
    rows = []
    for line in body:
        if line[id_place].strip():
            last, _, first = (name := ", ".join(line[:id_place])).partition(", ")
            aliases = [f"{first} {last}", *(line[login] for login in logins)]
            locked = line[place].strip().upper() in ("EX", "N/A")
            rows.append(Row(line, line[id_place].strip().removesuffix(".0"), name, aliases, locked=locked))
    return rows, place, points[place]


def _moodle(header: list[str], body: list[list[str]], grade: str) -> tuple[list[Row], int, str]:
    """The students' rows, the column of the grades and their maximum, which is always in the next one."""
    if grade not in header[1:-1]:
        titles = ", ".join(map(repr, header))
        raise StampedeError(f"The worksheet has no column {grade!r}. Name that of the grades with --column: {titles}.")
    place, is_anonymous, rows = header.index(grade), header[1] == "Status", []
    for line in body:
        cells = dict(zip(header, line, strict=True))
        rows.append(
            Row(
                line,
                id=re.sub(r"\D", "", line[0]),
                name=line[0 if is_anonymous else 1],
                aliases=[cells.get("Email address", "")],
                group=cells.get("Group"),
                locked=cells.get("Grade can be changed") == "No",
            )
        )
    maxima = {line[place + 1] for line in body}
    return rows, place, maxima.pop() if len(maxima) == 1 else "not the same for all"


def _number(text: str) -> float | None:
    if not (found := _POINTS.fullmatch(text.strip())):
        return None
    return float(re.sub(r"\D", "", found["whole"]) + "." + (found["fraction"] or "0"))


def _letters(name: str) -> str:
    """A file's name may have lost its punctuation, and have its accents in another form."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFC", name).casefold()))
