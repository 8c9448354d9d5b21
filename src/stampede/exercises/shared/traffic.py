"""Pieces of scenarios that several exercises use."""

from collections.abc import Iterator

from ...checking import Example, History
from ...checking.rules.expiry import WINDOW, reloads
from ...scenario import Ask, Burst, Cancel, ChangeReturns, Phase, Poll, Scenario, Silence

ABSENT = 987_654_321
PRODUCTS = 10_000  # enough for no scenario of `misses` to ask twice
NO_SUCH_IDS = 10 * PRODUCTS
SLOW_QUERY = 0.8  # seconds

# The head start makes worker 0 the holder. Each other worker has one waiter.
HOLDER_AND_WAITERS: list[Phase] = [Burst(1, worker=0), Silence(0.03), *(Burst(1, worker=n) for n in (1, 2, 3))]


def waiting(query_time: float, timeout: float = 10) -> Example:
    story = f"Worker 0 runs a query of {{{query_time}:s}} while each of the other three has a request for the product."
    return Example(story, Scenario(HOLDER_AND_WAITERS, query_time=query_time, timeout=timeout))


def misses(rate: int, seconds: float, first: int = 1) -> Poll:
    """Evenly spaced requests, on each worker in turn, for the ids from `first` up, each of them once."""
    return Poll(seconds, seconds, range(first, first + round(rate * seconds)))


def crowd(size: int, first: int, worker: int | None = None) -> Burst:
    """Requests in one instant for the ids from `first` up, each of them once."""
    return Burst(size, range(first, first + size), worker=worker)


def shoppers_leave(opening: Poll) -> list[Cancel]:
    """Cancels each request of a scenario's first phase in the middle of its query."""
    gap = opening.seconds / opening.requests
    return [Cancel(request=number, at=number * gap + 0.025) for number in range(opening.requests)]


def asks_at(product: int, *moments: float | ChangeReturns) -> list[Ask]:
    """A request on each of the four workers, at each of the `moments`."""
    return [Ask(product, at=moment, worker=worker) for moment in moments for worker in range(4)]


def asks_after(product: int, *delays: float, change: int = 1) -> list[Ask]:
    """The same, at each of `delays` after the `change`-th `on_change` has returned."""
    return asks_at(product, *(ChangeReturns(change, delay=delay) for delay in delays))


def watching_expiries(story: str, before: Scenario, *, every: float, seconds: float) -> Example:
    """Finds each product's expiry in the `seconds` after the scenario `before`, for the rule `Spread`.

    Asking for everything ten times a second would be slow. So one run finds each expiry to within `every` seconds,
    and a second, which is the same until then, asks for each product only around its own.
    """

    def closely(run: History) -> Iterator[Example]:
        steps = range(round(every / WINDOW) + 1)
        asks = [Ask(q.product or 0, at=q.asked - n * WINDOW, worker=q.worker) for q in reloads(run) for n in steps]
        yield Example(story, before.but(phases=[*before.phases, Silence(seconds)], faults=asks))

    return Example(story, before.but(phases=[*before.phases, Poll(every, seconds, before.ids)]), then=closely)
