"""What `search` holds any class to."""

from dataclasses import replace

from ..checking import Example, Exercise, generators, kinds
from ..scenario import Burst, Scenario, Silence
from .shared import promises

ROOM = 5_000
FAULTS = (*kinds.EVERYDAY, kinds.HANGS, kinds.ERRORS, kinds.HUNG_QUERIES, kinds.ANNOUNCED_CHANGES, kinds.SILENT_EDITS)

EXERCISE = Exercise(
    "general",
    "",
    [
        promises.right(products=30),
        replace(promises.cached(after=40, products=30), spaces=["everyday"]),
        replace(promises.fresh(absent=301, products=30), spaces=["everyday", "steady", "ageing", "endurance"]),
        promises.heals(may_refuse=True, products=30),
        promises.no_herd(
            "A worker has one query at a time for a product, and one more for each load that a fault has ended.",
            "All these requests missed the cache together. What keeps them from querying together?",
            "Let them share one load, as in lesson 03, or take a lock, as in lesson 02. A waiter that runs out of "
            "patience must not query unguarded, since all the others run out of it too.",
            each=["product", "worker"],
        ),
        replace(
            promises.independent(
                "What do the slow requests share with those for other products?",
                "Put the id into the name of each lock.",
            ),
            wording="No request waits more than {seconds:s} for the loads of other products.",
            examples=[Example("Twenty products are asked for at once.", Scenario([Silence(40), Burst(20, 20)]))],
        ),
        promises.cancel_safe(),
        promises.own_copy(),
        promises.no_growth(ROOM),
    ],
    spaces=[
        generators.everyday(FAULTS, query_times=generators.QUICK_QUERIES, runs=160),
        generators.steady(FAULTS, runs=64),
        generators.misses([kinds.CANCELS, kinds.CANCELS, kinds.RESTARTS, kinds.FAILURES], runs=48),
        generators.handovers(),
        generators.ageing(),
        generators.edited(),
        generators.many_ids(ROOM, outage=True),
    ],
    queries_per_ttl=promises.FEWEST_QUERIES,
)
