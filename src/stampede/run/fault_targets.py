"""Passes the faults of Redis on to the servers, or to the links, that they hit."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from ..scenario.faults import Fault, Lasting


class FaultTarget(Protocol):
    def begin(self, fault: Fault) -> None: ...

    def end(self, fault: Fault) -> None: ...


Name = TypeVar("Name")
Target = TypeVar("Target", bound=FaultTarget)


class FaultTargets(Generic[Name, Target]):
    """The code may name an address at any time, so a lasting fault also hits what is added while it holds."""

    def __init__(self, hits: Callable[[Fault, Name], bool]) -> None:
        self.by_name: dict[Name, Target] = {}
        self._hits = hits
        self._lasting: list[Fault] = []

    def add(self, name: Name, target: Target) -> Target:
        self.by_name[name] = target
        for fault in self._lasting:
            if self._hits(fault, name):
                target.begin(fault)
        return target

    def begin(self, fault: Fault) -> None:
        if isinstance(fault, Lasting):
            self._lasting.append(fault)
        for target in self._hit_by(fault):
            target.begin(fault)

    def end(self, fault: Fault) -> None:
        self._lasting.remove(fault)
        for target in self._hit_by(fault):
            target.end(fault)

    def _hit_by(self, fault: Fault) -> list[Target]:
        """One that has several names comes once."""
        return list(dict.fromkeys(target for name, target in self.by_name.items() if self._hits(fault, name)))
