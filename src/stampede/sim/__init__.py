"""The simulator: the learner's real code on virtual time, fakeredis and a modelled database.

This file is the caller's side. All other modules here are for the host process, apart from the sizes of keys
in `redis/eviction`.
"""

import os
import pkgutil
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import ScenarioError, ServiceError, StampedeError, UnusableFile
from ..run.jobs import Environment
from ..run.progress import Progress
from ..run.supervisor import run_jobs
from ..run.watchdog import Limits
from ..scenario import Scenario, faults
from ..service import versions
from ..service.files import FileService
from ..service.interface import CLASS_NAME, Service
from ..service.snapshots import Snapshot
from ..trace import Trace, transport
from ..trace.steps import Replay, Selection
from ..trace.table import Chunk

HOST = f"{__name__}.host"
LIMITS = Limits(seconds=900)


def _call(name: str, *args: Any) -> Iterator[Any]:
    """A job that names a function of the host, which the caller thus need not import."""
    yield from pkgutil.resolve_name(f"{HOST}:{name}")(*args)


def run_all(
    runs: Sequence[tuple[Service, Scenario]], progress: Progress
) -> Generator[Trace | ServiceError, None, None]:
    """Play the runs on as many cores as there are. Yields, in their order, each one's trace or why it was halted."""
    for service, scenario in runs:
        service.share_sources()
        for fault in scenario.faults:
            if not isinstance(fault, faults.SIMULATED):
                raise ScenarioError(f"{type(fault).__name__} cannot be simulated: {fault.needs}")
    jobs = [partial(_call, "play_job", *run) for run in runs]
    earlier: list[dict[str, Chunk]] = []
    with closing(run_jobs(jobs, HOST, limits=LIMITS, progress=progress)) as results:
        for index, result in results:
            if isinstance(result, StampedeError) and not isinstance(result, ServiceError):
                raise result
            if isinstance(result, list):
                earlier += result
                continue
            if not isinstance(result, ServiceError):
                result = transport.decode(result, runs[index][1])
                result = transport.after(earlier, result) if earlier else result
            earlier = []
            yield result


def run(service: Service, scenario: Scenario, progress: Progress = lambda done: None) -> Trace:
    (result,) = run_all([(service, scenario)], progress)
    if isinstance(result, ServiceError):
        raise result
    return result


def record(
    trace: Trace,
    selection: Selection,
    progress: Progress = lambda done: None,
    *,
    instead: Scenario | None = None,
    environment: Environment | None = None,
    limits: Limits = LIMITS,
) -> Replay | None:
    """Play a simulated run again, or another scenario `instead`, for the steps of `selection`.

    Returns None if it is halted, or if the same scenario goes another way this time.
    """
    job = partial(_call, "record_job", trace._code, instead or trace.scenario, selection)
    silent = replace(environment or Environment(), prints=False)
    *_, (_, result) = run_jobs([job], HOST, environment=silent, limits=limits, progress=progress)
    if isinstance(result, StampedeError):
        return None
    replay, fingerprint = result
    return replay if instead or fingerprint == selection.fingerprint(trace) else None


def require_python_file(file: Path) -> None:
    if file.suffix.lower() == ".ipynb":
        raise UnusableFile(
            f"{file.name} is a notebook, and this command takes a Python file. Copy your class and its imports into "
            f"a file such as service.py, call the class {CLASS_NAME}, and name that file. To check a saved lab, "
            "use `stampede check` or `stampede progress`."
        )


def load_service(file: Path, environment: Environment | None = None, limits: Limits = LIMITS) -> FileService:
    """The service in a Python file. A host imports it once, to find any mistake; the caller never does."""
    require_python_file(file)
    if not os.path.isfile(file):
        raise UnusableFile(f"There is no file {file.absolute()}. Give a class, or the path of a Python file.")
    job = partial(_call, "import_job", FileService(file.resolve()))
    ((_, result),) = run_jobs([job], HOST, environment=environment or Environment(prints=False), limits=limits)
    if isinstance(result, StampedeError):
        raise result
    return FileService(file.resolve(), result)


def snapshots(service: FileService) -> list[Snapshot]:
    """The class as each of two workers has it after the import. The list is empty if they cannot import it."""
    return _ask("snapshot_job", service)


def versions_of(service: Service) -> dict[str, str]:
    """Of Python, the Redis client and the installed packages that the service imports."""
    return versions.of(_ask("packages_job", service))


def _ask(job: str, service: Service) -> list[Any]:
    """The items of the job's one result, or none if the job fails."""
    silent = Environment(prints=False)
    ((_, result),) = run_jobs([partial(_call, job, service)], HOST, environment=silent, limits=LIMITS)
    return [] if isinstance(result, StampedeError) else list(result)
