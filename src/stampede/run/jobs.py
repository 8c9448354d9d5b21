"""What a job is, where it runs, and how it shows that it is getting on."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from .confinement import Confinement
from .output import LogSettings

HEARTBEAT = 0.05  # seconds
# The order of a set of strings and the local time must not depend on the machine. BLAS's threads would hinder a fork.
FIXED_VARIABLES = {"PYTHONHASHSEED": "0", "TZ": "UTC", "OPENBLAS_NUM_THREADS": "1", "MPLBACKEND": "agg"}

# It is pickled to a host and called there. Each thing that it yields is pickled back.
Job = Callable[[], Iterable[Any]]


@dataclass(frozen=True)
class Environment:
    """Where a job runs. By default it sees what its caller sees."""

    folder: str = field(default_factory=os.getcwd)
    path: list[str] = field(default_factory=lambda: [os.path.abspath(entry) for entry in sys.path])
    variables: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    logs: LogSettings = field(default_factory=LogSettings)
    prints: bool = True  # whether the job's prints and log records reach the caller
    submitted: bool = False  # the code is somebody else's: it shares a process with no other, and leaves no bytecode
    confinement: Confinement | None = None  # only for submitted code, since it lasts as long as its process

    def enter(self) -> None:
        os.chdir(self.folder)
        sys.path[:] = self.path
        sys.dont_write_bytecode = self.submitted
        os.environ.clear()
        os.environ.update(self.variables | FIXED_VARIABLES)


@dataclass
class Activity:
    """A job sets these, and the host's heartbeat reads them."""

    # Something that changes for as long as the user's code gets on. None while only the course's own code runs.
    steps: Callable[[], object] = lambda: None
    done: Callable[[], float] = lambda: 0.0  # the share of the job
    send: Callable[[Any], None] = print  # gives the caller a result at once, from where a job cannot yield
    sample: Callable[[], None] = lambda: None  # is called at each heartbeat, on its thread
    doing: Any = None  # plain data that the caller gets with the error, if the job has to be stopped


activity = Activity()
