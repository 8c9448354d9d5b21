"""What a board keeps of a cell: its figures, and whether the service held."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from ..checking.history import History
from ..checking.rules import Right, first_violation
from ..errors import ServiceError, Unplayable
from ..trace import Trace
from ..trace.problems import plural
from .failures import Failure

Rating = Literal["held", "broke", "untested", "halted"]
DISTORTED = "distorted"  # the headline of a cell with no verdict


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
    note: str = ""  # how it broke, or why it was halted or untested
    warning: str = ""  # why the figures of a live run are distorted
    unplayable: bool = False  # it was halted by a limit of the runner, and by no mistake of its own

    scenario: str = ""  # the name of the one that broke it, or that the figures are from

    @property
    def held(self) -> bool:
        return self.verdict == "held"

    def __bool__(self) -> bool:
        return self.held


# What stands in a cell of a service that the run of `REPEATS` shows to be no cache at all.
NO_CACHE = Score("untested", "no cache", None, "The service caches nothing, so nothing was put to the test.")
NO_QUERY = Score(
    "untested",
    "no query",
    None,
    "The service answers without ever calling db.fetch, so nothing was put to the test. Only what db.fetch returns "
    "counts as a right answer. Give your code db.fetch in place of its own query.",
)
_SLIDING = "each hit renews its TTL, so that a busy product is never loaded again"


def has_no_cache(repeats: Trace | ServiceError | None) -> bool:
    return isinstance(repeats, Trace) and repeats.db_queries >= len(repeats.requests)


def never_queries(repeats: Trace | ServiceError | None) -> bool:
    return isinstance(repeats, Trace) and "wrong" in repeats.outcomes and not (repeats.queries or repeats.setup.queries)


def score(failure: Failure, scenario: str, trace: Trace | ServiceError) -> Score:
    """Of one scenario of the failure's family."""
    if isinstance(trace, ServiceError):
        return Score("halted", "halted", None, str(trace), unplayable=isinstance(trace, Unplayable), scenario=scenario)
    run, figures = History(trace, failure.examples[scenario].scenario, failure.scale), Figures.of(trace)
    figure = getattr(figures, failure.figure)
    headline = f"{figure:,}" if isinstance(figure, int) else f"{figure:,.1f}"
    verdict: Rating = "held"
    notes = [problem.text for problem in trace.problems if problem.kind != "runner"]
    if violation := first_violation(run, [failure.rule, Right(), *failure.also]):
        verdict = "broke"
        story = failure.scale.say(failure.examples[scenario].story)
        if figure <= failure.limit or scenario != next(iter(failure.examples)):  # or else the grid says it all
            notes.insert(0, f"Scenario: {story}\nExpected: {violation.expected}\nHappened: {violation.happened}")
        if figure <= failure.limit:
            refused = f"{figures.refused:,} refused" if figures.refused else "late"
            headline = plural(figures.errors, "error") if figures.errors else refused
    elif not failure.rule.is_tested_by(run):
        verdict = headline = "untested"
        ttl = f"{failure.scale.show(25, 'ttl')} to {failure.scale.show(35, 'ttl')}"
        why = f" Either {_SLIDING}, or its TTL is not {ttl}: then name it with ttl= or --ttl." * failure.at_expiry
        notes = [f"No run had {failure.rule.needs}.{why}"]
    return Score(verdict, headline, figures, "\n".join(notes), trace.warning, scenario=scenario)


def distorted(score: Score) -> Score:
    """For a program's run that could not be judged at any attempt."""
    return replace(score, verdict="untested", headline=DISTORTED, note="")


def combined(failure: Failure, earlier: Score | None, later: Score) -> Score:
    """A cell is held once a scenario has put it to the test, and until one breaks it or has no verdict."""
    if later.headline == DISTORTED:
        return later
    if earlier is not None and earlier.headline == DISTORTED:
        return earlier if later.verdict in ("held", "untested") else later
    if earlier is not None and earlier.held and later.verdict in ("held", "untested"):
        return replace(earlier, warning=earlier.warning or later.warning)
    if failure.at_expiry and earlier is not None and not earlier.held and later.verdict in ("held", "broke"):
        return replace(later, note=f"{later.note}\nIt made no query in {earlier.scenario}. Perhaps {_SLIDING}.".strip())
    return later
