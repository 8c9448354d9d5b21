"""Rules about how requests end."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass

from ...scenario.faults import CallersEdit
from ...trace import Request
from ...trace.problems import plural
from ..excuses import RECOVERY, is_crowded, takes_turns
from ..history import ALWAYS, History, Span, felt_until, overlapping, under_way
from .rule import Rule, Violation
from .selections import ALL, ANSWER, ANY_END, Ending, Requests


@dataclass(frozen=True)
class Right(Rule[Request]):
    """No answer is wrong. With `edited`, it is about the runs in which callers change the dicts that they get."""

    edited: bool = False
    needs = "an answer"

    def keeps(self, run: History, request: Request) -> bool:
        return request.outcome != "wrong" or self.edited and request.version is None  # no edit makes a dict None

    def applies(self, run: History, request: Request) -> bool:
        return request.outcome in ANSWER.outcomes and bool(run.faults(0, request.ended, CallersEdit)) == self.edited

    def explain(self, run: History, request: Request) -> Violation:
        if not self.edited:
            expected = "The product as the database has had it, None only for no such product, or an exception."
            return Violation(expected, run.fate(request), [*run.culprits(request), request])
        earlier = [r for r in run.requests_for(request.product) if r.outcome == "ok" and r.ended <= request.ended]
        editors = [other for other in earlier if other.worker == request.worker][-1:] or earlier[-1:]
        before = "".join(f" Request {other.number} had got the product before, and changed it." for other in editors)
        expected = "What one caller does to its dict is seen by no other."
        return Violation(expected, run.fate(request) + before, [*editors, request])


@dataclass(frozen=True)
class Answered(Rule[Request]):
    """Each request, or each `of` some, has that `ending` `within` so many seconds."""

    _: KW_ONLY
    of: Requests = ALL
    ending: Ending = ANSWER
    within: float = math.inf
    may_refuse: bool = False  # Unavailable will do for a request that meets a crowd
    plus_query: bool = False  # a query that is slower than the course's own adds to `within`
    needs = "such a request"

    def _is_in_time(self, run: History, request: Request) -> bool:
        return request.latency <= self.within + self.plus_query * max(0, run.shop.query_time - 0.05)

    def keeps(self, run: History, request: Request) -> bool:
        return request.outcome in self.ending.outcomes and self._is_in_time(run, request)

    def applies(self, run: History, request: Request) -> bool:
        if not self.is_in_force(run, request.arrived, request.ended) or not self.of.includes(run, request):
            return False
        if request.outcome == "refused":
            return not (self.may_refuse and self._is_in_time(run, request) and is_crowded(run, request))
        return not (request.outcome == "timed out" and takes_turns(run, request))

    def explain(self, run: History, request: Request) -> Violation:
        within = f"within {run.show(self.within)}" * (self.within < math.inf)
        which = run.scale.say(self.of.words)
        expected = " ".join(filter(None, ["Every request", which, "must", self.ending.verb, within]))
        happened = [run.fate(request), *([f"That was{act}."] if (act := run.act(request.arrived)) else [])]
        if not (past := run.faults(0, request.ended)):
            happened.append("There had been no fault.")
        elif (since := request.arrived - max(map(felt_until, past))) > RECOVERY:
            expected += f", except during a fault and for {run.show(RECOVERY)} after it"
            happened.append(f"It came {run.show(since)} after the last fault had ended.")
        loads = [q for q in run.queries_for(request.product) if not q.failed and q.ended < request.arrived]
        if loads and getattr(run.asker(loads[-1]), "outcome", "ok") == "ok":
            happened.append(f"The product had been loaded {run.show(request.arrived - loads[-1].ended)} before.")
        others = under_way(run.requests, request.arrived, request.arrived)
        others = [other for other in others if other.worker == request.worker and other.number < request.number]
        queries = len(overlapping(run.queries, request.arrived, request.arrived))
        if request.outcome != "failed" and (others or queries or request.outcome == "refused"):
            company = f"{plural(len(others), 'other request')}, and the database {plural(queries, 'query')}"
            happened.append(f"When it came, its worker had {company}.")
        return Violation(f"{expected}.", " ".join(happened), [*run.culprits(request)[-3:], *others[:2], request])


@dataclass(frozen=True)
class Served(Rule[list[Request]]):
    """A `share` of the requests in a `span` have that `ending` `within` so many seconds, whatever the faults."""

    share: float
    _: KW_ONLY
    span: Span = ALWAYS
    ending: Ending = ANSWER
    within: float = math.inf

    def cases(self, run: History) -> Iterable[list[Request]]:
        return filter(None, [list(run.trace.between(*self.span).requests)])

    def _ended_well(self, request: Request) -> bool:
        return self.ending == ANY_END or request.outcome in self.ending.outcomes and request.outcome != "wrong"

    def _missed(self, requests: list[Request]) -> list[Request]:
        return [r for r in requests if not self._ended_well(r) or r.latency > self.within]

    def keeps(self, run: History, requests: list[Request]) -> bool:
        return len(self._missed(requests)) <= (1 - self.share) * len(requests) + 1e-9

    def whose(self, run: History) -> str:
        start = self.span[0]
        return "" if self.span == ALWAYS else run.act(start) or f" from {run.show(start)} on"

    def explain(self, run: History, requests: list[Request]) -> Violation:
        missed, within = self._missed(requests), f" within {run.show(self.within, 'ms')}" * (self.within < math.inf)
        tally = Counter("late" if self._ended_well(request) else request.outcome for request in missed)
        mostly = Counter(run.act(request.arrived) for request in missed).most_common()[0][0]
        how = ", ".join(f"{count:,} {outcome}" for outcome, count in tally.most_common())
        how += f", most{mostly}" * bool(mostly and self.span == ALWAYS)
        typical = (alike := [r for r in missed if run.act(r.arrived) == mostly])[len(alike) // 2]
        same = [r for r in run.requests_for(typical.product, end=typical.arrived) if r.worker == typical.worker]
        return Violation(
            f"{self.share * 100:g}% of the {len(requests):,} requests{self.whose(run)} must "
            f"{self.ending.verb}{within}.",
            f"{len(missed):,} did not, which is {len(missed) / len(requests):.1%}: {how}. {run.fate(typical)}",
            [*same[-4:], typical],
        )


@dataclass(frozen=True, kw_only=True)
class HotServed(Served):
    """`Served`, for the hot products in each outage that `during` names.

    A product up to the id `hot` is hot on a worker that served it in the 2 s before the outage.
    """

    hot: int
    spare: int = 0  # requests that each change of Redis's state may cost, however short the outage
    needs = "hot products in an outage"

    def cases(self, run: History) -> Iterator[list[Request]]:
        for outage in run.faults(0, run.trace.end, self.during):
            before = (r for r in run.requests if outage.start - 2 <= r.ended < outage.start and r.outcome == "ok")
            served = {(r.product, r.worker) for r in before if 0 < r.product <= self.hot}
            asked = run.trace.between(outage.start, outage.end).requests
            hot = [request for request in asked if (request.product, request.worker) in served]
            if hot and self.is_in_force(run, outage.start, min(outage.end, run.trace.end)):
                yield hot

    def keeps(self, run: History, requests: list[Request]) -> bool:
        outages = run.faults(requests[0].arrived - RECOVERY, requests[-1].ended)
        return super().keeps(run, requests) or len(self._missed(requests)) <= self.spare * len(outages)

    def whose(self, run: History) -> str:
        return " for hot products"


@dataclass(frozen=True)
class Throughput(Rule[list[Request]]):
    """In a last phase that offers twice the `rate` for 2 s or more, `rate` requests a second are answered."""

    rate: float
    needs = "an overload"

    def cases(self, run: History) -> Iterator[list[Request]]:
        start, end = run.last_phase
        requests = list(run.trace.between(start).requests)
        if end - start >= 2 and len(requests) >= 2 * self.rate * (end - start) and self.is_in_force(run, start, end):
            yield requests

    def _answered(self, run: History, requests: list[Request]) -> float:
        return sum(request.outcome == "ok" for request in requests) / run.shop.phases[-1].seconds

    def keeps(self, run: History, requests: list[Request]) -> bool:
        return self._answered(run, requests) >= self.rate

    def explain(self, run: History, requests: list[Request]) -> Violation:
        expected = f"At least {run.show(self.rate, 'rate')} requests a second are answered."
        happened = f"{run.show(round(self._answered(run, requests)), 'rate')} a second were."
        return Violation(expected, happened, [request for request in requests if request.outcome != "ok"][-3:])
