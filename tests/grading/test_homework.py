"""From a platform's zip to marks, flags and each student's page."""

import html
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from answers import blocking
from answers.cache_aside import Plain
from saved import CHECK, IMPORTS, RIGHT, WRONG, rows_of, save, stampede, with_get, zipped

from stampede import check, course, exercises
from stampede.checking.checker import examine
from stampede.checking.verdicts import Report, Verdict
from stampede.course.notebook import code_cells, is_solution
from stampede.grading import feedback, marks
from stampede.grading.copies import functions_in, holds_solution
from stampede.grading.roster import Student
from stampede.grading.submission import opened
from stampede.service.packing import pack
from stampede.solutions import answer_cells, solution

pytestmark = pytest.mark.slow

LAB, SOLUTION, LESSON = (course.source() / kind / "01-stampede.ipynb" for kind in ("labs", "solutions", "notebooks"))
SERVICE = "from stampede.board import service\n"
HOSTILE = "raise ValueError('<script>alert(1)</script>')"
EXPORTED = f"# In[1]:\n{IMPORTS}\n# In[2]:\n1 / 0\n# In[ ]:\n{RIGHT}\n{CHECK}".replace("ProductService", "Mine")


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    home = tmp_path_factory.mktemp("homework")

    def lab(*cells):
        return save(home / "lab.ipynb", IMPORTS, *cells, CHECK).read_bytes()

    pasted = "\n".join(answer_cells("cache-aside")[0]).replace("### BEGIN SOLUTION", "# mine")
    whole = {"labs": LAB, "solutions copy": SOLUTION, "answers": SOLUTION, "notebooks": LESSON}
    files = {
        "ada_1_11_draft.ipynb": lab(WRONG),
        "ada_1_12_final.ipynb": lab("from helper import ProductService"),
        "ada_1_13_helper.py": f"import json\n{RIGHT}",
        "ada_1_14_notes.pdf": "",
        "bo_LATE_2_21_01-stampede.ipynb.txt": lab(WRONG),
        "cy_3_31_service.py": f"import json\n{RIGHT}",
        "di_4_41_work.zip": zipped({"notebooks/mine.ipynb": lab(RIGHT), "labs/01-stampede.ipynb": LAB.read_bytes()}),
        "ed_5_51_all.zip": zipped({f"{name}/{file.name}": file.read_bytes() for name, file in whole.items()}),
        "fay_6_61_a.ipynb": SOLUTION.read_bytes(),
        "gil_7_71_a.ipynb": lab(pasted),
        "hal_8_81_a.ipynb": lab(SERVICE + 'ProductService = service("mutex")'),
        "ivy_9_91_a.zip": zipped({"../a.ipynb": lab(RIGHT)}),
        "jo_10_101_a.ipynb": lab(with_get(HOSTILE)),
        "kim_11_111_export.py": EXPORTED,
        "lu_12_121_01-stampede.ipynb": LESSON.read_bytes(),
        "index.html": "",
    }
    (download := home / "submissions.zip").write_bytes(zipped(files))
    result = stampede("grade", download, "--csv", home / "marks.csv", "--feedback", home / "pages")
    assert result.exit_code == 0, result.output
    rows = {row["student"]: row for row in rows_of(home / "marks.csv")}
    return SimpleNamespace(said=result.stdout, rows=rows, home=home, files=files)


def test_each_student_has_a_status_a_mark_and_flags(graded):
    assert {name: (row["status"], row["mark"], row["flags"]) for name, row in graded.rows.items()} == {
        "ada": ("passed", "1.00", ""),
        "bo": ("failed", "0.50", "late"),
        "cy": ("passed", "1.00", ""),
        "di": ("passed", "1.00", ""),
        "ed": ("not attempted", "0.00", ""),
        "fay": ("passed", "1.00", "copy of the solution"),
        "gil": ("passed", "1.00", "copy of the solution"),
        "hal": ("failed", "0.00", "refused access"),
        "ivy": ("unreadable", "0.00", ""),
        "jo": ("failed", "0.00", ""),
        "kim": ("passed", "1.00", ""),
        "lu": ("unreadable", "0.00", ""),
    }
    assert (graded.rows["di"]["file"], graded.rows["di"]["id"]) == ("di_4_41_work.zip/notebooks/mine.ipynb", "4")
    assert "course's own classes" in graded.rows["hal"]["message"]
    assert "leads out of it" in graded.rows["ivy"]["message"] and "is a lesson" in graded.rows["lu"]["message"]


