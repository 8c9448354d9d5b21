"""Checks a saved file from outside: one process reads it, and a fresh one checks each exercise.

Nothing that the file did to the first process, on purpose or not, can reach a verdict.
"""

import linecache
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from .. import exercises
from ..exercises._kit import Exercise
from . import wording
from .checker import PromiseStatus, Report, Verdict, chosen, conclude, examine
from .process import Bench, CutOff, Limits, Send
from .reader import Answer, NoAnswer, read

Standing = Literal["passed", "unfinished", "failed", "timed out", "unreadable", "not attempted"]

MOST_NEIGHBOURS, LARGEST_NEIGHBOUR = 200, 2**20  # files and bytes


@dataclass(frozen=True)
class Result:
    report: Report
    status: Standing
    file: Path | None = None
    cause: str = ""  # why no promise could be tried
    timelines: dict[str, str] = field(default_factory=dict)  # as text, by broken promise
    class_name: str | None = None  # of the class that was judged
    outranked: "Result | None" = None  # of the notebook with the lab's own name, if another notebook did better

    def __bool__(self) -> bool:
        return self.status == "passed"

    def as_json(self) -> dict[str, Any]:
        return self.report.as_json() | {"file": self.file and str(self.file), "class": self.class_name}

    @property
    def kept(self) -> int:
        return self.report.count("passed")

    @property
    def broken(self) -> list[str]:
        """The promises that a run was seen to break."""
        return [v.promise.name for v in self.report.verdicts if v.status == "failed"]


def untried(exercise: Exercise, why: NoAnswer, file: Path | None = None, only: str | None = None) -> Result:
    status: PromiseStatus = "not attempted" if why.status == "not attempted" else "not tried"
    verdicts = [Verdict(promise, status, why.cause) for promise in chosen(exercise, only)]
    return Result(Report(exercise, verdicts, only), why.status, file, why.cause)


class Submission:
    """A file that has been read, once for all its exercises."""

    def __init__(self, file: Path, bench: Bench) -> None:
        self.file, self._bench = file, bench
        self.reading = read(file, bench)

    def check(self, exercise: Exercise, *, only: str | None = None, seed: int = 0, prints: bool = False) -> Result:
        answer = self.reading.answers.get(exercise.name, self.reading.otherwise) or self._no_call(exercise)
        if isinstance(answer, NoAnswer):
            return untried(exercise, answer, self.file, only)
        promises = chosen(exercise, only)
        heard: list[tuple[dict[str, Any], str]] = []
        try:
            job = partial(_examine, exercise.name, [promise.name for promise in promises], answer, seed)
            self._bench.run(job, heard.append, prints=prints)
        except CutOff as cut:
            heard.append(
                ({"status": "failed", "message": f"The check {cut}.", "seed": seed, "stalled": cut.timed_out}, "")
            )
        verdicts = [Verdict(promise, **fields) for promise, (fields, _) in zip(promises, heard, strict=False)]
        report = conclude(exercise, verdicts, only)
        status: Standing = "timed out" if any(verdict.stalled for verdict in verdicts) else report.status
        timelines = {promise.name: text for promise, (_, text) in zip(promises, heard, strict=False) if text}
        return Result(report, status, self.file, timelines=timelines, class_name=answer.service.name)

    def _no_call(self, exercise: Exercise) -> NoAnswer:
        if ignored := self.reading.ignored.get(exercise.name):
            advice = f'Add check("{exercise.name}", YourClass) below your own class, and save.'
            return NoAnswer("unreadable", f"{self.file.name} hands in no class. {ignored} {advice}")
        others = f" It checks: {', '.join(self.reading.answers)}." if self.reading.answers else ""
        return NoAnswer(
            "unreadable",
            f'{self.file.name} never calls check("{exercise.name}", ...), so it hands in no class.{others} '
            f'The exercise is in the lab {exercise.lab}. If its cell was deleted, add check("{exercise.name}", '
            "YourClass) below your class, and save.",
        )


@contextmanager
def opened(file: Path, limits: Limits, glance: Callable[[], object] = lambda: None) -> Iterator[Submission]:
    """Its code runs in a scratch folder, among copies of the small files that lie beside it."""
    home = file.resolve().parent
    with tempfile.TemporaryDirectory(prefix="stampede-", ignore_cleanup_errors=True) as scratch:
        neighbours = (path for path in home.glob("[!.]*") if path.suffix != ".ipynb" and os.path.isfile(path))
        for path in islice(neighbours, MOST_NEIGHBOURS):
            with suppress(OSError):
                if path.stat().st_size <= LARGEST_NEIGHBOUR:
                    shutil.copyfile(path, Path(scratch, path.name))
        yield Submission(file, Bench(Path(scratch), home, limits, glance))


def _examine(exercise: str, promises: Sequence[str], answer: Answer, seed: int, send: Send) -> None:
    """Sends each verdict as it falls, so that a hang costs only the later ones."""
    linecache.cache.update(answer.sources)
    for promise in promises:
        send(None)
        report = examine(
            exercises.find(exercise), answer.service, only=promise, seed=seed, progress=lambda _: send(None)
        )
        (verdict,) = report.verdicts
        drawn = wording.picture(verdict)
        fields = {name: value for name, value in vars(verdict).items() if name not in ("promise", "trace", "requests")}
        send((fields, drawn.as_text() if drawn else ""))
        if verdict.stalled:
            return
