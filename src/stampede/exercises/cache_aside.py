"""Look in the cache; on a miss, ask the database and remember the answer."""

from ..checking.promises import Exercise
from ._basics import cached, fresh, right

EXERCISE = Exercise("cache-aside", "01-stampede", [right(), cached(), fresh()])
