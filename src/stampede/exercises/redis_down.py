"""The shop stays open while Redis is away, and does not take the database down instead."""

from dataclasses import replace
from random import Random

from ..checking import Example, Exercise, Promise, Space, at_each_step, generators, kinds, rules
from ..checking.excuses import RECOVERY, on
from ..checking.history import OPENS_A_BREAKER, OUTAGE
from ..checking.rules.selections import ANSWER_OR_REFUSAL, MID_REQUEST, NO_EXCEPTION, Requests
from ..scenario import Burst, Keys, Mix, Phase, Poll, Scenario, Silence, Traffic, total_seconds
from ..scenario.faults import Change, Fault, RedisErrors, RedisHangs, RedisRefuses
from .shared.promises import OTHERS_ANSWERED, cached, cancel_safe, fresh, heals, no_growth, own_copy, right

Outage = type[RedisRefuses | RedisHangs]

WORDS: dict[Outage, str] = {RedisRefuses: "refuses connections", RedisHangs: "hangs"}
HOT, PRODUCTS = 20, 20_000  # the products up to the first are hot
OTHERS, NEW = range(HOT + 1, PRODUCTS + 1), range(PRODUCTS + 1, PRODUCTS + 9)
NOT_HOT = Requests("for a product that is not hot", lambda run, request: request.product > HOT)
ROOM = 5_000
MISSES = 25  # a second, that each worker must be able to load
RESUMES = 5  # seconds
# Only an outage for all workers counts, since a limit may apply only to those that have lost Redis.
EVERYWHERE = on(OUTAGE)


def outage(kind: Outage, twist: str, rate: int, seconds: float, keys: Keys) -> Example:
    """Redis stays away until the last request has ended, so that its return rescues none."""
    phases: list[Phase] = [Poll(1, 1, HOT), Poll(1 / 16, 1, HOT), Traffic(rate, seconds, keys)]
    story = f"{HOT} hot products are cached. Then Redis {WORDS[kind]} for {{{seconds}:s}}, {twist}"
    return Example(story, Scenario(phases, faults=[kind(at=2)], products=PRODUCTS, timeout=2))


def stays_open(name: str, words: str, kind: type, examples: list[Example], hints: list[str]) -> Promise:
    served = rules.HotServed(0.99, within=0.2, hot=HOT, during=kind, despite=OUTAGE)
    return Promise(
        name,
        f"While Redis {words}, {{share:.0%}} of requests for hot products succeed within {{within:ms}}.",
        rule=replace(served, spare=60),  # a generated outage may be too short for 1% to be a fair share
        in_examples=[served],
        also=[rules.Answered(ending=NO_EXCEPTION, during=kind, despite=OUTAGE)],
        examples=examples,
        hints=hints,
        spaces=["everyday", "returns", "crowds"],
    )


def with_errors(error: str) -> Example:
    phases: list[Phase] = [Poll(1, 1, HOT), Silence(23), Poll(0.25, 1, HOT), Poll(1, 12, HOT), Traffic(600, 2, HOT)]
    return Example(
        f"{HOT} hot products are cached. From {{25:s}}, Redis answers with {error} errors. Once the products have "
        "expired, they get {600:rate} requests a second.",
        Scenario(phases, faults=[RedisErrors(error, at=25)], timeout=2),
    )


def _any_outage(rng: Random, turn: int, at: float, seconds: float | None = None) -> Fault:
    """The rounds take the three kinds in turn."""
    if turn % 3 == 2:
        return RedisErrors(rng.choice(RedisErrors.ERRORS), at=at, seconds=seconds)
    return (RedisRefuses, RedisHangs)[turn % 3](at=at, seconds=seconds)


def _crowd(rng: Random, turn: int) -> Scenario:
    """Light traffic, among which come the first faults. Then an outage, under a crowd for hot products or others."""
    others = range(HOT + 1, 2_001)
    phases: list[Phase] = [Poll(1, 1, HOT), Traffic(30, 1, others), Silence(kinds.LONGEST_FAULT + RECOVERY)]
    phases += [Poll(1, 1, HOT), Poll(0.25, 1, HOT), Silence(0.1)]
    outage = _any_outage(rng, turn, total_seconds(phases))
    crowd = Traffic(800, 0.7, others) if turn % 2 else Traffic(600, 1, HOT)
    return Scenario([*phases, crowd], faults=[outage], products=others[-1], timeout=2)


