"""Rules about what is sent to Redis."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from ...scenario.faults import Change
from ...trace import Command, Request, Trace
from ..excuses import RECOVERY, recent
from ..history import History, under_way
from .rule import Rule, Violation
from .selections import is_a_waiter


@dataclass(frozen=True)
class FewCommands(Rule[Request]):
    """A request that waits costs at `most` so many commands: in all, or `per_second` of a wait of at least 0.8 s.

    A worker's commands are shared out among its requests, since one task may poll or listen for them all.
    """

    most: int
    _: KW_ONLY
    per_second: bool = False
    needs = "a request that waited"

    def _cost(self, run: History, request: Request) -> tuple[int, int]:
        """The commands of its worker while it waited, and the requests that they were for."""
        start, end = request.arrived, request.ended
        sent = sum(command.worker == request.worker for command in run.commands_sent(start, end))
        return sent, sum(other.worker == request.worker for other in under_way(run.requests, start - 0.1, end))

    def keeps(self, run: History, request: Request) -> bool:
        if request.latency <= 0.1:
            return True
        sent, company = self._cost(run, request)
        return sent <= self.most * company * (max(request.latency, 0.8) if self.per_second else 1)

    def applies(self, run: History, request: Request) -> bool:
        return request.latency > 0.1 and is_a_waiter(self, run, request)

    def explain(self, run: History, request: Request) -> Violation:
        sent, company = self._cost(run, request)
        limit = f"{run.show(self.most, 'rate')} Redis commands for each second of waiting"
        return Violation(
            f"At most {limit if self.per_second else f'{self.most} Redis commands for each request'}.",
            f"Worker {request.worker} sent {sent:,} commands in the {run.show(request.latency)} that request "
            f"{request.number} took{f', for {company} requests' * (company > 1)}.",
            [*(query.request for query in run.queries_for(request.product, request.arrived, request.ended)), request],
        )


@dataclass(frozen=True)
class StaysLocal(Rule[Trace]):
    """In a last phase of `rate` requests a second for a few loaded products, only a `share` cost a command."""

    share: float
    rate: float
    needs = "a rush for products that were loaded already"

    def cases(self, run: History) -> Iterator[Trace]:
        yield run.trace.between(*run.last_phase)

    def keeps(self, run: History, rush: Trace) -> bool:
        return len(rush.commands) <= self.share * len(rush.requests)

    def applies(self, run: History, rush: Trace) -> bool:
        (start, end), products = run.last_phase, {request.product for request in rush.requests}
        is_rush = end - start >= 0.99 and len(rush.requests) >= 0.9 * self.rate * (end - start) and len(products) <= 10
        is_loaded = not rush.queries and all(run.exists(product, start) for product in products)
        return is_rush and is_loaded and self.is_in_force(run, start, end) and not recent(run, start, end, Change)

    def explain(self, run: History, rush: Trace) -> Violation:
        senders = [command.request for command in rush.commands]
        return Violation(
            f"At most {int(self.share * len(rush.requests)):,} Redis commands for these {len(rush.requests):,} "
            "requests.",
            f"The workers sent {len(senders):,}, of which {senders.count(None):,} belonged to no request.",
            senders[-4:],
        )


@dataclass(frozen=True)
class NoLock(Rule[Command]):
    """Nobody sends SET NX, unless to store a product that they have loaded."""

    needs = "a command"

    def cases(self, run: History) -> Iterator[Command]:
        return iter(run.trace.commands)

    def keeps(self, run: History, command: Command) -> bool:
        return not command.name.startswith("SET NX") or any(
            query.request == command.request and query.ended <= command.sent for query in run.queries
        )

    def explain(self, run: History, command: Command) -> Violation:
        happened = f"At {run.show(command.sent)}, worker {command.worker} sent SET NX with no loaded product to store."
        return Violation("No lock: nobody asks for permission to load.", happened, [command.request])


class Lull(NamedTuple):
    since: float  # when the last request and query had ended
    command: Command | None  # that was sent long after that


@dataclass(frozen=True)
class GoesQuiet(Rule[Lull]):
    """Once the shop has been idle for the time to recover, no worker sends a command."""

    needs = "a long enough silence"

    def cases(self, run: History) -> Iterator[Lull]:
        spans = [(r.arrived, r.ended) for r in run.requests] + [(query.asked, query.ended) for query in run.queries]
        since = max(run.trace.start, 0)
        for start, end in [*sorted(spans), (run.trace.end, run.trace.end)]:
            if start > since + RECOVERY:
                yield from [Lull(since, c) for c in run.commands_sent(since + RECOVERY, start - 1e-9)] or [
                    Lull(since, None)
                ]
            since = max(since, end)

    def keeps(self, run: History, lull: Lull) -> bool:
        return not lull.command

    def applies(self, run: History, lull: Lull) -> bool:
        time = lull.command.sent if lull.command else lull.since + RECOVERY
        return self.is_in_force(run, time, time)

    def explain(self, run: History, lull: Lull) -> Violation:
        since, command = lull
        assert command
        happened = f"Worker {command.worker} sent {command.name} when all had been over for "
        return Violation(
            "No command once the shop is idle.", f"{happened}{run.show(command.sent - since)}.", [command.request]
        )
