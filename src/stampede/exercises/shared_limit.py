"""One limit on the queries of all workers together, whose permits come back when their holder dies."""

from collections.abc import Callable
from random import Random

from ..checking import generators, rules
from ..checking.promises import Exercise, Promise, examples
from ..checking.rules import RECOVERY, Rule, Violation, fate
from ..checking.spaces import Space
from ..scenario import Scenario
from ..scenario.faults import Cancel, DatabaseFails, Kill, Pause, RedisFault, Restart, SlowDatabase
from ..scenario.phases import Burst, Phase, Silence
from ..trace import Incident, Query, Trace
from ..trace.problems import plural
from ._basics import cached, fresh, heals, right
from ._challenges import LAB, awaited_until, ends_a_query_cleanly, queries_for
from ._misses import misses
from ._waiting import SLOW_QUERY

LIMIT = 10
BUSY = 8  # queries; below the limit, since a permit is also held for a few round trips around its query
AT_ONCE = 0.1  # seconds
MARGIN = 0.02  # seconds around a refusal in which a query counts as under way


def within_limit(trace: Trace) -> Violation | None:
    """A permit can be lost with Redis, or run out under a holder that is held up."""
    running: list[Query] = []
    for query in trace.queries:
        running = [*(other for other in running if awaited_until(trace, other) > query.asked), query]
        if len(running) > LIMIT and rules.is_calm(
            trace, running[0].asked, query.asked, RedisFault | Pause | SlowDatabase
        ):
            workers = plural(len({other.worker for other in running}), "worker")
            happened = f"At {query.asked:.3f} s there were {len(running)}, on {workers}."
            drawn = [other.request for other in (*running[:3], *running[-3:])]
            return Violation(f"At most {LIMIT} queries at once.", happened, drawn)
    return None


def at_once(trace: Trace) -> Violation | None:
    """A request may wait for the query of another, if that is for its product."""
    for request in trace.requests:
        due = request.arrived + AT_ONCE
        waits = request.ended > due and not queries_for(trace, request, request.arrived, due)
        if waits and rules.is_calm(trace, request.arrived, due):
            expected = f"Within {AT_ONCE} s, a request is answered or refused, or its product is being queried."
            return Violation(expected, fate(request), [request])
    return None


def _refuses_only_when_busy(applies: Callable[[list[Incident], list[Incident]], bool]) -> Rule:
    """`applies` is given the faults that came before the refusal, and the recent ones among them."""

    def rule(trace: Trace) -> Violation | None:
        for request in (request for request in trace.requests if request.outcome == "refused"):
            busy = rules.overlapping(trace.queries, request.arrived - MARGIN, request.ended + MARGIN)
            if len(busy) >= BUSY:
                continue
            earlier = rules.faults_during(trace, 0, request.ended)
            recent = rules.faults_during(trace, request.arrived - RECOVERY, request.ended)
            if all(ends_a_query_cleanly(trace, incident) for incident in recent) and applies(earlier, recent):
                happened = f"{fate(request)} The database had {plural(len(busy), 'query')} at the time."
                expected = f"No refusal while fewer than {BUSY} queries are under way."
                return Violation(expected, happened, [*rules.culprits(trace, request), request])
        return None

    return rule


def _any_death(faults: list[Incident]) -> bool:
    return any(isinstance(incident.fault, Kill | Restart) for incident in faults)


uses_the_limit = _refuses_only_when_busy(lambda earlier, recent: not recent and not _any_death(earlier))
gives_back = _refuses_only_when_busy(lambda earlier, recent: bool(recent) and not _any_death(earlier))
survives_a_kill = _refuses_only_when_busy(lambda earlier, recent: _any_death(earlier))


def _crowd(size: int, first: int, worker: int | None = None) -> Burst:
    return Burst(size, range(first, first + size), worker=worker)


def _crowds(rng: Random, turn: int) -> Scenario:
    """Two crowds, and then a trickle that keeps the limit in use until a third comes."""
    workers, query_time = rng.choice((1, 2, 4, 7)), rng.choice((0.05, 0.2, SLOW_QUERY))
    second = rng.choice((_crowd(14, 100), misses(round(14 / query_time), query_time, 100)))
    phases: list[Phase] = [
        _crowd(rng.choice((4, 14)), 1, rng.choice((None, 0))),
        Silence(round(query_time * rng.choice((0.5, 1.5)), 3)),
        second,
        misses(1, rng.choice((9, 16)), 200),
        _crowd(12, 300),
    ]
    return Scenario(phases, workers=workers, query_time=query_time)


