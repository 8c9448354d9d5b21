"""Look in the cache; on a miss, ask the database and remember the answer."""

from ..checking import Exercise
from ..checking.generators import everyday
from .shared.promises import FEWEST_QUERIES, FOR_PROGRAMS, basics

EXERCISE = Exercise(
    "cache-aside",
    "01-stampede",
    basics(),
    spaces=[everyday(runs=48)],
    queries_per_ttl=FEWEST_QUERIES,
    for_programs=FOR_PROGRAMS,
)
