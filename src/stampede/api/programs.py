"""What a check and a board need in order to judge a program: its TTL, and runs that are not distorted."""

from collections.abc import Iterable
from dataclasses import replace

from .. import exercises
from ..checking.programs import examine_program
from ..checking.promises import Exercise
from ..checking.verdicts import Report
from ..errors import ServiceError, StampedeError
from ..run.progress import watcher
from ..scenario import Scenario
from ..scenario.timings import TTL, Timings
from ..service.program import Program
from ..trace import Trace
from .simulate import play_live, servers_for

ATTEMPTS = 3  # at a run that is to be judged


def ttl_for(services: Iterable[object], ttl: float) -> float:
    """A program's own TTL takes the place of the default."""
    named = {service.ttl for service in services if isinstance(service, Program) and service.ttl}
    if ttl != TTL:
        named.add(ttl)
    if len(named) > 1:
        raise StampedeError(f"One TTL is played, and {' and '.join(f'{n:g}' for n in sorted(named))} s are named.")
    return named.pop() if named else ttl


def check_program(exercise: Exercise, program: Program, *, only: str | None, seed: int, timings: Timings) -> Report:
    if exercise.for_programs is None:
        names = ", ".join(each.name for each in exercises.in_order() if each.for_programs is not None)
        raise StampedeError(f"{exercise.name} needs a Python class. A program can be held to: {names}.")
    program = replace(program, ttl=timings.ttl)
    with watcher.get().progress(exercise.name) as progress, servers_for(True).running() as servers:

        def play(scenario: Scenario) -> Trace | ServiceError:
            return play_live(program, scenario, servers, lambda _: None, ATTEMPTS)

        return examine_program(exercise, play, only=only, seed=seed, timings=timings, progress=progress)
