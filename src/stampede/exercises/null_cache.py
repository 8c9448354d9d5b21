"""Remember that a product does not exist, but only if that is so, and not for long."""

import math
from dataclasses import replace

from ..checking import Example, Exercise, Promise, generators, kinds, rules
from ..checking.rules.absence import GRACE, NULL_AGE
from ..scenario import Burst, Cancel, Change, DatabaseFails, Poll, QueryStarts, Scenario, Silence
from .shared.promises import FOR_PROGRAMS, cached, fresh, heals, right
from .shared.traffic import ABSENT, asks_after

NEW, NEWS = 5_000, range(5_000, 5_020)
FAULTS = (*kinds.EVERYDAY, kinds.ANNOUNCED_CHANGES, kinds.SILENT_CHANGES)

OTHERS_STAY = Example(
    f"Eight products are asked for. Then product {NEW} is created, and the eight are asked for again.",
    Scenario([Burst(8, 8), Silence(2), Burst(8, 8)], faults=[Change(NEW, at=1)]),
)
EXISTS = Example(
    "Product 1 exists. It is asked for on each worker, and once more after {10:s}.",
    Scenario([Poll(0.03, 0.24), Silence(10), Burst(1)]),
)
# Even with a short TTL, the first queries are over before the change.
CREATED_LATER = Example(
    f"Id {NEW} is asked for on every worker. At {{6:s}} it becomes a product, with no call of on_change. It is asked "
    "for every {5:s}, and on every worker {305:s} after the change.",
    Scenario(
        [Burst(4, [NEW]), Silence(7), Poll(5, 300, [NEW]), Silence(4), Burst(4, [NEW])],
        faults=[Change(NEW, at=6, notify=False)],
    ),
)
# With the shortest TTL that a program may have, a cached None can expire by itself within a second.
CREATED_SOON = Example(
    f"Id {NEW} is asked for on every worker. At {{0.4:s}} it becomes a product, and on_change runs on worker 2. When "
    "that has returned, every worker is asked again.",
    Scenario([Burst(4, [NEW]), Silence(1)], faults=[Change(NEW, at=0.4, worker=2), *asks_after(NEW, GRACE)]),
)

EXERCISE = Exercise(
    "null-cache",
    "05-null-caching",
    [
        right(),
        replace(cached(), rule=rules.Cached(25, other_changes=False), examples=[*cached().examples, OTHERS_STAY]),
        fresh(absent=math.inf),  # how long None may be out of date is a promise of its own
        heals(),
        Promise(
            "remembers",
            "An unknown id, asked again and again on any worker, costs at most one query in {10:s}.",
            rule=rules.Cached(9.9, absent=True),
            examples=[
                Example(
                    "Four ids that do not exist are each asked for once {1:per} for {70:s}, on each worker in turn.",
                    Scenario([Poll(1, 70, [-1, 0, NEW, ABSENT])]),
                )
            ],
            hints=[
                "Look at the second request on the timeline. Did its read find nothing, or did it find something "
                "and query anyway?",
                "A key that is not there and a key that says 'no such product' must take different branches. "
                "Both b'' and a decoded null are false in an `if`.",
                "Store json.dumps(None) with ex=60. Test `cached is not None` on the bytes, before you decode them.",
            ],
            by_ttl=True,
        ),
        Promise(
            "only-absence",
            "A failed query is never remembered as absence.",
            rule=rules.OnlyAbsence(),
            examples=[
                EXISTS.but("Its first query fails.", DatabaseFails(at=0, product=1, queries=1)),
                EXISTS.but("The first shopper leaves in mid-query.", Cancel(at=QueryStarts(1, delay=0.02))),
            ],
            hints=[
                "A query can end in three ways: a product, None, or no answer at all. Which of them reach your set?",
                "Look for an except or a finally that stores something, or a null written before the query ends.",
                "Let the exception out, and write to Redis only after db.fetch has returned.",
            ],
            seeds=2,
        ),
        Promise(
            "forgets",
            "A product created later is served within {absent:s}, even if nobody tells your service.",
            rule=rules.Fresh(math.inf, absent=NULL_AGE),
            examples=[
                Example(
                    "Twenty unknown ids are asked for on every worker. At {0.3:s} they become products, with no call "
                    "of on_change. They are asked for every {5:s}, and on every worker just over {301:s} after that.",
                    Scenario(
                        [Burst(80, NEWS), Silence(0.35), Poll(5, 300, NEWS), Silence(1.25), Burst(80, NEWS)],
                        faults=[Change(product, at=0.3, notify=False) for product in NEWS],
                    ),
                )
            ],
            hints=[
                "How long can your record of an absence live, at the very most?",
                "Give it a TTL of 10 to 300 s, any jitter included, and do not renew that when the record is read.",
            ],
            seeds=2,
            by_ttl=True,
        ),
        Promise(
            "at-once",
            "A new product is served at once after on_change, on every worker.",
            rule=rules.NotDenied(only_new=True),
            also=[rules.OnChangeReturns()],
            examples=[
                Example(
                    f"Id {NEW} is asked for on every worker. Then it becomes a product, and on_change runs on worker "
                    "2. When that has returned, every worker is asked again.",
                    Scenario(
                        [Poll(0.2, 0.8, [NEW]), Silence(1)],
                        faults=[Change(NEW, at=1, worker=2), *asks_after(NEW, GRACE)],
                    ),
                )
            ],
            hints=[
                "on_change runs on one worker only. Where is the absence recorded, and can that worker reach it?",
                "Keep absences in Redis and nowhere else, and remove the very key that get reads.",
                "Add `async def on_change(self, product_id)`, and in it await self.redis.delete(key).",
            ],
            seeds=2,
        ),
    ],
    spaces=[
        generators.everyday(FAULTS, runs=48),
        generators.lifetimes(FAULTS, silent=0.2, runs=112),
    ],
    for_programs={**FOR_PROGRAMS, "forgets": {"examples": [CREATED_LATER]}, "at-once": {"examples": [CREATED_SOON]}},
)
