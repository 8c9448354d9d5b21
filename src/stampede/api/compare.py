"""Several defences against one scenario, side by side."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..errors import StampedeError
from ..scenario import Scenario
from ..view.charts import Chart, chart
from .services import Playable
from .simulate import simulate_all

if TYPE_CHECKING:
    from ..live.servers import Servers


def compare(
    services: Mapping[str, Playable],
    scenario: Scenario,
    title: str | None = None,
    *,
    live: "bool | Servers" = False,
    quiet: bool = False,
) -> Chart:
    """Play the same traffic against each class or file: `compare({"Naive": Naive, "Mutex": Mutex}, sale)`.

    The options are those of `simulate`. Simulations run side by side, on the cores that there are.
    Live runs take turns on one pair of servers, each from an empty cache.
    """
    if not isinstance(services, Mapping) or not services:
        raise StampedeError('compare takes a dict of names and classes, as in {"Naive": Naive, "Mutex": Mutex}.')
    traces = simulate_all(list(services.values()), scenario, live, quiet, label=", ".join(map(str, services)))
    return chart(dict(zip(services, traces, strict=True)), title)
