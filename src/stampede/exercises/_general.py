"""Promises that several exercises make, and that `search` holds any class to."""

from dataclasses import replace
from random import Random

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, examples
from ..scenario import Scenario
from ..scenario.faults import CallersEdit, Cancel, DatabaseFails, Kill, QueryStarts, Restart
from ..scenario.phases import Burst, Poll, Silence
from ._basics import FEWEST_QUERIES, cached, fresh, heals, right

# What leaves a load unfinished, and says nothing about how long a query or a command takes.
ABANDONING = Cancel | Kill | Restart | DatabaseFails


def own_copy() -> Promise:
    """An exercise that makes it needs the space `generators.edited`."""
    story = "Eight requests come to one worker at once, and more follow. Each caller sets the price in its dict to 0."
    scenario = Scenario([Burst(8), Silence(0.2), Poll(0.1, 0.4)], faults=[CallersEdit()], workers=1)
    return Promise(
        "own-copy",
        "A caller that changes its dict changes nobody else's.",
        examples(rules.own_copy, (story, scenario)),
        [
            "Two requests got the very same object. Who else has a name for the dict that you return?",
            "Never return a dict that you keep, or that several waiters share. Return `product and dict(product)`, "
            "or keep the JSON text and decode it for each caller.",
        ],
        seeds=1,
        rule=rules.own_copy,
    )


def forgets_ids(room: int, rate: float = 200) -> Promise:
    """`room` is the largest cache that a worker may keep, and `rate` the ids a second that no limit may refuse.

    The exercise needs the space `generators.many_ids`, with the same arguments.
    """
    rule = rules.no_growth(room)
    story = f"One worker is asked for {room:,} products, and later for 300 others. It is measured after each lot."
    return Promise(
        "no-growth",
        f"Past {room:,} ids, neither a worker's memory nor Redis grows with the ids ever asked for.",
        examples(rule, (story, generators.many_ids(room, rate).draw(Random(0), -1))),
        [
            "What do you add for an id, to a dict or to Redis, and what takes it out again?",
            "Remove a load or a lock from its table however it ends: with a product, None, an exception or a "
            "cancellation. Give a cache a size, and every key in Redis a TTL.",
        ],
        seeds=1,
        rule=rule,
        spaces=["many ids"],
        by_ttl=True,
    )


def cancel_safe() -> Promise:
    story = "Three requests come to one worker at once, and the first one's shopper leaves 20 ms later."
    scenario = Scenario([Silence(40), Burst(3)], faults=[Cancel(at=40.02, request=0)], workers=1)
    return Promise(
        "cancel-safe",
        "A shopper who leaves fails nobody else.",
        examples(rules.cancel_safe, (story, scenario)),
        [
            "Cancelling a request also cancels whatever it is awaiting. Who else needed that?",
            "Make a shared load a task of its own, and let each caller await it through asyncio.shield.",
        ],
        seeds=1,
        rule=rules.cancel_safe,
    )


def _no_herd() -> Promise:
    rule = rules.few_at_once(each_worker=True, under=ABANDONING)
    crowd = Scenario([Silence(40), Burst(40)])
    return Promise(
        "no-herd",
        "A worker has one query at a time for a product, and one more for each load that a fault has ended.",
        examples(
            rule,
            ("Forty requests come at once for a product that is not cached.", crowd),
            (
                "The same, and the first worker to query is killed.",
                crowd.but(faults=[Kill(at=QueryStarts(1, request=0))]),
            ),
        ),
        [
            "All these requests missed the cache together. What keeps them from querying together?",
            "Let them share one load, as in lesson 03, or take a lock, as in lesson 02. A waiter that runs out of "
            "patience must not query unguarded, since all the others run out of it too.",
        ],
        seeds=1,
        rule=rule,
    )


def _independent() -> Promise:
    return Promise(
        "independent",
        "No request waits more than 0.5 s for the loads of other products.",
        examples(rules.independent, ("Twenty products are asked for at once.", Scenario([Silence(40), Burst(20, 20)]))),
        ["What do the slow requests share with those for other products?", "Put the id into the name of each lock."],
        seeds=1,
        rule=rules.independent,
    )


ROOM = 5_000
_SMALL = {"products": 30}
_FAULTS = (*generators.EVERYDAY, generators.HANGS, generators.ERRORS, generators.HUNG_QUERIES)
_CHANGES = (generators.ANNOUNCED_CHANGES, generators.SILENT_EDITS)

GENERAL = Exercise(
    "general",
    "",
    [
        right(may_refuse=True, **_SMALL),
        replace(cached(after=40, **_SMALL), spaces=["everyday"]),
        replace(fresh(**_SMALL), rule=rules.fresh(36, absent=301), spaces=["everyday", "steady", "ageing"]),
        heals(may_refuse=True, **_SMALL),
        _no_herd(),
        _independent(),
        cancel_safe(),
        own_copy(),
        forgets_ids(ROOM),
    ],
    spaces=[
        generators.everyday([*_FAULTS, *_CHANGES], query_times=(0.005, 0.05, 0.2), runs=320),
        generators.steady([*_FAULTS, *_CHANGES], runs=128),
        generators.misses([generators.CANCELS, generators.CANCELS, generators.RESTARTS, generators.FAILURES], runs=96),
        generators.handovers(),
        generators.ageing(),
        generators.edited(),
        generators.many_ids(ROOM, outage=True),
    ],
    queries_per_ttl=FEWEST_QUERIES,
)
