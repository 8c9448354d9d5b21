"""Many notebooks at once: where each learner stands on each exercise."""

import threading
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, get_args

from tqdm import tqdm

from .. import exercises
from ..checking.promises import Exercise
from ..course.notebook import checked_in, is_plain_python, is_solution
from ..run.progress import progress_is_off
from ..run.supervisor import CORES
from ..run.watchdog import Limits
from .download import is_hidden
from .marks import mark
from .readable import Share
from .reader import NoAnswer
from .submission import Result, Standing, Submission, opened, ungraded, untried


class _Marked(NamedTuple):
    """What became of one file, by exercise."""

    answered: dict[str, Result]
    missed: dict[str, Result]  # why it has no class for others that it should have answered


def notebooks_in(labs: Path) -> list[Path]:
    """A second copy of the course may lie inside the labs' folder, with its lessons and solutions."""

    def counts(path: Path) -> bool:
        passed_over = (is_hidden(part) or part in ("solutions", "notebooks") for part in path.relative_to(labs).parts)
        return path.suffix.lower() == ".ipynb" and not path.is_dir() and not any(passed_over)

    return sorted(filter(counts, labs.rglob("*")))


def assess(
    learners: Mapping[str, Mapping[Path, Share | None]],
    wanted: Sequence[Exercise] | None,
    limits: Limits,
    jobs: int = CORES,
    *,
    digests: bool = False,
) -> dict[str, list[Result]]:
    """A result for each learner and exercise: those `wanted`, or those of every lab that somebody handed in.

    A learner's files each come with what they may read.
    """
    course = exercises.in_order()
    files = {file: share for own in learners.values() for file, share in own.items()}
    # A Python file may not say what it answers, and then has to wait until the others have shown what was set.
    unplaced = {file: files[file] for file in files if wanted is None and is_plain_python(file) and not _named_by(file)}
    placed = {file: files[file] for file in files if file not in unplaced}
    marked = _mark_all(placed, wanted or course, limits, jobs, digests)
    if wanted is None:
        labs = {result.report.exercise.lab for each in marked.values() for result in each.answered.values()}
        labs |= {exercise.lab for file in marked for exercise in _named_by(file)}
        wanted = [exercise for exercise in course if exercise.lab in labs]
        marked |= _mark_all(unplaced, wanted, limits, jobs, digests)
    return {name: [_best(e, {f: marked[f] for f in own}) for e in wanted] for name, own in learners.items()}


def _has_name_of(lab: str, file: Path) -> bool:
    return file.name.partition(".ipynb")[0].removesuffix(".py") == lab


def _named_by(file: Path) -> list[Exercise]:
    """The exercises that a file is for, as far as can be told without running it."""
    course = exercises.in_order()
    if is_plain_python(file):
        names = checked_in(file) or [file.stem.replace("_", "-")]
        if named := [exercise for exercise in course if exercise.name in names]:
            return named
    return [exercise for exercise in course if _has_name_of(exercise.lab, file)]


def _best(exercise: Exercise, marked: Mapping[Path, _Marked]) -> Result:
    """Of several files that answer an exercise, the best counts, and among equals the one with the lab's name.

    The course's own solution counts only if the learner has no notebook of their own for the lab.
    """
    answered = {file: each.answered[exercise.name] for file, each in marked.items() if exercise.name in each.answered}
    missed = {file: each.missed[exercise.name] for file, each in marked.items() if exercise.name in each.missed}
    results = answered | missed
    named = [file for file in results if _has_name_of(exercise.lab, file)]
    solutions = set(filter(is_solution, answered)) if len(results) > 1 else set()
    if {*answered, *named} - solutions:
        why = NoAnswer("not attempted", "It is the course's solution.")
        results |= {file: untried(exercise, why, file) for file in solutions}
        answered = {file: result for file, result in answered.items() if file not in solutions}
        named = [file for file in named if file not in solutions]
    if not (candidates := answered or missed):
        return untried(exercise, NoAnswer("not attempted", f"There is no notebook for the lab {exercise.lab}."))
    own = min(named, key=lambda file: len(file.parts), default=None)

    def rank(file: Path) -> tuple[float, int, int, bool]:
        result = results[file]
        return -mark(result.report), -result.kept, get_args(Standing).index(result.status), file != own

    best = min(candidates, key=rank) if len(candidates) > 1 else next(iter(candidates))
    others = [result for file, result in results.items() if file != best]
    return replace(results[best], others=others, outranked=results[own] if own and own != best else None)


def _mark_all(
    files: Mapping[Path, Share | None], wanted: Sequence[Exercise], limits: Limits, jobs: int, digests: bool
) -> dict[Path, _Marked]:
    stopped = threading.Event()
    course = exercises.in_order()

    def stop_if_asked(done: float) -> None:
        if stopped.is_set():
            raise CancelledError

    def due(file: Path, called: Collection[str]) -> list[Exercise]:
        """A file that neither its checks nor its name place could be any lab."""
        labs = {exercise.lab for exercise in course if exercise.name in called}
        placed = {exercise.name for exercise in (*_named_by(file), *(e for e in course if e.lab in labs))}
        return [exercise for exercise in wanted if exercise.name in placed or not placed]

    def check(submission: Submission, exercise: Exercise) -> Result:
        try:
            return submission.check(exercise, digests=digests, cores=max(1, jobs // len(files)))
        except Exception as error:
            stop_if_asked(0)
            return ungraded(exercise, error, submission.file)

    def mark_one(file: Path) -> _Marked:
        try:
            with opened(file, limits, stop_if_asked, share=files[file]) as submission:
                called = list(submission.reading.answers)
                results = {exercise.name: check(submission, exercise) for exercise in due(file, called)}
        except Exception as error:
            called = checked_in(file)
            results = {exercise.name: ungraded(exercise, error, file) for exercise in due(file, called)}
        answered = {name: result for name, result in results.items() if name in called or result.class_name}
        return _Marked(answered, {name: result for name, result in results.items() if name not in answered})

    pool = ThreadPoolExecutor(jobs)
    try:
        futures = {pool.submit(mark_one, file): file for file in files}
        with tqdm(
            as_completed(futures), total=len(files), unit="notebook", leave=False, disable=progress_is_off() or None
        ) as bar:
            return {futures[future]: future.result() for future in bar}
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
