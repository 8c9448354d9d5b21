"""The shop's products through time: what the database holds, and what a right answer is."""

import math
import reprlib
from collections.abc import Iterable
from typing import Any

from ..service.db import Row
from ..trace import Request

_COLOURS = ("Red", "Blue", "Green", "Black", "Amber", "White", "Grey")
_THINGS = ("kettle", "lamp", "backpack", "teapot", "scarf", "clock", "mug", "radio", "chair", "kite", "pen")


def make_row(product: int, version: int = 1) -> Row:
    name = f"{_COLOURS[(product - 1) % 7]} {_THINGS[(product - 1) % 11]}"
    return {"id": product, "name": name, "price": 10 + product * 37 % 90 + version, "version": version}


class Catalogue:
    def __init__(self, ids: Iterable[int]) -> None:
        self._launched = ids if isinstance(ids, range) else set(ids)
        # Newest first: each state of the product, and when it was replaced.
        self._histories: dict[int, list[tuple[Row | None, float]]] = {}
        self._returned: set[tuple[int, int | None]] = set()  # each product and version that a query has returned
        self._listed: set[int] | None = None  # the ids that were in every listing so far

    def _history(self, product: int) -> list[tuple[Row | None, float]]:
        if product not in self._histories:
            self._histories[product] = [(make_row(product) if int(product) in self._launched else None, math.inf)]
        return self._histories[product]

    def ids(self) -> list[int]:
        deleted = {product for product, history in self._histories.items() if history[0][0] is None}
        return sorted({*self._launched, *self._histories} - deleted)

    def row(self, product: int) -> Row | None:
        row = self._history(product)[0][0]
        return None if row is None else dict(row)

    def change(self, product: int, now: float, delete: bool = False) -> Row | None:
        """Create, reprice or delete a product, and return its new row."""
        history = self._history(product)
        version = 1 + sum(row is not None for row, _ in history)
        history[0] = (history[0][0], now)
        history.insert(0, (None if delete else make_row(product, version), math.inf))
        return self.row(product)

    def note(self, product: int | None, answer: Any) -> None:
        """A query has returned `answer`: the product's row or None, or with no product all ids."""
        if product is not None:
            self._returned.add((product, answer and answer["version"]))
        else:
            self._listed = set(answer) if self._listed is None else self._listed.intersection(answer)

    def judge(self, request: Request, answer: object) -> None:
        """An answer is right if one of this run's queries returned it. Extra fields do no harm."""
        product = request.product
        for row, replaced in self._history(product):
            if answer == row or row and isinstance(answer, dict) and row.items() <= answer.items():
                version = row["version"] if row else None
                if (product, version) not in self._returned and (row or not self._is_ruled_out(product)):
                    request.outcome, request.detail = "wrong", f"{reprlib.repr(answer)}, which no query had returned"
                    return
                request.outcome, request.version = "ok", version
                if replaced < request.arrived:
                    request.stale = request.arrived - replaced
                return
        request.outcome = "wrong"
        request.detail = reprlib.repr(answer)

    def _is_ruled_out(self, product: int) -> bool:
        """A service may refuse an id that cannot be valid, or that a listing lacked, with no query for it."""
        return not 0 < product < 2**63 or self._listed is not None and product not in self._listed
