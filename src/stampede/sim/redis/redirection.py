"""Where the clients go that a simulated worker builds for itself."""

from collections.abc import Callable
from typing import Any

from ..monitor import RunMonitor
from . import blocking, connection
from .link import Link

_CONNECTIONS = {False: connection.Connection, True: blocking.Connection}


class LinkTarget:
    def __init__(self, link: Link, monitor: RunMonitor, redirected: Callable[[str], None]) -> None:
        self._link, self.refuse, self.redirected = link, monitor.refuse, redirected

    def owns(self, pool: Any) -> bool:
        return pool.connection_class in _CONNECTIONS.values()

    def settings(self, blocking: bool) -> dict[str, Any]:
        return {"connection_class": _CONNECTIONS[blocking], "link": self._link}