def test_every_file_is_judged_or_listed_with_its_reason(graded):
    assert [name for name in graded.files if name not in graded.said] == []
    for line in (
        "ada_1_11_draft.ipynb: For cache-aside its status is failed. ada_1_12_final.ipynb counted instead.",
        "ed_5_51_all.zip/solutions copy/01-stampede.ipynb: It is among the course's solutions.",
        "ed_5_51_all.zip/answers/01-stampede.ipynb: It is the course's solution.",
        "verbatim copy of the solution:\n  fay: cache-aside, in fay_6_61_a.ipynb\n  gil:",
    ):
        assert line in graded.said


def test_a_page_tells_each_failure_with_its_steps_and_keeps_text_as_text(graded):
    pages = {page.stem: page.read_text(encoding="utf-8") for page in (graded.home / "pages").iterdir()}
    assert set(pages) == set(graded.rows)
    assert all(words in pages["bo"] for words in ("fresh: broken", "Scenario:", "Expected:", "Happened:", "0.50"))
    assert re.search(r"The steps that matter.*in get, line \d+: .*GET \d -&gt; .*Hint: ", pages["bo"], re.S)
    assert "<script" not in pages["jo"] and html.escape("<script>alert(1)") in pages["jo"]
    assert "notes.pdf" in pages["ada"] and "notes.pdf" not in pages["bo"]
    assert re.search(r"Next: open the lab <code>01-stampede.ipynb</code>.*hint\(", pages["ed"])
    assert "Next:" not in pages["ada"]
    assert not any("stampede-" in page or str(graded.home) in page for page in pages.values())


@pytest.mark.parametrize(("option", "place", "file"), [("--csv", "m.csv", "m.csv"), ("--feedback", ".", "ada.html")])
def test_no_file_is_overwritten_unasked(tmp_path, option, place, file):
    save(tmp_path / "class" / "ada.ipynb", IMPORTS, with_get("raise NotImplementedError"), CHECK)
    (tmp_path / file).write_text("mine")
    result = stampede("grade", tmp_path / "class", option, tmp_path / place)
    assert result.exit_code == 2 and "--overwrite" in result.stderr and (tmp_path / file).read_text() == "mine"
    stampede("grade", tmp_path / "class", option, tmp_path / place, "--overwrite")
    assert "not attempted" in (tmp_path / file).read_text(encoding="utf-8")


def test_pages_stay_in_their_folder_and_apart():
    pages = feedback.pages(Path("out"), [Student(name) for name in ("..", "a\\b", "A:b", "Zoë")])
    assert [page.as_posix() for page in pages] == [
        "out/student.html",
        "out/a_b.html",
        "out/A_b (2).html",
        "out/Zoë.html",
    ]


def test_python_files_alone_need_the_lab_named(tmp_path):
    (tmp_path / "ada.py").write_text(f"import json\n{RIGHT}")
    assert "Name it with --lab" in stampede("grade", tmp_path).stderr
    assert re.search(r"ada +passed", stampede("grade", tmp_path, "--lab", "1").stdout)


@pytest.mark.parametrize(
    ("broken", "mark"),
    [
        ([], 1),
        (["one-query", "calm-waiters", "own-lock", "no-herd"], 0),  # what plain cache-aside does not keep
        (["own-lock"], 3 / 4),
        (["killed-holder"], 4 / 5),
        (["right"], 0),
    ],
)
def test_the_mark_counts_what_plain_cache_aside_does_not_keep(broken, mark):
    mutex = exercises.find("mutex")
    verdicts = [Verdict(promise, "failed" if promise.name in broken else "passed") for promise in mutex.promises]
    assert marks.mark(Report(mutex, verdicts)) == pytest.approx(mark)


