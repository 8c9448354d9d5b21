"""Turn away ids that were never products, in little memory, and never a real one."""

from collections.abc import Iterable, Sequence
from random import Random

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial
from ..scenario import Scenario
from ..scenario.faults import Ask, Change, Fault, Flush
from ..scenario.keys import Unknown
from ..scenario.phases import Burst, Phase, Poll, Silence, Traffic
from ..trace import Command
from . import _absence, _filters
from ._absence import GRACE, ask_everywhere, expect_changes_return, expect_products, fresh_products
from ._basics import cached, heals, right
from ._expiries import first_misses
from ._filters import FAULTS, never_refused

# Every run builds a filter on every worker, so where the catalogue's size does not matter it is small.
FEW = 24
MOMENTS = 12  # of one request or change, at which Redis is flushed


def scattered(trial: Trial, count: int) -> list[int]:
    return Random(trial.seed).sample(range(1, 10_000_000), count)


def few_and_new(trial: Trial) -> tuple[list[int], list[int]]:
    """A small catalogue, and four ids to create. One id alone might get through as a false positive."""
    ids = scattered(trial, FEW + 4)
    return ids[:FEW], ids[FEW:]


def everywhere(ids: Sequence[int]) -> Burst:
    """Each id on each worker at once, so that no worker is saved by what another has cached."""
    return Burst(4 * len(ids), ids)


def filters(trial: Trial) -> None:
    *ids, new = scattered(trial, 1_001)
    trace = trial.play(
        "The shop has 1,000 products on scattered ids. For a minute, 50 requests a second ask for ids that do "
        "not exist, never the same one twice. At 10 s a price changes, and at 20 s a product is created.",
        Scenario([Traffic(50, 60, Unknown())], products=ids, faults=[Change(ids[0], at=10), Change(new, at=20)]),
    )
    trial.expect_answers(trace.requests)
    queries, asked = [*trace.queries, *trace.listings], len(trace.requests)
    listings = f", of which {len(trace.listings):,} were calls of db.ids" if trace.listings else ""
    trial.expect(
        len(queries) <= 0.02 * asked,
        f"At most {int(0.02 * asked)} queries for {asked:,} requests (2%).",
        f"There were {len(queries):,} ({len(queries) / asked:.1%}){listings}.",
        [query.request for query in queries[:3]],
    )


def small(trial: Trial) -> None:
    shop = Scenario([Silence(1)], products=scattered(trial, 1_000))
    trace = trial.play("The shop starts with 1,000 products, and Redis is measured a second later.", shop)
    trial.expect(
        trace.redis_bytes <= 4_096,
        "At most 4,096 bytes, in the keys' names and values together.",
        f"Redis held {trace.redis_bytes:,} bytes.",
    )


def every_product(trial: Trial) -> None:
    ids = scattered(trial, 1_000)
    trace = trial.play(
        "Each of 1,000 products is asked for once. When they have expired, twenty are asked for on every worker.",
        Scenario([Poll(5, 5, ids), Silence(40), everywhere(ids[:20])], products=ids),
    )
    expect_products(trial, trace.requests)


def new_products(trial: Trial) -> None:
    ids, new = few_and_new(trial)
    faults: list[Fault] = []
    for n, product in enumerate(new):
        faults += [Change(product, at=1 + n, worker=n), *ask_everywhere(product, change=n + 1)]
    trace = trial.play(
        "Four unknown ids are asked for, and then become products, each with on_change on another worker. Every "
        "worker is asked for each when on_change has returned, and again when the cached copies have expired.",
        Scenario([everywhere(new), Silence(45), everywhere(new + ids[:4])], products=ids, faults=faults),
    )
    expect_changes_return(trial)
    expect_products(trial, trace.between(1).requests)


def survives(trial: Trial, story: str, faults: Sequence[Fault], new: Sequence[int] = (), opening: float = 3) -> None:
    """No request is denied: from `opening` on for products old and `new`, or again once the cache has expired."""
    ids, _ = few_and_new(trial)
    asked = [*new, *ids[:8]]
    phases: list[Phase] = [Silence(opening), Poll(0.2, 0.4, asked), Silence(40), everywhere(asked)]
    trace = trial.play(story, Scenario(phases, products=ids, faults=faults))
    expect_changes_return(trial)
    announced = {i.fault.product: i.end + GRACE for i in trace.incidents if isinstance(i.fault, Change)}
    due = [request for request in trace.requests if request.arrived >= announced.get(request.product, 0)]
    expect_products(trial, due, beside=[request for request in trace.requests if request.arrived < opening])


def lost_filter(trial: Trial) -> None:
    ids, new = few_and_new(trial)
    created = [Change(product, at=1 + n / 4, worker=n) for n, product in enumerate(new)]
    survives(trial, "Redis loses its data, just before products are asked for.", [Flush(at=2.999)])
    survives(trial, "Redis loses its data, and then a price changes.", [Flush(at=0.5), Change(ids[-1], at=1)])
    survives(trial, "Redis loses its data, and then four products are created.", [Flush(at=0.5), *created], new)
    survives(trial, "Four products are created, and then Redis loses its data.", [*created, Flush(at=2.5)], new)


def just_after(commands: Iterable[Command]) -> list[float]:
    """A moment after each command. A pipeline's commands take effect together."""
    return sorted({command.ran + 1e-7 for command in commands if command.ran is not None})[:MOMENTS]


