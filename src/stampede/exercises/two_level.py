"""A local cache in front of Redis, which every worker keeps up to date."""

from dataclasses import replace

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial
from ..scenario import Scenario
from ..scenario.faults import Change, Fault, RedisHangs, RedisRefuses, SlowLink
from ..scenario.phases import Burst, Phase, Poll, Silence, Traffic, Warm
from ..trace import Trace
from ._basics import cached, fresh, heals, right
from ._changes import asks_after, changes, delayed, expect_current, moments_of_sending
from ._expiries import first_misses
from ._general import own_copy
from ._invalidation import changing, slow_return
from ._local_copies import FAULTS, LATE, RUSHES, SOON, serves_changes, stays_local, too_many_commands

RETURNS = 0.5  # how long on_change may take
ROOM = 1_000


def expect_few_commands(trial: Trial, trace: Trace) -> None:
    trial.expect_answers(trace.requests)
    if violation := too_many_commands(trace):
        trial.expect(False, *violation)


def local(trial: Trial) -> None:
    trace = trial.play(
        "Ten products are loaded, each by one worker. Then they share 2,000 requests a second for 3 s.",
        Scenario([Warm(10, seconds=0.5), Silence(0.2), Traffic(2_000, 3, keys=10)]),
    )
    expect_few_commands(trial, trace)


def bounded(trial: Trial) -> None:
    many = ROOM + 100
    phases: list[Phase] = [Warm(many, seconds=11), Silence(0.5), Poll(0.1, 0.1, many, worker=0), Silence(0.05)]
    phases += [Burst(many, many, worker=0), Silence(6), Traffic(2_000, 1.5, [many + 1], worker=0)]
    trace = trial.play(
        f"Worker 0 is asked for {many:,} products that Redis has, and straight afterwards for all of them at once. "
        "Six seconds later another product gets 2,000 requests a second on it.",
        Scenario(phases, products=many + 1),
    )
    trial.expect_answers(trace.requests)
    from_memory = [request for request in trace.requests[many : 2 * many] if request.latency == 0]
    trial.expect(
        len(from_memory) <= ROOM,
        f"At most {ROOM:,} of them are answered from the worker's memory.",
        f"{len(from_memory):,} were answered in no time at all, so without Redis.",
        from_memory[:2],
    )
    expect_few_commands(trial, trace.between(trace.scenario.seconds - 1))


def told(trial: Trial) -> None:
    loaded: list[Phase] = [Poll(0.1, 0.1, 3), Silence(0.2)]
    moments = {1: 0.5, 2: 0.73, 3: 0.96}
    repriced: list[Fault] = [Change(product, at=at, worker=product) for product, at in moments.items()]
    slow: list[Fault] = [SlowLink(at=at, seconds=0.1, out=0.03, worker=product) for product, at in moments.items()]
    for faults, twist in ((repriced, ""), (slow + repriced, " That worker's commands take 30 ms to reach Redis.")):
        trace = trial.play(
            f"Three hot products get new prices, and each time on_change runs on another worker.{twist}",
            Scenario([*loaded, Poll(0.005, 1.4, 3)], faults=faults),
        )
        trial.expect_answers(trace.requests)
        for product, change in zip(moments, changes(trial, trace, RETURNS), strict=True):
            refills = {c.request for c in trace.between(change.start, change.end).commands}
            beside = [r for r in trace.requests if r.number in refills and r.product == product]
            expect_current(trial, trace, change, SOON, beside[:3])

    trace = trial.play(
        "Every worker has served product 1. Then it is deleted.",
        Scenario([Poll(0.1, 0.4)], faults=[Change(1, at=0.5, delete=True), *asks_after(1, SOON + 0.001, 0.5)]),
    )
    trial.expect_answers(trace.requests)
    expect_current(trial, trace, changes(trial, trace, RETURNS)[0], SOON)


def late_reply(trial: Trial) -> None:
    calm = Scenario([Burst(1, worker=0), Silence(0.5), Burst(1, worker=1)])
    story = "Worker 0 has loaded product 1. Worker 1 is asked for it for the first time."
    probe = trial.play(story, calm)
    trial.expect_answers(probe.requests)
    for number, sent in enumerate(moments_of_sending(probe, 1, worker=1), 1):
        for asks in (asks_after(1, 0.35, 0.6), asks_after(1, SOON + 0.001, 0.35)):
            trace = trial.play(
                f"{story} The reply to its command number {number} takes 0.3 s, and meanwhile the price changes.",
                calm.but(faults=[delayed(sent, 1, back=0.3), Change(1, at=sent + 0.02), *asks]),
            )
            trial.expect_answers(trace.requests)
            expect_current(trial, trace, changes(trial, trace, RETURNS)[0], SOON, [1])


