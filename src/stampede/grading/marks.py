"""A number from 0 to 1 for an answer, which gives nothing for what a student had before the lab."""

from ..checking.verdicts import Report
from .solutions import FIRST_EXERCISE, baseline


def mark(report: Report) -> float:
    """The share of the promises beyond the baseline that were kept. Each of the baseline's that was lost joins them."""
    kept = report.kept
    if report.passed or "right" not in kept:
        return float(report.passed)
    exercise = report.exercise.name
    free = baseline(exercise, caches=exercise != FIRST_EXERCISE)
    if "cached" not in kept:  # with no cache, nothing can be stale and no fault of Redis does harm
        free = free | baseline(exercise, caches=False)
    earned = len(kept - free)
    return earned / (earned + len(report.verdicts) - len(kept))
