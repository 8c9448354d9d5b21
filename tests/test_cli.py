"""`stampede run` and `stampede start`."""

import json
import subprocess
import sys

import nbformat
import pytest
from click.testing import CliRunner
from lesson import ROOT
from nbformat.sign import NotebookNotary

from stampede import course
from stampede.cli import main

SERVICE = """
import json
from shop_keys import key

class ProductService:
    def __init__(self, redis, db):
        self.redis, self.db = redis, db

    async def get(self, product_id):
        print("noise")
        if cached := await self.redis.get(key(product_id)):
            return json.loads(cached)
        product = await self.db.fetch(product_id)
        await self.redis.set(key(product_id), json.dumps(product), ex=30)
        return product
"""


def run(tmp_path, source, *options):
    (tmp_path / "shop_keys.py").write_text("def key(n):\n    return f'p:{n}'\n")
    (tmp_path / "shop.py").write_text(source)
    return CliRunner().invoke(main, ["run", str(tmp_path / "shop.py"), *options])


def test_run_prints_json_and_nothing_else(tmp_path):
    figures = json.loads(run(tmp_path, SERVICE, "--json", "--rate=2000", "--seconds=0.5").stdout)
    assert figures["ok"] == figures["requests"] == pytest.approx(1000, rel=0.1)
    assert figures["db_queries"] == pytest.approx(100, rel=0.25)
    assert figures["p50_ms"] < 1 < 50 < figures["p99_ms"]


def test_run_takes_more_keys_than_the_usual_catalogue(tmp_path):
    figures = json.loads(run(tmp_path, SERVICE, "--json", "--keys=50000", "--pool=100", "--seconds=0.2").stdout)
    assert figures["ok"] == figures["requests"] == pytest.approx(figures["db_queries"], abs=3)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (SERVICE, ["--rate=-1"], "rate (requests a second) must be"),
        (SERVICE, ["--seconds=6000"], "the limit is 5,000,000"),
        ("class Shop: ...", [], "no class ProductService"),
        ("x = 1\nclass (", [], "shop.py, line 2"),
        ("import nothing_of_the_kind", [], "line 1 of shop.py"),
    ],
)
def test_run_refuses_bad_input_with_its_cause(tmp_path, source, options, cause):
    result = run(tmp_path, source, *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("answer", "code"),
    [("1 / 0", 1), ("'wrong'", 1), ("await self.db.fetch(product_id) if product_id == 1 else 1 / 0", 0)],
)
def test_run_exits_with_1_if_no_request_is_answered_rightly(tmp_path, answer, code):
    result = run(tmp_path, SERVICE.replace('print("noise")', f"return {answer}"), "--json", "--keys=2", "--rate=50")
    assert result.exit_code == code == (json.loads(result.stdout)["ok"] == 0)
    assert ("No request got the right answer" in result.stderr) == bool(code)


@pytest.mark.parametrize("command", ["run", "compare", "serve"])
def test_a_notebook_in_place_of_a_python_file_is_refused_as_such(command):
    result = CliRunner().invoke(main, [command, str(ROOT / "solutions/01-stampede.ipynb")])
    assert result.exit_code == 2 and "is a notebook" in result.stderr and "service.py" in result.stderr


def start(folder, *options):
    return CliRunner().invoke(main, ["start", str(folder), "--copy-only", *options])


def test_a_newer_release_adds_what_is_missing_and_keeps_what_was_edited(tmp_path, monkeypatch):
    folder, newer = tmp_path / "mon cours é", tmp_path / "newer"
    start(folder)
    course.copy_to(newer)
    edited, deleted = folder / "labs/01-stampede.ipynb", folder / course.FIRST_LESSON
    edited.write_text("mine")
    lesson = deleted.read_bytes()
    deleted.unlink()
    (newer / "labs/01-stampede.ipynb").write_text("rewritten")
    (newer / "labs/99-new.ipynb").write_text("new")
    monkeypatch.setattr(course, "source", lambda: newer)
    assert "(2 files added)" in start(folder).stdout
    assert (edited.read_text(), (folder / "labs/99-new.ipynb").read_text()) == ("mine", "new")
    assert deleted.read_bytes() == lesson


