"""The checker's jobs, which run in a host: play a promise's examples, search a space, and shrink a failure."""

import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from typing import Any

from ..errors import DatabaseError, ServiceError, Stalled, Unplayable, Unwritten
from ..run.jobs import activity
from ..scenario import Scenario
from ..service import tracebacks
from ..service.db import QUERY_FAILED
from ..service.interface import Service
from ..trace import Trace, transport
from .promises import Broken, Promise, Trial
from .rules import Violation
from .shrinking import BUDGET, shrink
from .spaces import Space
from .stories import tell
from .verdicts import Verdict

_FAILED_QUERY = tracebacks.headline(DatabaseError(QUERY_FAILED))  # the scenario's doing, and no slip
_RUN_WORK = 150  # what starting a run costs, in requests and commands


def play_examples(promises: Sequence[Promise], service: Service, seed: int, replay: bool) -> Iterator[Any]:
    """Yields a verdict for each promise. Only a trace that will be shown is sent back."""
    shared: dict[Any, Any] = {}
    for promise in promises:
        runs = 0
        for offset in range(1 if replay else promise.seeds):
            verdict = _try(promise, trial := Trial(service, seed + offset, shared, promise.scale))
            runs += trial.runs
            if verdict.status != "passed":
                break
        shown = verdict.trace if replay or verdict.status != "passed" else None
        yield _sent(replace(verdict, runs=runs, trace=shown, redirected=frozenset(trial.redirected)))


def search(promises: Sequence[Promise], service: Service, space: Space, seed: int, rounds: range) -> Iterator[Any]:
    """Yields (a promise's name, the first scenario that broke it, what happened), and last the number of runs.

    The promises all have the same scale.
    """
    unbroken, runs, scale = list(promises), 0, promises[0].scale
    activity.doing = f'A generated scenario, of the kind "{space.name}".', seed
    for number in rounds:
        scenarios = space.scenarios(seed, number)
        scenario = next(scenarios)
        with suppress(StopIteration):
            while unbroken:
                trace, runs = _play(Trial(service, scenario.seed, {}, scale), scenario), runs + 1
                for promise in list(unbroken):
                    if happened := _harm(promise, trace):
                        unbroken.remove(promise)
                        yield promise.name, scenario, happened
                if isinstance(trace, Trace):
                    scenario = scenarios.send(trace)
    yield runs


def explain(promise: Promise, service: Service, scenario: Scenario, seed: int) -> Iterator[Any]:
    """Shrinks the scenario, and yields the verdict. Only the last run's prints are passed on."""

    def trial_of(candidate: Scenario) -> Trial:
        return Trial(service, candidate.seed, {}, promise.scale)

    def attempt(candidate: Scenario) -> tuple[bool, int]:
        trace = _play(trial_of(candidate), candidate)
        if isinstance(trace, Trace):
            work = _RUN_WORK + len(trace.requests) + len(trace.commands) + len(trace.setup.commands)
            return not halted and bool(_harm(promise, trace)), work
        return halted == str(trace), BUDGET // 12  # a halt may have taken a million steps

    activity.doing = "A generated scenario, while it was being shrunk.", seed
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        halted = "" if isinstance(first := _play(trial_of(scenario), scenario), Trace) else str(first)
        lists = not isinstance(first, Trace) or bool(first.listings or first.setup.listings)
        scenario = shrink(scenario, attempt, lists_products=lists)
    trace, scenario = _play(trial := trial_of(scenario), scenario), promise.scale.scenario(scenario)
    if not isinstance(trace, Trace):
        verdict = stopped(promise, trace, tell(scenario, None), seed)
    elif unwritten := [problem for problem in trace.problems if problem.cause == "unwritten"]:
        verdict = stopped(promise, Unwritten(unwritten[0].text, unwritten[0].example), "", seed)
    else:
        violation = promise.rule and promise.rule(trace)
        if not violation:
            raise ServiceError(
                f"{promise.name} was broken in a run, and kept when that run was played again. So the class depends "
                "on something outside the run, such as a file or the order of a set of tasks. Remove that."
            )
        verdict = _broken(promise, Broken(violation, trace), trial, tell(scenario, trial.real), seed)
    yield _sent(replace(verdict, scenario=scenario, generated=True) if verdict.status == "failed" else verdict)


