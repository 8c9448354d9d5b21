"""Runs jobs in warm host processes, several at once, and stops any job that passes its limits."""

import atexit
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import IO, Any, cast

import psutil

from ..errors import LimitExceeded, StampedeError, Unplayable
from ..service import packing, tracebacks
from ..trace.unpickling import NotData, load_data
from . import kernel, output, reaper
from .jobs import FIXED_VARIABLES, HEARTBEAT, Environment, Job
from .processes import Reaper, start_python
from .progress import Progress
from .watchdog import POLL_INTERVAL, Limits, Watchdog

CORES = min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, 8)
FORKS = sys.platform == "linux"  # Windows cannot fork, and macOS's libraries do not survive it

_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')  # as faulthandler writes it
_IDLE = object()  # the kind of an empty message, which no job can imitate
_PACKAGE = re.compile(r"-packages/(\w+)")

_reapers: dict[int, Reaper] = {}  # by their owner's process id
_adopting = threading.Lock()


def kernel_confines() -> bool:
    """Whether a job's confinement holds for compiled code too."""
    return FORKS and kernel.can_confine()


def _end_with_caller(pid: int) -> None:
    """A host that is stuck in compiled code cannot notice that its caller was killed, so a reaper does."""
    with _adopting, suppress(OSError, EOFError):  # a host that could not start is reported with its log
        if os.getpid() not in _reapers:
            _reapers[os.getpid()] = Reaper()
        _reapers[os.getpid()].order("adopt", pid)


class Host:
    """The caller's end of a process that runs `host.py`."""

    def __init__(self, preload: str) -> None:
        self.forks, self.idle, self.wake = FORKS, False, threading.Event()
        self.inbox: deque[tuple[Any, ...]] = deque()
        self._loads: Callable[[bytes], Any] = pickle.loads
        arguments = "-m", f"{__package__}.host", preload, "fork" if FORKS else "reuse"
        self.process, self._orders, self._replies = start_python(
            *arguments, stderr=subprocess.PIPE, env=os.environ | FIXED_VARIABLES
        )
        _end_with_caller(self.process.pid)
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with self._replies, suppress(Exception):  # a message that is damaged counts as a crash
            while True:
                message = pickle.load(self._replies)
                try:
                    self.inbox.append(self._loads(message) if message else (_IDLE,))
                except NotData as error:
                    self.inbox.append(("bug", str(error)))
                self.wake.set()
        self.inbox.append(("exited",))
        self.wake.set()

    def send(self, order: tuple[list[str], bytes], confined: bool) -> None:
        self.idle, self._loads = False, load_data if confined else pickle.loads
        with suppress(OSError):  # its exit is in the inbox
            pickle.dump(order, self._orders)
            self._orders.flush()

    def close(self) -> str:
        """End it, with all that it started. Returns what it wrote to stderr."""
        if self.process.poll() is None:
            with suppress(psutil.Error):
                reaper.kill(reaper.suspended_family(psutil.Process(self.process.pid)))
        self.process.wait()
        with suppress(OSError):
            self._orders.close()
        with cast(IO[bytes], self.process.stderr) as log:
            return "" if log.closed else log.read().decode(errors="replace")


# The hosts that nobody is using, by their owner's process id and what they have imported.
_spare: dict[tuple[int, str], list[Host]] = defaultdict(list)


@atexit.register
def close_hosts() -> None:
    for (owner, _), hosts in _spare.items():
        while owner == os.getpid() and hosts:
            hosts.pop().close()
    if own := _reapers.pop(os.getpid(), None):
        own.close()


class _Execution:
    """One job, from its sending until the caller has had all its results."""

    def __init__(self, job: Job, environment: Environment, limits: Limits) -> None:
        pickled, imports = packing.dumps_with_imports(job)
        self.order = imports, pickle.dumps((environment, pickled))
        self.output: deque[tuple[object, Any]] = deque()  # results, prints and refusals
        self.done, self.over = 0.0, False
        self.watchdog: Watchdog | None = None
        self._limits, self._pid = limits, 0
        self._places: list[tracebacks.Place] = []
        self._polled, self._doing = 0.0, None
        self._server: str | None = None  # to which it tried to connect; the kernel holds it there until it is stopped

    def receive(self, kind: object, *content: Any) -> None:
        if kind == "started" and not self.watchdog:
            self._pid, self._polled = content[0], time.monotonic()
            self.watchdog = Watchdog(self._pid, self._limits)
        elif kind == "heartbeat" and self.watchdog:
            stepped, self.done, self._doing, self._places = content
            if stepped:
                self.watchdog.stepped()
        elif kind == "connects":
            self._server = self._server or content[0]
        elif self._server:  # nothing that its other threads go on to report counts
            if kind in (_IDLE, "exited"):
                self.fail(_connects(self._server, [], self._places))
        elif kind in ("result", "printed", "refused", "bug"):
            self.output.append((kind, content[0]))
        elif kind == "finished":
            self.done, self.over = 1.0, True
        else:
            self.fail(LimitExceeded("made Python exit or crash", "Look for os._exit, or a lack of memory."))

    def fail(self, error: StampedeError) -> None:
        if not self.over:
            self.output.append(("result", error))
            self.done, self.over = 1.0, True

    def enforce_limits(self, host: Host) -> bool:
        """Returns whether the job had to be stopped, which takes its host with it."""
        if self.over or not self.watchdog or (now := time.monotonic()) < self._polled + POLL_INTERVAL:
            return False
        self._polled = now
        if not (error := self.watchdog.poll()) and not self._server:
            return False
        # A job that is stuck in C sends no heartbeat, but faulthandler can still say where it is.
        if sys.platform != "win32":
            with suppress(OSError):
                os.kill(self._pid, signal.SIGUSR1)
                time.sleep(POLL_INTERVAL)
        self.watchdog.kill()
        frames = [tracebacks.Place(file, int(line), name) for file, line, name in _FRAME.findall(host.close())]
        places = [place for place in reversed(frames) if tracebacks.is_learners(place.filename)]
        if self._server:
            self.fail(_connects(self._server, frames, places or self._places))
        elif error:
            self.fail(error.at(tracebacks.lines(places or self._places), self._doing))
        return True