def _return(rng: Random, turn: int) -> Scenario:
    """Through an outage and its end, each second brings new products, which are asked for on two workers each."""
    seconds, workers = rng.choice((0.3, 3, 10, 16, 22, 28)), rng.choice((2, 2, 3))
    lasts, each = int(seconds + kinds.LONGEST_FAULT + RESUMES + 3), 2 * workers
    phases = [Poll(0.5, 1, list(range(first, first + each))) for first in range(1, lasts * each, each)]
    return Scenario(phases, faults=[_any_outage(rng, turn, 1, seconds)], workers=workers, products=lasts * each)


def _long_outage(rng: Random, turn: int) -> Scenario:
    """It begins at any age of the cached products, whose prices change before it and during it."""
    keys, workers, begins = rng.sample(generators.CATALOGUE, 2), rng.randint(1, 3), rng.randint(1, 60)
    changes = [Change(key, at=at + 0.6, notify=False) for key in keys for at in (0, rng.randint(1, 60))]
    faults = [*changes, _any_outage(rng, turn, begins, rng.choice((20, 45, None)))]
    phases: list[Phase] = [Burst(2, keys), Silence(0.3), Poll(rng.choice((1, 2)), 110, keys)]
    return Scenario(phases, faults=faults, workers=workers, products=generators.CATALOGUE)


_RUSH = "while they get {600:rate} requests a second."
# The last product is the least likely to have been warmed by start().
_ALONE = Example("One request loads a product.", Scenario([Silence(1), Burst(1, [PRODUCTS])], products=PRODUCTS))
_MISHAPS = (kinds.CANCELS, kinds.RESTARTS, kinds.FAILURES)

