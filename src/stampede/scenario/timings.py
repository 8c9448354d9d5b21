"""The TTL and the query time of the shop that a check or a scoreboard is played for."""

from dataclasses import dataclass

from ..errors import ScenarioError, require_number
from .phases import DAY

TTL, QUERY_TIME = 30.0, 0.05  # the course's own
LONGEST_TTL = 31 * DAY


@dataclass(frozen=True)
class Timings:
    ttl: float = TTL
    query_time: float = QUERY_TIME

    def __post_init__(self) -> None:
        require_number("ttl, in seconds,", self.ttl, 0)
        require_number("query_time, in seconds,", self.query_time, 1e-6, 5)
        self.require_ttl_up_to(LONGEST_TTL, "The course")

    @property
    def ttl_factor(self) -> float:
        return self.ttl / TTL

    @property
    def query_factor(self) -> float:
        """Never below 1. A quicker query would leave no room for a round trip or an ordinary lease."""
        return max(1.0, self.query_time / QUERY_TIME)

    def require_ttl_up_to(self, longest: int, who: str) -> None:
        if self.ttl > longest:
            raise ScenarioError(
                f"{who} cannot play through a TTL of {self.ttl:,.10g} s. Give your code one of at most "
                f"{longest:,} s for this run, and name that."
            )

    def require_queries_per_ttl(self, queries: int, who: str) -> None:
        query_time = QUERY_TIME * self.query_factor
        if self.ttl < (shortest := queries * query_time) - 1e-9:
            raise ScenarioError(
                f"{who} needs a TTL that lasts {queries} queries of {query_time:g} s, and {self.ttl:g} s does not. "
                f"Give your code a TTL of at least {shortest:g} s for this run, and name that."
            )

    @property
    def notice(self) -> str:
        """What the output says, unless these are the course's own."""
        if self == Timings():
            return ""
        quickest = ", the quickest that is played" * (self.query_time < QUERY_TIME)
        return f"Scaled to a TTL of {self.ttl:,.10g} s and queries of {QUERY_TIME * self.query_factor:g} s{quickest}."
