"""A reader that was overtaken by a change must not put the old product back into the cache."""

from collections.abc import Sequence
from itertools import pairwise
from random import Random

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial
from ..checking.rules import Rule, Violation
from ..checking.spaces import FaultKind, Space
from ..scenario import Scenario
from ..scenario.faults import Ask, Change, ChangeReturns, DatabaseFails, Fault, Pause, SlowDatabase, SlowLink
from ..scenario.phases import Burst, Poll, Silence, Traffic
from ..trace import Trace
from ._basics import cached, fresh, heals, right
from ._changes import asks_after, changes, delayed, expect_current, moments_of_sending
from ._invalidation import changing, old_answer, old_answers, slow_return

RETURNS = 6.0  # how long on_change may take, which leaves it time to wait out a lock
AT_ONCE = 1e-5
READS = 40.0  # when the slow reader comes: whatever start() put into the cache has expired by then
NEW = 1_001  # not in the catalogue
CHANGES = ((1, False, "gets a new price"), (1, True, "is deleted"), (NEW, False, "is created"))
REFILL = 0.5  # seconds
FAULTS = (generators.KILLS, generators.FAILURES, generators.SLOW_QUERIES, generators.REFUSALS)
SHORT_FAILURES = FaultKind(
    generators.FAILURES.words, lambda rng, moment, _: DatabaseFails(at=moment.at, seconds=rng.choice((0.001, 0.06)))
)


def expect_no_old_answer(trial: Trial, trace: Trace) -> None:
    """Earlier requests may get either version, or give up."""
    (change,) = changes(trial, trace, RETURNS)
    expect_current(trial, trace, change, beside=[0])
    trial.expect_answers([r for r in trace.requests if r.arrived >= change.end or r.outcome == "wrong"], beside=[0])


def reader(product: int, faults: Sequence[Fault]) -> Scenario:
    """Request 0 finds the cache empty, on worker 1."""
    return Scenario([Silence(READS), Burst(1, [product], worker=1)], faults=faults, timeout=600)


def asks_at(product: int, *moments: float) -> list[Ask]:
    return [Ask(product, at=at, worker=worker) for at in moments for worker in range(4)]


def changed(trial: Trial) -> None:
    for product, delete, happens in CHANGES:
        slow = SlowLink(at=0.9, seconds=0.2, out=0.02, worker=0)
        trace = trial.play(
            f"Every worker has been asked for product {product}. Then it {happens}. The commands of on_change take "
            "20 ms to reach Redis, and every worker is asked again the moment it returns.",
            Scenario(
                [Poll(0.2, 0.8, [product])],
                faults=[slow, Change(product, at=1, delete=delete), *asks_after(product, AT_ONCE, 0.5)],
            ),
        )
        expect_no_old_answer(trial, trace)


def slow_query(trial: Trial) -> None:
    def play(seconds: float, change: tuple[int, bool, str], meanwhile: str = "", all_slow: bool = False) -> None:
        product, delete, happens = change
        ends = READS + seconds
        faults: list[Fault] = [
            SlowDatabase(seconds, at=READS, seconds=seconds if all_slow else 0.09),
            Change(product, at=READS + 0.1, delete=delete),
            *asks_at(product, ends + 0.05, ends + 1),
            *asks_after(product, AT_ONCE if meanwhile else seconds + 1),
        ]
        story = f"Request 0's query reads product {product} and takes {seconds:g} s. Meanwhile the product {happens}."
        expect_no_old_answer(trial, trial.play(story + meanwhile, reader(product, faults)))

    for change in CHANGES:
        play(0.4, change)
    play(0.4, CHANGES[0], " Every worker is then asked for it, while that query still runs.")
    play(0.4, CHANGES[0], " Every worker is then asked for it, and their queries are as slow.", all_slow=True)
    for seconds in (8, 400):
        play(seconds, CHANGES[0])


