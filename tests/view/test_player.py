"""The player's data, and its script on a page of its own. tests/test_browser.py has it in JupyterLab."""

import asyncio
import itertools
import json
import re
from dataclasses import replace

import nbformat
import pytest
from answers.cache_aside import Plain
from browser import browser_page
from playwright.sync_api import expect
from services import Locked, running

from stampede import (
    Burst,
    Kill,
    Poll,
    QueryStarts,
    Scenario,
    Silence,
    StampedeError,
    Traffic,
    exercises,
    recorded,
    simulate,
    watch,
)
from stampede.api.watch import watch_failure
from stampede.checking.checker import examine
from stampede.service.packing import pack
from stampede.view import player as player_module
from stampede.view.player.flow import FRAMES

MARKUP = "</script><img src=x onerror=alert(1)><b>$5 & $6"


def data_of(player):
    return json.loads(re.search(r'<script type="application/json">(.*?)</script>', player.html)[1])


def size_in_a_notebook(player, monkeypatch):
    cell, shown = nbformat.v4.new_code_cell(), []
    before = len(nbformat.writes(nbformat.v4.new_notebook(cells=[cell])))
    monkeypatch.setattr(player_module, "show", lambda bundle, alt: shown.append(bundle))
    player._ipython_display_()
    cell.outputs = [nbformat.v4.new_output("display_data", shown[0] | {"image/png": "x" * (len(player.png) * 4 // 3)})]
    return len(nbformat.writes(nbformat.v4.new_notebook(cells=[cell])).encode()) - before


@pytest.fixture(scope="module")
def two_bursts():
    return simulate(Plain, Scenario([Traffic(2_000, 0.2), Silence(600), Traffic(2_000, 0.2)]))


def test_the_flows_counts_are_the_traces_and_a_silence_is_skipped(two_bursts):
    data = data_of(watch(two_bursts))
    assert (sum(data["queries"]), sum(data["commands"])) == (two_bursts.db_queries, len(two_bursts.commands))
    assert sum(sum(counts) for *_, counts in data["endings"]) == len(two_bursts.requests)
    assert (max(data["running"]), max(data["queued"])) == (20, two_bursts.peak_queue)
    ((start, end, words),) = data["silences"]
    assert end - start == pytest.approx(0.04 * FRAMES, rel=0.05) and words.startswith("599.")


def test_a_long_run_fits_in_200_kb_as_flow_and_as_steps(monkeypatch):
    async def chatty(redis, db):
        for number in range(400):
            await redis.set(f"key:{number % 20}", f"{number} é" * 100, ex=30)

    heavy = simulate(Plain, Scenario([Traffic(3_000, 2, 2_000)], workers=64, timeout=1), quiet=True)
    long = simulate(running(chatty), Scenario([Burst(3)]))
    steps = watch(long, at=long.commands[600].ran)
    for player in (watch(heavy), steps):
        assert 100_000 < size_in_a_notebook(player, monkeypatch) <= 200_000
    data = data_of(steps)
    assert data["steps"][data["opening"]][0] == pytest.approx(long.commands[600].ran, abs=1e-6)
    assert "There is room for" in data["note"]


def test_a_live_trace_has_the_steps_that_its_records_give():
    trace = recorded("02-mutex")["Holder killed"]
    player = watch(trace, [trace.queries[0].request])
    told = " ".join(step.sentence for step in player.steps)
    assert re.search("takes lock:1.*starts a query.*is killed.*is lost with its worker", told)
    assert {step.keys for step in player.steps} == {None} and "live" in data_of(player)["note"]
    assert sum(data_of(watch(trace))["queries"]) == 2


def failure(cls, exercise, promise):
    (verdict,) = examine(exercises.find(exercise), pack(cls), only=promise).verdicts
    player = watch_failure(verdict.failure, "Broken")
    return player.steps[player.opening]


def test_a_failed_check_opens_where_it_went_wrong():
    class ReturnsNothing(Plain):
        async def get(self, product_id):
            await super().get(product_id)

    wrong = failure(ReturnsNothing, "cache-aside", "right")
    assert "returns a wrong answer: None" in wrong.sentence and wrong.keys
    spare = failure(Locked, "mutex", "own-lock")
    assert "already under way" in spare.sentence
    assert ["db.fetch" in position.lines[-1].code for position in spare.positions] == [True, True]


def test_a_failure_in_start_opens_at_the_workers_busiest():
    class Floods(Plain):
        async def start(self):
            await asyncio.gather(*map(self.load, await self.db.ids()))

    busiest = failure(Floods, "prewarm", "gentle")
    assert busiest.time < 0 and "db.fetch" in {p.lane: p.lines[-1].code for p in busiest.positions}[busiest.lane]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda trace: watch({"A": trace}), "one trace"),
        (lambda trace: watch(trace, [10**6]), "Choose at most"),
        (lambda trace: watch(trace, at=10**6), "at must be a number from"),
    ],
)
def test_bad_arguments_are_refused(two_bursts, call, cause):
    with pytest.raises(StampedeError, match=cause):
        call(two_bursts)


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page.context.browser


@pytest.fixture
def page(browser):
    """The script raises no error, and nothing is fetched."""
    with browser.new_page() as page:
        unwanted = []
        for event in ("pageerror", "request"):
            page.on(event, lambda what: unwanted.append(what))
        yield page
    assert not unwanted


@pytest.mark.slow
def test_keys_values_source_and_title_stay_text(page):
    async def body(redis, db):
        await redis.set(MARKUP, MARKUP)  # </script><i>source</i>

    page.set_content(watch(simulate(running(body), Scenario([Burst(1)])), title=MARKUP).html)
    page.get_by_role("button", name="Next").click()
    expect(page.locator("td")).to_have_text([MARKUP, f"{MARKUP} by request 0", "none"])
    expect(page.locator(".title")).to_have_text(MARKUP)
    expect(page.locator(".line.here")).to_contain_text("# </script><i>source</i>")
    assert not page.locator(".player :is(img, b, i)").count()
    expect(page.locator("img")).to_be_hidden()


@pytest.fixture(scope="module")
def holder_killed():
    return watch(simulate(Locked, Scenario([Poll(0.01, 0.02)], faults=[Kill(at=QueryStarts(1))])))


@pytest.mark.slow
def test_the_key_names_each_mark_of_the_run_and_no_other(page, holder_killed):
    def looks(selector):
        look = "shape => ['d', 'stroke', 'fill'].map(name => shape.getAttribute(name)).join()"
        return page.locator(selector).evaluate_all(f"shapes => shapes.map({look})")

    page.set_content(holder_killed.html)
    marks = looks(".track path")
    assert sorted(looks(".legend path")) == sorted(set(marks))
    kinds = [step.kind for step in holder_killed.steps]
    for kind, name in (("lock taken", "lock taken"), ("query", "query starts"), ("bad end", "bad answer, or none")):
        assert looks(f".legend span:text-is('{name}') path") == [marks[kinds.index(kind)]]
    expect(page.locator(".legend span:has(line)")).to_have_text(["fault in force", "query runs"])


@pytest.mark.slow
def test_space_plays_after_a_click_on_a_button_and_presses_one_that_tab_has_reached(page, holder_killed):
    page.set_content(holder_killed.html)
    page.get_by_label("Speed").select_option("0.25")
    page.get_by_role("button", name="Next").click()
    page.keyboard.press("Space")
    assert page.locator(".play").inner_text() == "Pause"
    page.get_by_role("button", name="To the start").click()
    for key in ("Tab", "Tab", "Tab", "Space", "Space"):
        page.keyboard.press(key)
    assert page.locator(".clock").inner_text().startswith("Step 3 of")


@pytest.mark.slow
def test_on_a_phone_the_labels_keep_their_size_and_stay_apart(page, two_bursts, holder_killed):
    """In JupyterLab, 390 px leave 254 for an output."""
    page.set_content(f'<body style="margin: 0 68px">{watch(two_bursts, at=0.045).html}{holder_killed.html}')
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.get_by_text("shoppers")).to_have_count(0)  # it has been laid out again
    labels = page.locator(".flow text:visible").evaluate_all(
        "all => all.map(each => each.getBoundingClientRect().toJSON())"
    )
    assert len(labels) > 10 and min(label["height"] for label in labels) >= 12
    for a, b in itertools.combinations(labels, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
    assert page.locator(".lanes .track").bounding_box()["width"] > 120
    assert page.locator(".standing").bounding_box()["width"] > 240
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.slow
def test_the_keyboard_steps_and_plays(page, holder_killed):
    page.set_content(holder_killed.html)
    page.keyboard.press("Tab")
    for key, place in (("ArrowRight", 1), ("End", -1), ("ArrowLeft", -2), ("Home", 0)):
        page.keyboard.press(key)
        expect(page.get_by_role("status")).to_have_text(holder_killed.steps[place].sentence)
    page.get_by_label("Speed").select_option("4")
    page.get_by_role("group").press("Space")
    expect(page.locator(".faults")).to_have_text("worker 0 killed")
    page.keyboard.press("Space")
    expect(page.get_by_role("button", name="Play")).to_be_visible()


@pytest.mark.slow
def test_the_flow_follows_its_scrubber_the_theme_and_a_wish_for_less_motion(page, two_bursts):
    page.set_content(f'<body style="color: rgb(250, 250, 250); background: black">{watch(two_bursts, at=0.045).html}')
    expect(page.get_by_role("status")).to_contain_text("Every connection is busy")
    expect(page.locator(".stage text").first).to_have_css("fill", "rgb(250, 250, 250)")
    expect(page.locator("g.moving")).to_be_visible()
    page.emulate_media(reduced_motion="reduce")
    expect(page.locator("g.moving")).to_be_hidden()
    page.get_by_label("Time").fill(str(FRAMES - 1))
    expect(page.get_by_text("So far")).to_have_text(f"So far: {two_bursts.db_queries} queries")


@pytest.mark.slow
def test_a_trace_with_no_requests_or_no_code_can_be_watched(page, two_bursts):
    for player in (watch(simulate(Plain, Scenario([Silence(1)]))), watch(replace(two_bursts, _code=None), [0, 1])):
        page.set_content(player.html)
        page.get_by_role("button", name="To the end").click()
        expect(page.get_by_role("status")).to_have_text(re.compile("idle|Nothing happens|returns version 1"))
