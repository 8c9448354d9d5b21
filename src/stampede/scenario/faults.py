"""What can go wrong, and when.

`at` and `until` are a time in seconds, on the clock of the phases, or an event. A fault that needs a worker
or a request and names none takes the one that caused its event.
"""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from ..errors import ScenarioError, require_id, require_number
from .phases import DAY, LONGEST

DEFAULT_SERVER = "localhost:6379"  # of the `redis` that a service is given
_UNKNOWN = "it is none of the faults in docs/model.md. Make it a subclass of one of those."


@dataclass(frozen=True)
class Event:
    """The `n`-th time that something happens after the warm-up, plus `delay` seconds.

    With `worker`, only that worker's events count. With `request`, only those of that request and of its tasks.
    With `since`, only those from that time on.
    """

    n: int = 1
    _: KW_ONLY
    delay: float = 0.0
    worker: int | None = None
    request: int | None = None
    since: float = 0.0

    def __post_init__(self) -> None:
        require_number("An event's n", self.n, 1, whole=True)
        require_number("An event's request", self.request or 0, whole=True)
        require_number("delay", self.delay, 0, DAY)
        require_number("since", self.since, 0, LONGEST)


class QueryStarts(Event):
    """A `db.fetch` gets its connection, just before it reads the row."""


class QueryEnds(Event):
    """The database finishes a `db.fetch`, well or badly."""


class CommandRuns(Event):
    """A command has taken effect in Redis, and its reply is not yet back."""


class ChangeReturns(Event):
    """A call of `on_change` has returned."""


EVENTS = (QueryStarts, QueryEnds, CommandRuns, ChangeReturns)
When = float | Event


def _require_when(name: str, when: When | None) -> None:
    if when is not None and not isinstance(when, Event):
        require_number(f"{name}, unless it is an event such as QueryStarts(1),", when, 0, LONGEST)


@dataclass(frozen=True, kw_only=True)
class Instant:
    """A fault that is over as soon as it has happened."""

    at: When
    label: ClassVar[str]
    needs: ClassVar[str] = _UNKNOWN  # why the simulator cannot play it, unless it is one of SIMULATED

    def __post_init__(self) -> None:
        _require_when("at", self.at)


@dataclass(frozen=True, kw_only=True)
class Lasting:
    """A fault that holds for `seconds`, or `until` a time or an event, or else to the end.

    With no `at`, it holds from the launch, before `start()` runs.
    """

    at: When | None = None
    seconds: float | None = None
    until: When | None = None
    label: ClassVar[str]
    needs: ClassVar[str] = _UNKNOWN  # why the simulator cannot play it, unless it is one of SIMULATED

    def __post_init__(self) -> None:
        _require_when("at", self.at)
        _require_when("until", self.until)
        if self.seconds is not None:
            require_number("seconds", self.seconds, 0, LONGEST)
        if isinstance(self.at, int | float) and isinstance(self.until, int | float) and self.until < self.at:
            raise ScenarioError(f"{type(self).__name__} ends before it begins: make `until` later than `at`.")


Fault = Instant | Lasting


def _require_target(fault: Fault, name: str) -> None:
    if getattr(fault, name) is None and not isinstance(fault.at, Event):
        raise ScenarioError(f"{type(fault).__name__} needs {name}=0, say, or an event such as at=QueryStarts(1).")


def server_name(address: str) -> str:
    """One name for each server. `address` is "host:port" or a socket's path, and this machine has several names."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal():
        return address
    host = host.strip("[]").lower()
    return f"{'localhost' if host in ('127.0.0.1', '::1', '0.0.0.0', '') else host}:{int(port)}"


@dataclass(frozen=True, kw_only=True)
class OnServers:
    """A fault of Redis. It hits every server, unless `server` is one's address, such as "cache:6379"."""

    server: str | None = None

    def hits(self, address: str) -> bool:
        return self.server is None or server_name(str(self.server)) == server_name(address)


def hits_server(fault: Fault, address: str) -> bool:
    """A fault of a live set-up, such as `KillPrimary`, cannot name a server."""
    return not isinstance(fault, OnServers) or fault.hits(address)


@dataclass(frozen=True, kw_only=True)
class Flush(Instant, OnServers):
    """Redis loses all its keys."""

    label = "Redis flushed"


@dataclass(frozen=True, kw_only=True)
class Kill(Instant):
    """A worker dies: no `finally` runs, its requests are lost, and new ones go to the others."""

    worker: int | None = None
    label = "worker killed"

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_target(self, "worker")


