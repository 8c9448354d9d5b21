"""The README's command, a real JupyterLab and a real browser."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import nbformat
import psutil
import pytest
from browser import browser_page, step_through_the_stolen_lock
from lesson import ROOT, run_lesson
from playwright.sync_api import expect

from stampede import course
from stampede.course import versions
from stampede.run import reaper

pytestmark = pytest.mark.slow

ADDRESS = re.compile(r"http://127\.0\.0\.1:([1-9]\d+)/\S*token=\w{20,}\s")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def jupyterlab(folder, home):
    """Yields the address, with its token, that `stampede start` prints. As under nohup, the server has no terminal."""
    settings = home / "_CONFIG/lab/user-settings/@jupyterlab/notebook-extension/tracker.jupyterlab-settings"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text('{"windowingMode": "none"}')  # or cells out of sight are not in the page
    log = home / "jupyter.log"
    private = {f"JUPYTER{name}_DIR": str(home / name) for name in ("_CONFIG", "_DATA", "LAB_WORKSPACES")}
    options = ["--no-browser", "--port=0", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options.append("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
    start = ["uv", "run", "--no-sync", "stampede"] if shutil.which("uv") else ["stampede"]
    with log.open("w") as file:
        command = [*start, "start", str(folder), "--", *options]
        server = psutil.Popen(command, cwd=ROOT, env=os.environ | private, stdout=file, stderr=subprocess.STDOUT)
    try:
        while not ((found := ADDRESS.search(log.read_text())) and listening(int(found[1]))):
            assert server.poll() is None and time.time() < server.create_time() + 120, log.read_text()
            time.sleep(0.2)
        yield found[0].strip()
    finally:
        reaper.kill(family := reaper.suspended_family(server))
        psutil.wait_procs(family, 10)


class Lab:
    """A learner's working folder, server and page."""

    def __init__(self, page, home):
        self.page, self.home, self.folder = page, home, home / "mon cours é"
        self.server = ExitStack()

    def restart_server(self):
        self.page.goto("about:blank")
        self.server.close()
        self.address = self.server.enter_context(jupyterlab(self.folder, self.home))

    def open(self, path):
        """In a window with no other tab."""
        self.page.goto(re.sub(r"/lab\S*\?", f"/lab/tree/{path}?reset&", self.address))
        self.wait_until_idle()

    def wait_until_idle(self):
        expect(self.page.get_by_text("| Idle")).to_be_visible()

    def choose(self, menu, item):
        self.page.get_by_role("menuitem", name=menu, exact=True).click()
        self.page.locator(".lm-Menu-item:not(.lm-mod-disabled)").get_by_text(item, exact=True).click()

    def press(self, button):
        self.page.locator(".jp-Dialog button", has_text=button).click()

    def save(self):
        with self.page.expect_response(lambda response: response.request.method == "PUT" and ".ipynb" in response.url):
            self.choose("File", "Save Notebook")

    def stampede(self, *arguments):
        command = [sys.executable, "-m", "stampede", *arguments]
        return subprocess.run(command, cwd=self.folder / "labs", capture_output=True, text=True)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with browser_page() as page:
        page.on("dialog", lambda dialog: dialog.accept())  # leave a page that has changes
        lab = Lab(page, tmp_path_factory.mktemp("browser"))
        with lab.server:
            lab.restart_server()
            yield lab


def type_into(page, slider, text):
    box = page.locator(".stampede-slider", has_text=slider).get_by_role("textbox")
    box.fill(text)
    box.press("Enter")
    return box


def test_a_learner_runs_lesson_01_and_drags_and_types_the_concurrency(lab):
    page = lab.page
    page.goto(lab.address)
    expect(page.get_by_role("heading", name="00 · Start here")).to_be_visible()
    page.get_by_role("link", name="01 · The stampede").click()
    diagram = page.get_by_alt_text("Requests hit the cache until the key expires")
    expect(diagram).to_have_js_property("naturalWidth", 820)
    lab.wait_until_idle()
    lab.choose("Run", "Run All Cells")

    picture, figures = page.locator("img.widget-image"), page.locator(".stampede-result pre")
    expect(picture).to_have_js_property("naturalWidth", 900)
    lab.wait_until_idle()

    def queries():
        return int(figures.inner_text().split("CacheAside")[1].split()[0])

    before, words = picture.screenshot(), figures.inner_text()
    row = page.locator(".stampede-slider", has_text="requests per second")
    row.locator(".noUi-handle").hover()
    page.mouse.down()
    page.mouse.move(1300, 500)
    expect(row.get_by_text("10,000")).to_be_visible()
    expect(page.locator(".stampede-result")).to_have_css("opacity", "0.25")
    page.mouse.up()
    expect(row.get_by_role("textbox")).to_have_value("10,000")
    expect(figures).not_to_have_text(words)
    assert queries() == pytest.approx(500, rel=0.15)
    assert picture.screenshot() != before

    words = figures.inner_text()
    expect(row.locator(".widget-readout")).to_be_hidden()  # it would take typing, and ignore it
    expect(type_into(page, "requests per second", "2,100")).to_have_value("2,000")
    expect(row.get_by_text("The nearest step to 2,100.")).to_be_visible()
    expect(figures).not_to_have_text(words)
    assert queries() == pytest.approx(100, rel=0.25)


