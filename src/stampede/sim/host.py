"""What the simulator's host process does: it prepares itself once, and then plays runs."""

import asyncio
import dis
import gc
import inspect
import io
import sys
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout, suppress
from types import FrameType
from typing import Any

from ..errors import ServiceError
from ..run.jobs import activity
from ..scenario import Scenario
from ..scenario.faults import Change
from ..scenario.phases import Poll, Traffic, total_requests
from ..service import slips, tracebacks, versions
from ..service.files import FileService
from ..service.interface import Service
from ..service.packing import pack
from ..service.snapshots import Snapshot, snapshot
from ..trace import Trace, transport
from ..trace.steps import Replay, Selection
from . import hooks, machines
from .coverage import Coverage
from .recorder import Recorder
from .simulation import Simulation


class _WarmUp:
    def __init__(self, redis: Any, db: Any) -> None:
        self.redis, self.db = redis, db

    async def get(self, product_id: int) -> Any:
        await self.redis.get("key") or await self.redis.set("key", "value", ex=1)
        return await self.db.fetch(product_id)


def prepare() -> None:
    """Make this process a host for simulations."""
    hooks.install()
    machines.share_loaded_modules()
    play(pack(_WarmUp), Scenario([Traffic(100, 0.2)]))  # fills the caches that each job would fill for itself
    gc.collect()
    gc.set_threshold(50_000, 20, 100)  # a trace only grows, so frequent collections find nothing


def play(service: Service, scenario: Scenario, coverage: Coverage | None = None) -> Trace:
    simulation = Simulation(service, scenario)
    if coverage:
        coverage.attach(simulation)
    return _play(simulation, service, scenario)


def _play(simulation: Simulation, service: Service, scenario: Scenario) -> Trace:
    try:
        return simulation.play()
    except slips.Unawaited as slip:
        raise _replay(service, scenario) or slip from None


def _replay(service: Service, scenario: Scenario) -> ServiceError | None:
    """Play it again, noting where each coroutine is made and each future returned, which slows a run too much."""

    def note_return(frame: FrameType, event: str, value: Any) -> None:
        code = frame.f_code
        returns = event == "return" and dis.opname[code.co_code[frame.f_lasti]] == "RETURN_VALUE"
        if (
            returns
            and asyncio.isfuture(value)
            and code.co_flags & inspect.CO_COROUTINE
            and tracebacks.is_learners(code.co_filename)
        ):
            place = tracebacks.Place(code.co_filename, frame.f_lineno, code.co_name)
            slips.returned_at.setdefault(id(value), (value, place))

    sys.set_coroutine_origin_tracking_depth(4)
    sys.setprofile(note_return)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            Simulation(service, scenario).play()
    except ServiceError as error:
        return error
    finally:
        sys.setprofile(None)
        sys.set_coroutine_origin_tracking_depth(0)
        slips.returned_at.clear()
    return None


def play_job(service: Service, scenario: Scenario) -> Iterator[dict[str, Any]]:
    """Yields the trace. Before that, a long run sends lists of its older records."""
    simulation = Simulation(service, scenario)
    run, planned = simulation.run, max(1, total_requests(scenario.phases))
    activity.done = lambda: (run.arrived - run.unanswered) / planned
    simulation.stream(lambda chunks: activity.send([chunks]))
    yield transport.encode(_play(simulation, service, scenario))


def record_job(service: Service, scenario: Scenario, selection: Selection) -> Iterator[tuple[Replay, object]]:
    recorder = Recorder(service, scenario, selection)
    with recorder.listening:
        trace = recorder.simulation.play()
    yield recorder.replay(), selection.fingerprint(trace)


class _Import:
    """A service that loads another, and serves nothing."""

    def __init__(self, service: FileService) -> None:
        self._service, self.name = service, service.name
        self.snapshots: list[Snapshot] = []  # of each worker's class, if the caller has imported it too

    def share_sources(self) -> None:
        pass

    def load(self) -> type:
        cls = self._service.load()
        self.name = cls.__name__
        if self._service.module:
            self.snapshots.append(snapshot(cls))
        return _WarmUp


def import_job(service: FileService) -> Iterator[str]:
    """Import the file once, as a worker would. Yields the name of its class."""
    play(importing := _Import(service), Scenario([], workers=1))
    yield importing.name


def packages_job(service: Service) -> Iterator[set[str]]:
    """Yields those that the service imports for a miss, a hit and a change, or until it is halted."""
    with versions.noting_imports() as packages, suppress(ServiceError):
        play(service, Scenario([Poll(1, 3)], faults=[Change(1, at=1.5)], workers=1, products=1))
    yield packages


def snapshot_job(service: FileService) -> Iterator[list[Snapshot]]:
    play(importing := _Import(service), Scenario([], workers=2))
    yield importing.snapshots
