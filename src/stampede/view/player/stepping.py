"""The step player's data. Whatever several steps share is kept once, in a table, and a step holds its number."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

from ...trace import Request
from ...trace.steps import Line, Step, lane_of
from ..picture import Picture
from ..timelines import MARKERS
from . import Player, as_json, stored_size

MOST_STEPS = 600
MOST_LANES = 16

Recording = tuple[Sequence[Step], str]  # the steps, and a note on what they lack


class StepPlayer(Player):
    def __init__(
        self,
        still: Picture,
        requests: Sequence[Request],
        record: Callable[[], Recording],
        opening: Callable[[Sequence[Step]], int],
        flagged: bool = False,
    ) -> None:
        """`opening` picks the step to open at. If `flagged`, that is where things went wrong."""
        super().__init__(still, self._fitted)
        self._workers = {lane_of(request.number, request.worker): request.worker for request in requests}
        self._record, self._opening, self._flagged = record, opening, flagged

    @cached_property
    def _recording(self) -> Recording:
        return self._record()

    @property
    def steps(self) -> Sequence[Step]:
        """Every step, with its sentence, its command and reply, the lines at which the requests stand, and the keys."""
        return self._recording[0]

    @property
    def opening(self) -> int:
        """The place in `steps` at which the player opens."""
        return self._opening(self.steps)

    def _fitted(self, room: int) -> dict[str, Any]:
        """As many steps around the opening as there is room for."""
        count, opening = min(len(self.steps), MOST_STEPS), self.opening
        while True:
            first = max(0, min(opening - count * 3 // 4, len(self.steps) - count))
            data = self._encoded(self.steps[first : first + count], with_source=count > 1 or len(self.steps) == 1)
            if stored_size(as_json(data)) <= room or count == 1:
                break
            count = count * 3 // 4
        notes = [self._recording[1]]
        if count < len(self.steps):
            notes.append(f"There is room for {count:,} of the steps. Choose others with requests= or at=.")
        return data | {"opening": opening - first, "flagged": self._flagged, "note": " ".join(filter(None, notes))}

    def _encoded(self, steps: Sequence[Step], with_source: bool) -> dict[str, Any]:
        texts, functions, stacks, entries = _Table(), _Table(), _Table(), _Table()
        lanes = {lane: row for row, lane in enumerate(self._lanes(steps))}

        def stack(lines: Sequence[Line]) -> int:
            return stacks.number(tuple((functions.number(line.function), line.number) for line in lines))

        def keys(step: Step) -> list[int] | None:
            rows = [
                (key, texts.number(value), None if expires == math.inf else round(expires, 6), writer)
                for key, (value, expires, writer) in (step.keys or {}).items()
            ]
            return None if step.keys is None else list(map(entries.number, rows))

        encoded = [
            [
                round(step.time, 6),
                step.kind,
                lanes.get(step.lane, -1),
                *map(texts.number, (step.sentence, step.command, step.reply)),
                [[lanes[p.lane], stack(p.lines)] for p in step.positions if p.lane in lanes and with_source],
                keys(step),
                int(step.more_keys),
                list(map(texts.number, step.rows)),
                list(map(texts.number, step.faults)),
            ]
            for step in steps
        ]
        tables = {"texts": texts, "functions": functions, "stacks": stacks, "entries": entries}
        return {
            "view": "steps",
            "steps": encoded,
            "lanes": [[lane, self._workers.get(lane)] for lane in lanes],
            "markers": MARKERS,
            **{name: list(table) for name, table in tables.items()},
        }

    def _lanes(self, steps: Sequence[Step]) -> list[str]:
        """The requests by number, each with its tasks below it, and then the workers."""
        active = {step.lane for step in steps if step.lane}
        standing = {p.lane for step in steps for p in step.positions if p.lane.startswith("request")}
        kept = sorted(active | standing, key=lambda lane: (lane not in self._workers, lane))[:MOST_LANES]
        return sorted(kept, key=lambda lane: (lane.split()[0], int(lane.split()[1].removesuffix("'s")), lane))


class _Table(dict[Hashable, int]):
    def number(self, item: Hashable) -> int:
        return self.setdefault(item, len(self))
