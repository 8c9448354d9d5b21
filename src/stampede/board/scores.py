"""What a board keeps of one run: its figures, and whether the service held."""

from dataclasses import dataclass
from typing import Literal, Self

from ..errors import ServiceError, Unplayable
from ..scenario.timings import Timings
from ..trace import Trace
from ..trace.problems import plural
from .failures import Failure

Rating = Literal["held", "broke", "untested", "halted"]


@dataclass(frozen=True)
class Figures:
    requests: int
    queries: int
    at_once: int  # the most queries that were running or queued at one moment
    p99_ms: float
    errors: int  # requests that failed, timed out or got a wrong answer
    refused: int
    stale_s: float
    redis_commands: int

    @classmethod
    def of(cls, trace: Trace) -> Self:
        """A request that a fault itself cancelled, or that died with its worker, is not the service's error."""
        return cls(
            requests=len(trace.requests),
            queries=trace.db_queries,
            at_once=trace.peak_queries,
            p99_ms=trace.p99_ms,
            errors=sum(trace.outcomes[outcome] for outcome in ("failed", "timed out", "wrong")),
            refused=trace.outcomes["refused"],
            stale_s=round(trace.staleness, 2),
            redis_commands=len(trace.commands),
        )

    @property
    def unanswered(self) -> int:
        return self.errors + self.refused


@dataclass(frozen=True)
class Score:
    verdict: Rating
    headline: str  # the figure that decided it
    figures: Figures | None  # None if the run was halted
    note: str = ""  # why it was halted or untested, or the first traceback
    warning: str = ""  # why the figures of a live run are distorted
    unplayable: bool = False  # it was halted by a limit of the runner, and by no mistake of its own

    @property
    def held(self) -> bool:
        return self.verdict == "held"

    def __bool__(self) -> bool:
        return self.held


def has_no_cache(repeats: Trace | ServiceError) -> bool:
    return isinstance(repeats, Trace) and repeats.db_queries >= len(repeats.requests)


def score(failure: Failure, trace: Trace | ServiceError, timings: Timings, no_cache: bool) -> Score:
    """A service with `no_cache` has nothing to go stale or to be locked, which is no merit."""
    if isinstance(trace, ServiceError):
        return Score("halted", "halted", None, str(trace), unplayable=isinstance(trace, Unplayable))
    figures = Figures.of(trace)
    verdict, headline = _judge(failure, figures)
    if verdict == "held" and no_cache:
        verdict, headline, note = "untested", "no cache", "The service caches nothing, so nothing was put to the test."
    elif verdict == "untested":
        note = (
            "The service made no query, so nothing was put to the test. The board expects a TTL of "
            f"{25 * timings.ttl_factor:g} to {35 * timings.ttl_factor:g} s. Name another with ttl= or --ttl."
        )
    else:
        note = "\n".join(problem.text for problem in trace.problems if problem.kind != "runner")
    return Score(verdict, headline, figures, note, trace.warning)


def _judge(failure: Failure, figures: Figures) -> tuple[Rating, str]:
    figure = getattr(figures, failure.figure)
    headline = f"{figure:,}" if isinstance(figure, int) else f"{figure:.1f}"
    if figure > failure.limit:
        return "broke", headline
    if figures.errors:
        return "broke", plural(figures.errors, "error")
    if figures.refused > failure.may_refuse * figures.requests:
        return "broke", f"{figures.refused:,} refused"
    if failure.needs_a_query and not figures.queries:
        return "untested", "untested"
    return "held", headline
