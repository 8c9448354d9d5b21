"""The promises that several exercises make. `shop` takes fields of the scenario, such as `products=200`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, Literal

from ...checking import Example, Promise, Ttl, at_each_step, generators, rules
from ...checking.excuses import ABANDONING
from ...checking.history import HARMFUL, Kinds
from ...checking.rules.selections import BYSTANDERS, LATER, NO_EXCEPTION
from ...scenario import Burst, Phase, Poll, Scenario, Silence
from ...scenario.faults import CallersEdit, Cancel, Change, DatabaseFails, Kill, QueryStarts, SlowLink
from .traffic import ABSENT, SLOW_QUERY

# For the examples whose faults should harm nobody but the first request.
OTHERS_ANSWERED = rules.Answered(of=LATER, despite=HARMFUL, may_refuse=True)
DELETED = 8  # the product that the examples of `fresh` delete
FEWEST_QUERIES = 50  # in a TTL, for an exercise whose own promises do not count on a product staying cached


def basics(*, may_refuse: bool = False, **shop: Any) -> list[Promise]:
    """The four that every exercise makes."""
    return [right(**shop), cached(**shop), fresh(**shop), heals(may_refuse=may_refuse, **shop)]


def right(**shop: Any) -> Promise:
    ids = [1, 2, 12, 21, ABSENT, -1]
    at_once: list[Phase] = [Burst(6, ids, worker=0), Silence(2)]
    return Promise(
        "right",
        "Each id gets its own product. None means that there is no such product, and nothing else.",
        rule=rules.Right(),
        examples=[
            Example(
                "Four products and two ids that do not exist are asked for at once on one worker, and later on the "
                "others.",
                Scenario([*at_once, *at_once, Poll(1.2, 2.4, ids)], **shop),
            ),
            Example(
                "Product 1 exists, but the database fails just as it is asked for.",
                Scenario([Burst(1), Silence(0.5), Poll(0.5, 2)], faults=[DatabaseFails(at=0, seconds=0.4)], **shop),
            ),
        ],
        hints=[
            "One instance of your class serves many requests at once, and all workers share one Redis. "
            "What could two different products be sharing by mistake? And what does a cache hit return?",
            "Put the id into the key, and keep it in a local variable, not on self. Redis replies in bytes, so "
            "store json.dumps(product) and return json.loads(cached).",
            "Return None only when db.fetch returned None. If the query raises, let the exception out, and "
            "write nothing to the cache.",
        ],
        seeds=2,
    )


def basics_with_waiters() -> list[Promise]:
    """The four, where `right` also looks at those who wait for a load that leaves nothing in the cache."""
    for_waiters = replace(
        right(),
        examples=[
            *right().examples,
            Example("Eight requests come at once for an id that does not exist.", Scenario([Burst(8, [ABSENT])])),
            Example(
                "Eight requests come at once for a product that exists, but the database is failing.",
                Scenario([Burst(8)], faults=[DatabaseFails(seconds=0.4)]),
            ),
        ],
        hints=[
            "Did the request that went wrong run a query itself, or was it waiting for another's? If it was waiting, "
            "how could it have learnt that the query failed, or that there is no such product?",
            "Return None only when db.fetch returned None. A load that fails or finds no product may leave the "
            "cache empty, so a waiter must neither return what it finds there nor wait for a value alone.",
            "With a lock, go round again and try for the lock too, and see that each holder really frees it. With a "
            "shared load, await its task, made by asyncio.create_task, and return what that gives. Either way, put "
            "the id into every key, and json.loads a hit.",
        ],
    )
    return [for_waiters, cached(), fresh(), heals()]


def cached(seconds: int = 25, *, after: float = 0, until: Kinds = (), **shop: Any) -> Promise:
    """`after` seconds of silence come first, for a service whose `start()` fills the cache."""
    phases: list[Phase] = [Silence(after), Poll(0.5, 0.5, 8), Silence(0.5), Poll(1, seconds - 2, 4), Poll(0.9, 0.9, 8)]
    story = (
        "Eight products are asked for. Four are then asked once {1:per}, on each worker in turn, and the others "
        f"once more, just under {{{seconds}:s}} later."
    )
    return Promise(
        "cached",
        "A product just loaded costs no query, on any worker, for {seconds:s}.",
        rule=rules.Cached(seconds, until=until),
        examples=[Example(story, Scenario(phases, **shop))],
        hints=[
            "Follow the second request on the timeline. Did it look where the first one wrote, and was the "
            "value still there?",
            "Workers are separate processes, so only Redis is shared. Read and write the same key, and mind the "
            "unit: ex is in seconds, px in milliseconds.",
            "After the query: await self.redis.set(key, json.dumps(product), ex=30). Before it: return what "
            "await self.redis.get(key) finds, unless that is None.",
        ],
        seeds=2,
        by_ttl=True,
    )


def _silent_changes(at: float, seconds: float, **shop: Any) -> Example:
    changes = [Change(product, at=at, notify=False, delete=product == DELETED) for product in range(1, 9)]
    story = (
        f"Eight products are asked for twice {{1:per}}. At {{{at}:s}} seven get a new price and one is deleted, "
        "directly in the database, and your service is not told."
    )
    return Example(story, Scenario([Poll(0.5, seconds, 8)], faults=changes, **shop))


# For the basics. With a short TTL, a change at 0.6 s could come before a program's first queries.
FOR_PROGRAMS = {"fresh": {"examples": [_silent_changes(3, 43)]}}


def fresh(seconds: int = 36, *, absent: float | None = None, **shop: Any) -> Promise:
    """`absent` is a limit of its own for None."""
    return Promise(
        "fresh",
        ("No product is served" if absent == math.inf else "No answer is")
        + " more than {seconds:s} behind the database.",
        rule=rules.Fresh(seconds, absent=absent),
        examples=[_silent_changes(0.6, seconds + 4, **shop)],
        hints=[
            "Nobody tells your service about this change. What makes a cached product go away by itself?",
            "Every copy of a product needs a time to live, counted from when it was loaded. A hit must not extend it.",
            "Pass the TTL in the command that stores the value, as in set(key, value, ex=30), and do not call "
            "expire or getex on a hit. A request can be cancelled between any two commands.",
        ],
        seeds=2,
        by_ttl=True,
    )


def heals(*, may_refuse: bool = False, **shop: Any) -> Promise:
    """With `may_refuse`, `Unavailable` will do for a request that meets a crowd."""
    # The silence outlasts whatever start() has cached.
    later = Example(
        "Product 1 is asked for once, and from {7:s} later on each worker.",
        Scenario([Silence(Ttl(40)), Burst(1), Silence(7), Poll(0.5, 2)], **shop),
    )
    lone_request = Scenario([Burst(1)], workers=2, **shop)
    crowd, hot = Burst(30, range(1, 31), worker=0), Poll(Ttl(1), Ttl(38))
    alone = Example("One request comes for product 1.", lone_request, every_step=True)
    return Promise(
        "heals",
        "With no fault in the last {6:s}, every request is answered.",
        rule=rules.Answered(may_refuse=may_refuse),
        examples=[
            later.but("The first query fails.", DatabaseFails(at=Ttl(40), seconds=0.1)),
            later.but("The first shopper leaves in mid-query.", Cancel(at=QueryStarts(1, delay=0.02, request=0))),
            # The rest show the check where a service's steps are.
            alone,
            alone.but("Four more come while it is loaded.", phases=[Burst(1), Silence(0.03), Burst(4)]),
            Example("Thirty ids are asked for at once, on one worker.", alone.scenario.but(phases=[crowd])),
            Example("An id that does not exist is asked for.", alone.scenario.but(phases=[Burst(1, [ABSENT])])),
            Example("Product 1 is asked for every {1:ttl} for {38:ttl}.", alone.scenario.but(phases=[hot])),
        ],
        hints=[
            "The fault is long over. What did it leave behind, in Redis or in the worker's memory?",
            "Any `await` can raise or be cancelled, and a worker can die at any of them. Whatever you set before "
            "one must be undone in a `finally`, or end by itself within 5 s.",
            "Give every lock its lease in the command that takes it. Take a failed load out of your table. Let a "
            "background task catch its errors and go on, and stop it when its work is over.",
        ],
    )


def own_copy() -> Promise:
    """An exercise that makes it needs the space `generators.edited`."""
    story = "Eight requests come to one worker at once, and more follow. Each caller sets the price in its dict to 0."
    return Promise(
        "own-copy",
        "A caller that changes its dict changes nobody else's.",
        rule=rules.Right(edited=True),
        examples=[
            Example(story, Scenario([Burst(8), Silence(0.2), Poll(0.1, 0.4)], faults=[CallersEdit()], workers=1))
        ],
        hints=[
            "Two requests got the very same object. Who else has a name for the dict that you return?",
            "Never return a dict that you keep, or that several waiters share. Return `product and dict(product)`, "
            "or keep the JSON text and decode it for each caller.",
        ],
    )


def no_growth(room: int, rate: float = 200) -> Promise:
    """`room` is the largest cache that a worker may keep, and `rate` the ids a second that no limit may refuse.

    The exercise needs the space `generators.many_ids`, with the same arguments.
    """
    story = f"One worker is asked for {room:,} products, and later for 300 others. It is measured after each lot."
    return Promise(
        "no-growth",
        "Past {room:,} ids, neither a worker's memory nor Redis grows with the ids ever asked for.",
        rule=rules.NoGrowth(room),
        examples=[Example(story, generators.many_ids(room, rate).draw(Random(0), -1))],
        hints=[
            "What do you add for an id, to a dict or to Redis, and what takes it out again?",
            "Remove a load or a lock from its table however it ends: with a product, None, an exception or a "
            "cancellation. Give a cache a size, and every key in Redis a TTL.",
        ],
        spaces=["many ids"],
        by_ttl=True,
    )


one_per_worker = partial(
    Promise,
    "one-per-worker",
    "A cold key costs at most one query per worker, even when a miss comes back late.",
    rule=rules.OneQuery(each_worker=True, then=5, despite=SlowLink),
)


def cancel_safe() -> Promise:
    three = Example("Three requests come to one worker at once.", Scenario([Silence(40), Burst(3)], workers=1))
    return Promise(
        "cancel-safe",
        "A shopper who leaves fails nobody else.",
        rule=rules.Answered(of=BYSTANDERS, ending=NO_EXCEPTION, despite=Cancel),
        examples=[at_each_step(three, "A shopper leaves", Cancel, of=lambda run, step: step.request is not None)],
        hints=[
            "Cancelling a request also cancels whatever it is awaiting. Who else needed that?",
            "Make a shared load a task of its own, and let each caller await it through asyncio.shield.",
        ],
    )


def no_herd(statement: str, *hints: str, each: Sequence[Literal["product", "worker"]]) -> Promise:
    story = "Forty requests come at once for a product that is not cached."
    crowd = Example(story, Scenario([Silence(Ttl(40)), Burst(40)]))
    first = QueryStarts(1, delay=0.03)
    return Promise(
        "no-herd",
        statement,
        rule=rules.AtOnce(1, each=each, plus_faults=True, despite=ABANDONING),
        examples=[
            crowd,
            crowd.but("The first worker to query is killed.", Kill(at=QueryStarts(1))),
            crowd.but(
                "They all come to one worker, and the one that queries is cancelled.", Cancel(at=first), workers=1
            ),
        ],
        hints=hints,
    )


def independent(*hints: str) -> Promise:
    story = "Forty different products are asked for at once. A query takes {0.8:s}, and there are connections for all."
    return Promise(
        "independent",
        "Different products do not wait for each other.",
        rule=rules.Independent(),
        examples=[Example(story, Scenario([Burst(40, 40)], query_time=SLOW_QUERY, pool=100))],
        hints=hints,
    )
