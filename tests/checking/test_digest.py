"""A failure's steps, as text, lead to the bug."""

import asyncio
import json
import re
from contextlib import suppress

import pytest
from answers import breaker, load_shedding, mutex, shared_limit, singleflight, two_level
from answers.cache_aside import Plain

from stampede import Burst, DatabaseError, Scenario, Silence, Traffic, check, exercises, simulate
from stampede.checking import wording
from stampede.checking.checker import examine
from stampede.checking.stories import tell
from stampede.checking.verdicts import Verdict
from stampede.scenario.faults import Ask, Cancel, CommandRuns, DatabaseFails, QueryEnds, Restart, SlowDatabase, SlowLink
from stampede.service.packing import pack
from stampede.trace.digest import MOST_STEPS, _cut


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


class ReadsFromThreeLines(mutex.OneTokenForEachWorker):
    """Its culprit has enough steps of its own to crowd out those of other requests."""

    async def refill(self, product_id):
        await self.redis.get(f"product:{product_id}")
        cached = await self.redis.get(f"product:{product_id}")
        return json.loads(cached) if cached else await self.load(product_id)


def test_the_command_with_which_another_request_changed_the_culprits_key_is_shown():
    steps, _ = failure("mutex", "own-lock", ReadsFromThreeLines)
    assert re.search(r"Request 0 runs a script, which deletes \S+, which request 1 had set", steps)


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
        r"request 0 leaves.*renew\(\) keeps lock:1 .* \(\d\d more like it.*request 0 has it.*times out", steps, re.S
    )
    assert "renewer.cancel()" in parting.partition("Without it")[2]


def last_request(cls, phases, **settings):
    trace = simulate(cls, Scenario(phases, workers=1, **settings), quiet=True)
    return told(Verdict(None, "failed", trace=trace, requests=trace.requests[-1:]))


class Locks(Plain):
    async def get(self, product_id):
        while not await self.redis.set("lock", product_id, nx=True, ex=1):
            await asyncio.sleep(0.3 * product_id)
        return await self.db.fetch(product_id)


def test_steps_that_name_different_holders_are_not_folded():
    steps, _ = last_request(Locks, [Burst(1), Silence(0.01), Burst(1), Burst(1, [3])])
    for holder in (0, 1):
        assert f"Request 2 tries to take lock, but request {holder} has it" in steps
        assert f"which request {holder} set, runs out" in steps


def test_each_side_of_a_parting_has_its_own_time():
    _, parting = last_request(Plain, [Burst(1)], faults=[SlowDatabase(20, at=0)], timeout=2)
    assert "With the fault, at 2.000 s" in parting and "Without it, at 0.05" in parting


def test_a_long_slow_link_is_told_by_the_suspect_that_it_delayed():
    _, parting = last_request(Plain, [Burst(9), Silence(20), Burst(1, [2])], faults=[SlowLink(at=0, back=0.2)])
    assert "With the fault, at 20.200 s: Only now does request 9 get the reply" in parting


class GivesUp(Plain):
    async def start(self):
        self.warming = asyncio.create_task(self.warm())

    async def warm(self):
        with suppress(DatabaseError):
            for product_id in (2, 3):
                await self.db.fetch(product_id)

    async def get(self, product_id):
        if not self.warming.done():
            await asyncio.wait([self.warming])
        self.other = asyncio.create_task(self.count())
        return None

    async def count(self):
        await self.redis.eval("redis.call('SET', KEYS[1], 1, 'EX', 5)", 1, "a")
        await self.redis.eval("redis.call('SET', KEYS[1], 1)", 1, "a")
        await self.redis.eval("return 1", 2, "a", "b")


def test_a_long_wait_and_a_task_that_gives_up_show_their_own_lines():
    steps, _ = last_request(GivesUp, [Burst(1), Silence(1)], faults=[DatabaseFails(product=2)])
    assert re.search(r"stops to wait.*\n.*if not self.warming.done", steps)
    assert re.search(r"warm\(\) is done.\n(    .*\n)*.*with suppress", steps)
    assert re.search(r"Request 0 returns.*\n(    in get.*\n)*.*return None", steps)
    assert "removes the TTL of a" in steps and "changes none of its keys" in steps


def test_a_restart_is_not_said_to_run_definitions():
    steps, parting = last_request(GivesUp, [Silence(1), Burst(1)], faults=[Restart(at=0.99, worker=0)])
    assert "in warm" in parting and not re.search("def |__init__", steps + parting)


def test_a_long_value_is_cut_between_its_items():
    items = ", ".join(f"member{n}: 1800001007.000{n}" for n in range(6))
    assert _cut(f"{{{items}}}", 60) == "{member0: 1800001007.0000, …, member5: 1800001007.0005}"
    assert _cut(f"{{{items}, … (1 more)}}", 60) == "{member0: 1800001007.0000, …}"


def test_a_halted_run_tells_when_its_faults_were_due():
    story = tell(Scenario([Burst(1)], faults=[Ask(1, at=QueryEnds(3)), Restart(at=2, worker=0)]), None)
    assert "One more request is due for product 1 at the end of query number 3." in story
    assert 'At 2 s the fault "worker restarted" is due.' in story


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
