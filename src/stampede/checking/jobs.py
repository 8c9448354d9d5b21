"""The checker's jobs, which run in a host: play a promise's examples, search a space, and shrink a failure."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import DatabaseError, ServiceError, Stalled, Unplayable, Unwritten
from ..run.jobs import activity
from ..scenario import Scenario
from ..service import tracebacks
from ..service.db import QUERY_FAILED
from ..service.interface import Service
from ..trace import Request, narration, transport
from .history import History, Span
from .promises import Promise
from .rules import Rule, Violation, first_violation
from .scale import Scale
from .shrinking import BUDGET, shrink
from .spaces import Space
from .stories import tell
from .verdicts import Verdict

LANES = 6  # requests on a failure's timeline

_FAILED_QUERY = tracebacks.headline(DatabaseError(QUERY_FAILED))  # the scenario's doing, and no slip
_RUN_WORK = 150  # what starting a run costs, in requests and commands

Result = History | ServiceError  # a run, or why it was halted


class Counterexample(NamedTuple):
    """The first scenario of a search that broke a promise."""

    promise: str
    scenario: Scenario
    fixed: Sequence[str]  # its fields that must stay as they are
    happened: str


class Searched(NamedTuple):
    runs: int
    tested: set[str]  # the promises that they put to the test, of those that the examples had not


def _play(service: Service, scenario: Scenario, scale: Scale, acts: Mapping[str, Span] | None = None) -> Result:
    from ..sim.host import play  # only the host may import it

    try:
        return History(play(service, scale.stretch(scenario)), scenario, scale, acts)
    except Unplayable:
        raise
    except ServiceError as error:
        return error


def _unwritten(run: Result) -> Result:
    """A run that met a part which is still to be written is halted by it."""
    problems = run.real.problems if isinstance(run, History) else ()
    return next((Unwritten(p.text, p.example) for p in problems if p.cause == "unwritten"), run)


def play_examples(
    promises: Sequence[Promise], basics: Sequence[Rule[Any]], service: Service, seed: int, replay: bool
) -> Iterator[Any]:
    """Yields a verdict for each promise. They have the same examples, and share each run if there are several."""
    shared: dict[str, Result] = {}

    def judge(promise: Promise) -> Verdict:
        verdict = Verdict(promise, "untested", f"Not put to the test, since no run had {promise.rule.needs}.", seed)
        waiting = [(example, seed + n) for n in range(1 if replay else promise.seeds) for example in promise.examples]
        while waiting:
            example, dice = waiting.pop(0)
            story, scenario = promise.scale.say(example.story), example.scenario.but(seed=dice + example.scenario.seed)
            activity.doing = story, dice
            if (run := shared.get(repr(scenario)) if shared else None) is None:
                run = _unwritten(_play(service, scenario, promise.scale, example.acts))
                verdict = replace(verdict, runs=verdict.runs + 1)
            if len(promises) > 1:
                shared[repr(scenario)] = run
            rules = [*promise.rules, *promise.in_examples, *(() if example.overload else basics)]
            if failed := _failure(promise, run, rules, story, scenario, dice):
                return replace(failed, runs=verdict.runs, redirected=verdict.redirected | failed.redirected)
            assert isinstance(run, History)
            if verdict.status == "untested" and promise.rule.is_tested_by(run):
                verdict = replace(verdict, status="passed", message="")
            redirected = verdict.redirected | set(run.real.redirected)
            verdict = replace(verdict, redirected=redirected, trace=run.real if replay else None)
            waiting[:0] = [(further, dice) for further in example.then(run)]
        return verdict

    return (_sent(judge(promise)) for promise in promises)


def search(
    promises: Sequence[Promise], untested: set[str], service: Service, space: Space, seed: int, rounds: range
) -> Iterator[Counterexample | Searched]:
    """The promises all have the same scale."""
    unbroken, runs, tested = list(promises), 0, set[str]()
    activity.doing = f'A generated scenario, of the kind "{space.name}".', seed
    for number in rounds:
        scenarios = space.scenarios(seed, number)
        scenario = next(scenarios)
        with suppress(StopIteration):
            while unbroken:
                run, runs = _play(service, scenario, promises[0].scale), runs + 1
                for promise in list(unbroken):
                    if happened := _harm(promise, run):
                        unbroken.remove(promise)
                        yield Counterexample(promise.name, scenario, space.fixed, happened)
                    elif (
                        promise.name in untested
                        and isinstance(run, History)
                        and promise.rule.is_tested_by(run, promise.name)
                    ):
                        tested.add(promise.name)
                if isinstance(run, History):
                    scenario = scenarios.send(run.trace)
    yield Searched(runs, tested)


def _harm(promise: Promise, run: Result) -> str:
    """A halt breaks every promise."""
    if isinstance(run, ServiceError):
        return str(run)
    return violation.happened if (violation := first_violation(run, promise.rules, promise.name)) else ""


def explain(promise: Promise, service: Service, failure: Counterexample, seed: int) -> Iterator[Any]:
    """Shrinks the scenario, and yields the verdict. Only the last run's prints are passed on."""

    def attempt(candidate: Scenario) -> tuple[bool, int]:
        run = _play(service, candidate, promise.scale)
        if isinstance(run, ServiceError):
            return halted == str(run), BUDGET // 12  # a halt may have taken a million steps
        work = _RUN_WORK + len(run.requests) + len(run.trace.commands) + len(run.trace.setup.commands)
        return not halted and any(rule.is_broken_by(run, promise.name) for rule in promise.rules), work

    activity.doing = "A generated scenario, while it was being shrunk.", seed
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        halted = "" if isinstance(first := _play(service, failure.scenario, promise.scale), History) else str(first)
        lists = not isinstance(first, History) or bool(first.listings or first.trace.setup.listings)
        switches = list(first.real._races) if isinstance(first, History) else []
        scenario = failure.scenario.but(shuffle=False, switches=switches) if switches else failure.scenario
        scenario = shrink(scenario, attempt, fixed=[*failure.fixed, *["products"] * lists])
    run = _unwritten(_play(service, scenario, promise.scale))
    story = tell(promise.scale.stretch(scenario), run.real if isinstance(run, History) else None)
    if not (verdict := _failure(promise, run, promise.rules, story, scenario, seed, generated=True)):
        raise ServiceError(
            f"{promise.name} was broken in a run, and kept when that run was played again. So the class depends "
            "on something outside the run, such as a file or the order of a set of tasks. Remove that."
        )
    yield _sent(verdict)


def _failure(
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
    message = f"Scenario: {story}\n" * bool(story) + f"Happened: {error}"
    return Verdict(promise, "failed", message, seed, stalled=isinstance(error, Stalled), halt=str(error))


def _broken(promise: Promise, violation: Violation, run: History, story: str, seed: int) -> Verdict:
    trace, requests = run.real, [*run.real.setup.requests, *run.real.requests]
    numbers = [r.number if isinstance(r, Request) else r for r in violation.requests if r is not None]
    drawn = [requests[n] for n in reversed(dict.fromkeys(reversed(numbers))) if n < len(requests)][-LANES:]
    # The scenario's own failed query would send the learner after the wrong line, unless it is the very point.
    to_the_point = any(request.detail == _FAILED_QUERY for request in drawn[-1:])
    problems = [p.text for p in trace.problems if p.kind != "wrong" and (p.cause != "database" or to_the_point)]
    lines = [f"Scenario: {story}", f"Expected: {violation.expected}", f"Happened: {violation.happened}", *problems]
    lines += narration.races(trace)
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
