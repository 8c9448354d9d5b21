"""A page for each student: one HTML file with no script, which holds nobody else's results."""

import itertools
import re
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import click

from ..checking import wording
from ..checking.verdicts import OUTCOMES
from ..trace.digest import Digest
from .grades import Grade, Transcript
from .roster import Student

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 58rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.5rem; }
table { border-collapse: collapse; }
th, td { padding: 0.25rem 1.5rem 0.25rem 0; border-bottom: 1px solid #8885; text-align: left; vertical-align: top; }
td:not(:last-child) { white-space: nowrap; }
pre { padding: 0.75rem; background: #8881; font-size: 0.85rem; white-space: pre-wrap; overflow-wrap: anywhere; }
.failed td:nth-child(2) { color: light-dark(#b3261e, #ff8a80); font-weight: bold; }
</style>"""


def pages(folder: Path, students: Sequence[Student]) -> list[Path]:
    """Each student's file. No two names differ only in their case, which some disks ignore."""
    taken: dict[str, Path] = {}
    for student in students:
        stem = re.sub(r'[\x00-\x1f\\/:*?"<>|]', "_", student.name).strip(". ")[:60] or "student"
        names = (f"{stem}{f' ({number})' * (number > 1)}.html" for number in itertools.count(1))
        name = next(name for name in names if name.casefold() not in taken)
        taken[name.casefold()] = folder / name
    return list(taken.values())


def write(page: Path, transcript: Transcript, overwrite: bool) -> None:
    html = "\n".join(_page(transcript)) + "\n"
    page.parent.mkdir(parents=True, exist_ok=True)
    with page.open("w" if overwrite else "x", encoding="utf-8", errors="replace") as file:
        file.write(html)


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _table_row(*cells: str, tag: str = "td", failed: bool = False) -> str:
    return ('<tr class="failed">' if failed else "<tr>") + "".join(_tag(tag, cell) for cell in cells) + "</tr>"


def _page(transcript: Transcript) -> Iterator[str]:
    title = f"Feedback for {transcript.student.name}"
    yield from (_HEAD, _tag("title", title), _tag("h1", title))
    yield "<table>" + _table_row("Exercise", "Status", "Mark, out of 1", tag="th")
    for grade in transcript.grades:
        yield _table_row(grade.exercise.name, grade.result.status, f"{grade.mark:.2f}", failed=not grade.result)
    yield "</table>"
    if transcript.refusals:
        yield _tag("h2", "Refused access")
        yield _tag("p", "Your code may read only your own files, write only in its current folder, and use no network.")
        yield from (_tag("pre", refusal) for refusal in transcript.refusals)
    for grade in transcript.grades:
        yield from _exercise(grade)
    if transcript.not_graded:
        yield _tag("h2", "Files that did not count")
        yield from ("<ul>", *(_tag("li", line) for line in transcript.not_graded), "</ul>")


def _exercise(grade: Grade) -> Iterator[str]:
    result, report, name = grade.result, grade.result.report, grade.exercise.name
    yield _tag("h2", f"{name}: {result.status}")
    if result.cause:
        yield _tag("p", result.cause)
    if result.status in ("not attempted", "unfinished"):
        yield _next_step(grade)
    if result.cause:
        return
    yield _tag("p", f"The class {result.class_name} in {grade.file} was judged. {_reckoning(grade)}")
    yield "<table>" + _table_row("Promise", "Result", "Statement", tag="th")
    for verdict in report.verdicts:
        promise = verdict.promise
        yield _table_row(promise.name, OUTCOMES[verdict.status], promise.statement, failed=verdict.status == "failed")
    yield "</table>"
    yield from (_tag("p", notice) for notice in report.notices)
    for verdict in wording.worth_explaining(report):
        promise = verdict.promise
        story = click.unstyle(wording.explanation(verdict, result.class_name, *wording.consequences(report, verdict)))
        heading, _, body = story.strip().partition("\n")
        yield from (_tag("h3", heading), _tag("pre", body))
        told = result.digests.get(promise.name, Digest())
        for title, lines in (("The steps that matter", told.steps), ("What the fault changed", told.parting)):
            yield from (_tag("h4", title), _tag("pre", "\n".join(lines))) if lines else ()
        if verdict.status == "failed":
            if not verdict.slip:
                yield _tag("p", f"Hint: {promise.hints[0]}")
            again = f'check("{name}", {result.class_name}, only="{promise.name}")'
            yield f"<p>To see this failure again, run {_tag('code', again)} in your lab.</p>"


def _next_step(grade: Grade) -> str:
    name = grade.exercise.name
    lab, gap, hint = f"{grade.exercise.lab}.ipynb", "raise NotImplementedError", f'hint("{name}")'
    return (
        f"<p>Next: open the lab {_tag('code', lab)}, and write your code in place of each {_tag('code', gap)}. "
        f"Run its check of {escape(name)}, save the notebook and hand it in. "
        f"If you are stuck, run {_tag('code', hint)}.</p>"
    )


def _reckoning(grade: Grade) -> str:
    if grade.result or grade.result.status == "not attempted":
        return ""
    if "right" in grade.result.broken:
        return "The mark is 0 as long as the promise right is broken."
    return "The mark weighs the promises that you kept, and a service with no defence does not, against those not kept."