class NoCache(Plain):
    async def get(self, product_id):
        return await self.db.fetch(product_id)


class BlockingNoCache(blocking.CacheAside):
    def get(self, product_id):
        return self.db.fetch(product_id)


def undefended():
    """The slow tier has the cases that once earned something, and the sweep has all."""
    once_earned = {("threads", blocking.CacheAside), ("stale-set", NoCache)}
    for exercise in exercises.in_order():
        caching = [Plain, blocking.CacheAside] * (exercise.name != "cache-aside")  # for which they are the answer
        for cls in (*caching, NoCache, BlockingNoCache):
            tier = [] if (exercise.name, cls) in once_earned else [pytest.mark.sweep]
            yield pytest.param(exercise, cls, id=f"{exercise.name}-{cls.__name__}", marks=tier)


@pytest.mark.parametrize(("exercise", "cls"), list(undefended()))
def test_an_answer_with_no_defence_earns_nothing(exercise, cls):
    assert marks.mark(examine(exercise, pack(cls))) == 0


WRAPS = """\
class ProductService:
    def __init__(self, redis, db):
        self.inner = service("cashews")(redis, db)

    async def get(self, product_id):
        return await self.inner.get(product_id)
"""


@pytest.mark.parametrize(
    ("name", "source"),
    [("a.py", 'class ProductService(service("mutex")): pass'), ("a.ipynb", WRAPS)],
    ids=["subclass", "wrapper"],
)
def test_a_class_that_is_built_on_the_courses_own_is_no_answer(tmp_path, name, source):
    file = save(tmp_path / name, IMPORTS, SERVICE + source, CHECK)
    if name == "a.py":
        file.write_text(SERVICE + source)
    with opened(file) as submission:
        result = submission.check(exercises.find("cache-aside"), only="cached", runs=0)
        assert result.status == "failed" and "course's own classes" in " ".join([result.cause, *result.refusals])
    if name == "a.py":  # a search is no exercise
        assert stampede("search", file, "--only", "cached", "--runs", 0).exit_code == 0


def test_a_notebook_warns_that_the_courses_class_will_not_count(capsys):
    check("cache-aside", solution("cache-aside"), only="cached", runs=0)
    assert "does not count it as your answer" in capsys.readouterr().out


def test_trying_out_the_courses_class_does_not_displace_ones_own(tmp_path):
    file = save(tmp_path / "a.ipynb", IMPORTS, RIGHT, CHECK, SERVICE + 'check("cache-aside", service("mutex"))')
    result = stampede("check", "cache-aside", file, "--runs", 0)
    assert result.exit_code == 0 and "Cell 5 checks a class that comes from the course" in result.stdout


@pytest.mark.parametrize("exercise", exercises.in_order(), ids=lambda exercise: exercise.name)
def test_each_solution_is_recognised_and_neither_its_lab_nor_its_lesson_is(exercise):
    for kind in ("solutions", "labs", "notebooks"):
        if (file := course.source() / kind / f"{exercise.lab}.ipynb").exists():
            functions = functions_in(cell.source for cell in code_cells(file))
            assert is_solution(file) == holds_solution(exercise.name, functions) == (kind == "solutions")


def test_a_copy_of_an_earlier_releases_solution_is_recognised():
    earlier = functions_in([(Path(__file__).parent / "released" / "singleflight-solution-0.1.0.txt").read_text()])
    assert holds_solution("singleflight", earlier) and not earlier <= functions_in(answer_cells("singleflight")[0])


def test_a_cell_of_no_known_type_is_damage_and_not_the_students_mistake(tmp_path):
    file = save(tmp_path / "a.ipynb", IMPORTS, RIGHT, CHECK)
    file.write_text(file.read_text().replace('"code"', '"Code"', 1))
    assert "cell 2 is of no known type" in stampede("check", "cache-aside", file).stderr