def slow_command(trial: Trial) -> None:
    faults: list[Fault]
    story = "Request 0 loads product 1."
    probe = trial.play(story, reader(1, []))
    trial.expect_answers(probe.requests)
    for number, sent in enumerate(moments_of_sending(probe, 0, worker=1), 1):
        faults = [delayed(sent, 1, out=0.3), Change(1, at=sent + 0.1), *asks_at(1, sent + 0.5), *asks_after(1, 1)]
        twist = f" Its command number {number} takes 0.3 s to reach Redis, and meanwhile the price changes."
        expect_no_old_answer(trial, trial.play(story + twist, reader(1, faults)))

    story = "The price changes while request 0's query for product 1 runs."
    overtaken: list[Fault] = [SlowDatabase(0.2, at=READS, seconds=0.09), Change(1, at=READS + 0.1), *asks_after(1, 2)]
    probe = trial.play(story, reader(1, overtaken))
    for sent in moments_of_sending(probe, 0, worker=1, since=READS + 0.1):
        faults = [*overtaken, delayed(sent, 1, out=0.3), *asks_at(1, sent + 0.1, sent + 0.5)]
        twist = f" The command that it sends at {sent:.3f} s takes 0.3 s to reach Redis, and others ask meanwhile."
        expect_no_old_answer(trial, trial.play(story + twist, reader(1, faults)))
    for number, sent in enumerate(moments_of_sending(probe, None, worker=0, since=READS + 0.1)[:4], 1):
        faults = [*overtaken, delayed(sent, 0, out=0.3), Ask(1, at=ChangeReturns(delay=AT_ONCE), worker=2)]
        twist = f" Command number {number} of on_change takes 0.3 s to reach Redis."
        expect_no_old_answer(trial, trial.play(story + twist, reader(1, faults)))


def refills(trial: Trial) -> None:
    def expect_no_queries(trace: Trace, since: float, event: str) -> None:
        late = trace.between(since + 0.5)
        trial.expect_answers(late.requests)
        trial.expect(
            not late.queries,
            f"No more queries from 0.5 s after {event}.",
            f"The {len(late.requests):,} requests from then on made {late.db_queries:,}.",
            [query.request for query in late.queries[:5]],
        )

    story = "Product 1 is asked for 200 times a second, and gets a new price."
    probe = trial.play(story, Scenario([Traffic(200, 1)], faults=[Change(1, at=0.5)]))
    returned = changes(trial, probe, RETURNS)[0].end
    trace = trial.play(story, Scenario([Traffic(200, returned + 1.5)], faults=[Change(1, at=0.5)]))
    expect_no_queries(trace, changes(trial, trace, RETURNS)[0].end, "on_change returned")

    trace = trial.play(
        "The first query for product 1 fails. The product is then asked for 200 times a second.",
        Scenario(
            [Silence(READS), Burst(1), Silence(0.1), Traffic(200, 1.5)], faults=[DatabaseFails(at=READS, seconds=0.09)]
        ),
    )
    expect_no_queries(trace, READS + 0.1, "the traffic began")


def _promise_at_stake(trace: Trace, product: int, start: float, end: float) -> str:
    if rules.faults_during(trace, start, end, SlowLink | Pause):
        return "slow-command"
    overtaken = any(query.product == product for query in rules.overlapping(trace.queries, start, end))
    return "slow-query" if overtaken else "changed"


def serves_changes(promise: str) -> Rule:
    """One rule, whose violations are shared out over three promises by what was slow during the change."""

    def rule(trace: Trace) -> Violation | None:
        for request, change in old_answers(trace):
            at_stake = _promise_at_stake(trace, request.product, change.start, change.end)
            if request.arrived > change.end and at_stake == promise:
                return old_answer(trace, request, change, "No old answer once on_change has returned.")
        return None

    return rule


