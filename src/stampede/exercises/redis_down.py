"""The shop stays open while Redis is away, and does not take the database down instead."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial
from ..checking.rules import fate
from ..scenario import Scenario
from ..scenario.faults import Change, CommandRuns, Fault, RedisErrors, RedisHangs, RedisRefuses
from ..scenario.keys import Keys, Mix
from ..scenario.phases import Burst, Phase, Poll, Silence, Traffic
from ..trace import Query, Request
from . import _outages
from ._basics import cached, fresh, heals, right
from ._general import cancel_safe, forgets_ids, own_copy
from ._outages import HOT

Outage = type[RedisRefuses] | type[RedisHangs]

OUTAGES: dict[Outage, str] = {RedisRefuses: "refuses connections", RedisHangs: "hangs"}
ROOM = 5_000
MISSES = 25  # a second, that each worker must be able to load
PRODUCTS = 20_000
OTHERS = range(HOT + 1, PRODUCTS + 1)
DOWN = 2.0  # when the outage begins
BEFORE: list[Phase] = [Poll(1, 1, HOT), Poll(1 / 16, DOWN - 1, HOT)]


def outage(kind: Outage, rate: int, seconds: float, keys: Keys) -> Scenario:
    """Redis stays away until the last request has ended, so that its return rescues none."""
    return Scenario([*BEFORE, Traffic(rate, seconds, keys)], faults=[kind(at=DOWN)], products=PRODUCTS, timeout=2)


def expect_hot_served(trial: Trial, requests: Sequence[Request]) -> None:
    for request in requests:
        trial.expect(request.outcome != "wrong", "No wrong answer.", fate(request), [request])
    hot = [request for request in requests if request.product <= HOT]
    if violation := _outages.hot_unserved(hot, 0.01 * len(hot)):
        trial.expect(False, *violation)


def stays_open(kind: Outage, trial: Trial) -> None:
    trace = trial.play(
        f"{HOT} hot products are cached. Then Redis {OUTAGES[kind]} for 10 s, while they get 600 requests a second.",
        outage(kind, 600, 10, HOT),
    )
    expect_hot_served(trial, trace.between(DOWN).requests)


def errors(trial: Trial) -> None:
    for error in RedisErrors.ERRORS:
        trace = trial.play(
            f"{HOT} hot products are cached. From 25 s, Redis answers with {error} errors. Once the products have "
            "expired, they get 600 requests a second.",
            Scenario(
                [Poll(1, 1, HOT), Silence(23), Poll(1, 13, HOT), Traffic(600, 2, HOT)],
                faults=[RedisErrors(error, at=25)],
                timeout=2,
            ),
        )
        expect_hot_served(trial, trace.between(25).requests)


def mid_request(trial: Trial) -> None:
    # The last product is the least likely to have been warmed by start().
    alone = Scenario([Silence(1), Burst(1, [PRODUCTS])], products=PRODUCTS)
    probe = trial.play("One request loads a product.", alone)
    trial.expect_answers(probe.requests)
    ran = sorted((c for c in probe.commands if c.worker == 0 and c.ran is not None), key=lambda c: c.ran or 0)
    steps = [(n, command) for n, command in enumerate(ran, 1) if command.request == 0]
    for kind, words in OUTAGES.items():
        for step, (n, command) in enumerate(steps[:12], 1):
            trace = trial.play(
                f"One request loads a product. After its command number {step} ({command.name}), Redis {words}.",
                alone.but(faults=[kind(at=CommandRuns(n, worker=0))]),
            )
            trial.expect_answers(trace.requests, within=0.5)


def short_queue(trial: Trial) -> None:
    seconds = 3
    for kind, words in OUTAGES.items():
        trace = trial.play(
            f"Redis {words}, and 800 requests a second ask for products that are not hot, hardly any of them twice.",
            outage(kind, 800, seconds, OTHERS),
        ).between(DOWN)
        longest = sorted(trace.queries, key=lambda query: query.asked - (query.started or query.ended))
        trial.expect(
            trace.peak_queue < 100,
            "Fewer than 100 queries wait for a connection at any moment.",
            f"Up to {trace.peak_queue:,} did.",
            [query.request for query in longest[:4]],
        )
        for request in trace.requests:
            expected = "Each request gets its product or Unavailable within 1 s."
            trial.expect(request.outcome in ("ok", "refused"), expected, fate(request), [request])
            late = f"Request {request.number} waited {request.latency:.3f} s."
            trial.expect(request.latency <= 1, expected, late, [request])
        trial.expect(
            trace.ok >= 100 * seconds,
            "At least 100 of them a second are served, since the database can answer 400.",
            f"{trace.ok / seconds:.0f} a second were.",
            [request for request in trace.requests if request.outcome != "ok"][-3:],
        )


def hot_first(trial: Trial) -> None:
    """The crowd is five times what the database can answer, so that luck does not renew a hot product in time."""
    kind = list(OUTAGES)[trial.seed % 2]
    trace = trial.play(
        f"Redis {OUTAGES[kind]} for 10 s. {HOT} hot products get 200 requests a second, and others 2,000.",
        outage(kind, 2_200, 10, Mix([(200, HOT), (2_000, OTHERS)])),
    )
    expect_hot_served(trial, trace.between(DOWN).requests)


def still_fresh(trial: Trial) -> None:
    faults: list[Fault] = [Change(product, at=0.6 if product <= 2 else 27, notify=False) for product in range(1, 5)]
    trace = trial.play(
        "Four products are asked for twice a second on each worker. From 25 s on, Redis refuses connections. Two "
        "prices change at 0.6 s and two at 27 s, and on_change is not called.",
        Scenario([Poll(0.125, 66, 4)], faults=[*faults, RedisRefuses(at=25)]),
    )
    trial.expect_answers(trace.between(60).requests)
    worst = max(trace.requests, key=lambda request: request.stale)
    before = [r for r in trace.between(end=25).requests if r.product == worst.product]
    trial.expect(
        worst.stale <= 36,
        "No old answer later than 36 s after the change.",
        f"Product {worst.product} was still served as it used to be {worst.stale:.1f} s after the change.",
        [before[0], *[r for r in before if r.worker == worst.worker][-1:], worst],
    )


def resumes(trial: Trial) -> None:
    new = range(PRODUCTS + 1, PRODUCTS + 9)
    for kind, words in OUTAGES.items():
        phases: list[Phase] = [Traffic(60, 16, Mix([(0.5, HOT), (0.5, OTHERS)])), Poll(0.4, 1.6, new)]
        trace = trial.play(
            f"Under light traffic, Redis {words} for 10 s. From 5 s after its return, eight new products are asked "
            "for on each worker in turn.",
            Scenario(phases, faults=[kind(at=1, seconds=10)], products=new[-1]),
        ).between(16)
        trial.expect_answers(trace.requests)
        loads: dict[int | None, Query] = {}
        for query in trace.queries:
            load = loads.setdefault(query.product, query)
            trial.expect(
                query is load or query.product not in new,
                "One query for each product, since the workers share Redis again.",
                f"Product {query.product} was loaded on worker {load.worker}, and again on worker {query.worker}.",
                [load.request, query.request],
            )


EVERYDAY = generators.everyday(
    [
        *_outages.OUTAGES * 3,
        *(generators.CANCELS, generators.RESTARTS, generators.PAUSES, generators.FAILURES, generators.FLUSHES),
        generators.SILENT_CHANGES,
    ],
    query_times=(0.005, 0.05),
    runs=96,
)
LIGHT = ["everyday", "returns"]

EXERCISE = Exercise(
    "redis-down",
    "10-redis-down",
    [
        right(may_refuse=True),
        replace(cached(), rule=_outages.until_an_outage(rules.cached(25))),
        fresh(),
        heals(may_refuse=True),
        Promise(
            "refused",
            "While Redis refuses for 10 s, 99% of requests for hot products succeed within 200 ms.",
            partial(stays_open, RedisRefuses),
            [
                "The database can answer 400 queries a second, and 600 requests arrive. Where else could a hot "
                "product come from?",
                "Catch redis.exceptions.RedisError, which Python's own ConnectionError does not cover. Then answer "
                "from a copy in the worker's memory, and ask the database only if there is none.",
                "Put every product that you return into a dict on self, with the time until which it may be used. "
                "Look there when Redis fails.",
            ],
            seeds=1,
            rule=_outages.stays_open(RedisRefuses),
            spaces=[*LIGHT, "crowds"],
        ),
        Promise(
            "hung",
            "While Redis hangs for 10 s, 99% of requests for hot products succeed within 200 ms.",
            partial(stays_open, RedisHangs),
            [
                "A Redis that hangs raises nothing, and this client has no timeout. What ends the wait?",
                "Give each command a deadline. A request may meet it twice and make a query as well, all in 200 ms.",
                "Send every command inside `async with asyncio.timeout(0.05):`, and catch TimeoutError too.",
            ],
            seeds=1,
            rule=_outages.stays_open(RedisHangs),
            spaces=[*LIGHT, "crowds"],
        ),
        Promise(
            "errors",
            "While Redis answers with errors, 99% of requests for hot products succeed within 200 ms.",
            errors,
            [
                "The connection is sound, and Redis replies at once. What does redis-py raise for such a reply? And "
                "if only writes fail, does your service know that Redis is of no use?",
                "Catch RedisError, which covers a ResponseError too. A Redis that is full or read-only still answers "
                "each GET, with a miss. Use your copy then as well, or every request needs a query.",
            ],
            seeds=1,
            rule=_outages.stays_open(RedisErrors),
            spaces=[*LIGHT, "crowds"],
        ),
        Promise(
            "mid-request",
            "If Redis goes away in the middle of a request, that request is still answered within 0.5 s.",
            mid_request,
            [
                "The request had its product in hand. What was it doing when it failed?",
                "Writes need the same deadline and the same `except` as reads, and so does freeing a lock. Send "
                "every command through one method that has both.",
            ],
            seeds=1,
            rule=_outages.answers_mid_request,
        ),
        Promise(
            "short-queue",
            "Whatever is asked for during an outage, the database's queue stays under 100.",
            short_queue,
            [
                "No cache helps with a product that is asked for once. The database can serve half of these "
                "requests. What should happen to the other half?",
                "Limit the queries that each worker has under way, and refuse what is over the limit. A semaphore "
                "that waits only moves the queue into the worker.",
                "Count the running queries. At 10, raise Unavailable. Count down in a `finally`.",
            ],
            seeds=1,
            rule=_outages.queue_is_short,
            spaces=["crowds"],
        ),
        Promise(
            "hot-first",
            "Hot products keep their 99% while requests for other products crowd the database.",
            hot_first,
            [
                "The worker served this product a moment ago. Why did the request need the database at all?",
                "Once its copy has expired, a hot product competes with the crowd for a query. Either keep copies "
                "for longer, or reserve a few queries for products that the worker has served before.",
                "Store the time of expiry with the product in Redis, and use the local copy until that same time.",
            ],
        ),
        Promise(
            "still-fresh",
            "However long Redis is away, no answer is more than 36 s behind the database.",
            still_fresh,
            [
                "How old was the product already when the worker copied it from Redis?",
                "A copy's life must count from the query, not from the copying. Either add at most 5 s to Redis's "
                "30, or let the time of expiry travel with the product.",
                "Store json.dumps([product, time.time() + 30]) in Redis, keep the same pair locally, and compare its "
                "time with time.time() before you use it.",
            ],
            seeds=1,
            rule=rules.fresh(36),
            spaces=["long outages"],
            by_ttl=True,
        ),
        Promise(
            "resumes",
            "Caching in Redis resumes within 5 s of its return.",
            resumes,
            [
                "Your service has stopped using Redis. How would it find out that Redis is back?",
                "Let one command through every second or so, however long the outage has lasted, and go back to "
                "normal when one succeeds.",
            ],
            seeds=1,
            rule=_outages.caching_resumes,
            spaces=["returns"],
        ),
        own_copy(),
        forgets_ids(ROOM, MISSES),
        cancel_safe(),
    ],
    spaces=[
        EVERYDAY,
        generators.ageing(),
        _outages.RETURNS,
        _outages.CROWDS,
        generators.misses([*_outages.OUTAGES, generators.CANCELS, generators.FAILURES], runs=24),
        _outages.LONG_OUTAGES,
        replace(generators.edited(), runs=12),
        generators.many_ids(ROOM, MISSES, outage=True),
    ],
)
