"""Plays one scenario in real time."""

import sys
from concurrent.futures import ThreadPoolExecutor, wait

from ..errors import ScenarioError
from ..run.progress import Progress
from ..scenario import Scenario, faults
from ..service.interface import Service
from ..trace import Trace
from .backend import LiveBackend
from .postgres.server import require_pool
from .redis.cache import Cache
from .servers import Servers

MAX_SECONDS = 900

_NOT_OF_REDIS = faults.WorkerFault | faults.Cancel | faults.Ask | faults.Change | faults.DatabaseFault


def run(service: Service, scenario: Scenario, servers: Servers, progress: Progress = lambda done: None) -> Trace:
    _require_size(scenario)
    with servers.running():
        _require_playable(scenario, servers.cache)
        with servers.prepared(scenario.ids) as (scope, dial, schema), schema.connect() as connection:
            backend = LiveBackend(service, scenario, servers.cache, schema, connection)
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
    require_pool(scenario.pool)


def _require_playable(scenario: Scenario, cache: Cache) -> None:
    hangs = any(isinstance(fault, faults.RedisHangs) for fault in scenario.faults)
    for fault in scenario.faults:
        reason: str | None
        if isinstance(fault, faults.Pause) and sys.platform == "win32":
            reason = "Windows has no SIGSTOP"
        elif isinstance(fault, faults.Measure | faults.CallersEdit):
            reason = "it reaches into the workers' memory"
        else:
            reason = None if isinstance(fault, _NOT_OF_REDIS) else cache.why_not(fault)
        if not reason and isinstance(fault, faults.RedisErrors) and hangs:
            reason = "the scenario also has RedisHangs, and a stopped server cannot be told to change"
        if reason:
            step = "The simulator can play it." if isinstance(fault, faults.SIMULATED) else "See docs/failover.md."
            raise ScenarioError(f"{type(fault).__name__} cannot be played live: {reason}. {step}")
