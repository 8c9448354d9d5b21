"""Sends the finished records of a long run to the caller while it goes on, so that the host's memory stays level."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from ..run.core import Run
from ..trace import transport
from ..trace.table import CHUNK, Chunk


def spill(run: Run, dropped: set[int], send: Callable[[dict[str, Chunk]], None]) -> None:
    """`dropped` has the `id` of each command that will never run."""

    def oldest(records: list[Any], is_final: Callable[[Any], bool]) -> list[Any]:
        """A chunk of them, or none. Until the shop opens, their times are still to be moved."""
        if len(records) < 2 * CHUNK or not run.is_open or not is_final(records[CHUNK - 1]):
            return []
        return records[:CHUNK] if all(map(is_final, islice(records, CHUNK))) else []

    tables = {}
    if requests := oldest(run.requests, lambda request: request.outcome != "pending"):
        tables["requests"] = requests
        run.release(CHUNK)
    if queries := oldest(run.queries, lambda query: query.ended < run.now):
        tables["queries"] = [query for query in queries if query.product is not None]
        tables["listings"] = [query for query in queries if query.product is None]
        del run.queries[:CHUNK]
    if commands := oldest(run.commands, lambda command: command.ran is not None or id(command) in dropped):
        tables["commands"] = commands
        dropped.difference_update(map(id, commands))
        del run.commands[:CHUNK]
    if tables:
        send({name: transport.pack(name, records, compressed=True) for name, records in tables.items()})