def any_moment(trial: Trial) -> None:
    ids, new = few_and_new(trial)
    quiet = Scenario([Silence(3)], products=ids)
    request, change = Ask(ids[0], at=1), Change(new[0], at=1)

    trace = trial.play("A product is asked for.", quiet.but(faults=[request]))
    trial.expect_answers(trace.requests)
    for moment in just_after(command for command in trace.commands if command.request == 0):
        story = f"A product is asked for at 1 s. Redis loses its data at {moment:.4f} s, while it is being served."
        survives(trial, story, [request, Flush(at=moment)])

    trace = trial.play("A product is created.", quiet.but(faults=[change]))
    for moment in just_after(trace.between(1, trace.incidents[0].end).commands):
        story = f"A product is created at 1 s. Redis loses its data at {moment:.4f} s, while on_change runs."
        survives(trial, story, [change, Flush(at=moment)], new[:1])

    loss: list[Fault] = [Flush(at=0.5), request]
    trace = trial.play("Redis loses its data, and a product is asked for.", quiet.but(faults=loss))
    for listing in trace.between(0.5).listings[:1]:
        created = [Change(product, at=listing.asked + 0.01, worker=n) for n, product in enumerate(new)]
        story = "Redis loses its data. While your service waits for db.ids, four products are created."
        survives(trial, story, [*loss, *created], new, opening=listing.ended + 0.05)


EXERCISE = Exercise(
    "bloom",
    "06-bloom-filter",
    [
        right(products=FEW),
        cached(products=FEW),
        fresh_products(FEW),
        heals(products=FEW),
        Promise(
            "filters",
            "With 1,000 products, at most 2% of never-repeated unknown ids reach the database.",
            filters,
            [
                "If most get through, the filter is not asked before the query, or on_change switches it off. If a "
                "few too many do, work out your bits per product, and put them into the formula.",
                "Call db.ids in start(), not for each request. Each of an id's positions needs a hash of its own: "
                "neighbouring positions, or one position k times, count as one.",
                "12,000 bits and 7 hashes let about 0.3% of the ids through. On a miss, return None unless all "
                "seven of the id's bits are set.",
            ],
            seeds=1,
            rule=rules.all_of(_filters.still_filters, _filters.lists_once),
        ),
        Promise(
            "small",
            "start() leaves at most 4 KiB in Redis.",
            small,
            [
                "A bitmap is as long as its highest position, and a set of ids keeps every digit. What else does "
                "start() leave behind?",
                "4 KiB is 32,768 bits, with the key's name still to pay for. Take each hash modulo a smaller size, "
                "and delete any temporary key.",
            ],
            seeds=1,
        ),
        Promise(
            "every-product",
            "No real product is ever refused, on any worker.",
            every_product,
            [
                "The worker that reads the bits is not always the one that set them. Do both compute the same "
                "positions? And is the filter still there after 40 s?",
                "hash() of text differs in every process, so use hashlib. If you pack the bytes yourself, Redis "
                "counts a byte's bits from the left: position p is 0b1000_0000 >> (p % 8) in byte p // 8.",
            ],
            seeds=1,
            rule=never_refused("every-product"),
        ),
        Promise(
            "new-products",
            "No worker refuses a new product once on_change has returned on one of them.",
            new_products,
            [
                "The filter was built before this product existed. Who adds it, and how do the other three workers "
                "find out?",
                "Keep the one filter in Redis, and set the id's bits in on_change. They must be the positions that "
                "every other worker computes, which rules out hash() of text. Delete a cached null too.",
            ],
            rule=rules.all_of(never_refused("new-products"), _absence.changes_return),
        ),
        Promise(
            "lost-filter",
            "No product is refused after Redis lost its data, with or without a change since.",
            lost_filter,
            [
                "Every bit of a missing key reads as 0. How can you tell 'this id is not in the filter' from "
                "'there is no filter'?",
                "EXISTS is not enough: setting one bit in on_change creates the key again, with one product in it.",
                "Reserve one bit that only a complete build sets. While that bit is 0, let every id through.",
            ],
            rule=never_refused("lost-filter"),
        ),
        Promise(
            "any-moment",
            "No product is refused even if a loss or a change comes in the middle of other work.",
            any_moment,
            [
                "Between any two of your awaits, Redis can be emptied or a product created. What did you learn "
                "before that moment, and rely on after it?",
                "Read the mark that says 'complete' in the same command or transaction as the id's bits, and keep "
                "it in the same key. A build's list of ids is already old when it arrives, after a restart too.",
                "Read everything with one BITFIELD. Let on_change always set its bits, and merge a rebuild into "
                "the key with BITOP OR, since SET would wipe those bits out. A flush wipes them out too, so create "
                "the draft before db.ids and fill it with xx=True: if it is gone by then, nothing is merged.",
            ],
            seeds=1,
            rule=never_refused("any-moment"),
        ),
    ],
    spaces=[
        generators.everyday(FAULTS, runs=32),
        _absence.lifetimes(FAULTS, silent=0, runs=48),
        _filters.REBUILDS,
        _filters.TURNOVER,
        first_misses(1, 36, FAULTS, runs=48),
        generators.cancellations(),
    ],
)
