"""Keep the expiry time inside the value, and serve the old value while one worker loads the new one."""

from dataclasses import replace
from random import Random

from ..checking import CodeStep, Example, Exercise, History, Promise, Space, Ttl, at_each_step, generators, kinds, rules
from ..checking.excuses import BESIDE_THE_CACHE, all_but
from ..checking.rules import selections
from ..checking.rules.selections import ANY_END
from ..scenario import Phase, Poll, Scenario, Silence, Warm
from ..scenario.faults import Change, DatabaseFails, DatabaseFault, Fault, Kill, Pause, SlowDatabase, SlowLink
from .shared.promises import DELETED, OTHERS_ANSWERED, cached, fresh, heals, no_growth, right

ROOM = 200
FRESH = rules.Fresh(40, hot=True)
GONE_AFTER = 300 + 40 + 5  # the five minutes may count from the load or from the logical expiry
# Elsewhere requests come at random moments, so a lease of 5 s, a gap and a query can add up to over 6 s.
HOT_SPACES = ["steady", "long absence", "endurance"]
NEW_PRICE = Change(1, at=0.9, notify=False)
[CHANGES] = fresh(40).examples


def hot(story: str, *phases: Phase) -> Example:
    return Example(f"Product 1 is loaded, and then {story}.", Scenario([Warm(), Silence(1), *phases]))


def in_the_refresh(run: History, step: CodeStep) -> bool:
    return any(q.worker == step.worker and q.asked - 0.1 <= step.began <= q.ended + 0.1 for q in run.queries[:1])


def _long_absence(rng: Random, turn: int) -> Scenario:
    """A hot product goes for minutes without a good refresh, as queries fail or hang or nobody asks. Then it is hot."""
    start, seconds = rng.choice((5, 33, 45)), 370 if turn // 3 % 2 else rng.choice((100, 225))
    faults: list[Fault] = [Change(1, at=start + 0.5, notify=False)]
    absence: list[Phase] = [Poll(1, 50), Poll(5, seconds - 60), Poll(1, 10)]
    match turn % 3:
        case 0:
            faults.append(DatabaseFails(at=start, seconds=seconds))
        case 1:
            faults.append(SlowDatabase(3600, at=start, seconds=seconds))
        case _:
            absence = [Silence(400)]
    shop = Scenario([Poll(1, start), *absence, Poll(1, 15)], faults=faults, products=generators.CATALOGUE, pool=1000)
    return shop.but(workers=rng.randint(1, 4), query_time=rng.choice((0.02, 0.2)))