def is_refilled(trace: Trace) -> Violation | None:
    """A query is one too many if the product has been hot for 0.5 s, and was loaded early in that time."""
    for product, queries in rules.by_product(trace.queries).items():
        arrivals = [request.arrived for request in trace.requests if request.product == product]
        setbacks = [(change.start, change.end) for change in rules.changes_of(trace, product)]
        setbacks += [(query.asked, query.ended) for query in queries if query.failed]
        for query in queries:
            since = max((end for start, end in setbacks if start <= query.asked), default=query.asked)
            if query.request is None or not REFILL < query.asked - since < 5:
                continue
            times = [since, *(time for time in arrivals if since < time < query.asked), query.asked]
            if (
                all(later - earlier < 0.01 for earlier, later in pairwise(times))
                and any(since <= other.asked <= query.asked - REFILL / 2 for other in queries)
                and rules.exists(trace, product, query.asked)
                and all(isinstance(i.fault, DatabaseFails) for i in rules.faults_during(trace, 0, query.asked))
            ):
                expected = f"No more queries from {REFILL:g} s after a change or a failed query."
                happened = f"Request {query.request} made one {query.asked - since:.2f} s after the last."
                return Violation(
                    expected, happened, [other.request for other in queries if other.asked <= query.asked][-4:]
                )
    return None


def _hot(rng: Random, turn: int) -> Scenario:
    return Scenario([Poll(0.005, 1.2)], workers=rng.randint(1, 4), query_time=rng.choice((0.005, 0.05)))


EXERCISE = Exercise(
    "stale-set",
    "09-two-level",
    [
        right(),
        cached(),
        fresh(),
        heals(),
        Promise(
            "changed",
            "Once on_change has returned, no later request gets the older version.",
            changed,
            [
                "Where is there still a copy of the old product at the moment when on_change returns?",
                "Delete the key in on_change, and await that. A local cache cannot keep this promise by messages "
                "alone, so leave it out here.",
            ],
            seeds=1,
            rule=rules.all_of(lambda trace: slow_return(trace, RETURNS), serves_changes("changed")),
        ),
        Promise(
            "slow-query",
            "That holds however long the query of an earlier request takes.",
            slow_query,
            [
                "Request 0 read the row before the change and stored it afterwards. What could tell it, when it "
                "comes to store, that it has been overtaken?",
                "Take a lease before the query: a key with a random token of your own. on_change deletes it. Any cure "
                "that rests on a length of time loses to a slower query. And a later request must not join a shared "
                "load that began before the change.",
                "Before the query: set(lease, token, nx=True, px=5000). After it, store the product only if the lease "
                "still holds your token. In on_change: delete(key, lease).",
            ],
            seeds=1,
            rule=serves_changes("slow-query"),
        ),
        Promise(
            "slow-command",
            "It also holds when any one command is slow to reach Redis.",
            slow_command,
            [
                "Look for two of your commands with a gap between them. What if the other side acts in that gap?",
                "Checking the lease and storing the product must be one step. So must deleting the product and "
                "deleting the lease, unless the lease goes first.",
                "Store with a script: if redis.call('GET', KEYS[2]) == ARGV[1] then redis.call('SET', KEYS[1], "
                "ARGV[2], 'EX', 30) end. In on_change, name both keys in one delete.",
            ],
            seeds=1,
            rule=serves_changes("slow-command"),
        ),
        Promise(
            "refills",
            "A hot product is cached again within 0.5 s of a change or a failed query.",
            refills,
            [
                "Every request loads the product and none gets to store it. Who holds the lease when each comes back?",
                "If each new request replaces the lease, nobody keeps it for the length of a query. If a failed "
                "request keeps it, nobody else can have it.",
                "Take the lease with nx=True, and give it up in a `finally`, if it is still yours.",
            ],
            seeds=1,
            rule=is_refilled,
            spaces=["hot"],
        ),
    ],
    part=2,
    spaces=[
        changing(FAULTS, runs=256),
        generators.everyday(
            [*FAULTS, generators.CANCELS, generators.PAUSES, generators.ANNOUNCED_CHANGES, generators.SILENT_CHANGES],
            runs=64,
        ),
        Space("hot", _hot, [generators.ANNOUNCED_CHANGES, SHORT_FAILURES], runs=16, ending=0.7),
    ],
)
