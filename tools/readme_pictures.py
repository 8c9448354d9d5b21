"""Makes the README's pictures: a chart of the course's own solutions, and a screenshot of a player of lesson 02."""

import io
import shutil
from pathlib import Path

import nbformat
from PIL import Image
from playwright.sync_api import sync_playwright

from stampede import Scenario, Silence, Traffic, Warm, compare
from stampede.solutions import solution

ROOT = Path(__file__).resolve().parents[1]
DEFENCES = {"Plain cache": "cache-aside", "Mutex": "mutex", "Singleflight": "singleflight"}
PLAYER, STEP = "Request 0 frees request 1's lock", "Request 0 deletes lock:1"


def draw_chart(file: Path) -> None:
    expiry = Scenario([Warm(), Silence(29.85), Traffic(rate=10_000, seconds=1.5)])
    result = compare({name: solution(exercise) for name, exercise in DEFENCES.items()}, expiry)
    result.save(file)
    print(result)


def photograph_player(file: Path) -> None:
    cells = nbformat.read(ROOT / "notebooks/02-mutex.ipynb", 4).cells
    shown = (output.get("data", {}) for cell in cells for output in cell.get("outputs", ()))
    (html,) = (data["text/html"] for data in shown if data.get("text/plain", "").startswith(PLAYER))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 916, "height": 700}, reduced_motion="reduce")
        page.set_content(html)
        while STEP not in page.get_by_role("status").inner_text():
            page.get_by_role("button", name="Next").click()  # raises at the last step
        page.mouse.move(0, 0)
        screenshot = page.locator(".player").screenshot()
    Image.open(io.BytesIO(screenshot)).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(file, optimize=True)


if __name__ == "__main__":
    draw_chart(ROOT / "docs/img/expiry.png")
    photograph_player(ROOT / "docs/img/player.png")
