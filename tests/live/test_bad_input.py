"""A broken class ends in a short message that names the learner's line, also when that line is in a cell."""

import linecache
import textwrap

import pytest
from answers.cache_aside import Plain

from stampede import Burst, Change, Scenario, StampedeError, simulate

pytestmark = pytest.mark.live(timed=False)
ONE = Scenario([Burst(1)], workers=1)


def from_cell(methods):
    source = "import asyncio, os, time\nfrom stampede import *\nclass Mine(Plain):\n"
    source += textwrap.indent(textwrap.dedent(methods), "    ")
    filename = f"/cells/{abs(hash(source))}.py"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    names = {"__name__": "__main__", "Plain": Plain}
    exec(compile(source, filename, "exec"), names)
    return names["Mine"]


@pytest.mark.parametrize(
    ("method", "line", "words"),
    [
        ("get(self, n)", "while True: pass", "endless loop"),
        ("get(self, n)", "time.sleep(60)", "time.sleep freezes"),
        ("get(self, n)", "self.redis.get('a')", "A Redis command was called without `await`"),
        ("get(self, n)", "row = self.db.fetch(n); row['id']", "fetch was called without `await`"),
        ("start(self)", "print('so far'); 1 / 0", "Mine could not start"),
    ],
)
def test_code_that_cannot_work_halts_the_run(servers, method, line, words, capsys):
    with pytest.raises(StampedeError) as halt:
        simulate(from_cell(f"async def {method}:\n    {line}"), ONE, live=servers)
    assert words in str(halt.value) and line in str(halt.value)
    assert capsys.readouterr().out == ("so far\n" if "print" in line else "")


def test_a_worker_that_exits_is_named(servers):
    with pytest.raises(StampedeError, match="Worker 0's process ended by itself"):
        simulate(from_cell("async def get(self, n): os._exit(3)"), ONE, live=servers)


def test_the_first_of_each_kind_of_trouble_is_shown(servers, capsys):
    cls = from_cell("""
        async def start(self):
            self.job = asyncio.create_task(self.crash())
        async def crash(self):
            raise OSError("in the background")
        async def on_change(self, n):
            await asyncio.Future()
        async def get(self, n):
            if n == 1: raise KeyError("boom")
            if n == 2: return self
            if n == 3: raise Unavailable
            if n == 4: await asyncio.Event().wait()
            if n == 5: raise SystemExit
            print("hello from", n)
            mark("served")
            return await super().get(n) | {"extra": self}
    """)
    trace = simulate(cls, Scenario([Burst(6, 6)], workers=1, timeout=1, faults=[Change(9, at=0)]), live=servers)
    assert [r.outcome for r in trace.requests] == ["failed", "wrong", "refused", "timed out", "failed", "ok"]
    problems = {problem.kind: problem.text for problem in trace.problems}
    assert 'raise KeyError("boom")' in problems["failed"]
    assert "get(2) returned <" in problems["wrong"]
    assert "await asyncio.Event().wait()" in problems["timed out"]
    assert "await asyncio.Future()" in problems["on_change"]
    assert "OSError: in the background" in problems["background"]
    assert [(mark.worker, mark.text) for mark in trace.marks] == [(0, "served")]
    assert capsys.readouterr().out == "hello from 6\n"
