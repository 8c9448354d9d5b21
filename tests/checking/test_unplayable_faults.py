"""A fault with which some code cannot be played is left out by name, and the rest is judged."""

import subprocess
import sys
from dataclasses import replace

import pytest
from answers import cache_aside
from redis import RedisError

from stampede import Burst, DatabaseError, DatabaseFails, Flush, RedisRefuses, Scenario, Silence
from stampede.checking import Example, Exercise, wording
from stampede.checking.checker import examine
from stampede.checking.generators import everyday
from stampede.checking.kinds import CANCELS, REFUSALS
from stampede.errors import Unplayable
from stampede.exercises.shared.promises import fresh, heals
from stampede.service.packing import pack

OUTAGE = Example("Redis refuses.", Scenario([Burst(1), Silence(7), Burst(1)], faults=[RedisRefuses(at=0, seconds=0.5)]))


class AsksWhyRedisFailed(cache_aside.Plain):
    async def get(self, product_id):
        try:
            return await super().get(product_id)
        except RedisError:
            subprocess.run([sys.executable, "-c", "pass"])
            raise


def judge(cls, *promises, faults=(REFUSALS, CANCELS)):
    return examine(Exercise("small", "", promises, spaces=[everyday(faults, runs=16)]), pack(cls))


def test_the_fault_is_named_with_its_reason_and_no_run_of_it_is_counted():
    report = judge(AsksWhyRedisFailed, heals())
    (notice,) = report.as_json()["notices"]
    assert report and '"Redis refuses" was left out' in notice and "in get, line" in notice
    assert "was left out" in wording.overview(report, "runs=", None)
    assert report.coverage == judge(AsksWhyRedisFailed, heals(), faults=[CANCELS]).coverage


def test_the_other_faults_still_break_a_promise():
    class AlsoWrong(AsksWhyRedisFailed, cache_aside.ExpiresSeparately):
        pass

    report = judge(AlsoWrong, fresh())
    assert report.status == "failed" and report.verdicts[0].generated and report.notices


def test_a_promise_with_an_example_of_the_fault_is_not_put_to_the_test():
    report = judge(AsksWhyRedisFailed, fresh(), replace(heals(), examples=[*heals().examples[2:4], OUTAGE]))
    assert [verdict.status for verdict in report.verdicts] == ["passed", "untested"] and not report
    assert '"Redis refuses" was left out' in report.verdicts[1].message


def test_only_the_fault_to_blame_is_left_out():
    class AsksWhyTheQueryFailed(cache_aside.Plain):
        async def load(self, product_id):
            try:
                return await super().load(product_id)
            except DatabaseError:
                await self.redis.execute_command("LOLWUT")

    several = OUTAGE.but("More goes wrong.", DatabaseFails(at=7), Flush(at=3))
    (notice,) = judge(AsksWhyTheQueryFailed, replace(heals(), examples=[several])).notices
    assert '"database fails" was left out' in notice and "LOLWUT" in notice


def test_code_that_cannot_be_played_without_a_fault_either_gets_no_verdict():
    class Always(cache_aside.Plain):
        async def load(self, product_id):
            await self.redis.execute_command("LOLWUT")

    with pytest.raises(Unplayable, match="^The simulator cannot play LOLWUT"):
        judge(Always, heals())
