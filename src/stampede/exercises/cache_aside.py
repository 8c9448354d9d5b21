"""Look in the cache; on a miss, ask the database and remember the answer."""

from ..checking.generators import everyday
from ..checking.promises import Exercise
from ._basics import FEWEST_QUERIES, cached, fresh, heals, right

EXERCISE = Exercise(
    "cache-aside",
    "01-stampede",
    [right(), cached(), fresh(), heals()],
    spaces=[everyday(runs=128)],
    queries_per_ttl=FEWEST_QUERIES,
)