@dataclass(frozen=True, kw_only=True)
class Restart(Instant):
    """A worker dies as by `Kill`, and `after` seconds later a new process takes its place.

    It gets requests once its `start()` has returned. If that raises, another process is started a second later.
    """

    worker: int | None = None
    after: float = 0.0
    label = "worker restarted"

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_target(self, "worker")
        require_number("after", self.after, 0, DAY)


@dataclass(frozen=True, kw_only=True)
class Cancel(Instant):
    """A shopper leaves, so their request is cancelled. Requests are numbered from 0 as they arrive."""

    request: int | None = None
    label = "request cancelled"

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_target(self, "request")
        require_number("request", self.request or 0, whole=True)


@dataclass(frozen=True)
class Change(Instant):
    """A product is created, repriced if it exists, or deleted. With `notify`, `on_change` runs on `worker`.

    That call is lost if its worker dies, or if no worker is up.
    """

    product: int
    _: KW_ONLY
    delete: bool = False
    notify: bool = True
    worker: int = 0
    label = "product changed"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_id("product", self.product)


@dataclass(frozen=True)
class Ask(Instant):
    """One extra request. It is no fault, but like one it can wait for an event."""

    product: int
    _: KW_ONLY
    worker: int = 0
    label = "extra request"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_id("product", self.product)


@dataclass(frozen=True, kw_only=True)
class Measure(Instant):
    """Adds to `trace.sizes` how much the workers and Redis hold. It is no fault, and only the simulator can do it."""

    label = "measured"


@dataclass(frozen=True, kw_only=True)
class CallersEdit(Lasting):
    """Callers set the price to 0 in each dict that they are given, as code that works out a discount might."""

    label = "callers edit their answers"


@dataclass(frozen=True, kw_only=True)
class Pause(Lasting):
    """A worker stands still, as in a long garbage collection. Requests keep coming to it."""

    worker: int | None = None
    label = "worker paused"

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_target(self, "worker")


@dataclass(frozen=True, kw_only=True)
class RedisRefuses(Lasting, OnServers):
    """Connections to Redis break and new ones are refused, for all workers or for one. The keys stay.

    For all workers it is a restart, so loaded scripts and the effects of CONFIG SET are lost.
    """

    worker: int | None = None
    label = "Redis refuses"


@dataclass(frozen=True, kw_only=True)
class RedisHangs(Lasting, OnServers):
    """Redis stops answering, all workers or one. It runs the commands that piled up when it wakes."""

    worker: int | None = None
    label = "Redis hangs"


@dataclass(frozen=True)
class RedisErrors(Lasting, OnServers):
    """Redis answers, but with an error.

    With "OOM" it is full, and rejects what needs memory. With "READONLY" it has become a replica, and rejects every
    write. With "LOADING" it is reading its data from the disk, and rejects reads too.

    redis-py raises OutOfMemoryError, ReadOnlyError and BusyLoadingError, which is a ConnectionError. Errors may
    overlap. In the simulator keys expire as usual, although a real replica only hides them and sends no `expired`
    event.
    """

    error: str = "OOM"
    ERRORS: ClassVar = ("OOM", "READONLY", "LOADING")
    label = "Redis errors"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.error not in self.ERRORS:
            raise ScenarioError(f'RedisErrors takes "OOM", "READONLY" or "LOADING", not {self.error!r}.')


@dataclass(frozen=True, kw_only=True)
class SlowLink(Lasting, OnServers):
    """Commands sent meanwhile take `out` seconds longer to reach Redis, and their replies `back` longer."""

    out: float = 0.0
    back: float = 0.0
    worker: int | None = None
    label = "slow link"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("out", self.out, 0, DAY)
        require_number("back", self.back, 0, DAY)


@dataclass(frozen=True)
class SlowDatabase(Lasting):
    """Queries that start meanwhile take `query_time` seconds."""

    query_time: float
    label = "slow database"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("query_time", self.query_time, 1e-6, DAY)


@dataclass(frozen=True, kw_only=True)
class DatabaseFails(Lasting):
    """Queries that start meanwhile take their usual time and then raise `DatabaseError`.

    `product` narrows it to one product's queries, and `queries` ends it after that many.
    """

    product: int | None = None
    queries: int | None = None
    label = "database fails"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_id("product", self.product or 0)
        if self.queries is not None:
            require_number("queries", self.queries, 1, whole=True)


LinkFault = RedisRefuses | RedisHangs | SlowLink  # each may hit the links of one worker alone
RedisFault = LinkFault | Flush | RedisErrors
DatabaseFault = SlowDatabase | DatabaseFails
WorkerFault = Kill | Restart | Pause
SIMULATED = RedisFault | DatabaseFault | WorkerFault | Cancel | Change | Ask | Measure | CallersEdit
