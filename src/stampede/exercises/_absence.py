"""What the two defences against unknown ids must never do: deny a product that exists."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..checking.promises import Promise, Trial
from ..scenario.faults import Ask
from ..trace import Request
from ._basics import fresh
from ._changes import asks_after

GRACE = 0.01  # seconds after on_change, in which a message reaches the other workers


def fresh_products(products: int | None = None) -> Promise:
    """How long None may be out of date is a promise of its own."""
    return replace(fresh(products=products), statement="No product is served more than 36 s behind the database.")


def ask_everywhere(product: int, change: int = 1) -> list[Ask]:
    """Just after the `change`-th on_change, and at once, so that no worker is saved by what another has cached."""
    return asks_after(product, GRACE, change=change)


def expect_products(trial: Trial, requests: Sequence[Request], beside: Iterable[Request | int] = ()) -> None:
    """Each of `requests` got its product. For a new product a trace counts None as stale, but here it will not do."""
    denied = [r for r in requests if r.outcome == "ok" and r.version is None or r.detail == "None"]
    if denied:
        first = denied[0]
        trial.expect(
            False,
            "Every request for a product that exists gets that product.",
            f"{len(denied):,} of {len(requests):,} got None. The first was request {first.number}, for product "
            f"{first.product} on worker {first.worker}, at {first.arrived:.3f} s.",
            [*beside, *denied[:3]],
        )
    trial.expect_answers(requests)


def expect_changes_return(trial: Trial) -> None:
    assert trial.trace, "play a scenario first"
    broken = any(problem.kind == "on_change" for problem in trial.trace.problems)
    trial.expect(not broken, "on_change returns.", "It raised or timed out.")
