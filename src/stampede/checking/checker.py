"""Holds a class to an exercise's promises: the examples, each single fault, the examples again, and random faults."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any

from .. import sim
from ..errors import LimitExceeded, StampedeError, require_id, require_number
from ..run.jobs import Environment, Job
from ..run.progress import Progress
from ..run.supervisor import CORES, run_jobs
from ..run.watchdog import Limits
from ..scenario.faults import Fault
from ..scenario.timings import Timings
from ..service.interface import Service
from ..service.tracebacks import LineNumber, Place
from . import enumeration, jobs
from .enumeration import Suspect, Target, Workload
from .generators import ENDURANCE
from .jobs import Batch
from .promises import Exercise, Promise
from .scale import Scale
from .verdicts import Played, Report, Verdict, chosen, conclude

MOST_RUNS = 1_000_000
PARTS = 4  # of a batch, each a job; a fixed number, so that a result does not depend on the cores
# Each with its stretch of the progress bar.
STAGES = {
    "examples": (0, 0.2),
    "survey": (0.2, 0.25),
    "single faults": (0.25, 0.55),
    "repeats": (0.55, 0.57),
    "sequels": (0.57, 0.65),
    "sampled": (0.65, 0.9),
    "shrinking": (0.9, 1),
}


def examine(
    exercise: Exercise,
    service: Service,
    *,
    only: str | None = None,
    seed: int = 0,
    runs: int | None = None,
    timings: Timings = Timings(),  # noqa: B008
    replay: bool = False,
    progress: Progress = lambda done: None,
    found: Callable[[str], object] = lambda news: None,
    environment: Environment | None = None,
    limits: Limits | None = None,
    cores: int = CORES,
) -> Report:
    """Try each promise, or `only` one. The result depends on `seed` and `runs`, and not on the machine.

    `runs` is about how many scenarios with random faults to sample, in place of the exercise's own number. `found`
    hears of the first failure at once. A `replay` passes on the class's prints, and keeps the last example even of a
    kept promise. Code that cannot be played raises `Unplayable`, unless a fault is to blame: the check then begins
    again without that fault.
    """
    require_id("seed", seed)
    require_number("runs", runs or 0, 0, MOST_RUNS, whole=True)
    exercise = exercise.scaled(timings)
    service.share_sources()
    environment = environment or Environment(prints=replay)
    check = _Check(exercise, chosen(exercise, only), service, seed, progress, found, environment, limits, cores)
    while True:
        try:
            with suppress(_Stopped):
                check.play_examples(replay)
                check.enumerate_faults(Scale.of(timings))
                check.sample(1 if runs is None else runs / max(1, exercise.runs))
            break
        except jobs.UnplayableFault as error:
            check = check.without(*error.args)
    check.explain()
    report = conclude(exercise, list(check.verdicts.values()), only, check.coverage(), timings)
    return replace(report, notices=[*report.notices, *check.left_out.values()])


class _Stopped(Exception):
    """The class had to be stopped, which would cost seconds to find again."""


@dataclass
class _Check:
    exercise: Exercise
    promises: Sequence[Promise]
    service: Service
    seed: int
    progress: Progress
    announce: Callable[[str], object]
    environment: Environment
    limits: Limits | None
    cores: int
    left_out: dict[type, str] = field(default_factory=dict)  # classes of fault, each with its notice

    def __post_init__(self) -> None:
        self.verdicts: dict[str, Verdict] = {}
        self._failures: dict[str, jobs.Counterexample] = {}  # the first of each promise
        self._runs: Counter[str] = Counter()  # by stage
        self._targets: list[Target] = []
        self._lines: dict[LineNumber, Place] = {}
        self._reached: set[LineNumber] = set()
        self._crashes: dict[str, None] = {}
        self._suspects: list[Suspect] = []
        self._incomplete: set[str] = set()  # the promises that cannot pass, since an example was left out

    def without(self, fault: type[Fault], reason: str) -> "_Check":
        """A new check, which plays no fault of this class."""
        notice = f'The fault "{fault.label}" was left out, so the result says nothing of it. {reason}'
        exercise = replace(self.exercise, spaces=[space.without(fault) for space in self.exercise.spaces])
        return replace(self, exercise=exercise, left_out=self.left_out | {fault: notice})

    def _run(self, work: Sequence[Job], stage: str, prints: bool = False) -> Generator[Any, None, None]:
        """A job that had to be stopped has LimitExceeded as its result."""
        start, end = STAGES[stage]
        results = run_jobs(
            work,
            sim.HOST,
            environment=replace(self.environment, prints=self.environment.prints and prints),
            limits=self.limits,
            progress=lambda done: self.progress(start + (end - start) * done),
            cores=self.cores,
        )
        with closing(results):
            for index, result in results:
                if isinstance(result, StampedeError) and not isinstance(result, LimitExceeded):
                    raise result
                if isinstance(result, jobs.Findings):
                    self._runs[stage] += result.runs
                    self._crashes |= dict.fromkeys(result.crashes)
                    self._suspects += result.suspects
                    self._incomplete |= result.incomplete
                    self._lines, self._reached = self._lines | result.lines, self._reached | result.reached
                yield index, result

    def _verdict(self, promise: Promise, result: Any) -> Verdict:
        if isinstance(result, LimitExceeded):
            return jobs.stopped(promise, result, *result.doing or ("", self.seed))
        return jobs.received(promise, *result)

    def _announce(self, name: str, story: str) -> None:
        announce, self.announce = self.announce, lambda news: None
        announce(f"{name} is broken, and the check goes on.\n{story}")

    def _standing(self) -> list[Promise]:
        verdicts = (verdict for name, verdict in self.verdicts.items() if name not in self._failures)
        return [replace(v.promise, examples=()) for v in verdicts if v.status in ("passed", "untested")]

    def _stop_at(self, result: Any) -> None:
        if isinstance(result, LimitExceeded):
            self.verdicts |= {p.name: self._verdict(self.verdicts[p.name].promise, result) for p in self._standing()}
            raise _Stopped

    def play_examples(self, replay: bool) -> None:
        groups = [list(group) for _, group in groupby(self.promises, lambda promise: (promise.examples, promise.scale))]
        found = jobs.Findings(len(self.promises) == len(self.exercise.promises), self.left_out)
        given = self.exercise.basics, self.service, self.seed, replay, found
        work = [partial(jobs.play_examples, group, *given) for group in groups]
        with closing(self._run(work, "examples", prints=True)) as results:
            for result in (result for _, result in results if not isinstance(result, jobs.Findings)):
                promise = self.promises[len(self.verdicts)]
                verdict = self.verdicts[promise.name] = self._verdict(promise, result)
                if isinstance(result, LimitExceeded):
                    raise _Stopped
                if verdict.status == "failed":
                    self._announce(promise.name, verdict.message)

    def _unreached(self) -> list[str] | None:
        """None if no lines are known, or if the check is no pass of the whole exercise, which alone names them."""
        if not self._lines or len(self._standing()) < len(self.promises):
            return None
        return [str(self._lines[line]) for line in sorted(self._lines.keys() - self._reached)]

    def _survey(self, workloads: Sequence[Workload]) -> list[Target]:
        work, surveys = [partial(jobs.survey, self.service, part) for part in _parts(workloads, PARTS)], []
        with closing(self._run(work, "survey")) as results:
            for workload, (_, result) in zip(workloads, results, strict=True):
                self._stop_at(result)
                surveys.append((workload, result))
        return enumeration.targets(surveys)

    def _among(self, names: Collection[str]) -> list[Promise]:
        return [promise for promise in self._standing() if promise.name in names]

    def enumerate_faults(self, scale: Scale) -> None:
        """`scale` is that of a query. It serves all promises, since rules know which of their times follow the TTL."""
        workloads = enumeration.workloads(self.exercise, scale, self.seed, self.left_out)
        if not any(self._among(workload.promises) for workload in workloads):
            return
        self._targets, rounds = self._survey(workloads), defaultdict(list)
        for target in self._targets:
            rounds[target.workload.promises].append(partial(enumeration.single_faults, target))
        self._search("single faults", [Batch("with one fault", scale, self._among(n), r) for n, r in rounds.items()])

        suspects, self._suspects = enumeration.chosen(self._suspects), []
        trials = [partial(enumeration.repeated, suspect) for suspect in suspects]
        self._search("repeats", [Batch("with a repeated fault", scale, [], trials)])
        latest = {(each.kind, each.leftovers): each for each in (*suspects, *self._suspects)}  # a halt returns none

        batches = []
        for first, examples in enumeration.sequels(workloads):
            if promises := self._among(first.promises):
                episodes = enumeration.with_leftovers(latest.values(), first, examples)
                run = partial(enumeration.in_sequence, episodes, first.scenario)
                batches.append(Batch("of several examples", scale, promises, [run], episodes=episodes))
        self._search("sequels", batches)

    def sample(self, effort: float) -> None:
        batches = []
        shares = [(space, effort if space.faults else max(1, effort)) for space in self.exercise.spaces]
        for space, share in (*shares, (ENDURANCE, 1)):
            count = math.ceil(space.runs * share / space.round_size - 1e-9)
            rounds = [partial(space.scenarios, self.seed, number) for number in range(count)]
            judged = [promise for promise in self._standing() if promise.holds_in(space)]
            for scale in dict.fromkeys(promise.scale for promise in judged):
                promises = [promise for promise in judged if promise.scale == scale]
                batches.append(Batch(f'of the kind "{space.name}"', scale, promises, rounds, space.fixed))
        self._search("sampled", batches)

    def _search(self, stage: str, batches: Sequence[Batch]) -> None:
        """Notes the first scenario that breaks each promise. The rounds are dealt out over the cores."""
        batches = [
            batch._replace(rounds=part)
            for batch in batches
            for part in _parts(batch.rounds, max(PARTS, len(batch.rounds) // 40))
        ]
        untested = {name for name, verdict in self.verdicts.items() if verdict.status == "untested"} - self._incomplete
        found = jobs.Findings(bool(self._unreached()), self.left_out)
        work = [partial(jobs.search, self.service, batch, untested, self.seed, found) for batch in batches]
        with closing(self._run(work, stage)) as results:
            for index, result in results:
                self._stop_at(result)
                if isinstance(result, jobs.Findings):
                    for verdict in (self.verdicts[promise.name] for promise in batches[index].promises):
                        if (name := verdict.promise.name) in result.tested:
                            verdict = replace(verdict, status="passed", message="")
                        self.verdicts[name] = replace(verdict, runs=verdict.runs + result.runs)
                else:
                    self._failures.setdefault(result.promise, result)
                    self._announce(result.promise, f"Happened: {result.happened}")
                    if not self._standing():
                        break

    def explain(self) -> None:
        promises = [self.verdicts[name].promise for name in self._failures]
        work = [partial(jobs.explain, p, self.service, self._failures[p.name], self.seed) for p in promises]
        for index, result in self._run(work, "shrinking", prints=True):
            name, verdict = promises[index].name, self._verdict(promises[index], result)
            self.verdicts[name] = replace(verdict, redirected=self.verdicts[name].redirected)

    def coverage(self) -> Played:
        """Each step's example is also played with no fault."""
        steps = len(self._targets)
        return Played(
            examples=self._runs["examples"] + steps,
            single_faults=max(0, self._runs["single faults"] - steps),
            sequels=self._runs["sequels"],
            sampled=self._runs["sampled"],
            steps=len({(target.step.kind, target.step.signature, target.step.time) for target in self._targets}),
            unreached=self._unreached(),
            crashes=list(self._crashes),
        )


def _parts(items: Sequence[Any], count: int) -> list[Sequence[Any]]:
    size = max(1, math.ceil(len(items) / count))
    return [items[first : first + size] for first in range(0, len(items), size)]
