"""Promises of one group judge one run, which is never kept across checks."""

from answers.cache_aside import Plain

from stampede import Burst, Scenario
from stampede.checking.checker import examine
from stampede.checking.promises import Exercise, Promise
from stampede.run.jobs import Environment
from stampede.service.packing import pack


class Loud(Plain):
    async def start(self):
        print("started")


def judge(trial):
    trial.expect_answers(trial.play("A sale.", Scenario([Burst(4)], workers=1), shared=True).requests)


def test_a_group_plays_its_run_once_for_each_seed_and_check(capsys):
    exercise = Exercise("sale", "", [Promise(name, "", judge, [], seeds=2, group="sale") for name in "abc"])
    for _ in range(2):
        assert examine(exercise, pack(Loud), environment=Environment()).count("passed") == 3
        assert capsys.readouterr().out.count("started") == 2
    examine(exercise, pack(Loud), only="b", replay=True)
    assert capsys.readouterr().out.count("started") == 1
