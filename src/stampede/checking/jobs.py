"""The checker's jobs, which run in a host: play the examples, list a service's steps, search, and shrink a failure."""

import io
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..errors import DatabaseError, ServiceError, Stalled, Unplayable, Unwritten
from ..run.jobs import activity
from ..scenario import Scenario
from ..scenario.faults import Fault
from ..service import tracebacks
from ..service.db import QUERY_FAILED
from ..service.interface import Service
from ..service.tracebacks import LineNumber
from ..trace import Request, Trace, narration, transport
from .enumeration import Suspect, Workload
from .episodes import faults_among
from .history import HARMFUL, History, Span
from .promises import Promise
from .rules import Rule, Violation, first_violation
from .scale import Scale
from .shrinking import BUDGET, shrink
from .steps import CodeStep, steps
from .stories import tell
from .verdicts import Verdict

LANES = 6  # requests on a failure's timeline

_FAILED_QUERY = tracebacks.headline(DatabaseError(QUERY_FAILED))  # the scenario's doing, and no slip
_RUN_WORK = 150  # what starting a run costs, in requests and commands

Acts = Mapping[str, Span]
Result = History | ServiceError  # a run, or why it was halted


class UnplayableFault(Unplayable):
    """Its arguments are a class of fault, and why the code cannot be played with it. Without it, the run plays."""


class Counterexample(NamedTuple):
    """The first scenario of a search that broke a promise."""

    promise: str
    scenario: Scenario
    happened: str
    batch: "Batch"


@dataclass
class Findings:
    """What a job saw, beside any failure."""

    notes_lines: bool
    left_out: Collection[type]  # the classes of fault that are not to be played
    lines: dict[LineNumber, tracebacks.Place] = field(default_factory=dict)  # of the user's class
    reached: set[LineNumber] = field(default_factory=set)
    runs: int = 0
    tested: set[str] = field(default_factory=set)  # the promises that a run put to the test
    incomplete: set[str] = field(default_factory=set)  # those that have an example with a fault that is left out
    crashes: list[str] = field(default_factory=list)  # the exceptions that ended a background task or a thread
    suspects: list[Suspect] = field(default_factory=list)

    def play(self, service: Service, scenario: Scenario, scale: Scale, acts: Acts | None = None) -> Result:
        from ..sim.coverage import Coverage  # only the host may import it

        coverage = Coverage(service) if self.notes_lines else None
        run = _playable(service, scenario, scale, acts, coverage)
        self.runs += 1
        if coverage and not coverage.reached <= self.reached:
            self.lines, self.reached = self.lines | coverage.lines(), self.reached | coverage.reached
        for problem in run.real.problems if isinstance(run, History) else ():
            if problem.kind == "background" and problem.example not in self.crashes:
                self.crashes.append(problem.example)
        return run


def _play(service: Service, scenario: Scenario, scale: Scale, acts: Acts | None = None, coverage: Any = None) -> Result:
    from ..sim.host import play  # only the host may import it

    try:
        return History(play(service, scale.stretch(scenario), coverage), scenario, scale, acts)
    except ServiceError as error:
        return error


def _playable(service: Service, scenario: Scenario, scale: Scale, acts: Acts | None, coverage: Any) -> Result:
    """Raises if the run cannot be played. To find a fault to blame, it takes them away by class, the last first."""
    if not isinstance(run := _play(service, scenario, scale, acts, coverage), Unplayable):
        return run
    for kind in dict.fromkeys(type(fault) for fault in reversed(scenario.faults) if isinstance(fault, HARMFUL)):
        scenario = scenario.but(faults=[fault for fault in scenario.faults if type(fault) is not kind])
        if not isinstance(without := _play(service, scenario, scale), Unplayable):
            raise UnplayableFault(kind, str(run))
        run = without
    raise run


def _unwritten(run: Result) -> Result:
    """A run that met a part which is still to be written is halted by it."""
    problems = run.real.problems if isinstance(run, History) else ()
    return next((Unwritten(p.text, p.example) for p in problems if p.cause == "unwritten"), run)


