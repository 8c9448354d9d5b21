"""Traffic that no cache can answer, for the exercises that guard the database itself."""

from ..scenario.faults import Cancel
from ..scenario.phases import Poll

PRODUCTS = 10_000  # enough for no scenario to ask twice
NO_SUCH_IDS = 10 * PRODUCTS


def misses(rate: int, seconds: float, first: int = 1) -> Poll:
    """Evenly spaced requests, on each worker in turn, for the ids from `first` up, each of them once."""
    return Poll(seconds, seconds, range(first, first + round(rate * seconds)))


def shoppers_leave(opening: Poll) -> list[Cancel]:
    """Cancels each request of a scenario's first phase in the middle of its query."""
    gap = opening.seconds / opening.requests
    return [Cancel(request=number, at=number * gap + 0.025) for number in range(opening.requests)]
