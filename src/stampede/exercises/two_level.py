"""A local cache in front of Redis, which every worker keeps up to date."""

from random import Random

from ..checking import Example, Exercise, History, Promise, Space, delaying_each_command, generators, kinds, rules
from ..checking.excuses import RECOVERY, on
from ..checking.history import OUTAGE
from ..checking.rules.changes import Later
from ..scenario import Burst, Phase, Poll, Scenario, Silence, Traffic, Warm
from ..scenario.faults import Change, Pause, RedisHangs, RedisRefuses, SlowLink
from .shared.promises import OTHERS_ANSWERED, basics, own_copy
from .shared.traffic import asks_after

RUSH = 2_000  # requests a second
LOCAL = rules.StaysLocal(0.05, RUSH)
FAULTS = (kinds.KILLS, kinds.FAILURES, kinds.REFUSALS, kinds.HANGS)


def at_stake(run: History, later: Later) -> str:
    """An old answer counts against one of three promises, by what had happened to its worker."""
    request, change = later
    if run.faults(0, request.arrived, on(OUTAGE, request.worker)):
        return "cut-off"
    return "late-reply" if run.faults(change.start, change.end, on(Pause | SlowLink, request.worker)) else "told"


SERVES_CHANGES = rules.DropsCopies(0.1, cut_off=5, at_stake=at_stake)

MOMENTS = {1: 0.5, 2: 0.73, 3: 0.96}
REPRICED = Example(
    "Three hot products get new prices, and each time on_change runs on another worker.",
    Scenario(
        [Poll(0.1, 0.1, 3), Silence(0.2), Poll(0.005, 1.4, 3)],
        faults=[Change(product, at=at, worker=product) for product, at in MOMENTS.items()],
    ),
)


def late_reply(*delays: float) -> Example:
    """Every worker is asked again at these `delays` after the change."""
    return delaying_each_command(
        Example(
            "Worker 0 has loaded product 1. Worker 1 is asked for it for the first time.",
            Scenario([Burst(1, worker=0), Silence(0.5), Burst(1, worker=1)]),
        ),
        "The reply to one of its commands takes {0.3:s}, and meanwhile the price changes.",
        lambda sent: [Change(1, at=sent + 0.02), *asks_after(1, *delays)],
        of=lambda run, step: step.request == 1,
        back=0.3,
    )


def cut_off(kind: type[RedisRefuses | RedisHangs], words: str, seconds: float) -> Example:
    later = [Change(product, at=5.35 + seconds + 0.23 * product) for product in (2, 3, 4)]
    quiet = max(0, seconds - 7)  # a long outage has traffic only in its first 7 s
    return Example(
        f"Worker 1's connection to Redis {words} for {{{seconds}:s}}, and meanwhile product 1 changes. When it has "
        "been back for {5:s}, three more products change.",
        Scenario(
            [
                *(Poll(0.05, 0.05, 4, worker=0), Silence(0.1), Poll(0.04, seconds - quiet, 4, worker=1)),
                *(Silence(quiet), Poll(0.04, 6.95, 4, worker=1)),
            ],
            faults=[kind(at=0.35, seconds=seconds, worker=1), Change(1, at=0.4), *later],
        ),
    )


def _rush(rng: Random, turn: int) -> Scenario:
    keys, calm = rng.sample(generators.CATALOGUE, rng.randint(1, 2)), kinds.LONGEST_FAULT + RECOVERY + 1
    everywhere = Burst(4 * len(keys), keys)
    phases: list[Phase] = [Poll(0.25, 2, keys), Silence(calm), everywhere, Silence(0.2), everywhere, Silence(0.1)]
    return Scenario([*phases, Poll(len(keys) / RUSH, 1, keys)], products=generators.CATALOGUE)


_RUSH_FAULTS = [*FAULTS, kinds.CANCELS, kinds.RESTARTS, kinds.ANNOUNCED_CHANGES]