def cut_off(trial: Trial) -> None:
    for kind, seconds, words in ((RedisRefuses, 1, "is broken for 1 s"), (RedisHangs, 7, "hangs for 7 s")):
        back = 0.35 + seconds
        later = [Change(product, at=back + LATE + 0.23 * product) for product in (2, 3, 4)]
        trace = trial.play(
            f"Worker 1's connection to Redis {words}, and meanwhile product 1 changes. "
            "When it has been back for 5 s, three more products change.",
            Scenario(
                [Poll(0.05, 0.05, 4, worker=0), Silence(0.1), Poll(0.04, back + LATE + 1.6, 4, worker=1)],
                faults=[kind(at=0.35, seconds=seconds, worker=1), Change(1, at=0.4), *later],
            ),
        )
        # While it is cut off, and until it has noticed the return, the worker may fail but must not lie.
        excused = {r.number for r in trace.between(0.3, back + LATE).requests if r.outcome != "wrong"}
        trial.expect_answers([request for request in trace.requests if request.number not in excused])
        missed, *heard = changes(trial, trace, RETURNS)
        expect_current(trial, trace, missed, LATE)
        for change in heard:
            expect_current(trial, trace, change, SOON)


EXERCISE = Exercise(
    "two-level",
    "09-two-level",
    [
        right(),
        cached(),
        fresh(),
        heals(),
        Promise(
            "local",
            "Hot products cost at most 5 Redis commands for every 100 requests.",
            local,
            [
                "Only one worker loads a product from the database. How do the other three get a copy?",
                "Keep the product locally whether it came from Redis or from the database, and for a second or more.",
                "Store self.local[product_id] = (product, time.monotonic() + 3) just before you return, and begin get "
                "by returning that product if its time has not passed.",
            ],
            seeds=1,
            rule=stays_local,
            spaces=["rush"],
        ),
        Promise(
            "bounded",
            "A worker keeps at most 1,000 products in memory, and makes room for a new hot one.",
            bounded,
            [
                "A TTL says when an entry may no longer be used. What removes an entry that is never asked for again?",
                "In a full cache, storing a product must push another out. An OrderedDict knows which is oldest.",
                "After storing: if len(self.local) > 1000: self.local.popitem(last=False). On a hit: move_to_end.",
            ],
            seeds=1,
        ),
        Promise(
            "told",
            "Every worker serves a change within 100 ms of on_change.",
            told,
            [
                "on_change runs on one worker. How do the others hear of it, and where do they look next?",
                "Publish the id, and let a task on each worker drop its copy. The id arrives as bytes. A worker "
                "that has dropped its copy reads Redis at once, so Redis must be rid of the old product by then.",
                "In on_change: await the delete, and only then publish. In the listener: "
                "self.local.pop(int(message['data']), None).",
            ],
            seeds=1,
            rule=rules.all_of(lambda trace: slow_return(trace, RETURNS), serves_changes("told")),
        ),
        Promise(
            "late-reply",
            "A reply that was on its way during a change does not bring the old product back.",
            late_reply,
            [
                "The message came while the request was waiting for Redis. What was there to drop at that moment?",
                "The request may return what it read, but must not keep it. Let it find out whether a message has "
                "come since it began. If requests share a read, later ones must not join it either.",
                "Add 1 to self.heard for each message. Note its value before you read Redis, and store the product "
                "locally only if it is still the same.",
            ],
            rule=serves_changes("late-reply"),
        ),
        Promise(
            "cut-off",
            "A worker that was cut off from Redis serves a change within 5 s, and listens again afterwards.",
            cut_off,
            [
                "Redis does not repeat a message. What limits the life of a copy whose message never came? And what "
                "does a broken connection do to your listener's task?",
                "A connection that hangs raises nothing, so only a local TTL of at most 5 s is sure to help. One that "
                "breaks raises in the listener, which must then subscribe again.",
                "Wrap the listener in `while True:` with `try: ... except RedisError: await asyncio.sleep(0.5)`, "
                "and subscribe inside the try.",
            ],
            seeds=1,
            rule=serves_changes("cut-off"),
        ),
        own_copy(),
    ],
    spaces=[
        changing(FAULTS, runs=192),
        generators.everyday(
            [*FAULTS, generators.CANCELS, generators.PAUSES, generators.ANNOUNCED_CHANGES, generators.SILENT_CHANGES],
            query_times=(0.005, 0.05, 0.2),
            runs=48,
        ),
        generators.ageing(),
        first_misses(1, 36, [generators.CANCELS, generators.KILLS], runs=64),
        RUSHES,
        replace(generators.edited(), runs=12),
    ],
)
