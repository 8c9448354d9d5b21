"""Products that were loaded together do not expire together."""

from dataclasses import replace

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial
from ..scenario import Scenario
from ..scenario.faults import Ask
from ..scenario.phases import Burst, Phase, Silence
from ..trace import Trace
from ._basics import cached, fresh, heals, right
from ._expiries import expect_spread, first_of_each, reloads

PRODUCTS = 1_000
# The silence outlasts whatever start() or an earlier load has cached.
LOAD: list[Phase] = [Silence(40), Burst(PRODUCTS, PRODUCTS)]


def shop(*phases: Phase) -> Scenario:
    """A pool of 20 would spread the loads over 2.5 s, and with them the expiries."""
    return Scenario(phases, products=PRODUCTS, pool=PRODUCTS)


def expires_in_time(trace: Trace) -> rules.Violation | None:
    """A fault may hold up a write, and so start its TTL late."""
    queries = rules.by_product(trace.queries)
    for request in trace.requests:
        loads = [query for query in queries.get(request.product, ()) if query.asked <= request.ended]
        if request.version is None or not loads:
            continue
        load = max(loads, key=lambda query: query.ended)
        if (age := request.arrived - load.ended) > 35.05 and rules.is_calm(trace, load.asked, request.ended):
            happened = f"Product {request.product} was still served from the cache {age:.1f} s after its last load."
            return rules.Violation("Every product has expired 35 s after its load.", happened, [load.request, request])
    return None


def in_range(trial: Trial) -> None:
    story = "1,000 products are loaded in one instant. Each is asked for 29.95 s after its load, and at 35.05 s."
    trace = trial.play(story, shop(*LOAD)).between(40)
    trial.expect_answers(trace.requests)
    loads = first_of_each(trace.queries)
    asks = [Ask(product, at=load.ended + age) for product, load in loads.items() for age in (29.95, 35.05)]
    trace = trial.play(story, shop(*LOAD).but(faults=asks))
    trial.expect_answers(trace.requests)
    again = first_of_each(q for q in trace.queries if q.product in loads and q.asked > loads[q.product].ended)

    early = [query for product, query in again.items() if query.asked < loads[product].ended + 30]
    trial.expect(
        not early,
        "No product expires sooner than 30 s after its load.",
        f"{len(early):,} of them had to be loaded again before that.",
        [query.request for query in early],
    )
    late = {request.product: request for request in trace.requests if request.product not in again}
    trial.expect(
        not late,
        "Every product has expired 35 s after its load.",
        f"{len(late):,} of them were still served from the cache.",
        late.values(),
    )


def spread(trial: Trial) -> None:
    story = "1,000 products are loaded in one instant, and watched from 29 to 36 s later."
    expect_spread(trial, reloads(trial, story, shop(*LOAD, Silence(29)), every=0.5, seconds=7), PRODUCTS, 5)


def spread_again(trial: Trial) -> None:
    story = "1,000 products are loaded, expire, are loaded again in one instant, and are watched 29 to 36 s later."
    expect_spread(trial, reloads(trial, story, shop(*LOAD, *LOAD, Silence(29)), every=0.5, seconds=7), PRODUCTS, 5)


EXERCISE = Exercise(
    "jitter",
    "04-jitter",
    [
        right(),
        cached(),
        fresh(),
        heals(),
        Promise(
            "in-range",
            "1,000 products loaded in one instant each expire 30 to 35 s after their load.",
            in_range,
            [
                "What are the smallest and the largest TTL that your code can produce?",
                "Jitter is only added here, never taken away, and random.randint includes both of its ends.",
                "Draw the TTL with random.randint(30_000, 35_000), and pass it as px, which is in milliseconds.",
            ],
            seeds=1,
            rule=rules.all_of(rules.cached(30), expires_in_time),
            by_ttl=True,
        ),
        Promise(
            "spread",
            "Of 1,000 products loaded in one instant, at most 5% expire in any 100 ms.",
            spread,
            [
                "How many different TTLs can your code produce, and how often does it draw a new one?",
                "ex counts whole seconds, which leaves five or six moments for 1,000 products. A number drawn in "
                "__init__, or as a default argument, is drawn only once.",
                "Draw inside the call that stores the product: set(key, value, px=random.randint(30_000, 35_000)).",
            ],
            seeds=1,
            by_ttl=True,
        ),
        Promise(
            "spread-again",
            "When they are loaded together a second time, their next expiry is as spread.",
            spread_again,
            [
                "A quiet spell lets everything expire, and the next rush loads it all together again. What TTL "
                "does a product get the second time?",
                "Draw a new TTL on every write, and not only on a product's first.",
            ],
            seeds=1,
            by_ttl=True,
        ),
    ],
    spaces=[generators.everyday(runs=64), replace(generators.steady(generators.EVERYDAY, runs=16), variants=2)],
)
