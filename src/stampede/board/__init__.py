"""The scoreboard: the course's own solutions, real libraries and anybody's class, against every failure."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING

from .. import exercises
from ..errors import ServiceError, StampedeError, require_id
from ..grading.solutions import solution
from ..play import servers_for, simulate
from ..service import require_service
from ..trace import Trace
from ..watching import Progress, Watcher, watcher
from .failures import FAILURES, Failure, find
from .libraries import LIBRARIES
from .picture import Board
from .scores import Score, score

if TYPE_CHECKING:
    from ..live.servers import Servers

__all__ = ["FAILURES", "Board", "play", "rows", "scoreboard", "service"]


def rows() -> list[str]:
    """The course's own rows: each exercise's solution, and then the libraries."""
    return [*(exercise.name for exercise in exercises.in_order()), *LIBRARIES]


def service(row: str) -> type:
    """The class behind one of the course's own rows."""
    if row not in rows():
        raise StampedeError(f"The board has no row {row!r}. Choose from: {', '.join(rows())}.")
    return LIBRARIES.get(row) or solution(row)


def scoreboard(
    services: Mapping[str, type] | None = None,
    *,
    beside: Sequence[str] | None = None,
    failures: Sequence[str] | None = None,
    seed: int = 0,
    live: "bool | Servers" = False,
) -> Board:
    """Play every failure against the course's rows and against your `services`: `scoreboard({"Mine": Mine})`.

    `beside` and `failures` choose rows and columns by name. A live board has only the rows that you name.
    """
    services = {} if services is None else services
    if not isinstance(services, Mapping) or not all(isinstance(name, str) for name in services):
        raise StampedeError('scoreboard takes a dict of names and classes, as in scoreboard({"Mine": Mine}).')
    if isinstance(beside, str) or isinstance(failures, str):
        raise StampedeError('beside and failures are lists of names, as in beside=["mutex"], failures=["hot key"].')
    require_id("seed", seed)
    for cls in services.values():
        require_service(cls)
    columns = FAILURES if failures is None else [find(name) for name in failures]
    ours = {row: service(row) for row in (beside if beside is not None else () if live else rows())}
    theirs = {f"{name} (yours)" if name in ours else name: cls for name, cls in services.items()}
    if not (columns and (ours or theirs)):
        raise StampedeError("This board would be empty. Give it at least one service and one failure.")

    scores: dict[str, dict[str, Score]] = {row: {} for row in ours | theirs}
    cells = [(row, cls, failure) for row, cls in (ours | theirs).items() for failure in columns]
    running = servers_for(live).running() if live else nullcontext()
    with running as servers, watcher.get().progress("scoreboard") as progress:
        for done, (row, cls, failure) in enumerate(cells):
            with _as_one_step(progress, done / len(cells)):
                if row in ours and not live:
                    scores[row][failure.name] = _remembered(row, failure.name, seed)
                else:
                    scores[row][failure.name] = _score(cls, failure, seed, servers or False)
    return Board(scores, yours=list(theirs))


def play(cls: type, failure: str, *, seed: int = 0, live: "bool | Servers" = False) -> Trace:
    """The run behind one cell, to chart or to draw as a timeline."""
    return simulate(cls, find(failure).scenario.but(seed=seed), live=live, quiet=True)


def _score(cls: type, failure: Failure, seed: int, live: "bool | Servers") -> Score:
    try:
        return score(failure, play(cls, failure.name, seed=seed, live=live))
    except ServiceError as error:
        return Score("halted", "halted", None, str(error))


@cache
def _remembered(row: str, failure: str, seed: int) -> Score:
    return _score(service(row), find(failure), seed, False)


@contextmanager
def _as_one_step(progress: Progress, done: float) -> Iterator[None]:
    """A run within reports to the board's progress bar. It prints nothing, since the board's notes tell it all."""

    class Step(Watcher):
        @contextmanager
        def progress(self, name: str) -> Iterator[Progress]:
            yield lambda _: progress(done)

        def tell(self, text: str) -> None:
            pass

    progress(done)
    token = watcher.set(Step())
    try:
        yield
    finally:
        watcher.reset(token)