def test_start_copies_the_examples_without_what_was_built_and_keeps_an_edit(tmp_path, monkeypatch):
    source, folder = tmp_path / "source", tmp_path / "course"
    course.copy_to(source)
    monkeypatch.setattr(course, "source", lambda: source)
    built = ["examples/go/shop", "examples/java/target/shop.jar", "examples/node/node_modules/ioredis/package.json"]
    edited, unedited = "examples/go/shop.go", "examples/java/src/main/java/shop/Shop.java"
    for name in built:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).touch()
    start(folder)
    assert not any((folder / name).exists() for name in built)

    (folder / edited).write_text("mine")
    for name in (edited, unedited):
        (source / name).write_text("newer")
    assert edited in start(folder).stdout
    assert [(folder / name).read_text() for name in (edited, unedited)] == ["mine", "newer"]


def test_start_trusts_the_courses_own_notebooks_and_no_others(tmp_path, monkeypatch):
    def untrusted():
        start(folder)
        with NotebookNotary(data_dir=str(data)) as notary:
            return {file for file in folder.glob("*/*.ipynb") if not notary.check_signature(nbformat.read(file, 4))}

    folder, data = tmp_path / "course", tmp_path / "jupyter"
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(data))
    assert not untrusted()
    edited, other_output, foreign = (folder / "solutions" / f"{n}.ipynb" for n in ("01-stampede", "02-mutex", "theirs"))
    edited.write_bytes(edited.read_bytes().replace(b"import ", b"import  "))
    other_output.write_bytes(other_output.read_bytes().replace(b"<script>", b"<script>alert(1);"))
    nbformat.write(nbformat.v4.new_notebook(), foreign)
    assert untrusted() == {edited, other_output, foreign}


def test_start_goes_on_if_jupyter_cannot_be_told_what_to_trust(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "file/jupyter"))
    result = start(tmp_path / "course")
    assert result.exit_code == 0 and "To get a player, run its cell" in result.stderr


def test_the_solutions_can_be_held_back_and_handed_out_later(tmp_path):
    start(tmp_path, "--no-solutions")
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"notebooks", "labs", "docs", "examples", "compose.yaml"}
    start(tmp_path)
    assert (tmp_path / "solutions/01-stampede.ipynb").exists()


@pytest.mark.parametrize(
    ("inside", "arguments"), [(".", []), (".", ["my-course"]), ("notebooks/img", []), ("labs", ["."]), ("mine", [])]
)
def test_start_inside_a_working_folder_opens_that_one(tmp_path, monkeypatch, inside, arguments):
    start(tmp_path)
    (tmp_path / inside).mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / inside)
    result = CliRunner().invoke(main, ["start", "--copy-only", *arguments])
    assert result.output == f"The course is in {tmp_path.resolve()} (0 files added).\n"


def test_start_in_a_clone_makes_a_working_folder(tmp_path, monkeypatch):
    course.copy_to(tmp_path)
    (tmp_path / "src/stampede").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    CliRunner().invoke(main, ["start", "--copy-only"])
    assert (tmp_path / "my-course" / course.FIRST_LESSON).exists()


def test_start_names_a_folder_that_it_cannot_use(tmp_path):
    (tmp_path / "file").touch()
    result = start(tmp_path / "file/course")
    assert result.exit_code == 2
    assert "Name another folder" in result.stderr


@pytest.mark.slow
def test_a_changed_number_in_a_notebook_fails_validation(tmp_path):
    notebook = nbformat.read(ROOT / course.FIRST_LESSON, 4)
    notebook.cells = [cell for cell in notebook.cells if cell.cell_type == "code"][:3]
    table = notebook.cells[2].outputs[-1]
    table.text = table.text.replace("1", "7", 1)
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "-n0", tmp_path / "changed.ipynb"]
    assert b"1 failed, 2 passed" in subprocess.run(command, capture_output=True).stdout
