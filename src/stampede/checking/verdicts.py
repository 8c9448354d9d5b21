"""A verdict on each promise, and the report that they add up to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ..scenario import Scenario
from ..scenario.source import as_code
from ..scenario.timings import Timings
from ..service import network
from ..trace import Request, Trace
from ..trace.problems import SLIPS, plural
from ..trace.selection import Failure
from .promises import Exercise, Promise

PromiseStatus = Literal["passed", "failed", "untested", "not attempted", "not tried"]
Status = Literal["passed", "failed", "untested", "unfinished", "not attempted"]
OUTCOMES = {
    "passed": "kept",
    "failed": "broken",
    "untested": "not put to the test",
    "not attempted": "not attempted",
    "not tried": "not tried",
}


@dataclass(frozen=True)
class Verdict:
    promise: Promise
    status: PromiseStatus
    message: str = ""
    seed: int | None = None  # of the run that broke the promise
    trace: Trace | None = None
    requests: Sequence[Request] = ()  # the few that show the failure
    stalled: bool = False
    halt: str = ""  # the error that stopped the run before the promise could be judged
    symptoms: frozenset[str] = frozenset()  # the run's exceptions or wrong answers, if one of them broke the promise
    scenario: Scenario | None = None  # of the run that broke the promise
    generated: bool = False  # the search found that run, and it has been shrunk
    runs: int = 0  # that the promise was judged on
    redirected: frozenset[str] = frozenset()  # the addresses that the code's own Redis clients named
    same_as: str | None = None  # the earlier promise whose failure explains this verdict too
    slip: bool = False  # a halt or a mistake such as a misspelt name broke it, so the promise's hints would mislead
    allowed: bool = False  # it is broken or not put to the test, and the user accepts that
    out_of_reach: bool = False  # it was not tried, since no program can be held to it

    @property
    def outcome(self) -> str:
        return OUTCOMES[self.status] + ", which is allowed" * self.allowed

    @property
    def failure(self) -> Failure | None:
        return Failure(self.trace, self.requests) if self.trace and self.status == "failed" else None


class Played(NamedTuple):
    """What a check has played, as numbers of runs, and what it saw beside the promises."""

    examples: int = 0
    single_faults: int = 0
    sequels: int = 0  # of examples after one another, and after repeated faults
    sampled: int = 0
    steps: int = 0  # the distinct ones, at which the single faults were played
    unreached: Sequence[str] | None = None  # the user's lines that no run reached, if that is known
    crashes: Sequence[str] = ()  # the exceptions that ended a background task or a thread, with their lines


@dataclass(frozen=True, repr=False)
class Report:
    """How a class stood up to an exercise, or to `only` one of its promises. It is true if it is `accepted`."""

    exercise: Exercise
    verdicts: Sequence[Verdict]
    only: str | None = None
    coverage: Played = Played()
    notices: Sequence[str] = ()  # on how the runs were played
    versions: Mapping[str, str] = field(default_factory=dict)  # that the user's own code was played with
    searched: bool = True  # or else only the examples were played

    @property
    def runs(self) -> int:
        """In all. One run may serve several promises."""
        played = self.coverage
        return played.examples + played.single_faults + played.sequels + played.sampled

    def count(self, status: PromiseStatus) -> int:
        return sum(verdict.status == status for verdict in self.verdicts)

    @property
    def kept(self) -> set[str]:
        return {verdict.promise.name for verdict in self.verdicts if verdict.status == "passed"}

    @property
    def in_reach(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if not verdict.out_of_reach]

    @property
    def status(self) -> Status:
        if any(verdict.status in ("failed", "not tried") for verdict in self.in_reach):
            return "failed"
        if self.count("not attempted"):
            return "unfinished" if self.count("passed") else "not attempted"
        return "untested" if self.count("untested") or self.count("not tried") else "passed"

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def accepted(self) -> bool:
        """Whether each promise that could be tried is kept or allowed, and there was one."""
        return bool(self.in_reach) and all(verdict.status == "passed" or verdict.allowed for verdict in self.in_reach)

    def __bool__(self) -> bool:
        return self.accepted

    def as_json(self) -> dict[str, Any]:
        checks = [
            {
                "name": v.promise.name,
                "passed": v.status == "passed",
                "status": v.status,
                "allowed": v.allowed,
                "message": v.message or v.promise.statement,
                "same_as": v.same_as,
                "runs": v.runs,
                "scenario": v.scenario and "\n".join(as_code(v.scenario)),
            }
            for v in self.verdicts
        ]
        return {
            "exercise": self.exercise.name,
            "passed": self.passed,
            "accepted": self.accepted,
            "status": self.status,
            "only": self.only,
            "runs": self.runs,
            "coverage": self.coverage._asdict() if self.passed else None,
            "summary": repr(self),
            "notices": list(self.notices),
            "versions": dict(self.versions),
            "checks": checks,
        }

    def __repr__(self) -> str:
        name, total = self.exercise.name, len(self.exercise.promises)
        if self.only is not None:
            others = plural(total - 1, "other promise")
            return f"{name}, only {self.only}: {self.verdicts[0].outcome} ({others} not tried)"
        if self.status == "not attempted":
            return f"{name}: {self.status}"
        if self.count("not tried") == total:
            return f"{name}: {self.status}, no promise could be tried"
        status = "accepted" if self.accepted and not self.passed else self.status
        parts = [f"{name}: {status}", f"{self.count('passed')} of {total} promises kept"]
        if unwritten := self.count("not attempted"):
            parts.append(f"{unwritten} still to write")
        if untested := self.count("untested"):
            parts.append(f"{untested} not put to the test")
        if untried := self.count("not tried"):
            parts.append(f"{untried} not tried")
        if allowed := sum(verdict.allowed for verdict in self.verdicts):
            parts.append(f"{allowed} allowed")
        return ", ".join(parts)

    def _ipython_display_(self) -> None:
        """`check` has printed it already, wherever in the cell it stood."""


def chosen(exercise: Exercise, only: str | None) -> Sequence[Promise]:
    return exercise.promises if only is None else [exercise.promise(only)]


def conclude(
    exercise: Exercise, verdicts: Sequence[Verdict], only: str | None, coverage: Played, timings: Timings
) -> Report:
    """Links each failure to an earlier one with the same cause. Promises beyond the last verdict were not tried.

    A halt cannot be allowed, since it may have ended the search for the other promises too.
    """
    linked: list[Verdict] = []
    for verdict in verdicts:
        for first in (earlier for earlier in linked if earlier.same_as is None and not earlier.allowed):
            if verdict.halt and verdict.halt == first.halt:
                verdict = _not_tried(verdict.promise, first)
                break
            if verdict.symptoms & first.symptoms:
                verdict = replace(verdict, same_as=first.promise.name)
                break
        may_be_allowed = verdict.status in ("failed", "untested") and not verdict.halt
        allowed = may_be_allowed and verdict.promise.name in exercise.allowed
        linked.append(replace(verdict, slip=_is_slip(verdict), allowed=allowed))
    rest = [_not_tried(promise, verdicts[-1]) for promise in chosen(exercise, only)[len(verdicts) :]]
    notices = timings.notice, network.notice(address for verdict in verdicts for address in verdict.redirected)
    return Report(exercise, linked + rest, only, coverage, list(filter(None, notices)))


def _is_slip(verdict: Verdict) -> bool:
    """A trace has only the first exception of each kind of problem, so the requests' own count too."""
    first = any(problem.cause == "slip" for problem in (verdict.trace.problems if verdict.trace else ()))
    return bool(verdict.halt) or first or any(r.detail.partition(":")[0] in SLIPS for r in verdict.requests)


def _not_tried(promise: Promise, cause: Verdict) -> Verdict:
    name = cause.promise.name
    return Verdict(promise, "not tried", f"Not tried, because of the error that stopped {name}.", same_as=name)
