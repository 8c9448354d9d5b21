"""The scoreboard: the course's own solutions, real libraries and anybody's class, against every failure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import exercises, sim
from ..api.programs import ATTEMPTS, ttl_for
from ..api.services import Playable, service_or_program
from ..api.simulate import play_all, simulate
from ..checking.programs import can_be_judged
from ..checking.scale import Scale
from ..errors import StampedeError, require_id
from ..run.output import each_traceback_once
from ..run.progress import Progress, watcher
from ..scenario.timings import QUERY_TIME, TTL, Timings
from ..service import network, versions
from ..service.files import FileService
from ..service.interface import Service
from ..service.packing import pack
from ..service.program import Program
from ..solutions import solution
from ..trace import Trace
from .failures import FAILURES, REPEATS, Failure, find
from .libraries import LIBRARIES
from .picture import Board
from .scores import NO_CACHE, NO_QUERY, Score, combined, distorted, has_no_cache, never_queries, score

if TYPE_CHECKING:
    from ..live.servers import Servers

__all__ = ["FAILURES", "Board", "play", "rows", "scoreboard", "service"]

_known: dict[int, dict[tuple[str, str], Score]] = defaultdict(dict)  # the course's own simulated cells, by seed


def rows() -> list[str]:
    """The course's own rows: each exercise's solution up to the flash sale, and then the libraries."""
    last = exercises.find("flash-sale").lab  # the board is that lesson's, and shows nothing of later labs
    return [*(exercise.name for exercise in exercises.in_order() if exercise.lab <= last), *LIBRARIES]


def service(row: str) -> type:
    """The class behind one of the course's own rows."""
    if row not in rows():
        raise StampedeError(f"The board has no row {row!r}. Choose from: {', '.join(rows())}.")
    return LIBRARIES.get(row) or solution(row)


def _failures(timings: Timings) -> list[Failure]:
    timings.require_queries_per_ttl(50, "The scoreboard")
    return [failure.scaled(Scale.of(timings)) for failure in FAILURES]


def _playable(given: Playable, timings: Timings) -> Service | Program:
    played = service_or_program(given)
    return replace(played, ttl=timings.ttl) if isinstance(played, Program) else played


def _play(
    cells: Sequence[tuple[str, Service | Program, Failure]], seed: int, live: "bool | Servers", progress: Progress
) -> tuple[dict[tuple[str, str], Score], dict[str, set[str]]]:
    """Each cell's score, and the addresses that each row's own clients named. A broken cell is played no further."""
    scores: dict[tuple[str, str], Score] = {}
    redirected: dict[str, set[str]] = defaultdict(set)
    for turn, (start, share) in enumerate([(0, 0.75), (0.75, 0.25)]):
        scenarios = [list(failure.examples)[turn] for _, _, failure in cells]
        runs = [(cls, failure.scenario(name, seed)) for (_, cls, failure), name in zip(cells, scenarios, strict=True)]
        with closing(play_all(runs, live, lambda done: progress(start + share * done), ATTEMPTS)) as results:  # noqa: B023
            for (row, cls, failure), name, result in zip(cells, scenarios, results, strict=True):
                earlier, later = scores.get((row, failure.name)), score(failure, name, result)
                if isinstance(cls, Program) and isinstance(result, Trace) and not can_be_judged(result):
                    later = distorted(later)
                scores[row, failure.name] = combined(failure, earlier, later)
                redirected[row].update(getattr(result, "redirected", ()))
        cells = [cell for cell in cells if scores[cell[0], cell[2].name].verdict in ("held", "untested")]
    return scores, redirected


