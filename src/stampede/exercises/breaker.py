"""Stop asking a database that keeps failing, and find out with one query at a time when it is back."""

from ..checking import generators
from ..checking.promises import Exercise, Promise, Trial
from ..checking.rules import fate
from ..scenario import Scenario
from ..scenario.faults import Ask, Cancel, DatabaseFails, Fault, SlowDatabase
from ..scenario.phases import Phase, Silence, Warm
from ..trace import Trace
from . import _probes
from ._basics import cached, fresh, heals, right
from ._misses import NO_SUCH_IDS, PRODUCTS, misses, shoppers_leave
from ._probes import AT_ONCE, BACK_WITHIN, OPEN_WITHIN, sent

RATE = 120  # misses a second


def _shop(phases: list[Phase], *faults: Fault) -> Scenario:
    return Scenario(phases, faults=list(faults), products=PRODUCTS)


def _expect_back(trial: Trial, trace: Trace, after: float, beside: int | None = None) -> None:
    since = after + BACK_WITHIN
    for request in trace.between(since).requests:
        trial.expect(
            request.outcome == "ok",
            f"From {since:.2f} s, which is {BACK_WITHIN} s later, every request gets its product.",
            f"At {request.arrived:.2f} s one did not. {fate(request)}",
            [beside, request],
        )


def opens(trial: Trial) -> None:
    down, seconds = 3, 8
    trace = trial.play(
        f"{RATE} requests a second miss the cache. From {down} s on, every query fails.",
        _shop([misses(RATE, down + OPEN_WITHIN + seconds)], DatabaseFails(at=down)),
    )
    trial.expect_answers(trace.between(end=down - 0.1).requests)
    late = trace.between(down + OPEN_WITHIN)
    for worker in range(trace.scenario.workers):
        queries = sent(late, worker)
        trial.expect(
            len(queries) <= seconds + 1,
            f"From {OPEN_WITHIN} s after the first failure, each worker sends at most one query a second.",
            f"Worker {worker} sent {len(queries)} in {seconds} s.",
            [query.request for query in queries],
        )
    probes = {query.request for query in sent(late)}
    for request in late.requests:
        refused = request.outcome == "refused" and request.latency <= AT_ONCE
        trial.expect(
            refused or request.number in probes and request.outcome != "wrong",
            f"A miss that is not the probe raises Unavailable within {AT_ONCE:g} s.",
            f"{fate(request)} That took {request.latency:.3f} s.",
            [request],
        )


