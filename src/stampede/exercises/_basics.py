"""The four promises that every exercise makes. `shop` takes fields of the scenario, such as `products=200`."""

from collections.abc import Sequence
from typing import Any

from ..checking import rules
from ..checking.promises import Promise, Trial, examples
from ..checking.rules import fate
from ..scenario import Scenario
from ..scenario.faults import Cancel, Change, DatabaseFails, QueryStarts
from ..scenario.phases import Burst, Phase, Poll, Silence
from ..trace import Query, Request

ABSENT = 987_654_321
FEWEST_QUERIES = 50  # in a TTL, for an exercise whose own promises do not count on a product staying cached


def expect_no_denial(trial: Trial, requests: Sequence[Request], beside: Sequence[int | None]) -> None:
    """While the database fails, a request may fail too, but it may not get a wrong answer."""
    expected = "The product or an exception. None would say that there is no such product."
    for request in requests:
        trial.expect(request.outcome != "wrong", expected, fate(request), [*beside, request])


def right(*, may_refuse: bool = False, **shop: Any) -> Promise:
    """With `may_refuse`, `Unavailable` will do for some of the requests that come in one instant."""

    def test(trial: Trial) -> None:
        ids = [1, 2, 12, 21, ABSENT, -1]
        rounds: list[Phase] = [
            Burst(6, ids, worker=0),
            Silence(2),
            Burst(6, ids, worker=0),
            Silence(2),
            Poll(1.2, 2.4, ids),
        ]
        trace = trial.play(
            "Four products and two ids that do not exist are asked for at once on one worker, and later on the others.",
            Scenario(rounds, **shop),
        )
        excused = [r.number for r in trace.requests[:12] if may_refuse and r.outcome == "refused"]
        trial.expect_answers([r for r in trace.requests if r.number not in excused])

        trace = trial.play(
            "Product 1 exists, but the database fails just as it is asked for.",
            Scenario([Burst(1), Silence(0.5), Poll(0.5, 2)], faults=[DatabaseFails(at=0, seconds=0.4)], **shop),
        )
        expect_no_denial(trial, trace.requests, beside=[0])

    return Promise(
        "right",
        "Each id gets its own product. None means that there is no such product, and nothing else.",
        test,
        [
            "One instance of your class serves many requests at once, and all workers share one Redis. "
            "What could two different products be sharing by mistake? And what does a cache hit return?",
            "Put the id into the key, and keep it in a local variable, not on self. Redis replies in bytes, so "
            "store json.dumps(product) and return json.loads(cached).",
            "Return None only when db.fetch returned None. If the query raises, let the exception out, and "
            "write nothing to the cache.",
        ],
        rule=rules.never_wrong,
    )


def cached(seconds: int = 25, *, after: float = 0, **shop: Any) -> Promise:
    """`after` seconds of silence come first, for a service whose `start()` fills the cache."""

    def test(trial: Trial) -> None:
        phases: list[Phase] = [
            Silence(after),
            Poll(0.5, 0.5, 8),
            Silence(0.5),
            Poll(1, seconds - 2, 4),
            Poll(0.9, 0.9, 8),
        ]
        trace = trial.play(
            f"Eight products are asked for. Four are then asked every second, on each worker in turn, and the "
            f"others once more, just under {seconds} s later.",
            Scenario(phases, **shop),
        ).between(after)
        trial.expect_answers(trace.requests)
        loads: dict[int | None, Query] = {}
        for query in trace.queries:
            load = loads.setdefault(query.product, query)
            trial.expect(
                query is load,
                f"At most one query for each product in {seconds} s.",
                f"Product {query.product} was loaded on worker {load.worker}, and again "
                f"{query.asked - load.asked:.1f} s later on worker {query.worker}.",
                [load.request, query.request],
            )

    return Promise(
        "cached",
        f"A product just loaded costs no query, on any worker, for {seconds} s.",
        test,
        [
            "Follow the second request on the timeline. Did it look where the first one wrote, and was the "
            "value still there?",
            "Workers are separate processes, so only Redis is shared. Read and write the same key, and mind the "
            "unit: ex is in seconds, px in milliseconds.",
            "After the query: await self.redis.set(key, json.dumps(product), ex=30). Before it: return what "
            "await self.redis.get(key) finds, unless that is None.",
        ],
        rule=rules.cached(seconds),
        by_ttl=True,
    )


def fresh(seconds: int = 36, **shop: Any) -> Promise:
    def test(trial: Trial) -> None:
        changes = [Change(product, at=0.6, notify=False, delete=product == 8) for product in range(1, 9)]
        trace = trial.play(
            "Eight products are asked for twice a second. At 0.6 s seven get a new price and one is deleted, "
            "directly in the database, and your service is not told.",
            Scenario([Poll(0.5, seconds + 4, 8)], faults=changes, **shop),
        )
        trial.expect_answers(trace.requests)
        worst = max(trace.requests, key=lambda request: request.stale)
        trial.expect(
            worst.stale <= seconds,
            f"No old answer later than {seconds} s after the change.",
            f"Product {worst.product} was still served as it used to be {worst.stale:.1f} s after the change.",
            [next(r for r in trace.requests if r.product == worst.product), worst],
        )

    return Promise(
        "fresh",
        f"No answer is more than {seconds} s behind the database.",
        test,
        [
            "Nobody tells your service about this change. What makes a cached product go away by itself?",
            "Every copy of a product needs a time to live, counted from when it was loaded. A hit must not extend it.",
            "Pass the TTL in the command that stores the value, as in set(key, value, ex=30), and do not call "
            "expire or getex on a hit. A request can be cancelled between any two commands.",
        ],
        rule=rules.fresh(seconds),
        by_ttl=True,
    )


def heals(*, may_refuse: bool = False, **shop: Any) -> Promise:
    """With `may_refuse`, `Unavailable` will do for a request that meets a crowd."""
    rule = rules.heals(may_refuse=may_refuse)
    # The silence outlasts whatever start() has cached.
    later = Scenario([Silence(40), Burst(1), Silence(7), Poll(0.5, 2)], **shop)
    test = examples(
        rule,
        (
            "The first query for product 1 fails. From 7 s later, each worker is asked for it.",
            later.but(faults=[DatabaseFails(at=40, seconds=0.1)]),
        ),
        (
            "The first shopper for product 1 leaves in mid-query. From 7 s later, each worker is asked for it.",
            later.but(faults=[Cancel(at=QueryStarts(1, delay=0.02, request=0))]),
        ),
    )
    return Promise(
        "heals",
        f"With no fault in the last {rules.RECOVERY:g} s, every request is answered.",
        test,
        [
            "The fault is long over. What did it leave behind, in Redis or in the worker's memory?",
            "Any `await` can raise or be cancelled, and a worker can die at any of them. Whatever you set before "
            "one must be undone in a `finally`, or end by itself within 5 s.",
            "Give every lock its lease in the command that takes it. Take a failed load out of your table. Let a "
            "background task catch its errors and go on, and stop it when its work is over.",
        ],
        seeds=1,
        rule=rule,
    )