def _play(trial: Trial, scenario: Scenario) -> Trace | ServiceError:
    doing = activity.doing
    try:
        return trial.play(doing[0], scenario)
    except Unplayable:
        raise
    except ServiceError as error:
        return trial.trace or error  # a part that is still to be written matters only if it breaks a rule
    finally:
        activity.doing = doing


def _harm(promise: Promise, trace: Trace | ServiceError) -> str:
    """A halt breaks every promise."""
    if isinstance(trace, ServiceError):
        return str(trace)
    violation = promise.rule and promise.rule(trace)
    return promise.scale.text(violation.happened, _details(trace)) if violation else ""


def _details(trace: Trace) -> set[str]:
    return {request.detail.rstrip(".") for request in trace.requests}


def _try(promise: Promise, trial: Trial) -> Verdict:
    try:
        promise.test(trial)
    except Unplayable:
        raise
    except ServiceError as error:
        verdict = stopped(promise, error, trial.story, trial.seed)
    except Broken as broken:
        verdict = _broken(promise, broken, trial, trial.story, trial.seed)
    else:
        return Verdict(promise, "passed", "", trial.seed, trial.real)
    return replace(verdict, scenario=trial.scenario if verdict.status == "failed" else None)


def stopped(promise: Promise, error: ServiceError, story: str, seed: int) -> Verdict:
    if isinstance(error, Unwritten):
        return Verdict(promise, "not attempted", f"This part is still to be written:{error.where}")
    message = f"Scenario: {story}\n" * bool(story) + f"Happened: {error}"
    return Verdict(promise, "failed", message, seed, stalled=isinstance(error, Stalled), halt=str(error))


def _broken(promise: Promise, broken: Broken, trial: Trial, story: str, seed: int) -> Verdict:
    expected, happened = (
        promise.scale.text(text, _details(broken.trace)) for text in (broken.expected, broken.happened)
    )
    lines = [f"Scenario: {story}", f"Expected: {expected}", f"Happened: {happened}"]
    # The scenario's own failed query would send the learner after the wrong line, unless it is the very point.
    to_the_point = any(request.detail == _FAILED_QUERY for request in broken.requests[-1:])
    problems = [p for p in broken.trace.problems if p.kind != "wrong" and (p.cause != "database" or to_the_point)]
    message = "\n".join([*lines, *(problem.text for problem in problems)])
    assert trial.real
    shown = Broken(Violation(expected, happened, broken.requests), trial.real)
    return Verdict(promise, "failed", message, seed, shown.trace, shown.requests, symptoms=_symptoms(broken))


def _symptoms(broken: Broken) -> frozenset[str]:
    """A promise lists last the request that broke it."""
    culprit = broken.requests[-1] if broken.requests else None
    if culprit is None or culprit.outcome not in ("failed", "wrong") or culprit.detail == _FAILED_QUERY:
        return frozenset()
    requests = (*broken.trace.setup.requests, *broken.trace.requests)
    return frozenset(r.detail for r in requests if r.outcome == culprit.outcome) - {_FAILED_QUERY}


def _sent(verdict: Verdict) -> tuple[dict[str, Any], Any]:
    fields = {name: value for name, value in vars(verdict).items() if name not in ("promise", "trace")}
    return fields, verdict.trace and (transport.encode(verdict.trace), verdict.trace.scenario)


def received(promise: Promise, fields: dict[str, Any], trace: Any) -> Verdict:
    return replace(Verdict(promise, **fields), trace=trace and transport.decode(*trace))
