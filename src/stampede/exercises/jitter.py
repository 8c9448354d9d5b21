"""Products that were loaded together do not expire together."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..checking import Example, Exercise, History, Promise, generators, rules
from ..checking.rules.expiry import reloads
from ..scenario import Ask, Burst, Phase, Poll, Scenario, Silence, Warm
from .shared.promises import FOR_PROGRAMS, basics
from .shared.traffic import watching_expiries

# The silence outlasts whatever start() or an earlier load has cached.
LOAD: list[Phase] = [Silence(40), Burst(1_000, 1_000)]
# A pool of 20 would spread the loads over 2.5 s, and with them the expiries.
LOADED = Example("1,000 products are loaded in one instant.", Scenario(LOAD, pool=1_000))


def at_both_limits(run: History) -> Iterator[Example]:
    asks = [Ask(load.product or 0, at=at) for load in reloads(run) for at in (load.asked + 29.99, load.ended + 35.06)]
    yield LOADED.but("Each is asked for just under {30:s} after its load, and just over {35:s} after it.", *asks)


def watched(story: str, *phases: Phase) -> Example:
    before = LOADED.scenario.but(phases=[*phases, Silence(29)])
    return watching_expiries(story + " They are watched from {29:s} to {36:s} later.", before, every=0.5, seconds=7)


def half_way(story: str, *before: Phase) -> dict[str, Any]:
    """Real time cannot place a program's expiries exactly. But half way through their range, about half are over."""
    story += " Each is asked for again about {32.5:s} after its load."
    scenario = Scenario([*before, Warm(40, 4), Silence(28.75), Poll(4, 4, 40)])
    return {"rule": rules.Queries(share=0.9), "examples": [Example(story, scenario)]}


COARSER = {
    "in-range": {
        "wording": "Each product expires about {30:number} to {35:s} after its load.",
        "rule": rules.MaxAge(36),
        "also": [rules.Cached(29)],
        "examples": [
            Example(
                "Twenty products are asked for once {1:per} for {30:s}, and again {38:s} after the first time.",
                Scenario([Poll(1, 30, 20), Silence(8), Poll(1, 1, 20)]),
            )
        ],
    },
    "spread": {
        "wording": "Of 40 products, some but at most {share:.0%} have expired {32.5:s} after their load.",
        **half_way("Forty products are loaded."),
    },
    "spread-again": half_way("Forty products are loaded, expire, and are loaded again.", Warm(40, 4), Silence(40)),
}

EXERCISE = Exercise(
    "jitter",
    "04-jitter",
    [
        *basics(),
        Promise(
            "in-range",
            "1,000 products loaded in one instant each expire {30:number} to {35:s} after their load.",
            rule=rules.MaxAge(35.05),
            also=[rules.Cached(30)],
            examples=[replace(LOADED, then=at_both_limits)],
            hints=[
                "What are the smallest and the largest TTL that your code can produce?",
                "Jitter is only added here, never taken away, and random.randint includes both of its ends.",
                "Draw the TTL with random.randint(30_000, 35_000), and pass it as px, which is in milliseconds.",
            ],
            by_ttl=True,
        ),
        Promise(
            "spread",
            "Of 1,000 products loaded in one instant, at most {share:.0%} expire in any {0.1:ms}.",
            rule=rules.Spread(0.05),
            examples=[watched(LOADED.story, *LOAD)],
            hints=[
                "How many different TTLs can your code produce, and how often does it draw a new one?",
                "ex counts whole seconds, which leaves five or six moments for 1,000 products. A number drawn in "
                "__init__, or as a default argument, is drawn only once.",
                "Draw inside the call that stores the product: set(key, value, px=random.randint(30_000, 35_000)).",
            ],
            spaces=[],
            by_ttl=True,
        ),
        Promise(
            "spread-again",
            "When they are loaded together a second time, their next expiry is as spread.",
            rule=rules.Spread(0.05),
            examples=[watched("1,000 products are loaded, expire, and are loaded again in one instant.", *LOAD, *LOAD)],
            hints=[
                "A quiet spell lets everything expire, and the next rush loads it all together again. What TTL "
                "does a product get the second time?",
                "Draw a new TTL on every write, and not only on a product's first.",
            ],
            spaces=[],
            by_ttl=True,
        ),
    ],
    spaces=[generators.everyday(runs=32)],
    for_programs={**FOR_PROGRAMS, **COARSER},
)
