"""Any scenario is printed as Python that rebuilds an equal one."""

import dataclasses
from typing import get_args

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import stampede
from stampede import AccessLog, Burst, Mix, Poll, Scenario, Silence, Traffic, Unknown, Warm, Weights, Zipf
from stampede.live.failover import KillPrimary
from stampede.scenario import faults
from stampede.scenario.scenario import POLICIES
from stampede.scenario.source import WIDTH, as_code


def sequences(items, least=1, most=30):
    return st.lists(items, min_size=least, max_size=most).flatmap(lambda made: st.sampled_from([made, tuple(made)]))


def builds(cls, required, **optional):
    """Each of the `optional` fields that `cls` has is sometimes given, and sometimes left at its default."""
    names = {field.name for field in dataclasses.fields(cls)}
    required = {name: values for name, values in required.items() if name in names}
    optional = {name: values for name, values in optional.items() if name in names - required.keys()}
    return st.fixed_dictionaries(required, optional=optional).map(lambda arguments: cls(**arguments))


COUNT, WORKER = st.integers(1, 2000), st.integers(0, 3)
SECONDS = st.integers(1, 30) | st.floats(1e-6, 30) | st.floats(1e-6, 30).map(np.float64)
LISTED = COUNT | sequences(COUNT) | st.builds(range, st.just(1), st.integers(2, 2000))
WEIGHTS = st.builds(Weights, sequences(SECONDS) | st.dictionaries(COUNT, SECONDS, min_size=1))
SIMPLE = LISTED | WEIGHTS | st.just(Unknown()) | builds(Zipf, {"products": COUNT}, alpha=st.floats(0, 10))
KEYS = SIMPLE | st.builds(Mix, sequences(st.tuples(SECONDS, SIMPLE), most=3))
PHASES = st.one_of(
    builds(Traffic, {"rate": COUNT, "seconds": SECONDS}, keys=KEYS, worker=WORKER),
    builds(Burst, {"requests": COUNT}, keys=KEYS, worker=WORKER),
    builds(Poll, {"every": st.floats(1, 9), "seconds": SECONDS}, keys=LISTED, worker=WORKER),
    builds(Warm, {}, keys=LISTED, seconds=SECONDS),
    builds(Silence, {"seconds": SECONDS}),
)
EVENTS = st.one_of(builds(cls, {}, n=COUNT, delay=SECONDS, worker=WORKER, request=COUNT) for cls in faults.EVENTS)
FAULTS = st.one_of(
    builds(
        cls,
        {"at": SECONDS | EVENTS, "worker": WORKER, "request": COUNT, "product": COUNT, "query_time": SECONDS},
        **dict.fromkeys(("seconds", "after", "out", "back"), SECONDS),
        **dict.fromkeys(("delete", "notify"), st.booleans()),
        until=EVENTS,
        queries=COUNT,
        error=st.sampled_from(faults.RedisErrors.ERRORS),
    )
    for cls in get_args(faults.SIMULATED)
)
SCENARIOS = builds(
    Scenario,
    {"phases": sequences(PHASES, 0, 6)},
    faults=sequences(FAULTS, 0, 6),
    **dict.fromkeys(("query_time", "timeout", "redis_timeout", "round_trip"), SECONDS),
    **dict.fromkeys(("threads", "pool", "db_cores", "redis_rate", "maxmemory", "max_steps"), COUNT),
    products=st.sampled_from([2000, range(5, 2005)]),
    maxmemory_policy=st.sampled_from(POLICIES),
    shuffle=st.booleans(),
    switches=sequences(st.text()),
    seed=st.integers(0, 2**60),
)


def pasted(scenario):
    exec("\n".join(as_code(scenario)), names := {})
    return names["scenario"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(SCENARIOS)
def test_any_scenario_is_rebuilt_from_its_code_and_from_its_repr(scenario):
    assert pasted(scenario) == scenario == eval(repr(scenario), dict(vars(stampede)))
    assert max(map(len, as_code(scenario)[1:])) <= WIDTH


def test_an_argument_after_a_named_one_is_named():
    assert repr(Scenario([Warm(2000, 30), Warm(seconds=2.0)])) == (
        "Scenario([Warm(keys=2000, seconds=30), Warm(seconds=2)])"
    )


def test_a_log_and_a_live_fault_are_rebuilt_too(tmp_path):
    (log := tmp_path / "shop's é.log").write_text('1.1.1.1 - - [01/Mar/2025:12:00:00 +0000] "GET /1 HTTP/1.1" 200 5\n')
    scenario = Scenario([AccessLog(str(log), speed=2)], faults=[KillPrimary(at=1)])
    assert pasted(scenario) == scenario