_FAULTS = (generators.CANCELS, generators.FAILURES, generators.KILLS, generators.RESTARTS, generators.REFUSALS)
_FLOOD = (
    "Forty different products are asked for at once, on eight workers.",
    Scenario([_crowd(40, 1)], workers=8, query_time=0.2),
)
_AGAIN = Scenario([_crowd(LIMIT, 1), Silence(0.1), _crowd(LIMIT, 100)])

EXERCISE = Exercise(
    "shared-limit",
    LAB,
    [
        right(may_refuse=True),
        cached(),
        fresh(),
        heals(may_refuse=True),
        Promise(
            "at-most",
            f"All workers together have at most {LIMIT} queries under way.",
            examples(
                within_limit,
                _FLOOD,
                (
                    f"For 7 s, 25 requests a second miss the cache, and each query takes {SLOW_QUERY} s.",
                    Scenario([misses(25, 7)], query_time=SLOW_QUERY),
                ),
                (
                    "Worker 0 has ten slow queries under way when worker 1 restarts. Then ten more requests come.",
                    Scenario(
                        [_crowd(LIMIT, 1, 0), Silence(0.4), _crowd(LIMIT, 100)],
                        faults=[Restart(at=0.1, worker=1)],
                        query_time=SLOW_QUERY,
                    ),
                ),
            ),
            [
                "Where is the count kept? Can two workers both read 9 before either has added one? And does anything "
                "remove a permit that is still in use?",
                "Keep the permits in Redis, and count and take in one step. Do not clear them in start(), and do not "
                "compare one worker's time.monotonic() with another's.",
                "One script: drop the expired members of a sorted set, and if ZCARD is below the limit, ZADD a token "
                "of your own, with its deadline as the score.",
            ],
            seeds=1,
            rule=within_limit,
        ),
        Promise(
            "at-once",
            f"A request that misses the cache gets its query, or is refused with Unavailable, within {AT_ONCE} s.",
            examples(at_once, _FLOOD),
            [
                "This request was waiting for a permit. A queue in your worker is as long as one in the database.",
                "Try for a permit once. If there is none, raise Unavailable.",
            ],
            seeds=1,
            rule=at_once,
        ),
        Promise(
            "whole-limit",
            f"Nobody is refused while fewer than {BUSY} queries are under way.",
            examples(
                uses_the_limit,
                ("Ten different products are asked for at once, all on one worker.", Scenario([_crowd(LIMIT, 1, 0)])),
                (
                    "Forty different products are asked for at once, and ten more when those queries are over.",
                    Scenario([_crowd(40, 1), Silence(0.2), _crowd(LIMIT, 100)]),
                ),
            ),
            [
                "The database had room. Who held the permits: nobody, requests that were over, or refused ones?",
                "A share for each worker wastes the shares of the idle ones. Give a permit back when its query ends, "
                "and leave nothing behind when you refuse.",
            ],
            seeds=1,
            rule=uses_the_limit,
        ),
        Promise(
            "gives-back",
            "A query that fails, or whose shopper leaves, gives its permit back at once.",
            examples(
                gives_back,
                ("Ten queries fail. Then ten more requests come.", _AGAIN.but(faults=[DatabaseFails(queries=LIMIT)])),
                (
                    "Ten shoppers leave in mid-query. Then ten more requests come.",
                    _AGAIN.but(faults=[Cancel(at=0.03, request=number) for number in range(LIMIT)]),
                ),
            ),
            [
                "Those queries were over, but their permits were still taken. Which lines did not run?",
                "Give the permit back in a finally. CancelledError is not an Exception.",
            ],
            seeds=1,
            rule=gives_back,
        ),
        Promise(
            "survives-kill",
            f"A killed worker's permits are back within {RECOVERY:g} s, however busy the others are.",
            examples(
                survives_a_kill,
                (
                    "Worker 0 is killed with six queries under way. Two requests a second keep missing the cache, and "
                    "after 7 s ten come at once.",
                    Scenario(
                        [_crowd(6, 1, 0), Silence(0.1), misses(2, 7, 100), _crowd(LIMIT, 200)],
                        faults=[Kill(at=0.03, worker=0)],
                    ),
                ),
            ),
            [
                "A killed worker gives nothing back. If you rely on a TTL: what keeps putting it off?",
                "A counter cannot tell the dead holders from the living. Each permit needs a lease of its own, of 1 "
                "to 5 s: a key for each, or a member of a sorted set with its deadline as the score.",
            ],
            seeds=1,
            rule=survives_a_kill,
        ),
    ],
    part=3,
    spaces=[
        generators.everyday(query_times=(0.005, 0.05, 0.2), crowd=8, runs=32),
        Space("crowds", _crowds, _FAULTS, runs=36, variants=3, most_faults=2, ending=8),
    ],
)
