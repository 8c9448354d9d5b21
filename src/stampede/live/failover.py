"""Redis set up to outlive a crash: `simulate(cls, scenario, live=Servers(Sentinel()))`. See docs/failover.md."""

from .redis.cluster import Cluster
from .redis.faults import Crash, CutReplication, KillPrimary, Snapshot
from .redis.sentinel import Sentinel
from .redis.single import Single
from .servers import Servers

__all__ = ["Cluster", "Crash", "CutReplication", "KillPrimary", "Sentinel", "Servers", "Single", "Snapshot"]