EXERCISE = Exercise(
    "logical-expiry",
    "07-refresh-ahead",
    [
        right(),
        replace(
            cached(),
            hints=[
                "The second request found the value, or should have. What did it compare with the clock?",
                "Store a moment and not a duration, on a clock that all workers share: time.time() + 30. The value "
                "is due for a refresh only once time.time() has passed that.",
            ],
        ),
        replace(
            fresh(40),
            wording="For a key asked at least once {1:per}, no answer is more than {seconds:s} behind the database.",
            rule=FRESH,
            examples=[
                CHANGES,
                # The failure stays within the shared example. In one of its own, it would undo the harm of the fault
                # that the check plays before it.
                CHANGES.but(
                    "The deleted product's first refresh fails.", DatabaseFails(at=0.9, queries=1, product=DELETED)
                ),
            ],
            hints=[
                "Redis no longer removes the old value after 30 s. Does your refresh replace it in every case?",
                "A refresh may find that the product has been deleted. If it then writes nothing, the old value stays. "
                "And if it fails or never ends, when does the next one start?",
                "When db.fetch returns None, delete the key. When a refresh fails or hangs, let nothing hold up the "
                "next one for more than 5 s: neither a lock, nor a later expiry, nor a note in the worker's memory.",
            ],
            spaces=HOT_SPACES,
        ),
        heals(),
        Promise(
            "no-waiting",
            "Once a hot key is loaded, no request waits for the database.",
            rule=rules.Answered(
                of=selections.cached(240, hot=True), ending=ANY_END, within=0.1, despite=BESIDE_THE_CACHE
            ),
            examples=[
                hot("asked for four times {1:per} for {85:ttl}", Poll(0.25, Ttl(85))).but(
                    "A query takes {0.5:s}.", query_time=0.5
                )
            ],
            hints=[
                "Find the slow request on the timeline. Did it miss, or did it find a value and wait all the same?",
                "The key must outlive the time inside it, and the request that starts the refresh must not await it.",
                "Give Redis a TTL of 300 s. Start the refresh with asyncio.create_task, keep the task in a set until "
                "it is done, and return the old product.",
            ],
        ),
        Promise(
            "one-refresh",
            "There is one refresh per expiry over all workers.",
            rule=rules.OneQuery(refreshes=True, then=20, longest=1.5, despite=SlowLink),
            # A slow worker that happens to be the refresher itself cannot come late, so two take a turn at being slow.
            examples=[
                hot("asked for {40:rate} times a second as it comes due", Poll(0.5, Ttl(23)), Poll(0.025, Ttl(18))).but(
                    f"A query takes {{0.3:s}}, and Redis's replies to worker {slow} are {{0.2:s}} late.",
                    SlowLink(at=1, back=0.2, worker=slow),
                    query_time=0.3,
                )
                for slow in (3, 1)
            ],
            hints=[
                "Did the two queries overlap? Then nothing kept the second worker out. If not, how old was the value "
                "that it had read?",
                "Take a lock in Redis with SET NX. A slow worker can read the old value, and ask for the lock only "
                "after the refresh is over.",
                "Either read the value again once you hold the lock, or never release the lock and let it expire.",
            ],
        ),
        Promise(
            "killed-refresher",
            "A killed refresher is replaced within {within:s}.",
            rule=rules.Replaced(6),
            in_examples=[FRESH, OTHERS_ANSWERED],
            examples=[
                at_each_step(
                    hot("asked for four times {1:per}", Poll(0.25, Ttl(42)), Poll(0.25, 6)).but(
                        "It gets a new price.", NEW_PRICE
                    ),
                    "The worker that refreshes it is killed",
                    Kill,
                    of=in_the_refresh,
                )
            ],
            hints=[
                "A dead worker runs no finally. What did it leave in Redis that keeps the others from refreshing?",
                "The lock needs a short lease, set in the same command: set(lock, 1, nx=True, ex=3). If you move the "
                "logical expiry before the query, move it by no more than that.",
            ],
            spaces=HOT_SPACES,
        ),
        Promise(
            "serves-stale",
            "With the database down, the old value is still served {240:min} after it was loaded.",
            rule=rules.Answered(of=selections.cached(240), during=DatabaseFault, despite=BESIDE_THE_CACHE),
            examples=[
                hot("asked for once {1:per}", Poll(1, 238)).but("Every further query fails.", DatabaseFails(at=0.9))
            ],
            hints=[
                "When did the first request fail? Was the key gone by then, or did a refresh's error reach a shopper?",
                "Give the key a TTL of 300 s. When a refresh raises DatabaseError, leave the key as it is.",
            ],
            by_ttl=True,
        ),
        Promise(
            "hard-limit",
            "Whether the database fails or hangs, the old value is served for up to {300:min} and no longer.",
            rule=rules.MaxAge(GONE_AFTER, despite=all_but(Pause)),
            examples=[
                hot("asked for once {1:per}", Poll(1, GONE_AFTER + 10)).but(
                    f"Every further query {words}.", NEW_PRICE, fault
                )
                for words, fault in (("fails", DatabaseFails(at=0.9)), ("hangs", SlowDatabase(3600, at=0.9)))
            ],
            hints=[
                "What removes the old value if no refresh ever succeeds, or ever ends?",
                "Let Redis do it: store with ex=300, and write the key only with a product that was just loaded. "
                "Writing the old value back starts its TTL again.",
            ],
            by_ttl=True,
        ),
        no_growth(ROOM),
    ],
    spaces=[
        generators.everyday(query_times=(0.005, 0.05, 0.2, 0.5), runs=32),
        generators.steady([*kinds.EVERYDAY, kinds.FAILURES, *[kinds.HUNG_QUERIES] * 3, kinds.SILENT_CHANGES], runs=48),
        Space("long absence", _long_absence, [kinds.CANCELS, kinds.RESTARTS, kinds.REFUSALS], runs=24, variants=3),
        generators.many_ids(ROOM, again=40),
    ],
    longest_ttl=3_600,
)
