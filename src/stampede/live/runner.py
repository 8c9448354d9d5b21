"""Plays one scenario in real time."""

import sys
from concurrent.futures import ThreadPoolExecutor, wait

from ..errors import ScenarioError
from ..run.progress import Progress
from ..scenario import Scenario, faults, total_requests
from ..service.interface import Service
from ..service.program import Program
from ..trace import Trace
from .postgres.server import require_pool, usable_cores
from .processes.backend import ClassBackend
from .program.backend import ProgramBackend
from .redis.cache import Cache, OwnRedis
from .redis.directory import Directory
from .redis.proxy import is_of_a_link
from .servers import Servers

MAX_SECONDS, MAX_REQUESTS = 900, 1_000_000
LEAST_MEMORY = 10_000_000  # bytes

_NOT_OF_REDIS = faults.WorkerFault | faults.Cancel | faults.Ask | faults.Change | faults.DatabaseFault


def run(
    service: Service | Program, scenario: Scenario, servers: Servers, progress: Progress = lambda done: None
) -> Trace:
    _require_size(scenario)
    with servers.running():
        _require_playable(scenario, servers.cache)
        _require_capacities(scenario, servers)
        with servers.prepared(scenario.ids) as (scope, dial, schema), schema.connect() as connection:
            given = scenario, Directory(servers.cache, scope), schema, connection
            backend = ProgramBackend(service, *given) if isinstance(service, Program) else ClassBackend(service, *given)
            # A kernel already runs an event loop on this thread.
            with ThreadPoolExecutor(1, "live run") as thread:
                result = thread.submit(backend.play, scope, dial)
                try:
                    while not wait([result], 0.1).done:
                        progress(backend.progress)
                finally:
                    backend.interrupted.set()
            return result.result().opened()


def _require_size(scenario: Scenario) -> None:
    moments = [fault.at.delay if isinstance(fault.at, faults.Event) else fault.at or 0 for fault in scenario.faults]
    if (seconds := max([scenario.seconds, *moments])) > MAX_SECONDS:
        raise ScenarioError(
            f"This scenario lasts {seconds:,.0f} s, which a live run has to sit through, and the limit is "
            f"{MAX_SECONDS} s. Shorten it, or play it in the simulator."
        )
    if total_requests(scenario.phases) > MAX_REQUESTS:
        raise ScenarioError(f"A live run has at most {MAX_REQUESTS:,} requests. Shorten it, or simulate it.")
    require_pool(scenario.pool)


def _require_capacities(scenario: Scenario, servers: Servers) -> None:
    restarts = any(isinstance(fault, faults.RedisRefuses) for fault in scenario.faults)
    spare_cores, small = max(0, len(usable_cores()) - 1), (scenario.maxmemory or 0) < LEAST_MEMORY
    reasons = [
        ("redis_rate", True, "a real Redis is as fast as its machine"),
        ("maxmemory", not isinstance(servers.cache, OwnRedis), "it is set only on the course's own single Redis"),
        ("maxmemory", small, f"below {LEAST_MEMORY:,} bytes, the connections' buffers would decide the result"),
        ("maxmemory", restarts, "the scenario also has RedisRefuses, and a restarted server has lost the setting"),
        ("db_cores", not servers.owns_postgres, "only a PostgreSQL that the course started is confined to cores"),
        ("db_cores", (scenario.db_cores or 0) > spare_cores, f"this machine can spare {spare_cores} for PostgreSQL"),
    ]
    for name, applies, reason in reasons:
        if getattr(scenario, name) and applies:
            raise ScenarioError(f"{name} cannot be played live: {reason}. The simulator can play it.")


def _require_playable(scenario: Scenario, cache: Cache) -> None:
    hangs = any(isinstance(fault, faults.RedisHangs) and not is_of_a_link(fault) for fault in scenario.faults)
    for fault in scenario.faults:
        reason: str | None
        if isinstance(fault, faults.Pause) and sys.platform == "win32":
            reason = "Windows has no SIGSTOP"
        elif isinstance(fault, faults.Measure | faults.CallersEdit):
            reason = "it reaches into the workers' memory"
        else:
            reason = None if isinstance(fault, _NOT_OF_REDIS) or is_of_a_link(fault) else cache.why_not(fault)
        if not reason and isinstance(fault, faults.RedisErrors) and hangs:
            reason = "the scenario also has RedisHangs, and a stopped server cannot be told to change"
        if reason:
            step = "The simulator can play it." if isinstance(fault, faults.SIMULATED) else "See docs/failover.md."
            raise ScenarioError(f"{type(fault).__name__} cannot be played live: {reason}. {step}")