EXERCISE = Exercise(
    "two-level",
    "09-two-level",
    [
        *basics(),
        Promise(
            "local",
            "Hot products cost at most 5 Redis commands for every 100 requests.",
            rule=LOCAL,
            examples=[
                Example(
                    "Ten products are loaded, each by one worker. Then they share {2000:rate} requests a second for "
                    "{3:s}.",
                    Scenario([Warm(10, seconds=0.5), Silence(0.2), Traffic(RUSH, 3, keys=10)]),
                )
            ],
            hints=[
                "Only one worker loads a product from the database. How do the other three get a copy?",
                "Keep the product locally whether it came from Redis or from the database, and for a second or more.",
                "Store self.local[product_id] = (product, time.monotonic() + 3) just before you return, and begin get "
                "by returning that product if its time has not passed.",
            ],
            spaces=["rush"],
        ),
        Promise(
            "bounded",
            "A worker keeps at most {most:,} products in memory, and makes room for a new hot one.",
            rule=rules.WorkerHolds(1_000),
            also=[LOCAL],
            examples=[
                Example(
                    "Worker 0 is asked for 1,100 products that Redis has, and straight afterwards for all of them at "
                    "once. {6:s} later another product gets {2000:rate} requests a second on it.",
                    Scenario(
                        [
                            *(Warm(1_100, seconds=11), Silence(0.5), Poll(0.1, 0.1, 1_100, worker=0), Silence(0.05)),
                            *(Burst(1_100, 1_100, worker=0), Silence(6)),
                            *(Traffic(RUSH, seconds, [1_101], worker=0) for seconds in (0.5, 1)),
                        ],
                        products=1_101,
                    ),
                )
            ],
            hints=[
                "A TTL says when an entry may no longer be used. What removes an entry that is never asked for again?",
                "In a full cache, storing a product must push another out. An OrderedDict knows which is oldest.",
                "After storing: if len(self.local) > 1000: self.local.popitem(last=False). On a hit: move_to_end.",
            ],
            spaces=[],
        ),
        Promise(
            "told",
            "Every worker serves a change within {within:ms} of on_change.",
            rule=SERVES_CHANGES,
            also=[rules.OnChangeReturns(0.5)],
            in_examples=[OTHERS_ANSWERED],
            examples=[
                REPRICED,
                REPRICED.but(
                    "That worker's commands take {0.03:ms} to reach Redis.",
                    *(
                        SlowLink(at=at - 0.001, seconds=0.1, out=0.03, worker=product)
                        for product, at in MOMENTS.items()
                    ),
                ),
                Example(
                    "Every worker has served product 1. Then it is deleted.",
                    Scenario([Poll(0.1, 0.4)], faults=[Change(1, at=0.5, delete=True), *asks_after(1, 0.101, 0.5)]),
                ),
            ],
            hints=[
                "on_change runs on one worker. How do the others hear of it, and where do they look next?",
                "Publish the id, and let a task on each worker drop its copy. The id arrives as bytes. A worker "
                "that has dropped its copy reads Redis at once, so Redis must be rid of the old product by then.",
                "In on_change: await the delete, and only then publish. In the listener: "
                "self.local.pop(int(message['data']), None).",
            ],
        ),
        Promise(
            "late-reply",
            "A reply that was on its way during a change does not bring the old product back.",
            rule=SERVES_CHANGES,
            in_examples=[OTHERS_ANSWERED],
            examples=[late_reply(0.35, 0.6), late_reply(0.101, 0.35)],
            hints=[
                "The message came while the request was waiting for Redis. What was there to drop at that moment?",
                "The request may return what it read, but must not keep it. Let it find out whether a message has "
                "come since it began. If requests share a read, later ones must not join it either.",
                "Add 1 to self.heard for each message. Note its value before you read Redis, and store the product "
                "locally only if it is still the same.",
            ],
            seeds=2,
        ),
        Promise(
            "cut-off",
            "A worker that was cut off from Redis serves a change within {cut_off:s}, and listens again afterwards.",
            rule=SERVES_CHANGES,
            examples=[
                cut_off(RedisRefuses, "is broken", 1),
                cut_off(RedisHangs, "hangs", 7),
                cut_off(RedisRefuses, "is broken", 300),
            ],
            hints=[
                "Redis does not repeat a message. What limits the life of a copy whose message never came? And what "
                "does a broken connection do to your listener's task?",
                "A connection that hangs raises nothing, so only a local TTL of at most 5 s is sure to help. One that "
                "breaks raises in the listener, which must then subscribe again. Let it pause between attempts, but "
                "for well under 5 s, however long the outage lasts.",
                "Wrap the listener in `while True:` with `try: ... except RedisError: await asyncio.sleep(0.5)`, "
                "and subscribe inside the try.",
            ],
        ),
        own_copy(),
    ],
    spaces=[
        generators.changing(FAULTS, runs=128),
        generators.everyday(
            [*FAULTS, kinds.CANCELS, kinds.PAUSES, kinds.ANNOUNCED_CHANGES, kinds.SILENT_CHANGES],
            query_times=generators.QUICK_QUERIES,
            runs=24,
        ),
        generators.ageing(),
        Space("rush", _rush, _RUSH_FAULTS, runs=18, variants=8, ending=kinds.LONGEST_FAULT + RECOVERY + 2.3),
        generators.edited(runs=12),
    ],
)