def play_examples(
    promises: Sequence[Promise], basics: Sequence[Rule[Any]], service: Service, seed: int, replay: bool, found: Findings
) -> Iterator[Any]:
    """Yields each promise's verdict, and what was `found`. They have the same examples, and share each run."""
    shared: dict[str, Result] = {}

    def judge(promise: Promise) -> Verdict:
        verdict = Verdict(promise, "untested", f"Not put to the test, since no run had {promise.rule.needs}.", seed)
        lacking: list[Fault] = []
        waiting = [(example, seed + n) for n in range(1 if replay else promise.seeds) for example in promise.examples]
        while waiting:
            example, dice = waiting.pop(0)
            story, scenario = promise.scale.say(example.story), example.scenario.but(seed=dice + example.scenario.seed)
            if left_out := faults_among(scenario, found.left_out):
                lacking += left_out
                continue
            activity.doing = story, dice
            if (run := shared.get(repr(scenario)) if shared else None) is None:
                run = _unwritten(found.play(service, scenario, promise.scale, example.acts))
            verdict = replace(verdict, runs=verdict.runs + 1)
            if len(promises) > 1:
                shared[repr(scenario)] = run
            rules = [*promise.rules, *promise.in_examples, *(() if example.overload else basics)]
            if failed := failure_in(promise, run, rules, story, scenario, dice):
                return replace(failed, runs=verdict.runs, redirected=verdict.redirected | failed.redirected)
            assert isinstance(run, History)
            if verdict.status == "untested" and promise.rule.is_tested_by(run):
                verdict = replace(verdict, status="passed", message="")
            redirected = verdict.redirected | set(run.real.redirected)
            verdict = replace(verdict, redirected=redirected, trace=run.real if replay else None)
            waiting[:0] = [(further, dice) for further in example.then(run)]
        if lacking:
            found.incomplete.add(promise.name)
            message = f'Not put to the test, since the fault "{lacking[0].label}" was left out.'
            return replace(verdict, status="untested", message=message)
        return verdict

    yield from (_sent(judge(promise)) for promise in promises)
    yield found


def survey(service: Service, workloads: Sequence[Workload]) -> Iterator[dict[object, CodeStep]]:
    """Yields the distinct steps of each workload, where they first come."""
    from ..sim.coverage import Coverage

    for shop, scale in ((workload.scenario, workload.scale) for workload in workloads):
        activity.doing = "An example, while the steps of your code were being listed.", shop.seed
        seen, first = Coverage(service, timed=True), dict[object, CodeStep]()
        run = _playable(service, shop, scale, None, seen)
        for step in steps(run.trace) if isinstance(run, History) else ():
            lines = seen.between(step.worker, step.request, step.since * scale.unit, step.time * scale.unit)
            first.setdefault((step.kind, step.signature, lines), step)
        yield first


class Batch(NamedTuple):
    """Rounds of generated scenarios. A round is sent the trace of each scenario that it yields."""

    kind: str  # in words
    scale: Scale
    promises: Sequence[Promise]  # with none, the rounds are played for what they return
    rounds: Sequence[Callable[[], Generator[Scenario, Trace, Any]]]
    fixed: Sequence[str] = ()  # the fields that shrinking must leave as they are
    episodes: Sequence[Scenario] = ()  # from which its one scenario was joined


def search(service: Service, batch: Batch, untested: set[str], seed: int, found: Findings) -> Iterator[Any]:
    """Yields the first counterexample of each promise, and what was `found`."""
    unbroken = list(batch.promises)
    activity.doing = f"A generated scenario, {batch.kind}.", seed
    for scenarios in (begin() for begin in batch.rounds):
        try:
            scenario = next(scenarios)
            while (unbroken or not batch.promises) and not faults_among(scenario, found.left_out):
                run = found.play(service, scenario, batch.scale)
                for promise in list(unbroken):
                    if happened := _harm(promise, run):
                        unbroken.remove(promise)
                        yield Counterexample(promise.name, scenario, happened, batch._replace(rounds=(), promises=()))
                if not isinstance(run, History):
                    break
                open_promises = [promise for promise in unbroken if promise.name in untested - found.tested]
                found.tested.update(p.name for p in open_promises if p.rule.is_tested_by(run, p.name))
                scenario = scenarios.send(run.trace)
        except StopIteration as end:
            found.suspects += end.value or []
    yield found


def _harm(promise: Promise, run: Result) -> str:
    """A halt breaks every promise."""
    if isinstance(run, ServiceError):
        return str(run)
    return violation.happened if (violation := first_violation(run, promise.rules, promise.name)) else ""


