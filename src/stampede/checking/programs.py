"""Holds a program to an exercise's examples. They are played in real time, which leaves no time for a search."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import ServiceError, Unplayable, require_id
from ..run.progress import Progress
from ..scenario import Scenario
from ..scenario.faults import CallersEdit, Measure
from ..scenario.timings import Timings
from ..trace import Trace
from ..trace.problems import plural
from .episodes import faults_among
from .examples import Example
from .history import History
from .jobs import Result, failure_in
from .promises import Exercise, Promise
from .rules import Right, Rule
from .verdicts import Played, Report, Verdict, chosen, conclude

Play = Callable[[Scenario], Trace | ServiceError]

FEWEST_QUERIES = 50  # in a TTL. An exercise's own number is for its search too.
_IN_MEMORY = "It takes a look into a worker's memory, which cannot be had from outside."


def can_be_judged(trace: Trace) -> bool:
    """A distorted run shows nothing, unless an answer was wrong, which no delay explains."""
    return not trace.warning or "wrong" in trace.outcomes


def examine_program(
    exercise: Exercise, play: Play, *, only: str | None, seed: int, timings: Timings, progress: Progress
) -> Report:
    """As `examine`, for an exercise that has `for_programs`."""
    require_id("seed", seed)
    instead = exercise.for_programs or {}
    promises = [replace(p, **new) if isinstance(new := instead.get(p.name), Mapping) else p for p in exercise.promises]
    exercise = replace(exercise, promises=promises, queries_per_ttl=FEWEST_QUERIES).scaled(timings)
    judge, wanted, verdicts = _Judge(play, exercise.basics, seed), chosen(exercise, only), []
    for promise in wanted:
        is_in_memory = any(faults_among(example.scenario, (Measure, CallersEdit)) for example in promise.examples)
        reason = _IN_MEMORY if is_in_memory else instead.get(promise.name)
        if isinstance(reason, str):
            verdicts.append(Verdict(promise, "not tried", reason, out_of_reach=True))
            judge.notices.append(f"{promise.name} was not tried. {reason}")
        else:
            verdicts.append(judge.verdict(promise))
        progress(len(verdicts) / len(wanted))
    report = conclude(exercise, verdicts, only, Played(examples=judge.runs), timings)
    played = f"A program meets the examples alone, with no search: {plural(judge.runs, 'run')} in real time."
    return replace(report, notices=[played, *report.notices, *judge.notices], searched=False)


@dataclass
class _Judge:
    play: Play
    basics: Sequence[Rule[Any]]
    seed: int
    runs: int = 0
    notices: list[str] = field(default_factory=list)

    def verdict(self, promise: Promise) -> Verdict:
        verdict = Verdict(
            promise, "untested", f"Not put to the test, since no run had {promise.rule.needs}.", self.seed
        )
        waiting, distortion, before = list(promise.examples), "", self.runs
        while waiting:
            run, failed = self._settled(promise, example := waiting.pop(0))
            if failed:
                return replace(failed, runs=self.runs - before)
            assert isinstance(run, History)
            distortion = distortion or run.real.warning
            if promise.rule.is_tested_by(run):
                verdict = replace(verdict, status="passed", message="")
            waiting[:0] = example.then(run)
        if distortion:
            message = f"No verdict, since an example was distorted each time that it was played. {distortion}"
            verdict = replace(verdict, status="untested", message=message)
        return replace(verdict, runs=self.runs - before)

    def _settled(self, promise: Promise, example: Example) -> tuple[Result, Verdict | None]:
        """A process may be a moment late, so a failure must come twice in three runs, unless no delay explains it."""
        run, failed = self._once(promise, example)
        if not failed or not isinstance(run, History) or "wrong" in run.real.outcomes:
            return run, failed
        for _ in range(2):
            run, again = self._once(promise, example)
            if again or isinstance(run, History) and run.real.warning:
                return run, again
        self.notices.append(
            f"An example of {promise.name} failed in one run of three, which is put down to a late process. "
            f"If that recurs, look for a race. {' '.join(failed.message.splitlines()[:3])}"
        )
        return run, None

    def _once(self, promise: Promise, example: Example) -> tuple[Result, Verdict | None]:
        scenario = example.scenario.but(seed=self.seed + example.scenario.seed)
        trace = self.play(promise.scale.stretch(scenario))
        self.runs += 1
        if isinstance(trace, Unplayable):
            raise trace
        run = History(trace, scenario, promise.scale, example.acts) if isinstance(trace, Trace) else trace
        rules = [*promise.rules, *promise.in_examples, *(() if example.overload else self.basics)]
        if isinstance(trace, Trace) and trace.warning:
            rules = [rule for rule in rules if isinstance(rule, Right)]
        return run, failure_in(promise, run, rules, promise.scale.say(example.story), scenario, self.seed)
