"""Tries an exercise's promises against a class, in host processes, several at once."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from .. import sim
from ..errors import DatabaseError, LimitExceeded, ServiceError, Stalled, StampedeError, Unwritten
from ..run.jobs import Environment
from ..run.progress import Progress
from ..run.supervisor import CORES, run_jobs
from ..run.watchdog import Limits
from ..service import tracebacks
from ..service.db import QUERY_FAILED
from ..service.interface import Service
from ..trace import transport
from .promises import Broken, Exercise, Promise, Trial
from .verdicts import Report, Verdict, chosen, conclude

_FAILED_QUERY = tracebacks.headline(DatabaseError(QUERY_FAILED))  # the scenario's doing, and no slip


def examine(
    exercise: Exercise,
    service: Service,
    *,
    only: str | None = None,
    seed: int = 0,
    replay: bool = False,
    progress: Progress = lambda done: None,
    environment: Environment | None = None,
    limits: Limits | None = None,
    cores: int = CORES,
) -> Report:
    """Each promise, or `only` one, is tried on its number of seeds, from `seed` up.

    A `replay` tries that one seed, passes on the class's prints, and keeps the last run even of a kept promise.
    """
    promises, verdicts = chosen(exercise, only), list[Verdict]()
    groups = [list(group) for _, group in groupby(promises, lambda promise: promise.group or promise.name)]
    jobs = [partial(_try_group, group, service, seed, replay) for group in groups]
    service.share_sources()
    environment = environment or Environment(prints=replay)
    with closing(
        run_jobs(jobs, sim.HOST, environment=environment, limits=limits, progress=progress, cores=cores)
    ) as results:
        for _, result in results:
            promise = promises[len(verdicts)]
            if isinstance(result, LimitExceeded):  # it would cost seconds to find again
                verdicts.append(_halted(promise, result, *result.doing or ("", seed)))
                break
            if isinstance(result, StampedeError):
                raise result
            verdicts.append(_received(promise, *result))
    return conclude(exercise, verdicts, only)


def _try_group(promises: Sequence[Promise], service: Service, seed: int, replay: bool) -> Iterator[Any]:
    """The job. Only a trace that will be shown is sent back."""
    shared: dict[Any, Any] = {}
    for promise in promises:
        for offset in range(1 if replay else promise.seeds):
            verdict = _try(promise, Trial(service, seed + offset, shared))
            if verdict.status != "passed":
                break
        trace = verdict.trace if replay or verdict.status != "passed" else None
        fields = vars(replace(verdict, trace=None))
        del fields["promise"]
        yield fields, trace and (transport.encode(trace), trace.scenario)


def _received(promise: Promise, fields: dict[str, Any], trace: Any) -> Verdict:
    return replace(Verdict(promise, **fields), trace=trace and transport.decode(*trace))


def _halted(promise: Promise, error: ServiceError, story: str, seed: int) -> Verdict:
    message = f"Scenario: {story}\n" * bool(story) + f"Happened: {error}"
    return Verdict(promise, "failed", message, seed, stalled=isinstance(error, Stalled), halt=str(error))


def _try(promise: Promise, trial: Trial) -> Verdict:
    try:
        promise.test(trial)
    except Unwritten as error:
        return Verdict(promise, "not attempted", f"This part is still to be written:{error.where}")
    except ServiceError as error:
        return _halted(promise, error, trial.story, trial.seed)
    except Broken as broken:
        lines = [f"Scenario: {trial.story}", f"Expected: {broken.expected}", f"Happened: {broken.happened}"]
        # The scenario's own failed query would send the learner after the wrong line, unless it is the very point.
        to_the_point = any(request.detail == _FAILED_QUERY for request in broken.requests[-1:])
        problems = [p for p in broken.trace.problems if p.kind != "wrong" and (p.cause != "database" or to_the_point)]
        message = "\n".join([*lines, *(problem.text for problem in problems)])
        return Verdict(
            promise, "failed", message, trial.seed, broken.trace, broken.requests, symptoms=_symptoms(broken)
        )
    return Verdict(promise, "passed", "", trial.seed, trial.trace)


def _symptoms(broken: Broken) -> frozenset[str]:
    """A promise lists last the request that broke it."""
    culprit = broken.requests[-1] if broken.requests else None
    if culprit is None or culprit.outcome not in ("failed", "wrong") or culprit.detail == _FAILED_QUERY:
        return frozenset()
    requests = (*broken.trace.setup.requests, *broken.trace.requests)
    return frozenset(r.detail for r in requests if r.outcome == culprit.outcome) - {_FAILED_QUERY}
