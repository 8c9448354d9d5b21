"""A reader that was overtaken by a change must not put the old product back into the cache."""

from ..checking import Example, Exercise, History, Promise, Ttl, delaying_each_command, generators, kinds, rules
from ..checking.excuses import brief
from ..checking.rules.changes import Later
from ..scenario import Burst, Change, DatabaseFails, Fault, Pause, Poll, Scenario, Silence, SlowDatabase, SlowLink
from .shared.promises import OTHERS_ANSWERED, basics
from .shared.traffic import asks_after, asks_at

AT_ONCE = 1e-5
READS = 40.0  # when the slow reader comes: whatever start() put into the cache has expired by then
CHANGES = ((1, False, "gets a new price"), (1, True, "is deleted"), (1_001, False, "is created"))
FAULTS = (kinds.KILLS, kinds.FAILURES, kinds.SLOW_QUERIES, kinds.REFUSALS)


def at_stake(run: History, later: Later) -> str:
    """An old answer counts against one of three promises, by what was slow during the change."""
    request, change = later
    if run.faults(change.start, change.end, SlowLink | Pause):
        return "slow-command"
    return "slow-query" if run.queries_for(request.product, change.start, change.end) else "changed"


SERVES_CHANGES = rules.ServesChanges(at_stake=at_stake)
# It has the time to wait out a lock, but not the query of an earlier request.
RETURNS = rules.OnChangeReturns(6, despite=brief(SlowDatabase, 0.1))


def reader(story: str, *faults: Fault, product: int = 1) -> Example:
    """Request 0 finds the cache empty, on worker 1."""
    return Example(story, Scenario([Silence(READS), Burst(1, [product], worker=1)], faults=faults, timeout=600))


def changed(product: int, delete: bool, happens: str) -> Example:
    slow = SlowLink(at=0.9, seconds=0.2, out=0.02, worker=0)
    return Example(
        f"Every worker has been asked for product {product}. Then it {happens}. The commands of on_change take "
        "{0.02:ms} to reach Redis, and every worker is asked again the moment it returns.",
        Scenario(
            [Poll(0.2, 0.8, [product])],
            faults=[slow, Change(product, at=1, delete=delete), *asks_after(product, AT_ONCE, 0.5)],
        ),
    )


def overtaken(seconds: float, product: int = 1, delete: bool = False, happens: str = "gets a new price") -> Example:
    return reader(
        f"Request 0's query reads product {product} and takes {{{seconds}:s}}. Meanwhile the product {happens}.",
        SlowDatabase(seconds, at=READS, seconds=0.09),
        Change(product, at=READS + 0.1, delete=delete),
        *asks_at(product, READS + seconds + 0.05, READS + seconds + 1),
        *asks_after(product, seconds + 1),
        product=product,
    )


ASKED_MEANWHILE = overtaken(0.4).but(
    "Every worker is then asked for it, while that query still runs.", *asks_after(1, AT_ONCE)
)
RACE = reader(
    "The price changes while request 0's query for product 1 runs.",
    SlowDatabase(0.2, at=READS, seconds=0.09),
    Change(1, at=READS + 0.1),
    *asks_after(1, 2),
)
HOT = Example("Product 1 is asked for {200:rate} times a second.", Scenario([Silence(READS), Poll(0.005, 8)]))
# The gaps between load and second change cover 400 s end to end. So if the first change wrote a key with a shorter TTL,
# that key expires in one of them.
CHANGED_AGAIN = Example(
    "Twenty products get new prices. Then one is loaded every {20:ttl}, and gets another new price about "
    "{20:ttl} later.",
    Scenario(
        [Silence(Ttl(2)), Poll(Ttl(400), Ttl(400), 20)],
        faults=[
            *(Change(product, at=Ttl(1)) for product in range(1, 21)),
            *(Change(product, at=Ttl(2.5 + 20 * product)) for product in range(1, 21)),
            *(ask for product in range(1, 21) for ask in asks_after(product, AT_ONCE, change=20 + product)),
        ],
    ),
)


