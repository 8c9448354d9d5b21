"""Keep the expiry time inside the value, and serve the old value while one worker loads the new one."""

from dataclasses import replace
from itertools import pairwise

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, Trial
from ..checking.scale import ttls
from ..scenario import Scenario
from ..scenario.faults import (
    Change,
    CommandRuns,
    DatabaseFails,
    Event,
    Fault,
    Kill,
    QueryStarts,
    SlowDatabase,
    SlowLink,
)
from ..scenario.phases import Poll, Silence, Warm
from ..trace import Query, Trace
from . import _refreshes
from ._basics import cached, fresh, heals, right
from ._general import forgets_ids
from ._refreshes import AT_ONCE, FRESH, GONE_AFTER, REPLACED_WITHIN, SERVED_UNTIL

ROOM = 200
# Elsewhere requests come at random moments, so a lease of 5 s, a gap and a query can add up to over 6 s.
HOT_SPACES = ["steady", "long absence"]


def _hot(seconds: float, *faults: Fault, every: float = 0.25) -> Scenario:
    return Scenario([Warm(), Silence(1), Poll(every, seconds)], faults=list(faults))


def _first_refresh(trial: Trial, trace: Trace) -> Query:
    expected = f"A product that is asked for all the time is refreshed within {ttls(FRESH):g} s."
    trial.expect(trace.queries, expected, "It was never loaded again.", trace.requests[-1:])
    return trace.queries[0]


def no_waiting(trial: Trial) -> None:
    trace = trial.play(
        f"Product 1 is loaded, and then asked for four times a second for {ttls(85):g} s. A query takes 0.5 s.",
        _hot(ttls(85)).but(query_time=0.5),
    )
    trial.expect_answers(trace.requests, within=AT_ONCE)


def one_refresh(trial: Trial) -> None:
    """A slow worker that happens to be the refresher itself cannot come late, so two take a turn at being slow."""
    for slow in (3, 1):
        _one_refresh(trial, slow)


def _one_refresh(trial: Trial, slow: int) -> None:
    trace = trial.play(
        "Product 1 is asked for 40 times a second as it comes due. A query takes 0.3 s, and Redis's replies "
        f"reach worker {slow} a fifth of a second late.",
        Scenario(
            [Warm(), Silence(1), Poll(0.5, ttls(24) - 1), Poll(0.025, ttls(FRESH - 22))],
            faults=[SlowLink(at=1, back=0.2, worker=slow)],
            query_time=0.3,
        ),
    )
    trial.expect_answers(trace.requests)
    _first_refresh(trial, trace)
    for first, second in pairwise(trace.queries):
        trial.expect(second.asked - first.asked > ttls(20), *_refreshes.twice(first, second))


def killed_refresher(trial: Trial) -> None:
    story = "Product 1 is loaded, gets a new price, and is asked for four times a second."
    change = Change(1, at=0.9, notify=False)
    trace = trial.play(story, _hot(ttls(FRESH) + 2, change))
    refresh = _first_refresh(trial, trace)
    ran = sorted((c.ran, c.name) for c in trace.commands if c.worker == refresh.worker and c.ran is not None)
    moments: list[tuple[str, Event]] = [("as its query starts", QueryStarts(1))]
    moments += [
        (f"just after its {name}", CommandRuns(n, worker=refresh.worker))
        for n, (time, name) in enumerate(ran, 1)
        if refresh.asked - 0.1 <= time <= refresh.ended + 0.1
    ]
    for words, moment in moments[:12]:
        trace = trial.play(
            f"{story} The worker that refreshes it is killed {words}.",
            _hot(refresh.ended + REPLACED_WITHIN + 1, change, Kill(at=moment)),
        )
        trial.expect_answers([request for request in trace.requests if request.outcome != "lost"])
        killed = trace.incidents[-1].start
        for request in trace.between(max(killed, refresh.asked) + REPLACED_WITHIN).requests:
            trial.expect(
                not request.stale,
                f"Another worker has stored the new price within {REPLACED_WITHIN} s of the kill.",
                f"Request {request.number} still got the old price {request.arrived - killed:.1f} s after it.",
                [refresh.request, request],
            )


def serves_stale(trial: Trial) -> None:
    trace = trial.play(
        "Product 1 is loaded, and from then on every query fails. The product is asked for every second.",
        _hot(SERVED_UNTIL - 1, DatabaseFails(at=0.9), every=1),
    )
    trial.expect_answers(trace.requests)


