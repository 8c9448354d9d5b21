"""`stampede grade` on a class with one of everything."""

from types import SimpleNamespace

import pytest
from saved import CHECK, IMPORTS, RIGHT, WRONG, rows_of, save, stampede, with_get

from stampede import exercises
from stampede.grading import download, feedback, grades, submission

FAKE_CHECKER = """\
from stampede.grading import checker

pytestmark = pytest.mark.slow
checker.put_to_test = lambda promise, *rest: checker.Verdict(promise, "passed")
def check(*args):
    print("cache-aside: passed, 3 of 3 promises kept")"""
FLOOD = "import os\nfor _ in range(200): os.write(1, b'x' * 2**20)"
CLASS = {
    "Zoë Müller/week 1/answer.ipynb": ("passed", RIGHT),
    "=1+1.ipynb": ("failed", WRONG),
    "007.ipynb": ("not attempted", with_get("raise NotImplementedError")),
    "faker.ipynb": ("failed", FAKE_CHECKER, WRONG),
    "flood.ipynb": ("passed", FLOOD, "open('flood.ipynb', 'w').close(); open('litter', 'w').close()", RIGHT),
    "exits.ipynb": ("failed", with_get("import os; os._exit(0)")),
    "hangs.ipynb": ("timed out", with_get("while True: pass")),
    "twice/01-stampede.ipynb": ("passed", with_get("raise NotImplementedError")),
    "twice/01-stampede-Copy1.ipynb": ("passed", RIGHT),
    "whole/labs/01-stampede.ipynb": ("failed", WRONG),
    "whole/solutions/01-stampede.ipynb": ("failed", RIGHT),
    "whole/labs/.ipynb_checkpoints/01-stampede-checkpoint.ipynb": ("failed", RIGHT),
}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    folder, sheet = tmp_path_factory.mktemp("class"), tmp_path_factory.mktemp("out") / "marks.csv"
    for name, (_, *cells) in CLASS.items():
        save(folder / name, IMPORTS, *cells, CHECK)
    (folder / "corrupt.ipynb").write_bytes(b"\xff\x00{")
    (folder / "absent").mkdir()
    save(folder / "__MACOSX" / "litter.ipynb")
    before = contents(folder)
    result = stampede("grade", folder, "--csv", sheet, "--timeout", 3)
    rows = {row["student"]: row for row in rows_of(sheet)}
    return SimpleNamespace(result=result, sheet=sheet, rows=rows, untouched=contents(folder) == before)


def test_each_student_gets_their_own_verdict(graded):
    expected = {name.split("/")[0].removesuffix(".ipynb"): status for name, (status, *_) in CLASS.items()}
    expected |= {"corrupt": "unreadable", "absent": "not attempted"}
    expected["'=1+1"] = expected.pop("=1+1")
    assert {student: row["status"] for student, row in graded.rows.items()} == expected
    assert graded.rows["twice"]["file"] == "twice/01-stampede-Copy1.ipynb"
    assert graded.result.exit_code == 0 and graded.untouched


def test_the_sheet_opens_in_a_spreadsheet(graded):
    assert graded.sheet.read_bytes().startswith(b"\xef\xbb\xbfstudent,exercise,status,")
    row = graded.rows["'=1+1"]
    assert [row[name] for name in ("kept", "promises", "broken", "file")] == ["3", "4", "fresh", "'=1+1.ipynb"]
    assert "Happened:" in row["message"] and row["class"] == "ProductService"


def test_the_table_and_the_promises_broken_most(graded):
    lines = [" ".join(line.split()) for line in graded.result.stdout.splitlines()]
    assert {"007 not attempted", "=1+1 failed 3/4", "(passed) 3 of 11"} <= set(lines)
    assert lines[lines.index("The promises broken most:") + 1].startswith("3 students cache-aside fresh No answer")
    assert any(line.startswith("corrupt: corrupt.ipynb is cut short") for line in lines)


def test_a_damaged_lab_costs_only_its_own_exercises(tmp_path):
    other = exercises.in_order()[1]
    save(tmp_path / "ann" / "first.ipynb", IMPORTS, RIGHT, CHECK)
    (tmp_path / "ann" / f"{other.lab}.ipynb").write_text("{")
    (tmp_path / "bob").mkdir()
    (tmp_path / "bob" / "01-stampede.ipynb").write_text("{")

    def statuses(*options):
        stampede("grade", tmp_path, "--csv", tmp_path / "marks.csv", "--overwrite", *options)
        return {(row["student"], row["exercise"]): row["status"] for row in rows_of(tmp_path / "marks.csv")}

    first = {("ann", "cache-aside"): "passed", ("bob", "cache-aside"): "unreadable"}
    assert statuses() == first | {("ann", other.name): "unreadable", ("bob", other.name): "not attempted"}
    assert statuses("--lab", "1") == first


