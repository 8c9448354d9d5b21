"""What the exercises about `on_change` share: asking after a change, judging the answers, delaying one command."""

from collections.abc import Iterable

from ..checking.promises import Trial
from ..scenario.faults import Ask, Change, ChangeReturns, SlowLink
from ..trace import Incident, Request, Trace

_INSTANT = 1e-6


def asks_after(product: int, *delays: float, change: int = 1) -> list[Ask]:
    """A request on each of the four workers, at each of `delays` after the `change`-th `on_change` has returned."""
    moments = [ChangeReturns(change, delay=delay) for delay in delays]
    return [Ask(product, at=moment, worker=worker) for moment in moments for worker in range(4)]


def changes(trial: Trial, trace: Trace, returns_within: float) -> list[Incident]:
    """The run's changes. An `on_change` that takes its time would put off the moment from which answers count."""
    found = [incident for incident in trace.incidents if isinstance(incident.fault, Change)]
    for change in found:
        trial.expect(
            change.end - change.start <= returns_within,
            f"on_change returns within {returns_within:g} s.",
            f"It was called at {change.start:.2f} s, and {returns_within:g} s later it had not returned.",
            trace.requests[:1],
        )
    return found


def expect_current(
    trial: Trial, trace: Trace, change: Incident, grace: float = 0, beside: Iterable[Request | int | None] = ()
) -> None:
    """No request that arrived `grace` seconds or more after `on_change` returned got the older version."""
    assert isinstance(change.fault, Change)
    product = change.fault.product
    stale = [r for r in trace.requests if r.product == product and r.arrived >= change.end + grace and r.stale]
    if stale:
        first = stale[0]
        got = "None" if first.version is None else f"version {first.version}"
        trial.expect(
            False,
            f"No old answer {f'from {grace:g} s after' if grace else 'once'} on_change has returned.",
            f"Request {first.number} arrived {first.arrived - change.end:.3f} s after that, on worker {first.worker}, "
            f"and got product {product} as it used to be ({got}).",
            [*beside, *stale[:2]],
        )


def moments_of_sending(trace: Trace, request: int | None, worker: int, since: float = 0) -> list[float]:
    """When `request` sent its first dozen commands. A run on the same seed is the same up to each of them."""
    sent = {c.sent for c in trace.commands if c.request == request and c.worker == worker and c.sent >= since}
    return sorted(sent)[:12]


def delayed(sent: float, worker: int, *, out: float = 0, back: float = 0) -> SlowLink:
    """Holds up only what `worker` sends at the moment `sent`."""
    return SlowLink(at=sent - _INSTANT, seconds=2 * _INSTANT, worker=worker, out=out, back=back)
