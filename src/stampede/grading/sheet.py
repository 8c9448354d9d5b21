"""A class's grades as a CSV file."""

import csv
from collections.abc import Sequence
from pathlib import Path

from .grades import Grade, Transcript
from .roster import Student


def write(sheet: Path, transcripts: Sequence[Transcript], overwrite: bool) -> None:
    rows = [_row(each.student, grade) for each in transcripts for grade in each.grades]
    # Excel takes a file for UTF-8 only if it opens with a byte-order mark.
    with sheet.open("w" if overwrite else "x", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(rows[0])
        writer.writerows(map(_as_text, row.values()) for row in rows)


def printable(text: str) -> str:
    """A student's text stays on its line, and sends a terminal no commands."""
    return "".join(letter if letter.isprintable() else "?" for letter in " ".join(text.split()))


def _row(student: Student, grade: Grade) -> dict[str, str]:
    result, verdicts = grade.result, grade.result.report.verdicts
    told = [f"{v.promise.name}: {v.message}" for v in verdicts if v.status != "passed"]
    return {
        "student": student.name,
        "exercise": grade.exercise.name,
        "status": result.status,
        "kept": str(result.kept),
        "promises": str(len(verdicts)),
        "broken": " ".join(result.broken),
        "file": grade.file,
        "message": printable(" ".join([*result.refusals, *([result.cause] if result.cause else told[:1])])),
        "class": result.class_name or "",
        "mark": f"{grade.mark:.2f}",
        "flags": ", ".join(grade.flags),
        "id": student.id,
    }


def _as_text(value: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