@pytest.mark.parametrize(
    ("module", "function"),
    [(download, "code_cells"), (submission, "read"), (submission, "examine"), (grades, "readable_cells")],
)
def test_a_bug_of_the_grader_costs_only_the_rows_of_one_file(tmp_path, monkeypatch, module, function):
    real = getattr(module, function)

    def buggy(*args, **options):
        if "Unlucky" in f"{args}":
            raise KeyError("our bug")
        return real(*args, **options)

    monkeypatch.setattr(module, function, buggy)
    save(tmp_path / "Unlucky.ipynb", IMPORTS, *(cell.replace("ProductService", "Unlucky") for cell in (RIGHT, CHECK)))
    save(tmp_path / "zoe.ipynb", IMPORTS, RIGHT, CHECK)
    result = stampede("grade", tmp_path, "--csv", tmp_path / "marks.csv")
    unlucky, zoe = rows_of(tmp_path / "marks.csv")
    assert (unlucky["status"], zoe["status"], result.exit_code) == ("unreadable", "passed", 1)
    assert result.stdout.endswith("mark them by hand:\n  Unlucky\n")
    assert "KeyError: 'our bug'" in unlucky["message"] and "The grader failed" in result.stdout


def test_code_that_cannot_be_reported_on_costs_only_its_rows(tmp_path):
    ruins_the_host = "import stampede.trace.transport as t; t.encode = None; return"
    save(tmp_path / "ann.ipynb", IMPORTS, "class Mute(Exception):\n    __str__ = None", with_get("raise Mute"), CHECK)
    save(tmp_path / "bob.ipynb", IMPORTS, with_get("raise ValueError('\\ud800 $^$')"), CHECK)
    save(tmp_path / "cy.ipynb", IMPORTS, with_get(ruins_the_host), CHECK)
    result = stampede("grade", tmp_path, "--csv", tmp_path / "marks.csv", "--feedback", tmp_path / "pages")
    assert [row["status"] for row in rows_of(tmp_path / "marks.csv")] == ["failed", "failed", "unreadable"]
    assert result.exit_code == 1 and len(list((tmp_path / "pages").iterdir())) == 3


def test_a_page_that_cannot_be_made_costs_no_other(tmp_path, monkeypatch):
    page = feedback._page
    monkeypatch.setattr(feedback, "_page", lambda each: 1 / 0 if each.student.name == "ann" else page(each))
    for name in ("ann", "bob"):
        (tmp_path / f"{name}.ipynb").write_text("{")
    result = stampede("grade", tmp_path, "--lab", 1, "--csv", tmp_path / "marks.csv", "--feedback", tmp_path / "pages")
    assert result.exit_code == 2 and "ann.html" in result.stderr
    assert [file.name for file in (tmp_path / "pages").iterdir()] == ["bob.html"]
    assert len(rows_of(tmp_path / "marks.csv")) == 2


def test_a_notebook_finds_the_files_that_canvas_renamed(tmp_path):
    uses = "from helpers import TTL\nopen('prices.json').close()\nopen('week-1.txt').close()"
    save(tmp_path / "team_1_41_901_lab-1.ipynb", IMPORTS, uses + "\n" + RIGHT.replace("ex=30", "ex=TTL"), CHECK)
    files = {"helpers-1.py": "TTL = 300", "helpers-2.py": "TTL = 30", "prices-1.json": "{}", "week-1.txt": ""}
    for upload, (name, text) in enumerate(files.items(), 902):
        (tmp_path / f"team_1_41_{upload}_{name}").write_text(text)
    said = stampede("grade", tmp_path, "--csv", tmp_path / "marks.csv").stdout
    (row,) = rows_of(tmp_path / "marks.csv")
    assert (row["student"], row["id"], row["mark"], row["flags"]) == ("team_1", "41", "1.00", "")
    assert "Taken for lab-1.ipynb from team_1 (id 41), and not 901_lab-1.ipynb from team (id 1)." in said


def test_a_numbered_data_file_does_not_take_the_name_of_another(tmp_path):
    reads = "TTL = int(open('ttl.txt').read()) - int(open('ttl-1.txt').read())"
    save(tmp_path / "ada_41_901_lab.ipynb", IMPORTS, reads + "\n" + RIGHT.replace("ex=30", "ex=TTL"), CHECK)
    (tmp_path / "ada_41_902_ttl.txt").write_text("40")
    (tmp_path / "ada_41_903_ttl-1.txt").write_text("10")
    stampede("grade", tmp_path, "--csv", tmp_path / "marks.csv")
    assert [row["mark"] for row in rows_of(tmp_path / "marks.csv")] == ["1.00"]


def test_a_table_of_the_whole_course_is_split_to_fit_a_terminal(tmp_path):
    (tmp_path / "ann.ipynb").write_text("{")
    labs = [f"--lab={exercise.lab}" for exercise in exercises.in_order()]
    headers = [line for line in stampede("grade", tmp_path, *labs).stdout.splitlines() if line.startswith("student")]
    assert [name for line in headers for name in line.split()[1:]] == [e.name for e in exercises.in_order()]
    assert max(map(len, headers)) <= 100


def test_a_mistaken_command_is_refused(tmp_path):
    assert "no notebooks in" in stampede("grade", tmp_path).stderr
    file = save(tmp_path / "ann.ipynb", "x = 1")
    before = file.read_bytes()
    for options, cause in [
        ([], "read as a lab"),
        (["--lab", "99"], "no lab '99'"),
        (["--csv", tmp_path / "missing" / "marks.csv"], "Cannot write"),
        (["--csv", file], "Cannot write"),
    ]:
        result = stampede("grade", tmp_path, *options)
        assert result.exit_code == 2 and cause in result.stderr
    assert file.read_bytes() == before