SLIDERS = """\
import time
from stampede import explore, sketch
from stampede.run.progress import watcher

def experiment(size=1):
    with watcher.get().progress("waiting") as advance:
        while size > 100:  # until it is stopped
            advance(0.5)
            time.sleep(0.01)
    picture, axes = sketch(f"Size {size}", "x", "y")
    picture.text = f"drawn for {size}"
    return picture

explore(experiment, size=[1, 2, 3, 500, 600])"""


def run_sliders(lab, name, *unrun):
    kernel = {"name": "python3", "display_name": "Python 3"}
    cells = [nbformat.v4.new_code_cell(SLIDERS), *unrun]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), lab.folder / name)
    lab.open(name)
    lab.choose("Run", "Run Selected Cell")
    expect_live_chart(lab.page, 1)


def expect_live_chart(page, size):
    expect(page.locator(".stampede-result")).to_have_text(f"drawn for {size}", use_inner_text=True)
    expect(page.locator(".stampede-result")).to_have_css("opacity", "1")
    expect(page.get_by_text("To get the sliders back")).to_be_hidden()


def expect_saved_chart(page, size):
    expect(page.get_by_text("Loading widget")).to_be_hidden()
    expect(page.get_by_text("To get the sliders back")).to_be_visible()
    expect(page.get_by_text(f"This chart is for size = {size}.")).to_be_visible()
    expect(page.get_by_role("img", name=f"Size {size}")).to_have_js_property("naturalWidth", 900)
    expect(page.get_by_text("model not found")).to_be_hidden()
    expect(page.locator(".stampede-slider")).to_be_hidden()


def test_a_chart_looks_stale_until_it_matches_its_sliders(lab):
    page = lab.page
    run_sliders(lab, "stale.ipynb")
    result, stop, stopped = page.locator(".stampede-result"), page.get_by_text("Stop", exact=True), "Stopped."
    type_into(page, "size", "500")
    expect(result).to_have_css("opacity", "0.25")
    stop.click()
    expect(page.get_by_text(stopped)).to_be_visible()
    expect(result).to_have_css("opacity", "0.25")
    type_into(page, "size", "600")
    expect(stop).to_be_visible()
    expect(page.get_by_text(stopped)).to_be_hidden()
    page.locator("[data-command='notebook:interrupt-kernel']").click()
    expect(page.get_by_text(stopped)).to_be_visible()
    type_into(page, "size", "2")
    expect_live_chart(page, 2)
    lab.choose("Kernel", "Shut Down Kernel")
    expect_saved_chart(page, 2)


def test_the_last_chart_is_there_after_a_restart_of_the_kernel_or_the_server_and_sliders_survive_a_reload(lab):
    page = lab.page
    # One output from somebody else's run makes a notebook untrusted, as a lesson is until all of it has been run.
    foreign = nbformat.v4.new_output("display_data", {"text/plain": "not run here"})
    run_sliders(lab, "untrusted.ipynb", nbformat.v4.new_code_cell("pass", outputs=[foreign]))
    type_into(page, "size", "3")
    expect_live_chart(page, 3)
    lab.save()
    lab.choose("Kernel", "Restart Kernel…")
    lab.press("Restart")
    expect_saved_chart(page, 3)

    run_sliders(lab, "trusted.ipynb")
    type_into(page, "size", "2")
    expect_live_chart(page, 2)
    lab.save()
    page.reload()
    expect_live_chart(page, 2)
    type_into(page, "size", "3")
    expect_live_chart(page, 3)

    lab.restart_server()
    lab.open("untrusted.ipynb")
    expect_saved_chart(page, 3)
    lab.open("trusted.ipynb")
    expect(page.get_by_text("model not found")).to_be_attached()
    expect_saved_chart(page, 2)
    lab.choose("Run", "Run All Cells")
    expect_live_chart(page, 1)


