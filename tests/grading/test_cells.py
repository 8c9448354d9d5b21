"""`check`, `hint` and `replay` as a lab's cells call them."""

import re

import pytest
from answers.cache_aside import ExpiresSeparately, Plain, SlidingExpiry

from stampede import StampedeError, check, hint, replay


class Talkative(SlidingExpiry):
    async def get(self, product_id):
        print("asked for", product_id)
        return await super().get(product_id)


def test_check_explains_a_failure_and_its_replay_line_runs(capsys):
    report = check("cache-aside", Talkative, seed=4)
    said = capsys.readouterr().out
    assert [verdict.status for verdict in report.verdicts] == ["passed", "passed", "failed", "passed"]
    assert "asked for 1" not in said and "\x1b" not in said and "GETEX product:" in said

    exec(said.partition("Replay:")[2].splitlines()[1].strip(), pasted := {"Talkative": Talkative})
    assert pasted["trace"].summary() == report.verdicts[2].trace.summary()
    assert "asked for 1" in capsys.readouterr().out


@pytest.mark.parametrize("cls", [SlidingExpiry, ExpiresSeparately], ids=["example", "generated"])
def test_the_printed_block_plays_the_failure_with_only_the_class_at_hand(cls, capsys, monkeypatch):
    monkeypatch.setattr("__main__.Mine", cls, raising=False)
    (verdict,) = check("cache-aside", cls, only="fresh", seed=4).verdicts
    block = re.search(r"(?ms)^# To play it yourself.*^watch\(trace\)$", capsys.readouterr().out)[0]
    exec(block, pasted := {"Mine": cls})
    assert pasted["trace"].requests == verdict.trace.requests and pasted["trace"].staleness > 36


def test_replay_of_a_kept_promise_says_so(capsys):
    assert replay("cache-aside", "cached", Plain, seed=2).db_queries == 8
    assert capsys.readouterr().out == "cached: kept on seed 2\n"


def test_hint_leads_on_to_the_next_step(capsys):
    hint("cache-aside")
    assert '  hint("cache-aside", "fresh")\n' in capsys.readouterr().out
    hint("cache-aside", "fresh", 2)
    said = capsys.readouterr().out
    assert "Hint 2 of 3" in said and said.endswith('For more: hint("cache-aside", "fresh", 3)\n')


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: check(Plain, "cache-aside"), "name comes first"),
        (lambda: check("cache_aside", Plain), "Choose from"),
        (lambda: check("cache-aside", Plain(None, None)), "no brackets"),
        (lambda: check("cache-aside", Plain, only=""), "no promise"),
        (lambda: check("cache-aside", Plain, seed=0.5), "whole number"),
        (lambda: replay("cache-aside", "fresh", Plain, seed="1"), "whole number"),
        (lambda: hint("cache-aside", 2), "Name the promise"),
        (lambda: hint("cache-aside", "fresh", 0), "at least 1"),
    ],
)
def test_a_wrong_call_names_the_cause(call, cause):
    with pytest.raises(StampedeError, match=cause):
        call()
