"""Plays a scenario against a class, on the runner of the caller's choice."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from .. import sim
from ..checking.programs import can_be_judged
from ..errors import ScenarioError, ServiceError
from ..run.output import each_traceback_once
from ..run.progress import Progress, watcher
from ..scenario import Scenario
from ..service.interface import Service
from ..service.network import notice
from ..service.program import Program
from ..trace import Trace
from .services import Playable, service_or_program

if TYPE_CHECKING:
    from ..live.servers import Servers


def simulate(cls: Playable, scenario: Scenario, *, live: "bool | Servers" = False, quiet: bool = False) -> Trace:
    """Play `scenario` against `cls`, a class, the path of a Python file or a `Program`, and return what happened.

    With `live`, it is played in real time on real servers: throw-away ones, or the `Servers` that are given.
    A program is always played so.
    The first exception, wrong answer and timeout are printed, unless `quiet`, and kept in `trace.problems`.
    That the load generator fell behind is printed in any case.
    """
    (trace,) = simulate_all([cls], scenario, live, quiet)
    return trace


@each_traceback_once()
def simulate_all(
    classes: Sequence[Playable], scenario: Scenario, live: "bool | Servers", quiet: bool, label: str = ""
) -> list[Trace]:
    """The progress bar shows `label`, or else the services' names."""
    if not isinstance(scenario, Scenario):
        raise ScenarioError(
            "simulate takes the class and then a scenario: "
            "simulate(ProductService, Scenario([Traffic(rate=1000, seconds=1)]))."
        )
    runs, traces = [(service_or_program(cls), scenario) for cls in classes], []
    label = label or ", ".join(service.name for service, _ in runs)
    with watcher.get().progress(label) as progress, closing(play_all(runs, live, progress)) as results:
        for result in results:
            if isinstance(result, ServiceError):
                raise result
            traces.append(result)
    if not quiet and (redirected := notice(address for trace in traces for address in trace.redirected)):
        watcher.get().tell(redirected)
    for trace in traces:
        for problem in trace.problems:
            if not quiet or problem.kind == "runner":
                watcher.get().tell(f"{trace.service}: {problem.text}")
    return traces


def play_all(
    runs: Sequence[tuple[Service | Program, Scenario]], live: "bool | Servers", progress: Progress, attempts: int = 1
) -> Generator[Trace | ServiceError, None, None]:
    """Each run's trace, or why it was halted. Simulations run side by side, and live runs in turn.

    A program has so many `attempts` at a run that is not distorted.
    """
    simulated = [] if live else [(service, scenario) for service, scenario in runs if not isinstance(service, Program)]
    if len(simulated) == len(runs):
        yield from sim.run_all(simulated, progress)
        return
    results = list(sim.run_all(simulated, lambda _: None)) if simulated else []  # first, or they would take the CPU
    with servers_for(live).running() as servers:
        for done, (service, scenario) in enumerate(runs):
            if live or isinstance(service, Program):
                tries = attempts if isinstance(service, Program) else 1
                yield play_live(service, scenario, servers, lambda share: progress((done + share) / len(runs)), tries)  # noqa: B023
            else:
                yield results.pop(0)


def play_live(
    service: Service | Program, scenario: Scenario, servers: "Servers", progress: Progress, attempts: int
) -> Trace | ServiceError:
    """The first run that can be judged, or else the last of the `attempts`."""
    from ..live.runner import run  # the simulator does without psycopg

    furthest = 0.0

    def advance(share: float) -> None:
        """A run may outlast its scenario, and one that is played again starts from 0."""
        nonlocal furthest
        furthest = min(1.0, max(furthest, share))
        progress(furthest)

    try:
        for _ in range(attempts):
            if can_be_judged(trace := run(service, scenario, servers, advance)):
                break
    except ServiceError as error:
        return error
    return trace


def servers_for(live: "bool | Servers") -> "Servers":
    from ..live.servers import Servers

    if live and live is not True and not isinstance(live, Servers):
        raise ScenarioError("live is True, False or a Servers, as in live=Servers(redis=URL, postgres=URL).")
    return live if isinstance(live, Servers) else Servers()
