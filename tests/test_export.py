"""`stampede export`, and its site in a browser."""

from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from browser import browser_page, step_through_the_stolen_lock
from click.testing import CliRunner
from lesson import ROOT, run_lesson
from playwright.sync_api import expect

import stampede.export
from stampede import course
from stampede.cli import main


def export(folder, *options):
    return CliRunner().invoke(main, ["export", str(folder), *options], catch_exceptions=False)


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.links, self.fetched, self.ids = [], [], {""}
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        for name, value in attributes:
            if name == "id":
                self.ids.add(value)
            elif name in ("href", "src") and not value.startswith("data:"):
                (self.links if tag == "a" else self.fetched).append(value)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "site é"
    assert export(folder).exit_code == 0
    return folder


@pytest.mark.slow
def test_the_index_leads_to_every_page_and_every_link_to_its_target(site):
    pages = {file: Page(file) for file in site.rglob("*.html")}
    sources = [file for pattern in ("[lns]*/*.ipynb", "docs/*.md", "examples/*/*.md") for file in ROOT.glob(pattern)]
    assert set(pages[site / "index.html"].links) == {
        "index.html",
        *(file.relative_to(ROOT).with_suffix(".html").as_posix() for file in sources),
    }
    for file, page in pages.items():
        for url in (*page.fetched, *(link for link in page.links if not link.startswith("https://"))):
            parts = urlsplit(url)
            target = (file.parent / unquote(parts.path)).resolve() if parts.path else file
            assert not parts.netloc and target.is_file(), f"{file.name}: {url}"
            assert not parts.fragment or parts.fragment in pages[target].ids, f"{file.name}: {url}"
    assert "../labs/02-mutex.html" in pages[site / "notebooks/02-mutex.html"].links


@pytest.mark.slow
def test_on_a_tablet_the_player_works_and_nothing_is_fetched(site):
    robbed, fetched = run_lesson("02-mutex").robbed, []
    with browser_page() as page:
        page.set_viewport_size({"width": 768, "height": 1024})
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((site / "index.html").as_uri())
        page.get_by_role("link", name="02 · One at a time").click()
        step_through_the_stolen_lock(page, robbed)
        assert page.evaluate("document.documentElement.scrollWidth") == 768
        page.goto((site / "notebooks/01-stampede.html").as_uri())
        expect(page.locator("math")).to_contain_text("queries")

        without_scripts = page.context.browser.new_page(java_script_enabled=False)
        without_scripts.goto((site / "notebooks/02-mutex.html").as_uri())
        expect(without_scripts.get_by_role("img", name="Request 0 frees request 1's lock")).to_be_visible()
    assert fetched and all(url.startswith(site.as_uri()) for url in fetched)


def test_the_index_has_the_readmes_line_on_each_lesson(tmp_path, monkeypatch):
    lessons = [file.relative_to(ROOT) for file in ROOT.glob("notebooks/*.ipynb")]
    monkeypatch.setattr(course, "files", lambda: lessons)
    monkeypatch.setattr(stampede.export, "_page", lambda name, notebook, exporter: notebook.cells[0].source)
    export(tmp_path)
    index, readme = (file.read_text(encoding="utf-8") for file in (tmp_path / "index.html", ROOT / "README.md"))
    for lesson in lessons:
        line = index.partition(f"({lesson.as_posix()}) |")[2].partition("|")[0].strip()
        assert line and f"({lesson.as_posix()}) | {line} |" in readme


def test_without_solutions_none_is_left_from_an_earlier_export_or_linked_to(tmp_path, monkeypatch):
    few = ["labs/01-stampede.ipynb", "solutions/01-stampede.ipynb", "docs/teaching.md"]
    monkeypatch.setattr(course, "files", lambda: map(Path, few))
    for options, pages in (([], 4), (["--no-solutions"], 2)):
        assert f"Wrote {pages} pages" in export(tmp_path, *options).output
        files = list(tmp_path.rglob("*.html"))
        assert len(files) == pages
        assert any("solutions/" in link for file in files for link in Page(file).links) == (not options)


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    refused = export(tmp_path)
    assert refused.exit_code == 2 and "Name a new or empty folder" in refused.output
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