def test_lesson_02_fits_a_projector_and_its_player_works_again_after_a_save_and_a_restart(lab):
    page, name, robbed = lab.page, "notebooks/02-mutex.ipynb", run_lesson("02-mutex").robbed
    lab.open(name)
    lab.choose("Run", "Run All Cells")
    expect(page.get_by_text("Mutex      20 queries")).to_be_visible()
    step_through_the_stolen_lock(page, robbed)

    with_tokens = page.locator(".player", has_text="With tokens")
    with_tokens.locator(".source").scroll_into_view_if_needed()
    expect(with_tokens.locator(".source").get_by_title("request 0", exact=True)).to_be_in_viewport()

    usual = page.viewport_size
    page.set_viewport_size({"width": 1280, "height": 720})
    panel = page.locator(".stampede-explorer").first
    expect(panel.locator("img")).to_have_js_property("naturalWidth", 900)
    assert panel.bounding_box()["height"] <= page.locator(".jp-WindowedPanel-outer").bounding_box()["height"] < 600
    page.set_viewport_size(usual)

    lab.save()
    assert versions.of_file(lab.folder / name) == versions.of_file(course.source() / name), "running is no edit"
    lab.restart_server()
    lab.open(name)
    step_through_the_stolen_lock(page, robbed)

    shutil.copy(course.source() / name, lab.folder / "notebooks/untrusted.ipynb")
    lab.open("notebooks/untrusted.ipynb")
    expect(page.get_by_role("img", name="Request 0 frees request 1's lock")).to_have_js_property("naturalWidth", 900)
    expect(page.locator(".player")).to_have_count(0)


def test_a_solution_that_is_only_opened_shows_its_players(lab):
    lab.open("solutions/02-mutex.ipynb")
    player = lab.page.locator(".player").first
    player.get_by_role("button", name="To the start").click()
    expect(player.locator(".clock")).to_contain_text("Step 1 of")


def test_reset_loses_no_edit_of_an_open_lab(lab):
    page, name = lab.page, "labs/03-singleflight.ipynb"
    file, fresh = lab.folder / name, (course.source() / name).read_bytes()

    def edit(text):
        page.locator(".jp-CodeCell .cm-content").first.click()
        page.keyboard.type(text)

    def reset_and_find(text):
        done = lab.stampede("reset", "03")
        assert (done.returncode, file.read_bytes()) == (0, fresh), done.stderr
        assert text in sorted(file.parent.glob("03-*.old-*"))[-1].read_text(encoding="utf-8")

    def close():
        lab.choose("File", "Close and Shut Down Notebook…")
        with page.expect_response(lambda response: response.request.method == "DELETE"):
            lab.press("Ok")

    lab.open(name)
    edit("first_edit")
    refused = lab.stampede("reset", "03")
    assert refused.returncode == 2 and "File > Save Notebook, then File > Close and Shut Down" in refused.stderr
    lab.save()
    close()
    reset_and_find("first_edit")

    lab.open(name)
    edit("second_edit")
    lab.save()
    edit("_unsaved")
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        lab.choose("Kernel", "Shut Down Kernel")
    assert "choose Overwrite" in lab.stampede("reset", "03").stdout
    lab.choose("File", "Save Notebook")
    with page.expect_response(lambda response: response.request.method == "PUT" and ".ipynb" in response.url):
        lab.press("Overwrite")
    reset_and_find("_unsaved")


def test_reset_follows_a_lab_that_is_renamed_while_its_kernel_runs(lab):
    def rename(name):
        lab.choose("File", "Rename Notebook…")
        lab.page.locator(".jp-Dialog input").fill(name)
        with lab.page.expect_response(lambda reply: reply.request.method == "PATCH" and "/sessions/" in reply.url):
            lab.press("Rename")

    (lab.folder / "labs/05-null-caching.ipynb").unlink()
    lab.open("labs/04-jitter.ipynb")
    rename("05-null-caching.ipynb")
    assert "is running in JupyterLab" in lab.stampede("reset", "05").stderr
    for _ in ("to bring it back", "with the kernel's first name in use again"):
        assert lab.stampede("reset", "04").returncode == 0


def test_the_terminal_finds_stampede(lab):
    page = lab.page
    page.goto(re.sub(r"/lab\S*\?", "/lab?reset&", lab.address))
    page.locator(".jp-LauncherCard", has_text="Terminal").click()
    page.locator(".xterm-screen").click()
    page.keyboard.type("stampede --version > version.part 2>&1; mv version.part version.txt\n")
    answer, deadline = lab.folder / "version.txt", time.monotonic() + 60
    while not answer.exists() and time.monotonic() < deadline:
        page.wait_for_timeout(100)
    assert "stampede, version" in answer.read_text()
