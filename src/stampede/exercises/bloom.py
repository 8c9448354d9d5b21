"""Turn away ids that were never products, in little memory, and never a real one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from ..checking import Example, Exercise, History, Promise, Space, at_each_step, generators, kinds, rules
from ..checking.history import HARMFUL
from ..checking.rules.absence import GRACE, creation
from ..scenario import Ask, Burst, Change, Fault, Flush, Phase, Poll, Restart, Scenario, Silence, Traffic, Unknown
from ..trace import Request
from .shared.promises import cached, fresh, heals, right
from .shared.traffic import asks_after

# No Redis that refuses connections: on_change could then neither reach the filter nor say so.
FAULTS = (*(kind for kind in kinds.EVERYDAY if kind is not kinds.REFUSALS), kinds.ANNOUNCED_CHANGES, kinds.SILENT_EDITS)

*MANY, LATER = Random(0).sample(range(1, 10_000_000), 1_001)
# Every run builds a filter on every worker, so where the catalogue's size does not matter it is small.
FEW = MANY[:24]
NEW = MANY[24:28]  # several, since one id alone might get through as a false positive
CREATED = [Change(product, at=1 + n / 4, worker=n) for n, product in enumerate(NEW)]


def at_stake(run: History, request: Request) -> str:
    """Four promises say that no product is refused. Each refusal counts against one, by what came before it."""
    losses, change = [flush.start for flush in run.faults(0, request.ended, Flush)], creation(run, request)
    listings = [(listing.asked, listing.ended + GRACE) for listing in run.listings]
    work = [*listings, *([(change.start, change.end)] if change else []), (request.arrived, request.ended)]
    if any(start <= loss <= end for loss in losses for start, end in work):
        return "any-moment"
    if change and any(start <= change.end and change.start <= end for start, end in listings):
        return "any-moment"
    return "lost-filter" if losses else "new-products" if change else "every-product"


NOT_DENIED = rules.NotDenied(at_stake=at_stake)


def everywhere(ids: Sequence[int]) -> Burst:
    """Each id on each worker at once, so that no worker is saved by what another has cached."""
    return Burst(4 * len(ids), ids)


def asked(story: str, *faults: Fault, new: Sequence[int] = (), opening: float = 3) -> Example:
    """Products old and `new` are asked for from `opening` on, and again once the cache has expired."""
    ids = [*new, *FEW[:8]]
    phases: list[Phase] = [Silence(opening), Poll(0.2, 0.4, ids), Silence(40), everywhere(ids)]
    return Example(story, Scenario(phases, products=FEW, faults=faults))


def created_while_listing(run: History) -> Iterator[Example]:
    for listing in run.trace.between(0.5).listings[:1]:
        story = "Redis loses its data. While your service waits for db.ids, four products are created."
        created = [replace(change, at=listing.asked + 0.01) for change in CREATED]
        yield asked(story, *run.shop.faults, *created, new=NEW, opening=listing.ended + 0.05)


def _rebuild(rng: Random, turn: int) -> Scenario:
    """At 1 s a worker is restarted, Redis is flushed, or both. Products are created in the moments after that."""
    ids = rng.sample(range(1, 10_000_000), 24 + 4 + 20)
    old, new, unknown = ids[:24], ids[24:28], ids[28:]
    workers, query_time = rng.randint(2, 4), rng.choice((0.02, 0.05, 0.2))
    restart, flush = Restart(at=1, worker=rng.randrange(workers)), Flush(at=rng.choice((0.5, 0.999)))
    faults: list[Fault] = [*([restart], [flush], [flush, restart])[turn % 3]]
    for product in new:
        faults.append(Change(product, at=round(1 + rng.uniform(0, 1.2 * query_time), 4), worker=rng.randrange(workers)))
    if rng.random() < 0.5:
        faults.append(Change(old[-1], at=0.2, delete=True))
    asked = [old[0], *new]
    phases: list[Phase] = [
        Silence(1),
        rng.choice((Burst(1, old[:1]), Burst(3 * workers, old[1:5]), Poll(2 * query_time, 2 * query_time, old[:4]))),
        Silence(2 * query_time),
        Burst(len(asked), asked),
        Silence(rng.choice((45, 45, 400))),
        Burst(2 * len(asked), asked),
    ]
    phases += [Poll(4, 4, unknown)] * (turn % 3 == 0)
    return Scenario(phases, faults=faults, products=old, workers=workers, query_time=query_time, pool=100)


def _turnover(rng: Random, turn: int) -> Scenario:
    """Many products of a well-filled filter are deleted, repriced and created. Then all are asked for."""
    ids = rng.sample(range(1, 10_000_000), 500)
    old, changed = ids[:450], ids[350:]
    rng.shuffle(changed)
    changes = [Change(id, at=1 + n / 50, delete=id in old and n % 4 > 0, worker=n % 2) for n, id in enumerate(changed)]
    return Scenario([Silence(45), Poll(5, 5, ids)], faults=changes, products=old, workers=2, query_time=0.005)


EXERCISE = Exercise(
    "bloom",
    "06-bloom-filter",
    [
        replace(
            right(products=len(FEW)),
            hints=[
                "If a real product got None with no query, your filter refused it. Had Redis lost its keys before "
                "that? If the answer was wrong in another way, compare get with your cache-aside of lab 01.",
                "After a loss, every bit reads as 0: the hints for lost-filter deal with that. With no loss, get "
                "reads other bits than start() set, or start() has stored none: see the hints for every-product.",
                "Use hashlib, and pack position p as 0b1000_0000 >> (p % 8) in byte p // 8. Reserve a ready bit that "
                "only a complete build sets, and read it with the id's bits in one BITFIELD. Return None without a "
                "query only if the ready bit is 1 and one of the id's bits is 0.",
            ],
        ),
        cached(products=len(FEW)),
        fresh(absent=math.inf, products=len(FEW)),
        heals(products=len(FEW)),
        Promise(
            "filters",
            "With 1,000 products, at most {share:.0%} of never-repeated unknown ids reach the database.",
            rule=rules.Filtered(share=0.02),
            also=[rules.AtOnce(2, each=["worker"], listings=True, despite=HARMFUL)],
            examples=[
                Example(
                    "The shop has 1,000 products on scattered ids. For {60:s}, {50:rate} requests a second ask for ids "
                    "that do not exist, never the same one twice. Meanwhile a price changes, and a product is created.",
                    Scenario(
                        [Traffic(50, 60, Unknown())],
                        products=MANY,
                        faults=[Change(MANY[0], at=10), Change(LATER, at=20)],
                    ),
                )
            ],
            hints=[
                "If most get through, the filter is not asked before the query, or on_change switches it off. If a "
                "few too many do, work out your bits per product, and put them into the formula.",
                "Call db.ids in start(), not for each request. Each of an id's positions needs a hash of its own: "
                "neighbouring positions, or one position k times, count as one.",
                "12,000 bits and 7 hashes let about 0.3% of the ids through. On a miss, return None unless all "
                "seven of the id's bits are set.",
            ],
        ),
        Promise(
            "small",
            "start() leaves at most 4 KiB in Redis.",
            rule=rules.RedisHolds(4_096),
            examples=[
                Example(
                    "The shop starts with 1,000 products, and Redis is measured.", Scenario([Silence(1)], products=MANY)
                )
            ],
            hints=[
                "A bitmap is as long as its highest position, and a set of ids keeps every digit. What else does "
                "start() leave behind?",
                "4 KiB is 32,768 bits, with the key's name still to pay for. Take each hash modulo a smaller size, "
                "and delete any temporary key.",
            ],
            spaces=[],
        ),
        Promise(
            "every-product",
            "No real product is ever refused, on any worker.",
            rule=NOT_DENIED,
            examples=[
                Example(
                    "Each of 1,000 products is asked for once. When they have expired, twenty are asked for on every "
                    "worker.",
                    Scenario([Poll(5, 5, MANY), Silence(40), everywhere(MANY[:20])], products=MANY),
                )
            ],
            hints=[
                "The worker that reads the bits is not always the one that set them. Do both compute the same "
                "positions? And is the filter still there after 40 s?",
                "hash() of text differs in every process, so use hashlib. If you pack the bytes yourself, Redis "
                "counts a byte's bits from the left: position p is 0b1000_0000 >> (p % 8) in byte p // 8.",
            ],
        ),
        Promise(
            "new-products",
            "No worker refuses a new product once on_change has returned on one of them.",
            rule=NOT_DENIED,
            also=[rules.OnChangeReturns()],
            examples=[
                Example(
                    "Four unknown ids are asked for, and then become products, each with on_change on another "
                    "worker. Every worker is asked for each when on_change has returned, and again when the copies "
                    "have expired.",
                    Scenario(
                        [everywhere(NEW), Silence(45), everywhere(NEW + FEW[:4])],
                        products=FEW,
                        faults=[
                            *CREATED,
                            *(ask for n, id in enumerate(NEW, 1) for ask in asks_after(id, GRACE, change=n)),
                        ],
                    ),
                )
            ],
            hints=[
                "The filter was built before this product existed. Who adds it, and how do the other three workers "
                "find out?",
                "Keep the one filter in Redis, and set the id's bits in on_change. They must be the positions that "
                "every other worker computes, which rules out hash() of text. Delete a cached null too.",
            ],
            seeds=2,
        ),
        Promise(
            "lost-filter",
            "No product is refused after Redis lost its data, with or without a change since.",
            rule=NOT_DENIED,
            also=[rules.OnChangeReturns(after=Flush)],
            examples=[
                asked("Redis loses its data, just before products are asked for.", Flush(at=2.999)),
                asked("Redis loses its data, and then a price changes.", Flush(at=0.5), Change(FEW[-1], at=1)),
                asked("Redis loses its data, and then four products are created.", Flush(at=0.5), *CREATED, new=NEW),
                asked("Four products are created, and then Redis loses its data.", *CREATED, Flush(at=2.5), new=NEW),
            ],
            hints=[
                "Every bit of a missing key reads as 0. How can you tell 'this id is not in the filter' from "
                "'there is no filter'?",
                "EXISTS is not enough: setting one bit in on_change creates the key again, with one product in it.",
                "Reserve a ready bit in the filter, just past the last position, that only a complete build sets. "
                "While that bit is 0, let every id through.",
            ],
            seeds=2,
        ),
        Promise(
            "any-moment",
            "No product is refused even if a loss or a change comes in the middle of other work.",
            rule=NOT_DENIED,
            examples=[
                *(
                    at_each_step(example, "Redis loses its data", Flush, of=lambda run, step: 1 <= step.began < 2)
                    for example in (
                        asked("A product is asked for.", Ask(FEW[0], at=1)),
                        asked("A product is created.", CREATED[0], new=NEW[:1]),
                    )
                ),
                replace(
                    asked("Redis loses its data, and a product is asked for.", Flush(at=0.5), Ask(FEW[0], at=1)),
                    then=created_while_listing,
                ),
            ],
            hints=[
                "Between any two of your awaits, Redis can be emptied or a product created. What did you learn "
                "before that moment, and rely on after it?",
                "Read the ready bit and the id's bits from one key, with one BITFIELD. Let on_change always set its "
                "bits, and merge every build with BITOP OR, since SET would wipe those bits out. A flush during "
                "db.ids wipes them out too. How can a build learn of that, even if another build has begun since?",
                "Give each build a draft key of its own, or a later build creates the lost one again: "
                '`draft = f"draft:{uuid.uuid4()}"`. Before db.ids, `await self.redis.set(draft, b"", ex=60)`. After '
                "it, set the ready bit in data, and nowhere else. Then run the lab's merge with "
                "`set(draft, data, xx=True)` as its first command. If the draft is gone by then, nothing is merged.",
            ],
        ),
    ],
    spaces=[
        generators.everyday(FAULTS, runs=24),
        generators.lifetimes(FAULTS, silent=0, runs=32),
        Space("rebuilds", _rebuild, [*FAULTS, *[kinds.FLUSHES] * 3], runs=120, ending=44),
        Space("turnover", _turnover, runs=1),
    ],
)
