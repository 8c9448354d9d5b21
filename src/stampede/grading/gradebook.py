"""Many notebooks at once: where each learner stands on each exercise."""

import threading
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from typing import get_args

from tqdm import tqdm

from .. import exercises
from ..checking.promises import Exercise
from ..run.progress import progress_is_off
from ..run.supervisor import CORES
from ..run.watchdog import Limits
from .reader import NoAnswer
from .submission import Result, Standing, opened, untried

_NOT_THEIR_WORK = ("solutions", "notebooks")  # a learner may hand in the whole working folder


def notebooks_in(folder: Path) -> list[Path]:
    def counts(path: Path) -> bool:
        parts = path.relative_to(folder).parts
        return is_notebook(path) and not any(is_hidden(part) or part in _NOT_THEIR_WORK for part in parts)

    return sorted(filter(counts, folder.rglob("*")))


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb" and not path.is_dir()


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def assess(
    learners: Mapping[str, Sequence[Path]], wanted: Sequence[Exercise] | None, limits: Limits, jobs: int = CORES
) -> dict[str, list[Result]]:
    """A result for each learner and exercise: those `wanted`, or those of every lab that somebody handed in."""
    marked = _mark_all([file for files in learners.values() for file in files], wanted, limits, jobs)
    if wanted is None:
        labs = {result.report.exercise.lab for answered, _ in marked.values() for result in answered.values()}
        labs |= {file.stem for file in marked}
        wanted = [exercise for exercise in exercises.in_order() if exercise.lab in labs]
    return {name: [_best(e, {f: marked[f] for f in files}) for e in wanted] for name, files in learners.items()}


# By exercise: the results of a notebook's checks, and why it has none for others that it should have answered.
_Marked = tuple[dict[str, Result], dict[str, Result]]


def _best(exercise: Exercise, marked: Mapping[Path, _Marked]) -> Result:
    """Of several notebooks that answer an exercise, the best counts, and among equals the one with the lab's name."""
    answered = {file: results[exercise.name] for file, (results, _) in marked.items() if exercise.name in results}
    missed = {file: results[exercise.name] for file, (_, results) in marked.items() if exercise.name in results}
    if not (candidates := answered or missed):
        return untried(exercise, NoAnswer("not attempted", f"There is no notebook for the lab {exercise.lab}."))
    named = (file for file in answered | missed if file.stem == exercise.lab)
    own = min(named, key=lambda file: len(file.parts), default=None)
    order = get_args(Standing)
    best = min(candidates, key=lambda file: (-candidates[file].kept, order.index(candidates[file].status), file != own))
    if own is None or own == best:
        return candidates[best]
    return replace(candidates[best], outranked=(answered | missed)[own])


def _mark_all(
    files: Collection[Path], wanted: Sequence[Exercise] | None, limits: Limits, jobs: int
) -> dict[Path, _Marked]:
    stopped = threading.Event()
    course = exercises.in_order()

    def stop_if_asked(done: float) -> None:
        if stopped.is_set():
            raise CancelledError

    def mark_one(file: Path) -> _Marked:
        with opened(file, limits, stop_if_asked) as submission:
            called = submission.reading.answers
            # A notebook that neither its checks nor its name place could be any lab.
            labs = {e.lab for e in course if e.name in called or e.lab == file.stem}
            results = {
                e.name: submission.check(e, cores=max(1, jobs // len(files)))
                for e in wanted or course
                if e.lab in labs or not labs
            }
        answered = {name: result for name, result in results.items() if name in called}
        return answered, {name: result for name, result in results.items() if name not in called}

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
