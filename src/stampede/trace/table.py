"""A trace's records as columns of plain values, which take a tenth of the memory and travel several times faster."""

import gc
import math
import zlib
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from operator import attrgetter, eq
from typing import Any, TypeVar, overload

from .unpickling import load_data

Record = TypeVar("Record")

CHUNK = 50_000  # records of a long run that are packed together
KEPT = 5  # a table of so many chunks keeps the records that were read; a longer one only those of the latest chunk


@dataclass
class Chunk:
    """Packed columns, or the records themselves, or both."""

    kind: Any
    size: int
    earliest: float = -math.inf  # of the times at which its records began
    latest: float = math.inf
    packed: dict[str, bytes] | None = None
    compressed: bool = False
    records: list[Any] | None = None

    def column(self, name: str) -> Iterable[Any]:
        if self.records is not None or self.packed is None:
            return map(attrgetter(name), self.records or ())
        values: list[Any] = load_data(zlib.decompress(self.packed[name]) if self.compressed else self.packed[name])
        return values

    def unpack(self) -> list[Any]:
        """The collector waits meanwhile: it would go through the caller's heap several times, and find nothing."""
        if self.records is None:
            collecting = gc.isenabled()
            gc.disable()
            try:
                self.records = list(map(self.kind, *map(self.column, self.packed or ())))
            finally:
                if collecting:
                    gc.enable()
        return self.records


class Table(Sequence[Record]):
    """Reads like a list. A record is made when it is asked for."""

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self.chunks = [chunk for chunk in chunks if chunk.size]
        self._ends = list(accumulate(chunk.size for chunk in self.chunks))
        self._last_read: Chunk | None = None

    def _records(self, chunk: Chunk) -> list[Record]:
        if len(self.chunks) > KEPT and (last := self._last_read) and last is not chunk and last.packed:
            last.records = None
        self._last_read = chunk
        return chunk.unpack()

    def __len__(self) -> int:
        return self._ends[-1] if self._ends else 0

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(map(self._records, self.chunks))

    @overload
    def __getitem__(self, index: int) -> Record: ...

    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...

    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        if len(self.chunks) == 1:
            return self.chunks[0].unpack()[index]
        if isinstance(place := range(len(self))[index], range):
            return [self[each] for each in place]
        number = bisect(self._ends, place)
        return self._records(self.chunks[number])[place - self._ends[number]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Table) and len(self) == len(other) and all(map(eq, self, other))

    def __add__(self, other: Iterable[Record]) -> list[Record]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Record]) -> list[Record]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(list(self)) if len(self) <= 1_000 else f"[{self[0]!r}, ... {len(self) - 1:,} more]"

    def between(self, began: str, start: float, end: float) -> "Table[Record]":
        def part(chunk: Chunk) -> Chunk:
            if start <= chunk.earliest and chunk.latest < end:
                return chunk
            records = [record for record in self._records(chunk) if start <= getattr(record, began) < end]
            return Chunk(chunk.kind, len(records), max(start, chunk.earliest), min(end, chunk.latest), records=records)

        return Table(part(chunk) for chunk in self.chunks if chunk.earliest < end and chunk.latest >= start)


def column(records: Sequence[Any], name: str) -> Iterator[Any]:
    """One field of each record. From a `Table`, no record is made for it."""
    if isinstance(records, Table):
        return chain.from_iterable(chunk.column(name) for chunk in records.chunks)
    return map(attrgetter(name), records)