def explain(promise: Promise, service: Service, failure: Counterexample, seed: int) -> Iterator[Any]:
    """Shrinks the scenario, and yields the verdict. Only the last run's prints are passed on."""
    promise = replace(promise, scale=failure.batch.scale)

    def attempt(candidate: Scenario) -> tuple[bool, int]:
        run = _play(service, candidate, promise.scale)
        if isinstance(run, ServiceError):
            return halted == str(run), int(
                min(BUDGET // 12, _RUN_WORK + run.steps)
            )  # a halt may have taken a million steps
        work = _RUN_WORK + len(run.requests) + len(run.trace.commands) + len(run.trace.setup.commands)
        return not halted and any(rule.is_broken_by(run, promise.name) for rule in promise.rules), work

    activity.doing = "A generated scenario, while it was being shrunk.", seed
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        halted = "" if isinstance(first := _play(service, failure.scenario, promise.scale), History) else str(first)
        lists = not isinstance(first, History) or bool(first.listings or first.trace.setup.listings)
        switches = list(first.real._races if isinstance(first, History) else first.switches)
        scenario = failure.scenario.but(shuffle=False, switches=switches) if switches else failure.scenario
        scenario = shrink(
            scenario, attempt, fixed=[*failure.batch.fixed, *["products"] * lists], episodes=failure.batch.episodes
        )
    run = _unwritten(_play(service, scenario, promise.scale))
    story = tell(promise.scale.stretch(scenario), run.real if isinstance(run, History) else None)
    if not (verdict := failure_in(promise, run, promise.rules, story, scenario, seed, generated=True)):
        raise ServiceError(
            f"{promise.name} was broken in a run, and kept when that run was played again. So the class depends "
            "on something outside the run, such as a file or the order of a set of tasks. Remove that."
        )
    yield _sent(verdict)


def failure_in(
    promise: Promise,
    run: Result,
    rules: Sequence[Rule[Any]],
    story: str,
    scenario: Scenario,
    seed: int,
    generated: bool = False,
) -> Verdict | None:
    if isinstance(run, ServiceError):
        verdict = stopped(promise, run, story, seed)
    elif violation := first_violation(run, rules, promise.name if generated else None):
        verdict = _broken(promise, violation, run, story, seed)
    else:
        return None
    played = promise.scale.stretch(scenario)
    return replace(verdict, scenario=played, generated=generated) if verdict.status == "failed" else verdict


def stopped(promise: Promise, error: ServiceError, story: str, seed: int) -> Verdict:
    if isinstance(error, Unwritten):
        return Verdict(promise, "not attempted", f"This part is still to be written:{error.where}")
    message = f"Scenario: {story}\n" * bool(story) + "\n".join([f"Happened: {error}", *error.races])
    return Verdict(promise, "failed", message, seed, stalled=isinstance(error, Stalled), halt=str(error))


def _broken(promise: Promise, violation: Violation, run: History, story: str, seed: int) -> Verdict:
    trace, requests = run.real, [*run.real.setup.requests, *run.real.requests]
    numbers = [r.number if isinstance(r, Request) else r for r in violation.requests if r is not None]
    drawn = [requests[n] for n in reversed(dict.fromkeys(reversed(numbers))) if n < len(requests)][-LANES:]
    # The scenario's own failed query would send the learner after the wrong line, unless it is the very point.
    to_the_point = any(request.detail == _FAILED_QUERY for request in drawn[-1:])
    problems = [p.text for p in trace.problems if p.kind != "wrong" and (p.cause != "database" or to_the_point)]
    lines = [f"Scenario: {story}", f"Expected: {violation.expected}", f"Happened: {violation.happened}", *problems]
    lines += narration.races(trace._races, trace.scenario)
    symptoms: frozenset[str] = frozenset()
    if drawn and (outcome := drawn[-1].outcome) in ("failed", "wrong") and not to_the_point:
        symptoms = frozenset(request.detail for request in requests if request.outcome == outcome) - {_FAILED_QUERY}
    redirected = frozenset(trace.redirected)
    return Verdict(promise, "failed", "\n".join(lines), seed, trace, drawn, symptoms=symptoms, redirected=redirected)


def _sent(verdict: Verdict) -> tuple[dict[str, Any], Any]:
    fields = {name: value for name, value in vars(verdict).items() if name not in ("promise", "trace")}
    return fields, verdict.trace and (transport.encode(verdict.trace), verdict.trace.scenario)


def received(promise: Promise, fields: dict[str, Any], trace: Any) -> Verdict:
    return replace(Verdict(promise, **fields), trace=trace and transport.decode(*trace))
