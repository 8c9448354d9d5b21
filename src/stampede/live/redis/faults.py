"""Faults that only the set-ups of `failover` can suffer. The simulator has one Redis, with no disk."""

from dataclasses import dataclass

from ...errors import require_number
from ...scenario.faults import Instant, Lasting

_NEEDS = "it needs real servers, as in live=Servers(Sentinel()). See docs/failover.md."


@dataclass(frozen=True, kw_only=True)
class KillPrimary(Instant):
    """A shard's primary gets SIGKILL, and stays dead. Sentinel has only shard 0."""

    shard: int = 0
    label = "primary killed"
    needs = _NEEDS

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("shard", self.shard, whole=True)


@dataclass(frozen=True, kw_only=True)
class CutReplication(Instant):
    """From now on no write reaches a replica. Everybody else still reaches every node."""

    label = "replication cut"
    needs = _NEEDS


@dataclass(frozen=True, kw_only=True)
class Snapshot(Instant):
    """Redis writes its RDB file, as it does from time to time in production."""

    label = "snapshot"
    needs = _NEEDS


@dataclass(frozen=True, kw_only=True)
class Crash(Lasting):
    """Redis gets SIGKILL. When the fault ends, it starts again from what is on its disk."""

    label = "Redis crashed"
    needs = _NEEDS
