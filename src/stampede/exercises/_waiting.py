"""What the exercises share in which one request loads a product and others wait for it."""

from collections.abc import Sequence
from dataclasses import replace

from ..checking import rules
from ..checking.promises import Promise, Trial
from ..scenario import Scenario
from ..scenario.faults import CommandRuns, DatabaseFails
from ..scenario.phases import Burst
from ..trace import Trace
from ._basics import ABSENT, expect_no_denial, right

SLOW_QUERY = 0.8  # seconds
MOST_COMMANDS = 30  # a load takes fewer; a worker that sends more is polling


def each_command(probe: Trace, worker: int) -> Sequence[tuple[str, CommandRuns]]:
    """Each command that `worker` ran in `probe`, in words and as the moment for a fault in a run like it."""
    ran = sorted((c for c in probe.commands if c.worker == worker and c.ran is not None), key=lambda c: c.ran or 0)
    return [
        (f"just after its Redis command number {n} ({command.name})", CommandRuns(n, worker=worker))
        for n, command in enumerate(ran[:MOST_COMMANDS], 1)
    ]


def right_for_waiters() -> Promise:
    """`right`, also for those who wait for a load that leaves nothing in the cache."""
    basic = right()

    def test(trial: Trial) -> None:
        basic.test(trial)
        trace = trial.play(
            "Eight requests come at once for an id that does not exist.",
            Scenario([Burst(8, [ABSENT])]),
        )
        trial.expect_answers(trace.requests, beside=[query.request for query in trace.queries[:1]])
        trace = trial.play(
            "Eight requests come at once for a product that exists, but the database is failing.",
            Scenario([Burst(8)], faults=[DatabaseFails(seconds=0.4)]),
        )
        expect_no_denial(trial, trace.requests, beside=[query.request for query in trace.queries[:1]])

    hints = [
        "Did the request that went wrong run a query itself, or was it waiting for another's? If it was waiting, "
        "how could it have learnt that the query failed, or that there is no such product?",
        "Return None only when db.fetch returned None. A load that fails or finds no product may leave the "
        "cache empty, so a waiter must neither return what it finds there nor wait for a value alone.",
        "With a lock, go round again and try for the lock too, and see that each holder really frees it. With a "
        "shared load, await its task, made by asyncio.create_task, and return what that gives. Either way, put "
        "the id into every key, and json.loads a hit.",
    ]
    return replace(basic, test=test, hints=hints)


def independent(*hints: str) -> Promise:
    def test(trial: Trial) -> None:
        trace = trial.play(
            f"Forty different products are asked for at once. A query takes {SLOW_QUERY} s, and there are "
            "connections for all.",
            Scenario([Burst(40, 40)], query_time=SLOW_QUERY, pool=100),
        )
        for first in trace.queries[:1]:
            begun = {query.product for query in trace.queries if query.asked < first.ended}
            late = [request for request in trace.requests if request.product not in begun]
            trial.expect(
                not late,
                "All forty queries run side by side.",
                f"When the query for product {first.product} ended, {len(late)} of the others had not begun.",
                [first.request, *late[:3]],
            )
        trial.expect_answers(trace.requests)

    return Promise(
        "independent", "Different products do not wait for each other.", test, hints, seeds=1, rule=rules.independent
    )