def hard_limit(trial: Trial) -> None:
    for words, fault in (("fails", DatabaseFails(at=0.9)), ("hangs", SlowDatabase(3600, at=0.9))):
        trace = trial.play(
            f"Product 1 is loaded and gets a new price, and from then on every query {words}. The product is asked "
            "for every second.",
            _hot(GONE_AFTER + 10, Change(1, at=0.9, notify=False), fault, every=1),
        )
        for request in trace.between(GONE_AFTER).requests:
            answer = "the old price" if request.outcome == "ok" else request.detail
            trial.expect(
                request.outcome not in ("ok", "wrong"),
                f"No answer later than {GONE_AFTER} s after the load. An exception or a timeout is right by then.",
                f"Request {request.number} got {answer} after {request.arrived:.0f} s.",
                [request],
            )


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
            fresh(FRESH),
            statement=f"For a key asked at least once a second, no answer is more than {FRESH} s behind the database.",
            hints=[
                "Redis no longer removes the old value after 30 s. Does your refresh replace it in every case?",
                "A refresh may find that the product has been deleted. If it then writes nothing, the old value stays. "
                "And if it fails or never ends, when does the next one start?",
                "When db.fetch returns None, delete the key. When a refresh fails or hangs, let nothing hold up the "
                "next one for more than 5 s: neither a lock, nor a later expiry, nor a note in the worker's memory.",
            ],
            rule=rules.fresh(FRESH, hot=1),
            spaces=HOT_SPACES,
        ),
        heals(),
        Promise(
            "no-waiting",
            "Once a hot key is loaded, no request waits for the database.",
            no_waiting,
            [
                "Find the slow request on the timeline. Did it miss, or did it find a value and wait all the same?",
                "The key must outlive the time inside it, and the request that starts the refresh must not await it.",
                "Give Redis a TTL of 300 s. Start the refresh with asyncio.create_task, keep the task in a set until "
                "it is done, and return the old product.",
            ],
            seeds=1,
            rule=_refreshes.no_waiting,
        ),
        Promise(
            "one-refresh",
            "There is one refresh per expiry over all workers.",
            one_refresh,
            [
                "Did the two queries overlap? Then nothing kept the second worker out. If not, how old was the value "
                "that it had read?",
                "Take a lock in Redis with SET NX. A slow worker can read the old value, and ask for the lock only "
                "after the refresh is over.",
                "Either read the value again once you hold the lock, or never release the lock and let it expire.",
            ],
            seeds=1,
            rule=_refreshes.one_refresh,
        ),
        Promise(
            "killed-refresher",
            f"A killed refresher is replaced within {REPLACED_WITHIN} s.",
            killed_refresher,
            [
                "A dead worker runs no finally. What did it leave in Redis that keeps the others from refreshing?",
                "The lock needs a short lease, set in the same command: set(lock, 1, nx=True, ex=3). If you move the "
                "logical expiry before the query, move it by no more than that.",
            ],
            seeds=1,
            rule=_refreshes.replaced,
            spaces=HOT_SPACES,
        ),
        Promise(
            "serves-stale",
            "With the database down, the old value is still served 4 min after it was loaded.",
            serves_stale,
            [
                "When did the first request fail? Was the key gone by then, or did a refresh's error reach a shopper?",
                "Give the key a TTL of 300 s. When a refresh raises DatabaseError, leave the key as it is.",
            ],
            seeds=1,
            rule=_refreshes.serves_stale,
            by_ttl=True,
        ),
        Promise(
            "hard-limit",
            "Whether the database fails or hangs, the old value is served for up to 5 min and no longer.",
            hard_limit,
            [
                "What removes the old value if no refresh ever succeeds, or ever ends?",
                "Let Redis do it: store with ex=300, and write the key only with a product that was just loaded. "
                "Writing the old value back starts its TTL again.",
            ],
            seeds=1,
            rule=_refreshes.hard_limit,
            by_ttl=True,
        ),
        forgets_ids(ROOM),
    ],
    spaces=[
        generators.everyday(query_times=(0.005, 0.05, 0.2, 0.5), runs=64),
        generators.steady(
            [*generators.EVERYDAY, generators.FAILURES, *[generators.HUNG_QUERIES] * 3, generators.SILENT_CHANGES],
            runs=64,
        ),
        _refreshes.LONG_ABSENCE,
        generators.many_ids(ROOM, again=FRESH),
    ],
)
