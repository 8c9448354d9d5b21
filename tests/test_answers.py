"""The checker passes right answers of any design, and fails each wrong one for the promise that it breaks."""

import importlib
from dataclasses import replace

import pytest
from answers import blocking, cache_aside

from stampede import exercises
from stampede.api.simulate import simulate_all
from stampede.checking import wording
from stampede.checking.checker import examine
from stampede.checking.history import History
from stampede.checking.rules import first_violation
from stampede.scenario.source import as_code
from stampede.scenario.timings import Timings
from stampede.service.packing import pack
from stampede.solutions import solution
from stampede.trace.digest import MOST_STEPS

SLOW, SWEEP = pytest.mark.slow, pytest.mark.sweep
SEEDS = [pytest.param(seed, marks=SWEEP if seed else SLOW) for seed in range(0, 2100, 100)]
NAMES = exercises.names()
BASIC_MISTAKES = dict(reversed(cache_aside.WRONG))


def answers(name):
    return importlib.import_module(f"answers.{name.replace('-', '_')}")


def wrong_answers(name):
    """The exercise's own, and the usual mistake for each basic promise that has none."""
    own = answers(name).WRONG
    rest = {promise.name for promise in exercises.find(name).promises} - {promise for promise, _ in own}
    return own + [(promise, cls) for promise, cls in BASIC_MISTAKES.items() if promise in rest]


RIGHT = [pytest.param(name, cls, id=f"{name}-{cls.__name__}") for name in NAMES for cls in answers(name).RIGHT]
WRONG = [
    pytest.param(name, promise, cls, id=f"{name}-{promise}-{cls.__name__}")
    for name in NAMES
    for promise, cls in wrong_answers(name)
]


def failures(name, cls, seed, searched=True, **options):
    exercise = exercises.find(name)
    report = examine(exercise if searched else replace(exercise, spaces=[]), pack(cls), seed=seed, **options)
    return {verdict.promise.name: verdict.message for verdict in report.verdicts if verdict.status != "passed"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("name", "cls"), RIGHT)
def test_a_right_answer_passes(name, cls, seed):
    assert failures(name, cls, seed) == {}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", blocking.ANSWERS)
def test_a_blocking_answer_passes(name, seed):
    assert failures(name, blocking.ANSWERS[name], seed) == {}


QUICK = ("cache-aside", "mutex", "singleflight", "logical-expiry", "stale-set")
OTHER_SHOPS = (Timings(300), Timings(600, 0.5))


@pytest.mark.parametrize(
    ("timings", "searched"),
    [
        *((timings, False) for timings in OTHER_SHOPS),
        *(pytest.param(timings, True, marks=SWEEP) for timings in OTHER_SHOPS),
    ],
    ids=lambda value: f"{value.ttl:g}-{value.query_time}" if isinstance(value, Timings) else None,
)
@pytest.mark.parametrize("name", [pytest.param(name, marks=[] if name in QUICK else SLOW) for name in blocking.ANSWERS])
def test_a_blocking_answer_passes_in_other_shops(name, searched, timings):
    cls = blocking.fitted(blocking.ANSWERS[name], timings.ttl, timings.query_time)
    assert failures(name, cls, 0, searched, timings=timings) == {}


# On seed 0, nbval runs each solution's own check.
@pytest.mark.parametrize("seed", SEEDS[1:])
@pytest.mark.parametrize("name", NAMES)
def test_the_solution_passes(name, seed):
    assert failures(name, solution(name), seed) == {}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("name", "promise", "cls"), WRONG)
def test_a_wrong_answer_fails_its_promise(name, promise, cls, seed):
    """A search can miss on some seed, so the sweep gives it four times its runs."""
    exercise = exercises.find(name)
    (verdict,) = examine(
        exercise, pack(cls), only=promise, seed=seed, runs=4 * exercise.runs if seed else None
    ).verdicts
    assert verdict.status == "failed"
    assert "Happened: " in verdict.message
    assert f"Happened: {cls.__name__} could not start" not in verdict.message
    assert not any(slip in verdict.message for slip in ("NameError", "AttributeError"))  # a slip in the test's class
    if verdict.requests:
        assert 0 < sum(line[0] != " " for line in wording.digest_of(verdict).steps) <= MOST_STEPS
    if verdict.generated and verdict.trace:
        exec("\n".join(as_code(verdict.scenario)), pasted := {})
        wrong, *right = simulate_all([cls, solution(name), *answers(name).RIGHT], pasted["scenario"], False, True)
        assert wrong.requests == verdict.trace.requests
        assert not any(first_violation(History(trace), verdict.promise.rules) for trace in right), "it is unfair"


@pytest.mark.parametrize("name", [name for name in NAMES if name != "cache-aside"])
def test_plain_cache_aside_is_not_enough(name):
    exercise, plain = exercises.find(name), pack(cache_aside.Plain)
    own = [promise.name for promise in exercise.promises if promise.name not in BASIC_MISTAKES]
    assert any(not examine(exercise, plain, only=promise, runs=0).passed for promise in own)


@pytest.mark.parametrize("name", NAMES)
def test_the_exercise_is_complete(name):
    exercise = exercises.find(name)
    assert exercise.name == name
    assert len(answers(name).RIGHT) >= 2
    assert {promise for promise, _ in wrong_answers(name)} == {promise.name for promise in exercise.promises}
    assert all(len(promise.hints) in (2, 3) for promise in exercise.promises)
    assert all(any(promise.holds_in(space) for promise in exercise.promises) for space in exercise.spaces)
    assert all(any(map(promise.holds_in, exercise.spaces)) for promise in exercise.promises if promise.spaces != [])
    assert pack(solution(name)).data