def scoreboard(
    services: Mapping[str, Playable] | None = None,
    *,
    beside: Sequence[str] | None = None,
    failures: Sequence[str] | None = None,
    seed: int = 0,
    ttl: float = TTL,
    query_time: float = QUERY_TIME,
    live: "bool | Servers" = False,
) -> Board:
    """Play every failure against the course's rows and against your `services`: `scoreboard({"Mine": Mine})`.

    Each service is a class, the path of a Python file or a `Program`. `beside` and `failures` choose rows and columns
    by name. `seed` fixes the traffic, and `live` is as in `simulate`. `ttl` and `query_time` scale the failures to
    your own shop. A live or scaled board has only the rows that you name.
    """
    services = {} if services is None else services
    if not isinstance(services, Mapping) or not all(isinstance(name, str) for name in services):
        raise StampedeError('scoreboard takes a dict of names and classes, as in scoreboard({"Mine": Mine}).')
    if isinstance(beside, str) or isinstance(failures, str):
        raise StampedeError('beside and failures are lists of names, as in beside=["mutex"], failures=["hot key"].')
    require_id("seed", seed)
    timings = Timings(ttl_for(services.values(), ttl), query_time)
    everything, scaled = _failures(timings), timings != Timings()
    if scaled and beside:
        raise StampedeError("The course's own rows are written for its own TTL and query time. Leave them out.")
    columns = everything if failures is None else [find(name, everything) for name in failures]
    ours = {row: pack(service(row)) for row in (beside if beside is not None else () if live or scaled else rows())}
    theirs = {f"{name} (yours)" if name in ours else name: _playable(cls, timings) for name, cls in services.items()}
    if not (columns and (ours or theirs)):
        raise StampedeError("This board would be empty. Give it at least one service and one failure.")

    scores = {} if live else {cell: known for cell, known in _known[seed].items() if cell[0] in ours}
    cells = [(row, cls, f) for row, cls in (ours | theirs).items() for f in columns if (row, f.name) not in scores]
    probes = [(cls, columns[0].scale.stretch(REPEATS)) for cls in theirs.values()]
    with each_traceback_once(), watcher.get().progress("scoreboard") as progress:
        repeats = dict(zip(theirs, play_all(probes, live, lambda _: None, ATTEMPTS), strict=True)) if probes else {}
        scores |= {(row, f.name): NO_QUERY for row, _, f in cells if never_queries(repeats.get(row))}
        played, redirected = _play(
            [cell for cell in cells if (cell[0], cell[2].name) not in scores], seed, live, progress
        )
    for (row, name), result in played.items():
        scores[row, name] = (
            replace(NO_CACHE, figures=result.figures) if result and has_no_cache(repeats.get(row)) else result
        )
        if row in ours and not live:
            _known[seed][row, name] = result
    table = {row: {f.name: scores[row, f.name] for f in columns} for row in ours | theirs}
    notices = [timings.notice, network.notice(address for row in theirs for address in redirected[row])]
    files = {row: cls for row, cls in theirs.items() if isinstance(cls, FileService)}
    failing = [cls for row, cls in files.items() if any(s.verdict in ("broke", "halted") for s in table[row].values())]
    played_with = {name: version for cls in failing for name, version in sim.versions_of(cls).items()}
    return Board(table, list(theirs), columns, [*notices, versions.notice(played_with)])


def play(
    cls: Playable,
    failure: str,
    scenario: str | None = None,
    *,
    seed: int = 0,
    ttl: float = TTL,
    query_time: float = QUERY_TIME,
    live: "bool | Servers" = False,
) -> Trace:
    """The run behind one cell, to chart or to draw as a timeline: the class `cls` under the column `failure`.

    That is the scenario which broke the cell, or else the column's first. `scenario` names another.
    """
    timings = Timings(ttl_for([cls], ttl), query_time)
    column, played = find(failure, _failures(timings)), _playable(cls, timings)
    if scenario is None:
        with each_traceback_once():
            scores, _ = _play([("", played, column)], seed, isinstance(cls, Program) and live, lambda _: None)
        scenario = scores["", failure].scenario
    return simulate(played, column.scenario(scenario, seed), live=live, quiet=True)
