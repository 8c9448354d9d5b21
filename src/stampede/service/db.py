"""The `db` that a service is given, the same in both runners."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from numbers import Integral
from typing import Any

Row = dict[str, Any]
QUERY_FAILED = "The query failed."  # what a DatabaseError says when the scenario caused it


class Db:
    def __init__(self, ask: Callable[[int | None], Awaitable[Any]]) -> None:
        """`ask` runs the query for a product, or with None for all ids."""
        self._ask = ask

    async def fetch(self, product_id: int) -> Row | None:
        """The product as it is when the query starts, or None if there is none."""
        if type(product_id) is not int and not isinstance(product_id, Integral):
            raise TypeError(f"db.fetch takes an int, not {product_id!r}.")
        row: Row | None = await self._ask(int(product_id))
        return row

    async def ids(self) -> list[int]:
        """The ids of all products."""
        return list(await self._ask(None))


class BlockingDb:
    """The same for a service with a plain `def get`. Make it on the event loop, and call it from any other thread."""

    def __init__(self, db: Db) -> None:
        self._db, self._loop = db, asyncio.get_running_loop()

    def fetch(self, product_id: int) -> Row | None:
        """The product as it is when the query starts, or None if there is none."""
        row: Row | None = self._wait(self._db.fetch(product_id))
        return row

    def ids(self) -> list[int]:
        """The ids of all products."""
        return list(self._wait(self._db.ids()))

    def _wait(self, query: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(query, self._loop).result()
