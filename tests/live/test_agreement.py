"""The simulator and real servers give the same counts."""

from statistics import mean

import pytest

from live.defences import CAPACITIES, KILLED, SALE, SERVICES
from stampede import Burst, Scenario, StampedeError, chart, simulate, timeline
from stampede.trace.narration import kind_of

pytestmark = pytest.mark.live


@pytest.mark.parametrize("scenario", [SALE, KILLED], ids=["no fault", "killed"])
def test_naive_agrees_within_a_quarter(servers, scenario):
    """On average, since a hiccup of the machine during the one query that matters lengthens a stampede."""
    sales = [scenario.but(seed=seed) for seed in range(6)]
    simulated, live = ([simulate(SERVICES["naive"], sale, live=live) for sale in sales] for live in (False, servers))
    expected, counts = ([trace.db_queries for trace in traces] for traces in (simulated, live))
    assert mean(counts) == pytest.approx(mean(expected), rel=0.25), (counts, expected)
    for trace in live:
        assert trace.postgres_queries == sum(query.started is not None for query in trace.queries)


@pytest.mark.parametrize(
    ("name", "scenario", "queries"),
    [
        ("mutex", SALE, 1),
        ("singleflight", SALE, 4),
        ("both", SALE, 1),
        ("mutex", KILLED, 2),
        ("singleflight", KILLED, 4),
        ("both", KILLED, 2),
    ],
)
def test_defences_agree_exactly(servers, name, scenario, queries):
    simulated, live = (simulate(SERVICES[name], scenario, live=live) for live in (False, servers))
    assert live.db_queries == live.postgres_queries == simulated.db_queries == queries
    assert [(r.arrived, r.product) for r in live.requests] == [(r.arrived, r.product) for r in simulated.requests]
    assert set(live.outcomes) == set(simulated.outcomes) == ({"ok", "lost"} if scenario.faults else {"ok"})
    assert live.redis_keys == simulated.redis_keys == 1
    assert live.redis_bytes == simulated.redis_bytes
    assert all(query.ended - query.started >= 0.05 for query in live.queries)
    if name == "both" and scenario.faults:
        assert "lock taken" in {kind_of(command) for lane in timeline(live).lanes for command in lane.commands}
        assert timeline(live).png and chart({"simulated": simulated, "live": live}).png


@pytest.mark.sweep
@pytest.mark.parametrize("name", CAPACITIES)
def test_capacities_agree(servers, name):
    """On average, as above. An overloaded database magnifies any change in its core's speed."""
    cls, shop = CAPACITIES[name]
    sides = [[simulate(cls, shop.but(seed=seed), live=live) for seed in range(3)] for live in (False, servers)]
    for figure, tolerance in (("db_queries", 0.1), ("hit_ratio", 0.1), ("redis_evictions", 0.15)):
        simulated, live = (mean(getattr(trace, figure) for trace in traces) for traces in sides)
        assert live == pytest.approx(simulated, rel=tolerance), figure


def test_real_queries_slow_each_other_on_one_core_and_take_their_drawn_times(servers):
    shop = Scenario([Burst(6, 6)], workers=1, query_time=0.05)
    for settings in ({"db_cores": 1}, {"query_p99": 0.3}):
        simulated, live = (simulate(SERVICES["naive"], shop.but(**settings), live=live) for live in (False, servers))
        drawn = {query.product: query.ended - query.started for query in simulated.queries}
        assert max(drawn.values()) > 0.07
        assert all(query.ended - query.started > 0.7 * drawn[query.product] for query in live.queries)


@pytest.mark.parametrize("settings", [{"redis_rate": 100}, {"maxmemory": 1e6}, {"db_cores": 10_000}], ids=str)
def test_a_capacity_that_real_servers_cannot_have_is_refused(servers, settings):
    with pytest.raises(StampedeError, match=f"{next(iter(settings))} cannot be played live"):
        simulate(SERVICES["naive"], SALE.but(**settings), live=servers)
