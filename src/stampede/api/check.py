"""What a learner calls in a lab's cells: `check`, `search`, `hint` and `replay`."""

import json
import os
import sys
from collections.abc import Iterable
from dataclasses import replace

import click

from .. import exercises, sim
from ..checking import wording
from ..checking.checker import examine
from ..checking.verdicts import Report, Verdict
from ..errors import ServiceError, StampedeError, require_number
from ..grading.solutions import inherits_course_code
from ..run.output import each_traceback_once
from ..run.progress import watcher
from ..scenario.source import expression
from ..scenario.timings import QUERY_TIME, TTL, Timings
from ..service.files import FileService
from ..service.program import Program
from ..trace import Trace
from .programs import check_program, ttl_for
from .services import Playable, service_of
from .watch import watch_failure


def check(
    exercise: str,
    cls: Playable,
    *,
    only: str | None = None,
    allow: Iterable[str] = (),
    seed: int = 0,
    runs: int | None = None,
    ttl: float = TTL,
    query_time: float = QUERY_TIME,
) -> Report:
    """Try to break each promise of `exercise`, or `only` one, and print how `cls`, a class or a file, stood up.

    Chosen examples come first, and then each fault at each step of the class. Last come scenarios with random faults,
    which `seed` draws. `runs` is about how many of those.
    `ttl` and `query_time` scale the scenarios and the limits to your own shop. The class's prints are dropped, since
    a check makes thousands of requests. `replay` shows them. The result is true only if the class kept each promise
    that `allow` does not name, so `assert check(...)` works. A `Program` meets the examples alone, in real time.
    """
    if not isinstance(exercise, str):
        raise StampedeError('The exercise\'s name comes first, as in check("cache-aside", ProductService).')
    found, timings = exercises.find(exercise).allowing(allow), Timings(ttl_for([cls], ttl), query_time)
    if isinstance(cls, Program):
        if runs is not None:
            raise StampedeError("A program meets the examples alone, so leave out runs.")
        return _told(check_program(found, cls, only=only, seed=seed, timings=timings), replace(cls, ttl=timings.ttl))
    service = service_of(cls)
    with watcher.get().progress(exercise) as progress, watcher.get().preview() as preview:
        report = examine(
            found, service, only=only, seed=seed, runs=runs, timings=timings, progress=progress, found=preview
        )
    is_the_courses = isinstance(cls, type) and inherits_course_code(cls)
    if is_own_code := not found.lab and not is_the_courses:
        report = replace(report, versions=sim.versions_of(service))
    _say(wording.overview(report, "runs=", runs))
    if found.lab and is_the_courses:
        _say("This class is one of the course's own, or is built on one. A saved lab does not count it as your answer.")
    elif found.lab and not isinstance(cls, type) and _in_ipython():
        _say("A saved lab does not count a file as your answer. To hand the class in, define it in a cell.")
    for number, verdict in enumerate(wording.worth_explaining(report)):
        names = f'"{exercise}", "{verdict.promise.name}"'
        again = f"{names}, {_name_of(cls)}, seed={verdict.seed}" + f", runs={runs}" * (runs is not None)
        again += f", ttl={ttl}, query_time={query_time}" * (timings != Timings())
        again += f", allow={expression(sorted(found.allowed))}" * bool(found.allowed)
        steps = [*wording.consequences(report, verdict), *(_steps(verdict) if number < wording.MOST_DIGESTS else ())]
        if verdict.status == "failed":
            steps += wording.replay_step(f"from stampede import replay; trace = replay({again})")
        if not verdict.slip:
            stuck = f"Stuck?    {'from stampede import hint; ' * (not found.lab)}hint({names})"
            steps += wording.defence_step(verdict) if is_own_code else [stuck]
        _say(wording.explanation(verdict, _name_of(cls), *steps))
        if number == 0:
            _draw(verdict)
    return report


def _told(report: Report, program: Program) -> Report:
    """Prints a program's report."""
    _say(wording.overview(report, "runs=", None))
    for number, verdict in enumerate(wording.worth_explaining(report)):
        _say(wording.explanation(verdict, program, *wording.consequences(report, verdict)))
        if number == 0:
            _draw(verdict)
    return report


def search(
    cls: Playable,
    *,
    only: str | None = None,
    allow: Iterable[str] = (),
    seed: int = 0,
    runs: int | None = None,
    ttl: float = TTL,
    query_time: float = QUERY_TIME,
) -> Report:
    """Hold any class to the general rules, or `only` one, with no exercise. The arguments are those of `check`."""
    return check("general", cls, only=only, allow=allow, seed=seed, runs=runs, ttl=ttl, query_time=query_time)


def replay(
    exercise: str,
    promise: str,
    cls: Playable,
    *,
    allow: Iterable[str] = (),
    seed: int = 0,
    runs: int | None = None,
    ttl: float = TTL,
    query_time: float = QUERY_TIME,
) -> Trace:
    """Try one `promise` of `exercise` with the prints of `cls` shown. The options are as in `check`.

    Returns the run that broke the promise, or else its last example.
    """
    found, service = exercises.find(exercise).allowing(allow), service_of(cls)
    with each_traceback_once(), watcher.get().progress(promise) as progress:
        (verdict,) = examine(
            found,
            service,
            only=promise,
            seed=seed,
            runs=runs,
            timings=Timings(ttl, query_time),
            replay=True,
            progress=progress,
        ).verdicts
    if verdict.trace is None:
        raise ServiceError(verdict.message)
    if verdict.status == "passed":
        _say(f"{promise}: kept on seed {seed}")
    else:
        _say(wording.explanation(verdict, _name_of(cls), *_steps(verdict)).lstrip())
    _draw(verdict)
    return verdict.trace


def hint(exercise: str, promise: str | None = None, step: int = 1) -> None:
    """Print the first `step` hints for a promise. The first is a nudge, and the last nearly the answer."""
    found = exercises.find(exercise)
    if not isinstance(promise, str | None):
        raise StampedeError(f'Name the promise, as in hint("{exercise}", "{found.promises[0].name}", 2).')
    require_number("step", step, 1, whole=True)
    print(wording.hints(found, promise, step, lambda *given: f"hint({json.dumps(given)[1:-1]})"))


def _name_of(cls: Playable) -> str:
    """How code names it: by a file's path, or the class's own name, unless the notebook knows it only by another."""
    if isinstance(cls, str | os.PathLike | FileService):
        return expression(cls.file if isinstance(cls, FileService) else cls)
    if not isinstance(cls, type):
        return cls.name
    names = [name for name, value in vars(sys.modules["__main__"]).items() if value is cls and name[0] != "_"]
    return names[0] if names and cls.__name__ not in names else cls.__name__


def _say(text: str) -> None:
    print(text if _in_ipython() else click.unstyle(text), flush=True)


def _steps(verdict: Verdict) -> list[str]:
    """A notebook has the player, and needs only to hear what the fault changed."""
    if not _in_ipython():
        return wording.sections(wording.digest_of(verdict))
    has_faults = (failure := verdict.failure) and failure.faults
    return wording.sections(wording.digest_of(verdict)._replace(steps=())) if has_faults else []


def _draw(verdict: Verdict) -> None:
    title = f"Broken: {verdict.promise.statement}"
    if _in_ipython() and (failure := verdict.failure) and (player := watch_failure(failure, title)):
        player._ipython_display_()


def _in_ipython() -> bool:
    from IPython.core.getipython import get_ipython  # slow to import

    return get_ipython() is not None
