"""Plays a scenario against a class, on the runner of the caller's choice."""

from typing import TYPE_CHECKING

from .errors import ScenarioError
from .isolation import pack
from .scenario import Scenario
from .trace import Trace
from .watching import watcher

if TYPE_CHECKING:
    from .live.servers import Servers


def simulate(cls: type, scenario: Scenario, *, live: "bool | Servers" = False, quiet: bool = False) -> Trace:
    """Play `scenario` against the service `cls` and return what happened.

    With `live`, it is played in real time on real servers: throw-away ones, or the `Servers` that are given.
    The first exception, wrong answer and timeout are printed, unless `quiet`, and kept in `trace.problems`.
    That the load generator fell behind is printed in any case.
    """
    if not isinstance(scenario, Scenario):
        raise ScenarioError(
            "simulate takes the class and then a scenario: "
            "simulate(ProductService, Scenario([Traffic(rate=1000, seconds=1)]))."
        )
    service = pack(cls)
    with watcher.get().progress(service.name) as progress:
        if live:
            from .live.runner import run  # the simulator does without psycopg

            trace = run(service, scenario, servers_for(live), progress)
        else:
            from . import sim  # and a live worker, which imports this file, without fakeredis

            trace = sim.run(service, scenario, progress)
    for problem in trace.problems:
        if not quiet or problem.kind == "runner":
            watcher.get().tell(f"{trace.service}: {problem.text}")
    return trace


def servers_for(live: object) -> "Servers":
    from .live.servers import Servers

    if live is not True and not isinstance(live, Servers):
        raise ScenarioError("live is True, False or a Servers, as in live=Servers(redis=URL, postgres=URL).")
    return Servers() if live is True else live