EXERCISE = Exercise(
    "stale-set",
    "09-two-level",
    [
        *basics(),
        Promise(
            "changed",
            "Once on_change has returned, no later request gets the older version.",
            rule=SERVES_CHANGES,
            also=[RETURNS],
            in_examples=[OTHERS_ANSWERED],
            examples=[
                *(changed(*change) for change in CHANGES),
                HOT.but("It gets a new price.", Change(1, at=READS + 1)),
                CHANGED_AGAIN,
            ],
            hints=[
                "Where is there still a copy of the old product at the moment when on_change returns?",
                "Delete the key in on_change, and await that. A local cache cannot keep this promise by messages "
                "alone, so leave it out here.",
                "If a counter is part of the product's key, give the counter no TTL. One that expires hands out its "
                "numbers again, while old products are still stored under them.",
            ],
        ),
        Promise(
            "slow-query",
            "That holds however long the query of an earlier request takes.",
            rule=SERVES_CHANGES,
            in_examples=[RETURNS, OTHERS_ANSWERED],
            examples=[
                *(overtaken(0.4, *change) for change in CHANGES),
                ASKED_MEANWHILE,
                ASKED_MEANWHILE.but("Their queries are as slow.", SlowDatabase(0.4, at=READS, seconds=0.4)),
                overtaken(8),
                overtaken(400),
            ],
            hints=[
                "Request 0 read the row before the change and stored it afterwards. What could tell it, when it "
                "comes to store, that it has been overtaken?",
                "Take a lease before the query: a key with a random token of your own. on_change deletes it. Any cure "
                "that rests on a length of time loses to a slower query. And a later request must not join a shared "
                "load that began before the change.",
                "Before the query: set(lease, token, nx=True, px=5000). After it, store the product only if the lease "
                "still holds your token. In on_change: delete(key, lease).",
            ],
        ),
        Promise(
            "slow-command",
            "It also holds when any one command is slow to reach Redis.",
            rule=SERVES_CHANGES,
            in_examples=[OTHERS_ANSWERED],
            examples=[
                delaying_each_command(
                    reader("Request 0 loads product 1."),
                    "One of its commands takes {0.3:s} to reach Redis, and meanwhile the price changes.",
                    lambda sent: [Change(1, at=sent + 0.1), *asks_at(1, sent + 0.5), *asks_after(1, 1)],
                    of=lambda run, step: step.request == 0,
                    out=0.3,
                ),
                delaying_each_command(
                    RACE,
                    "One of that request's later commands takes {0.3:s} to reach Redis, and others ask meanwhile.",
                    lambda sent: asks_at(1, sent + 0.1, sent + 0.5),
                    of=lambda run, step: step.request == 0 and step.began >= READS + 0.1,
                    out=0.3,
                ),
                delaying_each_command(
                    RACE,
                    "One command of on_change takes {0.3:s} to reach Redis.",
                    lambda sent: asks_after(1, AT_ONCE),
                    of=lambda run, step: step.request is None and step.worker == 0 and step.began >= READS + 0.1,
                    out=0.3,
                ),
            ],
            hints=[
                "Look for two of your commands with a gap between them. What if the other side acts in that gap?",
                "Checking the lease and storing the product must be one step. So must deleting the product and "
                "deleting the lease, unless the lease goes first.",
                "Store with a script: if redis.call('GET', KEYS[2]) == ARGV[1] then redis.call('SET', KEYS[1], "
                "ARGV[2], 'EX', 30) end. In on_change, name both keys in one delete.",
            ],
        ),
        Promise(
            "refills",
            "A hot product is cached again within {within:s} of a change or a failed query.",
            rule=rules.Refilled(0.5),
            in_examples=[OTHERS_ANSWERED],
            examples=[
                HOT.but("It gets a new price.", Change(1, at=READS + 0.5)),
                HOT.but("Its first query fails.", DatabaseFails(at=READS, queries=1)),
            ],
            hints=[
                "Every request loads the product and none gets to store it. Who holds the lease when each comes back?",
                "If each new request replaces the lease, nobody keeps it for the length of a query. If a failed "
                "request keeps it, nobody else can have it.",
                "Take the lease with nx=True, and give it up in a `finally`, if it is still yours.",
            ],
        ),
    ],
    part=2,
    spaces=[
        generators.changing(FAULTS, runs=160),
        generators.everyday(
            [*FAULTS, kinds.CANCELS, kinds.PAUSES, kinds.ANNOUNCED_CHANGES, kinds.SILENT_CHANGES], runs=24
        ),
    ],
)
