"""Stop asking a database that keeps failing, and find out with one query at a time when it is back."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from ..checking import Example, Exercise, History, Promise, Space, generators, kinds, rules
from ..checking.excuses import BESIDE_THE_CACHE, slow_queries
from ..checking.rules import selections
from ..checking.rules.breakers import MISSES_TO_OPEN, STRAGGLER, last_trouble, sent
from ..scenario import Burst, Mix, Phase, Scenario, Silence, Traffic, Warm, total_requests, total_seconds
from ..scenario.faults import Ask, Cancel, DatabaseFails, Fault, SlowDatabase
from ..trace import Request
from .shared.promises import basics
from .shared.traffic import NO_SUCH_IDS, PRODUCTS, misses, shoppers_leave

STORED = range(PRODUCTS - 3, PRODUCTS + 1)
UNLUCKY = range(60, 45 * 60, 61)  # an odd step, so that the workers take turns


def at_stake(run: History, request: Request) -> str:
    return "never-stuck" if (trouble := last_trouble(run, request)) and trouble.is_odd else "recovers"


CLOSES = rules.Closes(6, at_stake=at_stake)


def steady(rate: int, twist: str, phases: list[Phase], *faults: Fault) -> Example:
    story = f"{{{rate}:rate}} requests a second miss the cache. {twist}"
    return Example(story, Scenario(phases, faults=faults, products=PRODUCTS))


def two_outages(back: float, seconds: float) -> Example:
    twist = f"Every query fails for the first {{2:s}}, and again from {{10:s}} to {{{back}:s}}."
    return steady(60, twist, [misses(60, seconds)], DatabaseFails(at=0, until=2), DatabaseFails(at=10, until=back))


def back_after_a_probe(run: History) -> Iterator[Example]:
    """The worst moment to come back is just after a probe has set out."""
    back = max([12, *(round(query.asked + 0.01, 3) for query in sent(run))])
    yield two_outages(back, int(back) + 8)


SHORT_OUTAGE = steady(60, "Every query fails for the first {3:s}.", [misses(60, 9)], DatabaseFails(at=0, until=3))


def the_probe_leaves(run: History) -> Iterator[Example]:
    for probe in [query for query in sent(run) if query.asked >= 3 and query.request is not None][:1]:
        leaves = Cancel(request=probe.request, at=round(probe.asked + 0.01, 3))
        twist = "The shopper whose query is the first after that leaves."
        yield SHORT_OUTAGE.but(twist, leaves, phases=[misses(60, int(probe.asked) + 8)])


def _outages(rng: Random, turn: int) -> Scenario:
    """One to three outages under steady misses, with quiet, unknown ids or more misses after each.

    The rounds are few, so they take the rates and the query times in turn. In every sixth, most requests are hits,
    and in another the last queries before the outage are slow.
    """
    workers, each = ((1, 30), (1, 30), (2, 15), (1, 60), (1, 15))[turn % 5]
    rate, long = workers * each, 3.6 + MISSES_TO_OPEN / each
    phases: list[Phase] = [Burst(1), Silence(0.5)]
    faults: list[Fault] = []

    def new_ids(seconds: float) -> Phase:
        return misses(rate, seconds, 2 + round(total_requests(phases)))

    def outage(seconds: float, with_hits: bool = False) -> None:
        well = rng.choice((0.4, 1, 2))
        faults.append(DatabaseFails(at=round(total_seconds(phases) + well, 4), seconds=seconds))
        mostly_hits = Traffic(6 * rate, well + seconds, Mix([(5, [1]), (1, range(2, PRODUCTS))]))
        phases.extend([mostly_hits if with_hits else new_ids(well + seconds), Burst(1)])

    for _ in range(turn % 3):
        outage(rng.choice((0.4, 1.5, 2.5)))
        phases.append(rng.choice((Silence(rng.choice((1, 7))), Silence(7), Silence(400), new_ids(6))))
    if turn % 6 == 0:
        outage(long, with_hits=True)
    else:
        outage(long if turn % 3 == 1 else rng.choice((0.4, 1.5, 2.5, long)))
    if turn % 6 == 4:
        faults.append(SlowDatabase(STRAGGLER, at=round(total_seconds(phases) - long - 0.1, 4), seconds=0.09))
    phases.append(rng.choice((Silence(0), Silence(0), Silence(40), misses(rate, 3, NO_SUCH_IDS))))
    phases.append(new_ids(12))
    if rng.random() < 0.5:
        faults.append(DatabaseFails(at=round(total_seconds(phases) - 1, 4), queries=1))
    query_time = (0.05, 0.1, 0.01, 0.2)[turn % 4]
    return Scenario(phases, faults=faults, workers=workers, query_time=query_time, products=PRODUCTS, pool=100)


_FAULTS = (kinds.CANCELS, kinds.FAILURES, kinds.SLOW_QUERIES, kinds.REFUSALS, kinds.RESTARTS, kinds.PAUSES)

EXERCISE = Exercise(
    "breaker",
    "08-breaker",
    [
        *basics(may_refuse=True),
        Promise(
            "opens",
            "Within {2:s} of an outage, each worker is down to one query {1:per} and refuses other misses.",
            rule=rules.Opens(),
            examples=[steady(120, "From {3:s} on, every query fails.", [misses(120, 13)], DatabaseFails(at=3))],
            hints=[
                "What does a worker remember about its last few queries? Keep that on self, which all its requests "
                "share.",
                "Count DatabaseErrors in a row. At five, note the time, and until a cool-down of at least 1 s has "
                "passed, raise Unavailable without a query or a sleep. A failed probe starts the cool-down again.",
            ],
            spaces=["outages"],
        ),
        Promise(
            "serves-hits",
            "Cached products are still served.",
            rule=rules.Answered(of=selections.cached(25), despite=BESIDE_THE_CACHE),
            examples=[
                steady(
                    120,
                    "Every query fails, while four cached products are asked for too.",
                    [Warm(STORED, seconds=0.4), Silence(0.6), misses(120, 6)],
                    DatabaseFails(at=1),
                    *(Ask(STORED[n // 4 % 4], at=1 + n / 10, worker=n % 4) for n in range(60)),
                )
            ],
            hints=[
                "Only the database is failing. What else does your breaker stand in front of?",
                "Read the cache first, and ask the breaker only on a miss. A hit tells it nothing about the database.",
            ],
        ),
        Promise(
            "one-probe",
            "Each worker sends one probe at a time.",
            rule=rules.OneProbe(despite=slow_queries(0.8)),
            examples=[
                steady(
                    120,
                    "Every query fails, and from {2:s} on takes {0.8:s} to do so.",
                    [misses(120, 10)],
                    DatabaseFails(at=0),
                    SlowDatabase(0.8, at=2),
                )
            ],
            hints=[
                "The cool-down is over and the probe is on its way. What does the next request see?",
                "Set self.probing = True before you await the probe, and refuse others for as long as it is set.",
                "Only the probe may clear that flag. Does a request that is refused pass through the same finally?",
            ],
            spaces=["outages"],
        ),
        Promise(
            "recovers",
            "Service is back within {within:s} of the database's recovery.",
            rule=CLOSES,
            examples=[replace(two_outages(35, 35), then=back_after_a_probe)],
            hints=[
                "The database may come back just after a probe has failed, and this may be its second outage.",
                "Keep the cool-down at 5 s or less, however long the outage. A probe that succeeds must put "
                "everything back as it was at the start.",
            ],
            spaces=["outages"],
        ),
        Promise(
            "never-stuck",
            "A probe that is cancelled, or finds no product, does not leave the breaker stuck.",
            rule=CLOSES,
            examples=[
                replace(SHORT_OUTAGE, then=the_probe_leaves),
                SHORT_OUTAGE.but(
                    "For the next {6:s} only unknown ids are asked for, and then real ones again.",
                    phases=[misses(60, 3), misses(60, 6, NO_SUCH_IDS), misses(60, 7, 1000)],
                ),
            ],
            hints=[
                "A probe can end in more ways than a product or a DatabaseError. Who may probe after that?",
                "CancelledError is not an Exception. Clear the flag in a finally, and only if this request set it.",
            ],
            spaces=["outages"],
        ),
        Promise(
            "no-false-alarm",
            "Unknown ids, cancelled requests and stray errors never open it.",
            rule=rules.StaysClosed(),
            examples=[
                steady(
                    120, "For the first {3:s}, the ids do not exist.", [misses(120, 3, NO_SUCH_IDS), misses(120, 1)]
                ),
                steady(
                    120,
                    "For the first {3:s}, each shopper leaves in mid-query.",
                    [misses(120, 4)],
                    *shoppers_leave(misses(120, 3)),
                ),
                steady(
                    60,
                    "One query {1:per} fails, and all others succeed.",
                    [misses(60, 45)],
                    *(DatabaseFails(at=(product - 1) / 60, product=product, queries=1) for product in UNLUCKY),
                ),
            ],
            hints=[
                "There was no outage here. What did your breaker count as a failure, and when does it forget one?",
                "None is an answer, so it counts as a success. Catch DatabaseError, and not BaseException.",
                "Open only after several failures in a row, and set the count back to 0 after every success.",
            ],
            spaces=["outages"],
        ),
    ],
    spaces=[
        # The lab's own `query` gives up after 0.4 s.
        generators.everyday(query_times=generators.QUICK_QUERIES, runs=24),
        Space("outages", _outages, _FAULTS, runs=24, variants=1, most_faults=2, ending=8),
    ],
)
