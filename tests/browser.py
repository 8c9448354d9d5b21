"""A page in a real browser, and what a learner does with a player on it."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def browser_page():
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    if executable is None:
        give_up = pytest.fail if os.environ.get("STAMPEDE_REQUIRE_SERVERS") else pytest.skip
        give_up(f"needs a browser on PATH, one of: {', '.join(BROWSERS)}")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
        page = browser.new_page(viewport={"width": 1400, "height": 1100})
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        yield page


def step_through_the_stolen_lock(page, robbed):
    """`robbed` is lesson 02's trace. What the player must show is worked out from its records."""
    player = page.locator(".player", has_text="Request 0 frees request 1's lock")
    (taken,) = (c.ran for c in robbed.commands if (c.request, c.name, c.found) == (1, "SET NX", True))
    (stolen,) = (c.ran for c in robbed.commands if (c.request, c.name) == (0, "DEL"))
    woken = robbed.incidents[-1].end
    sentence, clock, lock = player.get_by_role("status"), player.locator(".clock"), player.locator("tr:has(td) td")

    player.get_by_role("button", name="To the start").focus()
    page.keyboard.press("Home")
    for _ in range(50):
        if "wakes up" in sentence.inner_text():
            break
        page.keyboard.press("ArrowRight")
    expect(clock).to_contain_text(f"at {woken:.4f} s")
    expect(lock).to_have_text(["lock:1", "taken by request 1", f"{taken + 2 - woken:.3f} s"])
    query = player.locator(".line", has=page.get_by_title("request 0", exact=True))
    expect(query).to_contain_text("product = await self.db.fetch(product_id)")

    player.get_by_role("button", name="Next").click()
    expect(clock).to_contain_text(f"at {stolen:.4f} s")
    expect(sentence).to_have_text("Request 0 deletes lock:1, which request 1 had set.")
    expect(player.locator(".line.here > span")).to_have_text(["0", "8", "await self.redis.delete(lock)"])
    expect(player.locator(".command p")).to_have_text(["DEL lock:1", "→ 1"])
    expect(lock.last).to_have_text("gone")

    player.get_by_role("button", name="Back").click()
    expect(lock.last).to_have_text(f"{taken + 2 - woken:.3f} s")
