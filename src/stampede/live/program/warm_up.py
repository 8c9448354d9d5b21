"""Warms a program up before a run, as a JVM needs. It asks for ids of its own, which no trace or database sees."""

import asyncio
from collections.abc import Sequence

from ...run.oracle import make_row
from ...scenario import Scenario
from ...scenario.faults import Ask, Change
from ...service.db import Row
from ..redis.cache import admin
from .instance import Instance

IDS = 10_000  # in a block, whose ids all begin with the same digits
FIRST_BLOCK = 191_919  # its ids still fit into 32 bits
MOST_ROUNDS = 12
PRODUCTS, CALLERS, VISITS = 2, 4, 5  # of a round: so many callers ask for each product, each so many times
WARM = 0.001  # seconds of CPU for a request
QUERY_TIME = 0.005  # seconds, in which some callers become waiters
PATIENCE = 30.0  # seconds for a round


class WarmUp:
    def __init__(self, scenario: Scenario) -> None:
        named = [fault.product for fault in scenario.faults if isinstance(fault, Ask | Change)]
        asked = [product for _, product, _ in scenario.arrivals()]
        taken = {product // IDS for product in (*scenario.ids, *named, *asked)}
        self._block = next(block for block in range(FIRST_BLOCK, 0, -1) if block not in taken)
        self._ids = iter(range(self._block * IDS, (self._block + 1) * IDS))
        self._absent: set[int] = set()

    def owns(self, product: int) -> bool:
        return product // IDS == self._block

    def row(self, product: int) -> Row | None:
        return None if product in self._absent else make_row(product)

    async def warm(self, instance: Instance) -> None:
        """Until requests are cheap, which they are not while classes are being loaded and compiled."""
        for _ in range(MOST_ROUNDS):
            before = instance.cpu_seconds()
            try:
                await asyncio.wait_for(self._round(instance), PATIENCE)
            except TimeoutError:
                raise instance.unusable(f"listens, but left requests unanswered for {PATIENCE:g} s.") from None
            if instance.cpu_seconds() - before <= WARM * PRODUCTS * CALLERS * VISITS:
                return

    async def _round(self, instance: Instance) -> None:
        """Misses, waiters, hits, an id that does not exist, and a change."""

        async def visit(product: int) -> None:
            for _ in range(VISITS):
                await instance.get(product)

        absent, *products = (next(self._ids) for _ in range(1 + PRODUCTS))
        self._absent.add(absent)
        await instance.get(absent)
        await asyncio.gather(*map(visit, products * CALLERS))
        await instance.on_change(products[0])

    def remove_keys(self, urls: Sequence[str]) -> None:
        """Those that name one of its ids. What the program stored when it started must stay."""
        for url in urls:
            with admin(url) as redis:
                if keys := list(redis.scan_iter(f"*{self._block}{'[0-9]' * 4}*", count=1000)):
                    redis.delete(*keys)
