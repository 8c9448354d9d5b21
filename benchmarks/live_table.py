"""Sets the simulator beside real servers, and rewrites the tables in docs/live.md. Give it a quiet machine.

uv run python benchmarks/live_table.py
"""

import math
import platform
import re
import statistics
import sys
from pathlib import Path

import click
import psutil
from tabulate import tabulate

from stampede import Burst, Scenario, Silence, Trace, Traffic, Warm, simulate
from stampede.live.recordings import machine
from stampede.live.servers import Servers

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))

from live.defences import CAPACITIES, KILLED, SALE, SERVICES  # noqa: E402


class InTurn(SERVICES["mutex"]):
    """Every waiter takes redis-py's lock before it looks again, so the time depends on how their polls drift."""

    async def get(self, product_id):
        async with self.redis.lock("lock", timeout=5, sleep=0.1):
            return await self.look(product_id) or await self.load(product_id)


def round_trips(trace: Trace) -> tuple[float, float]:
    """The mean in ms, and the spread of the logarithm. A simulated command runs halfway, a live one at its reply."""
    times = [(command.ran - command.sent) * (1000 if trace.live else 2000) for command in trace.commands]
    return statistics.mean(times), statistics.stdev(map(math.log, times))


def tables(servers: Servers, seeds: int) -> str:
    behind = []

    def play(cls: type, scenario: Scenario) -> list[list[Trace]]:
        scenarios = [scenario.but(seed=seed) for seed in range(seeds)]
        runs = [[simulate(cls, each, live=live, quiet=True) for each in scenarios] for live in (False, servers)]
        behind.extend(bool(trace.shortfall) for trace in runs[1])
        return runs

    def middle(traces: list[Trace], figure, digits: int = 0) -> str:
        return f"{statistics.median(map(figure, traces)):,.{digits}f}"

    def each(traces: list[Trace], name: str) -> str:
        return ", ".join(str(getattr(trace, name)) for trace in traces)

    agreement = []
    for fault, scenario in (("none", SALE), ("first loader killed", KILLED)):
        for name, cls in SERVICES.items():
            simulated, live = runs = play(cls, scenario)
            counts = each(simulated, "db_queries"), each(live, "db_queries"), each(live, "postgres_queries")
            agreement.append([name, fault, *counts, *(middle(side, lambda trace: trace.p99_ms) for side in runs)])

    capacity = []
    for name, (cls, scenario) in CAPACITIES.items():
        runs = play(cls, scenario)
        figures = (lambda t: t.db_queries, 0), (lambda t: 100 * t.hit_ratio, 1), (lambda t: t.p99_ms, 0)
        capacity.append([name, *(middle(side, *figure) for figure in figures for side in runs)])

    calibration = []
    for name, phase in (("GET at 1,000 req/s", Traffic(1000, 1)), ("GET in a burst of 200", Burst(200))):
        runs = play(SERVICES["naive"], Scenario([Warm(), Silence(0.3), phase]))
        calibration.append([f"{name}: mean round trip, ms", *(middle(r, lambda t: round_trips(t)[0], 2) for r in runs)])
        calibration.append([f"{name}: σ of its logarithm", *(middle(r, lambda t: round_trips(t)[1], 2) for r in runs)])
    runs = play(InTurn, Scenario([Burst(200)], timeout=60))
    drain = "200 waiters take redis-py's `Lock` in turn (`sleep=0.1`): seconds until the last is served"
    calibration.append([drain, *(middle(side, lambda trace: trace.end, 1) for side in runs)])

    headers = ["Service", "Fault", "Queries, simulated", "Queries, live", "Counted in PostgreSQL"]
    headers += ["p99 ms, simulated", "p99 ms, live"]
    sides = [f"{name}, {side}" for name in ("Queries", "Hits %", "p99 ms") for side in ("simulated", "live")]
    return "\n\n".join(
        [
            tabulate(agreement, headers, "github", disable_numparse=True),
            tabulate(capacity, ["Scenario", *sides], "github", disable_numparse=True),
            tabulate(calibration, ["Calibration", "Simulated", "Live"], "github", disable_numparse=True),
            f"Queries are given for each seed ({seeds} in all), and all else is their median. Measured on {machine()}, "
            f"{platform.machine()}, Python {platform.python_version()}, "
            f"at a load average of {psutil.getloadavg()[0]:.1f}. "
            f"The load generator fell behind in {sum(behind)} of {len(behind)} live runs.",
        ]
    )


@click.command(help=__doc__)
@click.option("--seeds", default=3, type=click.IntRange(1))
def main(seeds: int) -> None:
    with Servers() as servers:
        text = tables(servers, seeds)
    click.echo(text)
    page = ROOT / "docs" / "live.md"
    place = re.compile(r"(?<=<!-- live_table.py -->\n).*(?=<!-- end -->)", re.DOTALL)
    page.write_text(place.sub(lambda _: f"\n{text}\n\n", page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
