"""A service in any language, which is played over HTTP. docs/programs.md has the contract."""

import shlex
from dataclasses import KW_ONLY, dataclass

from ..errors import UnusableProgram, require_number

SHORT_TTL = 3.0  # seconds, for a check or a board, which wait out many expiries in real time


@dataclass(frozen=True, repr=False)
class Program:
    """`Program("./shop mutex")` takes the place of a class. The `command` is split into words, and no shell runs it.

    `ttl` is its CACHE_TTL, in seconds. Without one, a run gives it 30, and a check or a board 3.
    """

    command: str
    _: KW_ONLY
    ttl: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.command, str) and self.words):
            raise UnusableProgram(f'A program is a command, such as "./shop mutex", and not {self.command!r}.')
        if self.ttl is not None:
            require_number("ttl, in seconds,", self.ttl, 0.001)

    @property
    def words(self) -> list[str]:
        try:
            return shlex.split(self.command)
        except ValueError as error:
            raise UnusableProgram(f"Cannot read the command {self.command!r}: {error}. Check its quotes.") from None

    @property
    def name(self) -> str:
        return self.command

    def __repr__(self) -> str:
        return f"Program({self.command!r}{f', ttl={self.ttl:.10g}' if self.ttl else ''})"
