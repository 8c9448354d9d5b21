"""A failure's steps, as text, lead to the bug."""

import asyncio
import re

import pytest
from answers import breaker, load_shedding, shared_limit, singleflight, two_level
from answers.cache_aside import Plain

from stampede import Burst, Scenario, Silence, Traffic, check, exercises, simulate
from stampede.checking import wording
from stampede.checking.checker import examine
from stampede.checking.verdicts import Verdict
from stampede.scenario.faults import Cancel, CommandRuns
from stampede.service.packing import pack
from stampede.trace.digest import MOST_STEPS


def told(verdict):
    steps, parting = wording.digest_of(verdict)
    assert 0 < sum(line[0] != " " for line in steps) <= MOST_STEPS
    return "\n".join(steps), "\n".join(parting)


def failure(exercise, promise, cls):
    return told(*examine(exercises.find(exercise), pack(cls), only=promise, runs=0).verdicts)


def test_a_shared_member_of_a_sorted_set_can_be_seen():
    steps, parting = failure("shared-limit", "at-most", shared_limit.SharedMember)
    members = re.findall(r"EVAL .* permits (\d+) .* -> \d\n +permits now holds \{\1: [\d.]+\}", steps)
    assert len(members) >= 3 and len(set(members)) == 1
    assert "in take, line" in steps and not parting
    assert not re.search(r"stores product.*\n.*\n +ZREM", steps)  # that was other traffic


@pytest.mark.parametrize(
    ("exercise", "promise", "cls", "skipped", "refusal"),
    [
        ("load-shedding", "no-leak", load_shedding.ExceptForFinally, "self.slots.release()", "self.slots.locked()"),
        ("breaker", "never-stuck", breaker.KeepsThePermitWhenCancelled, "self.probing = False", "if self.probing"),
    ],
)
def test_what_a_fault_left_behind_is_traced_to_the_line_that_it_skipped(exercise, promise, cls, skipped, refusal):
    steps, parting = failure(exercise, promise, cls)
    here, _, without = parting.partition("Without it")
    assert re.search(r"cancelled where it stands.\n.*db.fetch", here)
    assert skipped in without and skipped not in here
    assert refusal in steps.partition("is refused")[2]


class LeavesItsRenewer(Plain):
    async def load(self, product_id):
        while not await self.redis.set(f"lock:{product_id}", 1, nx=True, ex=1):
            await asyncio.sleep(0.5)
        renewer = asyncio.create_task(self.renew(product_id))
        product = await super().load(product_id)
        renewer.cancel()
        return product

    async def renew(self, product_id):
        while await self.redis.expire(f"lock:{product_id}", 1):
            await asyncio.sleep(0.5)


def test_a_fault_long_before_the_failure_is_not_lost_among_other_traffic():
    phases = [Burst(1), Silence(1), Traffic(10, 40, keys=range(2, 6)), Burst(1)]
    trace = simulate(LeavesItsRenewer, Scenario(phases, faults=[Cancel(at=CommandRuns(3, request=0))], timeout=2))
    steps, parting = told(Verdict(None, "failed", trace=trace, requests=trace.requests[-1:]))
    assert re.search(
        r"request 0 leaves.*renew keeps lock:1 .* \(\d\d more like it.*request 0 has it.*times out", steps, re.S
    )
    assert "renewer.cancel()" in parting.partition("Without it")[2]


def test_a_very_long_run_is_told_from_its_records(monkeypatch):
    trace = simulate(Plain, Scenario([Traffic(11_000, 1, keys=1), Burst(1, [2])]))
    monkeypatch.delattr("stampede.sim.record")
    steps, _ = told(Verdict(None, "failed", trace=trace, requests=trace.requests[-1:]))
    assert "reads product:2 and finds nothing" in steps


@pytest.mark.parametrize("answers", [singleflight, two_level])
def test_own_copy_shows_both_requests(answers):
    steps, _ = failure(answers.__name__.removeprefix("answers.").replace("_", "-"), "own-copy", answers.OneDictForAll)
    editor, victim = re.search(
        r"Request (\d+) [^\n]*sets the price.*Request (\d+) returns a wrong", steps, re.S
    ).groups()
    assert editor != victim


class Misspelt(Plain):
    async def store(self, key, value):
        await self.reddis.set(key, value)


class NoAwait(Plain):
    async def get(self, product_id):
        return self.db.fetch(product_id)


class MisspeltInATask(Plain):
    async def store(self, key, value):
        self.storing = asyncio.create_task(Misspelt.store(self, key, value))


class NeverStores(Plain):
    async def store(self, key, value):
        pass


@pytest.mark.parametrize("cls", [Misspelt, NoAwait, MisspeltInATask, NeverStores])
def test_a_slip_gets_no_hint(cls, capsys):
    assert not check("cache-aside", cls, only="cached", runs=0)
    assert ("Stuck?" in capsys.readouterr().out) == (cls is NeverStores)