EXERCISE = Exercise(
    "redis-down",
    "10-redis-down",
    [
        right(),
        cached(until=OPENS_A_BREAKER),
        fresh(),
        heals(may_refuse=True),
        stays_open(
            "refused",
            "refuses for {10:s}",
            RedisRefuses,
            [outage(RedisRefuses, _RUSH, 600, 10, HOT)],
            hints=[
                "The database can answer 400 queries a second, and 600 requests arrive. Where else could a hot "
                "product come from?",
                "Catch redis.exceptions.RedisError, which Python's own ConnectionError does not cover. Then answer "
                "from a copy in the worker's memory, and ask the database only if there is none.",
                "Put every product that you return into a dict on self, with the time until which it may be used. "
                "Look there when Redis fails.",
            ],
        ),
        stays_open(
            "hung",
            "hangs for {10:s}",
            RedisHangs,
            [outage(RedisHangs, _RUSH, 600, 10, HOT)],
            hints=[
                "A Redis that hangs raises nothing, and this client has no timeout. What ends the wait?",
                "Give each command a deadline. A request may meet it twice and make a query as well, all in 200 ms.",
                "Send every command inside `async with asyncio.timeout(0.05):`, and catch TimeoutError too.",
            ],
        ),
        stays_open(
            "errors",
            "answers with errors",
            RedisErrors,
            list(map(with_errors, RedisErrors.ERRORS)),
            hints=[
                "The connection is sound, and Redis replies at once. What does redis-py raise for such a reply? And "
                "if only writes fail, does your service know that Redis is of no use?",
                "Catch RedisError, which covers a ResponseError too. A Redis that is full or read-only still answers "
                "each GET, with a miss. Use your copy then as well, or every request needs a query.",
            ],
        ),
        Promise(
            "mid-request",
            "If Redis goes away in the middle of a request, that request is still answered within {within:s}.",
            rule=rules.Answered(of=MID_REQUEST, within=0.5, may_refuse=True, despite=OUTAGE),
            examples=[
                at_each_step(_ALONE, f"Redis {words}", kind, of=lambda run, step: step.request == 0)
                for kind, words in WORDS.items()
            ],
            hints=[
                "The request had its product in hand. What was it doing when it failed?",
                "Writes need the same deadline and the same `except` as reads, and so does freeing a lock. Send "
                "every command through one method that has both.",
            ],
        ),
        Promise(
            "short-queue",
            "Whatever is asked for during an outage, the database's queue stays under 100.",
            rule=rules.AtOnce(99, "queued", during=EVERYWHERE, despite=OUTAGE),
            also=[
                rules.Answered(of=NOT_HOT, ending=ANSWER_OR_REFUSAL, within=1, during=EVERYWHERE, despite=OUTAGE),
                rules.Throughput(100, during=EVERYWHERE),
            ],
            examples=[
                outage(
                    kind, "and {800:rate} requests a second ask for others, hardly any of them twice.", 800, 3, OTHERS
                )
                for kind in WORDS
            ],
            hints=[
                "No cache helps with a product that is asked for once. The database can serve half of these "
                "requests. What should happen to the other half?",
                "Limit the queries that each worker has under way, and refuse what is over the limit. A semaphore "
                "that waits only moves the queue into the worker.",
                "Count the running queries. At 10, raise Unavailable. Count down in a `finally`.",
            ],
            spaces=["crowds"],
        ),
        Promise(
            "hot-first",
            "Hot products keep their {share:.0%} while requests for other products crowd the database.",
            rule=rules.HotServed(0.99, within=0.2, hot=HOT, during=OUTAGE),
            # The crowd is five times what the database can answer, so that luck does not renew a hot product in time.
            examples=[
                outage(
                    kind,
                    "while they get {200:rate} requests a second, and others {2000:rate}.",
                    2_200,
                    10,
                    Mix([(200, HOT), (2_000, OTHERS)]),
                ).but("", seed=seed)
                for seed, kind in enumerate(WORDS)
            ],
            hints=[
                "The worker served this product a moment ago. Why did the request need the database at all?",
                "Once its copy has expired, a hot product competes with the crowd for a query. Either keep copies "
                "for longer, or reserve a few queries for products that the worker has served before.",
                "Store the time of expiry with the product in Redis, and use the local copy until that same time.",
            ],
            spaces=[],
        ),
        Promise(
            "still-fresh",
            "However long Redis is away, no answer is more than {seconds:s} behind the database.",
            rule=rules.Fresh(36),
            in_examples=[OTHERS_ANSWERED],
            examples=[
                Example(
                    "Four products are asked for twice {1:per} on each worker. From {25:s} on, Redis refuses "
                    "connections. Two prices change at {0.6:s} and two at {27:s}, and on_change is not called.",
                    Scenario(
                        [Poll(0.125, 66, 4)],
                        faults=[
                            *(Change(id, at=0.6 if id <= 2 else 27, notify=False) for id in (1, 2, 3, 4)),
                            RedisRefuses(at=25),
                        ],
                    ),
                )
            ],
            hints=[
                "How old was the product already when the worker copied it from Redis?",
                "A copy's life must count from the query, not from the copying. Either add at most 5 s to Redis's "
                "30, or let the time of expiry travel with the product.",
                "Store json.dumps([product, time.time() + 30]) in Redis, keep the same pair locally, and compare its "
                "time with time.time() before you use it.",
            ],
            spaces=["long outages"],
            by_ttl=True,
        ),
        Promise(
            "resumes",
            "Caching in Redis resumes within {within:s} of its return.",
            rule=rules.CachedAgain(25, within=RESUMES, despite=OUTAGE),
            examples=[
                Example(
                    f"Under light traffic, Redis {words} for {{10:s}}. From {{5:s}} after its return, eight new "
                    "products are asked for on each worker in turn.",
                    Scenario(
                        [Traffic(60, 16, Mix([(0.5, HOT), (0.5, OTHERS)])), Poll(0.4, 1.6, NEW)],
                        faults=[kind(at=1, seconds=10)],
                        products=NEW[-1],
                    ),
                )
                for kind, words in WORDS.items()
            ],
            hints=[
                "Your service has stopped using Redis. How would it find out that Redis is back?",
                "Let one command through every second or so, however long the outage has lasted, and go back to "
                "normal when one succeeds.",
            ],
            spaces=["returns"],
        ),
        own_copy(),
        no_growth(ROOM, MISSES),
        cancel_safe(),
    ],
    spaces=[
        generators.everyday(
            [*kinds.OUTAGES * 3, *_MISHAPS[:2], kinds.PAUSES, kinds.FAILURES, kinds.FLUSHES, kinds.SILENT_CHANGES],
            query_times=(0.005, 0.05),
            runs=48,
        ),
        generators.ageing(),
        Space("returns", _return, [*kinds.OUTAGES, kinds.CANCELS], runs=18, variants=2, ending=14),
        Space("crowds", _crowd, [*kinds.OUTAGES, *_MISHAPS], runs=12, variants=1, exclusive=True),
        Space("long outages", _long_outage, kinds.OUTAGES, runs=12, variants=1, exclusive=True),
        generators.edited(runs=12),
        generators.many_ids(ROOM, MISSES, outage=True),
    ],
)
