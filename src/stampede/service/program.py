"""A service in any language, which is played over HTTP. docs/programs.md has the contract."""

import shlex
from dataclasses import KW_ONLY, dataclass

from ..errors import UnusableProgram, require_number
from ..scenario.source import expression


@dataclass(frozen=True, repr=False)
class Program:
    """`Program("./shop mutex")` takes the place of a class. The `command` is split into words, and no shell runs it.

    `ttl` is its CACHE_TTL, in seconds. Without one it gets 30, or the `ttl` of a check or a board.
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
        return expression(self)