def _connects(server: str, frames: Sequence[tracebacks.Place], places: Sequence[tracebacks.Place]) -> Unplayable:
    """`frames` is the job's stack, from the innermost, and `places` are the user's lines in it."""
    called = takewhile(lambda frame: not tracebacks.is_learners(frame.filename), frames)
    packages = [name for frame in called for name in _PACKAGE.findall(frame.filename) if name != "stampede"]
    who = f"`{packages[-1]}`" if packages and places else "A compiled library"
    return Unplayable(
        f"{who} opens a connection of its own to {server}, which cannot be simulated. Nothing was sent. "
        f"Use a Redis client that is written in Python, and `db` for any other server.{tracebacks.lines(places)}"
    )


def run_jobs(
    jobs: Sequence[Job],
    preload: str,
    *,
    environment: Environment | None = None,
    limits: Limits | None = None,
    progress: Progress = lambda done: None,
    cores: int = CORES,
) -> Generator[tuple[int, Any], None, None]:
    """Yields each job's results with the job's index, in the order of the jobs, and passes their prints on.

    A job that raises a StampedeError, or is stopped, has that error as its last result. `preload` names the
    module whose `prepare()` makes a host ready. Close the generator to stop all jobs; `progress` may raise to do so.
    """
    environment = environment or Environment()
    executions = [_Execution(job, environment, limits or Limits()) for job in jobs]
    waiting, spare, wake = deque(executions), _spare[os.getpid(), preload], threading.Event()
    hosts: dict[Host, _Execution | None] = {}

    def attend(host: Host) -> None:
        execution = hosts[host]
        while host.inbox:
            kind, *content = host.inbox.popleft()
            if execution:
                execution.receive(kind, *content)
            host.idle = kind is _IDLE
            if kind == "exited" or host.idle and execution and environment.submitted and not host.forks:
                del hosts[host]
                if execution and execution.watchdog:
                    execution.watchdog.kill()  # a job may have outlived its host
                if (log := host.close()) and not execution:
                    raise StampedeError(f"The course cannot start its own Python process. Install it again.\n{log}")
                return
        if execution and execution.enforce_limits(host):
            del hosts[host]
        elif host.idle:
            if execution and execution.watchdog and host.forks:
                execution.watchdog.kill()
            execution = hosts[host] = waiting.popleft() if waiting else None
            if execution:
                host.send(execution.order, confined=bool(environment.confinement))

    try:
        for index, current in enumerate(executions):
            while current.output or not current.over or current in hosts.values():
                while len(hosts) < min(cores, len(waiting) + sum(map(bool, hosts.values()))):
                    try:
                        host = spare.pop()
                    except IndexError:
                        host = Host(preload)
                    hosts[host], host.wake = None, wake
                    wake.set()
                if not current.output:
                    wake.wait(HEARTBEAT)
                    wake.clear()
                for host in list(hosts):
                    attend(host)
                while current.output:
                    kind, content = current.output.popleft()
                    if kind == "result":
                        yield index, content
                    elif kind == "printed":
                        for posted in content:
                            output.show(*posted)
                    elif kind == "refused":
                        if environment.confinement:
                            environment.confinement.note(content)
                    else:
                        raise RuntimeError(f"The course's own code failed. Please report this.\n{content}")
                progress(sum(execution.done for execution in executions) / len(executions))
    finally:
        for host, execution in sorted(hosts.items(), key=lambda pair: pair[0].idle):
            if execution and not (host.forks and execution.watchdog):
                host.close()
                continue
            if execution and execution.watchdog:
                execution.watchdog.kill()
            spare.append(host)