def serves_hits(trial: Trial) -> None:
    stored = range(PRODUCTS - 3, PRODUCTS + 1)
    asks = [Ask(stored[n // 4 % 4], at=1 + n / 10, worker=n % 4) for n in range(60)]
    trace = trial.play(
        f"Four products are cached. Then every query fails, while they and {RATE} uncached products a second "
        "are asked for.",
        _shop([Warm(stored, seconds=0.4), Silence(0.6), misses(RATE, 6)], DatabaseFails(at=1), *asks),
    )
    trial.expect_answers([request for request in trace.requests if request.product in stored])


def one_probe(trial: Trial) -> None:
    trace = trial.play(
        f"{RATE} requests a second miss the cache, and every query fails. From {OPEN_WITHIN} s on, a query takes "
        "0.8 s to fail.",
        _shop([misses(RATE, 10)], DatabaseFails(at=0), SlowDatabase(0.8, at=OPEN_WITHIN)),
    )
    for worker in range(trace.scenario.workers):
        if violation := _probes.overlap(sent(trace.between(OPEN_WITHIN), worker)):
            trial.expect(False, *violation)


def recovers(trial: Trial) -> None:
    """The worst moment to come back is just after a probe has set out, and a first run finds one."""
    story = f"{RATE // 2} requests a second miss the cache. Every query fails for the first 2 s, and again from 10 s"
    blip = DatabaseFails(at=0, until=2)
    trace = trial.play(f"{story} on.", _shop([misses(RATE // 2, 35)], blip, DatabaseFails(at=10)))
    back = max([12, *(round(query.asked + 0.01, 3) for query in sent(trace))])
    trace = trial.play(
        f"{story} to {back:.2f} s.",
        _shop([misses(RATE // 2, int(back) + BACK_WITHIN + 2)], blip, DatabaseFails(at=10, until=back)),
    )
    _expect_back(trial, trace.between(end=9.9), 2)
    _expect_back(trial, trace, back)


def never_stuck(trial: Trial) -> None:
    story = f"{RATE // 2} requests a second miss the cache, and every query fails for the first 3 s."
    outage = DatabaseFails(at=0, until=3)
    trace = trial.play(story, _shop([misses(RATE // 2, 3 + BACK_WITHIN)], outage))
    if probe := next((query for query in sent(trace.between(3)) if query.request is not None), None):
        left = round(probe.asked + 0.01, 3)
        trace = trial.play(
            f"{story} The shopper whose query is the first after that leaves, at {left:.2f} s.",
            _shop([misses(RATE // 2, int(left) + BACK_WITHIN + 2)], outage, Cancel(request=probe.request, at=left)),
        )
        _expect_back(trial, trace, left, beside=probe.request)

    unknown = misses(RATE // 2, BACK_WITHIN, NO_SUCH_IDS)
    trace = trial.play(
        f"{story} For the next {BACK_WITHIN} s only unknown ids are asked for, and then real ones again.",
        _shop([misses(RATE // 2, 3), unknown, misses(RATE // 2, BACK_WITHIN + 1, 1000)], outage),
    )
    _expect_back(trial, trace, 3 + BACK_WITHIN)


def no_false_alarm(trial: Trial) -> None:
    after = misses(RATE, 1, 1000)
    trace = trial.play(
        f"The database is well. For 3 s, {RATE} requests a second ask for ids that do not exist. Real ones follow.",
        _shop([misses(RATE, 3, NO_SUCH_IDS), after]),
    )
    trial.expect_answers(trace.requests)
    impatient = misses(RATE, 3)
    trace = trial.play(
        f"The database is well. For 3 s, {RATE} shoppers a second leave in the middle of their query. Others follow.",
        _shop([impatient, after], *shoppers_leave(impatient)),
    )
    trial.expect_answers([request for request in trace.requests if request.outcome != "cancelled"], beside=[0])
    rate = RATE // 2
    unlucky = range(rate, 45 * rate, rate + 1)  # an odd step, so that the workers take turns
    errors = [DatabaseFails(at=(product - 1) / rate, seconds=0.05, product=product) for product in unlucky]
    trace = trial.play(
        f"For 45 s, {rate} requests a second miss the cache. One query a second fails, and all others succeed.",
        _shop([misses(rate, 45)], *errors),
    )
    others = [request for request in trace.requests if request.product not in unlucky]
    refused_at = next((request.arrived for request in others if request.outcome != "ok"), 0)
    failed = [query.request for query in trace.between(end=refused_at).queries if query.failed]
    trial.expect_answers(others, beside=failed[-1:])


EXERCISE = Exercise(
    "breaker",
    "08-breaker",
    [
        right(),
        cached(),
        fresh(),
        heals(may_refuse=True),
        Promise(
            "opens",
            f"Within {OPEN_WITHIN} s of an outage, each worker is down to one query a second and refuses other misses.",
            opens,
            [
                "What does a worker remember about its last few queries? Keep that on self, which all its requests "
                "share.",
                "Count DatabaseErrors in a row. At five, note the time, and until a cool-down of at least 1 s has "
                "passed, raise Unavailable without a query or a sleep. A failed probe starts the cool-down again.",
            ],
            seeds=1,
            rule=_probes.opens,
            spaces=["outages"],
        ),
        Promise(
            "serves-hits",
            "Cached products are still served.",
            serves_hits,
            [
                "Only the database is failing. What else does your breaker stand in front of?",
                "Read the cache first, and ask the breaker only on a miss. A hit tells it nothing about the database.",
            ],
            seeds=1,
            rule=_probes.serves_hits,
        ),
        Promise(
            "one-probe",
            "Each worker sends one probe at a time.",
            one_probe,
            [
                "The cool-down is over and the probe is on its way. What does the next request see?",
                "Set self.probing = True before you await the probe, and refuse others for as long as it is set.",
                "Only the probe may clear that flag. Does a request that is refused pass through the same finally?",
            ],
            seeds=1,
            rule=_probes.one_probe,
            spaces=["outages"],
        ),
        Promise(
            "recovers",
            f"Service is back within {BACK_WITHIN} s of the database's recovery.",
            recovers,
            [
                "The database may come back just after a probe has failed, and this may be its second outage.",
                "Keep the cool-down at 5 s or less, however long the outage. A probe that succeeds must put "
                "everything back as it was at the start.",
            ],
            seeds=1,
            rule=_probes.back(after_odd_probe=False),
            spaces=["outages"],
        ),
        Promise(
            "never-stuck",
            "A probe that is cancelled, or finds no product, does not leave the breaker stuck.",
            never_stuck,
            [
                "A probe can end in more ways than a product or a DatabaseError. Who may probe after that?",
                "CancelledError is not an Exception. Clear the flag in a finally, and only if this request set it.",
            ],
            seeds=1,
            rule=_probes.back(after_odd_probe=True),
            spaces=["outages"],
        ),
        Promise(
            "no-false-alarm",
            "Unknown ids, cancelled requests and stray errors never open it.",
            no_false_alarm,
            [
                "There was no outage here. What did your breaker count as a failure, and when does it forget one?",
                "None is an answer, so it counts as a success. Catch DatabaseError, and not BaseException.",
                "Open only after several failures in a row, and set the count back to 0 after every success.",
            ],
            seeds=1,
            rule=_probes.no_false_alarm,
            spaces=["outages"],
        ),
    ],
    # The lab's own `query` gives up after 0.4 s.
    spaces=[generators.everyday(query_times=(0.005, 0.05, 0.2), runs=48), _probes.OUTAGES],
)
