"""A number from 0 to 1 for an answer, which gives nothing for what a student had before the lab."""

from functools import cache
from typing import Any

from .. import exercises
from ..checking.checker import examine
from ..checking.verdicts import Report
from ..service.packing import pack
from .solutions import solution

FIRST_EXERCISE = "cache-aside"


class _NoCache:
    def __init__(self, redis: Any, db: Any) -> None:
        self.db = db

    async def get(self, product_id: int) -> Any:
        return await self.db.fetch(product_id)


def _kept(report: Report) -> set[str]:
    return {verdict.promise.name for verdict in report.verdicts if verdict.status == "passed"}


@cache
def baseline(exercise: str) -> set[str]:
    """The promises that plain cache-aside keeps. For cache-aside itself, those that are kept with no cache."""
    plain = _NoCache if exercise == FIRST_EXERCISE else solution(FIRST_EXERCISE)
    return _kept(examine(exercises.find(exercise), pack(plain)))


def mark(report: Report) -> float:
    """The share of the promises beyond the baseline that were kept. Each of the baseline's that was lost joins them."""
    kept = _kept(report)
    if report.passed or "right" not in kept:
        return float(report.passed)
    earned = len(kept - baseline(report.exercise.name))
    return earned / (earned + len(report.verdicts) - len(kept))
