"""The board's columns. Each has a small family of scenarios, rules that must survive them, and a figure to show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..checking import Example, Ttl, rules
from ..checking.history import HARMFUL
from ..checking.rules.selections import ANSWER_OR_REFUSAL
from ..checking.scale import Scale
from ..errors import choose
from ..scenario import Burst, Phase, Poll, Scenario, Silence, Traffic, Unknown, Warm
from ..scenario.faults import Cancel, Change, Fault, Flush, Kill, QueryStarts, RedisRefuses, SlowDatabase

# For each kind of rule: the one of `Figures` that the board shows, and its unit.
FIGURES = {
    rules.Queries: ("queries", "queries"),
    rules.AtOnce: ("at_once", "at once"),
    rules.Answered: ("unanswered", "unanswered"),
    rules.ServesChanges: ("stale_s", "stale, s"),
}
ANSWERED = rules.Answered(despite=HARMFUL)
MAY_REFUSE = rules.Answered(ending=ANSWER_OR_REFUSAL, despite=HARMFUL)
MOST_STRETCH = 10  # times the course's requests; with a TTL that would take more, traffic comes in spells
SPELLS = 60


@dataclass(frozen=True)
class Failure:
    name: str
    rule: rules.Rule[Any]
    examples: dict[str, Example]  # two, by names that fit into a sentence; the first gives a held cell its figure
    also: Sequence[rules.Rule[Any]] = (ANSWERED,)
    scale: Scale = Scale()
    at_expiry: bool = False  # it takes place only if a product expires

    @property
    def story(self) -> str:
        return self.scale.say(next(iter(self.examples.values())).story)

    @property
    def figure(self) -> str:
        return FIGURES[type(self.rule)][0]

    @property
    def unit(self) -> str:
        return FIGURES[type(self.rule)][1]

    @property
    def limit(self) -> float:
        """The most that the rule allows the figure to be."""
        if isinstance(self.rule, rules.ServesChanges):
            return self.rule.within * self.scale.unit
        return getattr(self.rule, "most", 0)

    def scaled(self, scale: Scale) -> "Failure":
        is_long = scale.ttls(1) > MOST_STRETCH
        examples = {name: _in_spells(each, scale) if is_long else each for name, each in self.examples.items()}
        return replace(self, scale=scale, examples=examples)

    def scenario(self, name: str, seed: int) -> Scenario:
        """As it is played."""
        example = choose(name, self.examples, f"{self.name} has no scenario")
        return self.scale.stretch(example.scenario).but(seed=seed)


def _in_spells(example: Example, scale: Scale) -> Example:
    """Traffic that lasts for a part of the TTL keeps its rate, and comes in short spells all through that time."""
    phases: list[Phase] = []
    for phase in example.scenario.phases:
        if isinstance(phase, Poll) and isinstance(phase.seconds, Ttl) and not isinstance(phase.every, Ttl):
            apart = scale.ttls(phase.seconds) / SPELLS
            for seconds in (min(apart, float(phase.seconds)), *[2 * phase.seconds / SPELLS] * (SPELLS - 1)):
                phases += [replace(phase, seconds=seconds), Silence(apart - seconds)]
        else:
            phases.append(phase)
    if len(phases) == len(example.scenario.phases):
        return example
    story = f"{example.story} Since the TTL is long, the requests come in {SPELLS} spells."
    return replace(example, story=story, scenario=example.scenario.but(phases=phases))


def _shop(story: str, *parts: Phase | Fault, products: int = 20, **fields: Any) -> Example:
    """A small catalogue, since some services load all of it in `start()`, and few steps, to halt a spin soon."""
    phases, faults = [p for p in parts if isinstance(p, Phase)], [p for p in parts if isinstance(p, Fault)]
    return Example(story, Scenario(phases, faults=faults, products=products, max_steps=200_000, **fields))


_COLD = (Flush(at=0), Silence(0.1))  # without whatever `start()` has loaded
_SLOW_TRIP = 0.005  # seconds, since waiters that poll with no pause cost a step of the simulator for each round trip
_MID_QUERY = QueryStarts(1, delay=0.01)
_ROUNDS = (Silence(Ttl(24.7)), *(Burst(50, 50), Silence(Ttl(1))) * 12)


def _lost_load(what: str, fault: Fault, **fields: Any) -> dict[str, Example]:
    """In a crowd, the other requests may each start a load and hide the lost one. In a trickle they cannot."""
    ending = f"one missing product, and {what}. They wait up to {{6:s}}."
    return {
        "a crowd": _shop(f"16 requests want {ending}", *_COLD, Burst(16), fault, timeout=6, **fields),
        "a trickle": _shop(
            f"For {{4:s}}, {{4:rate}} requests a second want {ending}",
            *_COLD,
            Poll(0.25, 4),
            fault,
            timeout=6,
            **fields,
        ),
    }


def _racing(seconds: float) -> Example:
    slow = SlowDatabase(seconds, at=0, until=QueryStarts(1, delay=0.005))
    story = f"A product gets a new price during a load of {{{seconds}:s}}, and on_change is called."
    return _shop(story, *_COLD, Poll(0.5, 1), Poll(0.5, Ttl(36)), slow, Change(1, at=_MID_QUERY, worker=1))


FAILURES = (
    Failure(
        "hot key",
        rules.Queries(10),
        {
            "a busy expiry": _shop(
                "One product is cached, and from {29.5:ttl} to {35.5:ttl} later it gets {400:rate} requests a second.",
                *(Warm(), Silence(Ttl(29.5)), Poll(1 / 400, Ttl(6)), Poll(1 / 400, 0.1)),
            ),
            "a quiet expiry": _shop(
                "One product is cached. Nobody asks for it for {40:ttl}, and then {400:rate} requests a second do.",
                *(Warm(), Silence(Ttl(40)), Poll(1 / 400, 0.2)),
            ),
        },
        at_expiry=True,
    ),
    Failure(
        "avalanche",
        rules.AtOnce(20),
        {
            "a first expiry": _shop(
                "50 products are cached together, and from {25:ttl} to {36:ttl} later all are asked for every {1:ttl}.",
                *(Warm(50, Ttl(0.2)), *_ROUNDS),
                products=50,
            ),
            "a later expiry": _shop(
                "50 products have expired, are cached together a second time, and are watched through that expiry.",
                *(Warm(50, Ttl(0.2)), Silence(Ttl(40)), Warm(50, Ttl(0.2)), *_ROUNDS),
                products=50,
            ),
        },
        at_expiry=True,
    ),
    Failure(
        "repeated unknown",
        rules.Queries(5),
        {
            "a crowd": _shop("Id -1 is asked for 50 times in {3:s}.", Poll(0.06, 3, [-1])),
            "a trickle": _shop(
                "Id 5000, which does not exist, is asked for 20 times in {20:ttl}.", Poll(Ttl(1), Ttl(20), [5_000])
            ),
        },
    ),
    Failure(
        "endless unknowns",
        rules.Queries(5),
        {
            "a crowd": _shop(
                "100 ids that do not exist are asked for in {1:s}, none of them twice.",
                *(Burst(10, Unknown()), Silence(0.1)) * 10,
            ),
            "a later trickle": _shop(
                "After {40:ttl}, 40 ids that do not exist are asked for one at a time.",
                *(Silence(Ttl(40)), *(Burst(1, Unknown()), Silence(0.1)) * 40),
            ),
        },
    ),
    Failure(
        "killed worker",
        rules.Answered(after=Kill, despite=Flush),
        _lost_load("the first worker to query dies", Kill(at=_MID_QUERY), round_trip=_SLOW_TRIP),
    ),
    Failure(
        "cancelled request",
        rules.Answered(after=Cancel, despite=Flush),
        _lost_load("the shopper behind the first query leaves", Cancel(at=_MID_QUERY)),
    ),
    Failure(
        "slow database",
        rules.AtOnce(50, despite=HARMFUL),
        {
            "a short spell": _shop(
                "Queries take {1:s}, and 150 missing products are asked for in {3:s}, each of them once.",
                *(*_COLD, Poll(3, 3, 150), SlowDatabase(1, at=0)),
                products=150,
            ),
            "a long spell": _shop(
                "For {12:s} queries take {2:s}, while 180 missing products are asked for. Twenty more follow {9:s} "
                "later.",
                *(
                    *_COLD,
                    Poll(12, 12, 180),
                    Silence(9),
                    Poll(5, 5, range(181, 201)),
                    SlowDatabase(2, at=0, seconds=12),
                ),
                products=200,
            ),
        },
        (MAY_REFUSE, rules.Answered()),  # long after the fault, nobody is refused
    ),
    Failure(
        "price change",
        rules.ServesChanges(1),
        {
            "one change": _shop(
                "A product that all workers have served gets a new price, and on_change is called.",
                *(Poll(0.1, 2), Poll(0.5, Ttl(36)), Change(1, at=0.95)),
            ),
            "two changes": _shop(
                "A hot product gets a new price, and is deleted soon after. Each time on_change is called.",
                *(Poll(0.1, 5), Change(1, at=0.95), Change(1, at=2.45, delete=True, worker=1)),
            ),
        },
        (rules.OnChangeReturns(1), ANSWERED),
    ),
    Failure(
        "racing change",
        rules.ServesChanges(1),
        {"a short load": _racing(0.3), "a long load": _racing(0.9)},
        (rules.OnChangeReturns(1, despite=HARMFUL), ANSWERED),
    ),
    Failure(
        "Redis outage",
        rules.AtOnce(20, despite=RedisRefuses),
        {
            "a short outage": _shop(
                "Four cached products get {800:rate} requests a second, and Redis refuses connections for {0.4:s}.",
                *(Warm(4), Silence(0.5), Traffic(800, 0.5, 4), RedisRefuses(at=0.55, seconds=0.4)),
            ),
            # An outage strands a lock only if it begins while one is held, so that is not left to chance.
            "a long outage": _shop(
                "Four products get {8:rate} requests a second. Redis refuses connections for a moment in the middle of "
                "the first query, and soon afterwards for {15:s}.",
                Poll(0.5, 18, 4),
                RedisRefuses(at=_MID_QUERY, seconds=0.4),
                RedisRefuses(at=1, seconds=15),
                round_trip=_SLOW_TRIP,
            ),
        },
        (MAY_REFUSE, rules.Served(0.99)),
    ),
)

# Each worker is asked twice for one product, which shows whether the service has a cache, and uses the database.
REPEATS = _shop("", Poll(0.1, 0.8), timeout=1).scenario


def find(name: str, failures: Sequence[Failure] = FAILURES) -> Failure:
    return choose(name, {failure.name: failure for failure in failures}, "There is no failure")
