"""Which class and which file are judged, and that the commands say so."""

import json
import shutil
from pathlib import Path

import nbformat
import pytest
from saved import CHECK, IMPORTS, RIGHT, WRONG, save, stampede

from stampede import course, exercises
from stampede.course.notebook import code_cells
from stampede.grading.debugging import TASKS
from stampede.grading.reader import OPEN_QUESTION
from stampede.grading.submission import opened

pytestmark = pytest.mark.slow

RELEASED_MUTEX = Path(__file__).parent / "released" / "unsolved" / "02-mutex-0.1.0.json"  # never made again
LAST_EXERCISES = {exercise.lab: exercise.name for exercise in exercises.in_order()}


def shipped(lab):
    return course.source() / "labs" / f"{lab}.ipynb"


def edited(tmp_path, lab, *, in_task="", at_end=""):
    """The lab, with one more cell at the end of its debugging task and one at its very end."""
    notebook = nbformat.read(lab, 4)
    last = [cell for cell in code_cells(lab) if cell.heading in TASKS][-1]
    notebook.cells.insert(last.number, nbformat.v4.new_code_cell(in_task))
    notebook.cells.append(nbformat.v4.new_code_cell(at_end))
    nbformat.write(notebook, file := tmp_path / "lab.ipynb")
    return file


def judged(file, exercise):
    with opened(file) as submission:
        return submission.reading.answers[exercise].name


def named(name, source=RIGHT):
    return source.replace("ProductService", name)


@pytest.mark.parametrize(("lab", "exercise"), LAST_EXERCISES.items())
def test_no_labs_debugging_task_counts_as_its_answer(tmp_path, lab, exercise):
    cells = code_cells(shipped(lab))
    (task,) = {TASKS[cell.heading] for cell in cells if cell.heading in TASKS}
    assert task is None or any(cell.defines(task) for cell in cells if cell.heading in TASKS)
    (answer,) = [name for cell in cells for checked, name in cell.checks() if checked == exercise]
    in_task = f'{named("Renamed")}\ncheck("{exercise}", Renamed)'
    at_end = f'from stampede.bugs.suspects import Ant\ncheck("{exercise}", {task or "Ant"})'
    assert judged(edited(tmp_path, shipped(lab), in_task=in_task, at_end=at_end), exercise) == answer


@pytest.mark.parametrize(
    ("place", "cell", "answer"),
    [
        ("at_end", 'class Mended(KeptLocks): pass\ncheck("mutex", Mended)', "ProductService"),
        ("at_end", f'{named("KeptLocks")}\ncheck("mutex", KeptLocks)', "ProductService"),
        ("at_end", 'check("mutex", KeptLocks(None, None))', "ProductService"),
        ("at_end", '1 / 0\ncheck("mutex", KeptLocks)', "ProductService"),
        ("in_task", 'class Renamed:\n  def (\ncheck("mutex", Renamed)', "ProductService"),
        ("in_task", 'class Better(ProductService): pass\ncheck("mutex", Better)', "Better"),
        ("at_end", 'class Better(ProductService): pass\ncheck("mutex", Better)', "Better"),
        ("at_end", f'{named("Mine")}\ncheck("mutex", Mine)', "Mine"),
    ],
)
def test_what_is_made_from_the_task_is_passed_over_and_any_other_class_counts(tmp_path, place, cell, answer):
    assert judged(edited(tmp_path, RELEASED_MUTEX, **{place: cell}), "mutex") == answer


@pytest.mark.parametrize(
    ("cell", "answer"),
    [
        ('class Trial(ProductService): pass\ncheck("mutex", Trial, only="fresh")', "ProductService"),
        ('1 / 0\ncheck("mutex", Trial, only="fresh")', "ProductService"),
        (
            'ProductService = type("ProductService", (), {})\ncheck("mutex", ProductService, only="fresh")',
            "ProductService",
        ),
        ('class Trial(ProductService): pass\ncheck("mutex", Trial, only=None)', "Trial"),
    ],
)
def test_an_experiment_under_the_open_question_is_passed_over(tmp_path, cell, answer):
    assert judged(edited(tmp_path, RELEASED_MUTEX, at_end=cell), "mutex") == answer


def test_every_lab_ends_with_the_heading_by_which_its_experiments_are_known():
    for lab in LAST_EXERCISES:
        assert f'"## {OPEN_QUESTION}' in shipped(lab).read_text(encoding="utf-8")


def test_a_lab_stays_solved_after_an_experiment(tmp_path):
    trial = f'{named("Trial", WRONG)}\ncheck("cache-aside", Trial, only="fresh")'
    file = save(tmp_path / "labs" / "01-stampede.ipynb", IMPORTS, RIGHT, CHECK, trial)
    assert "cache-aside passed 4 of 4" in " ".join(stampede("progress", tmp_path).stdout.split())
    assert "Cell 5 checks Trial with only=" in stampede("check", "cache-aside", file).stdout


def test_an_answer_may_have_a_tasks_name_by_chance(tmp_path):
    file = tmp_path / "lab.ipynb"
    file.write_bytes(shipped("03-singleflight").read_bytes().replace(b"ProductService", b"Shared"))
    assert judged(file, "singleflight") == "Shared"
    assert judged(save(file, IMPORTS, named("Shared"), named("Shared", CHECK)), "cache-aside") == "Shared"


@pytest.mark.parametrize(("answer", "task", "code"), [(RIGHT, WRONG, 0), (WRONG, RIGHT, 1)], ids=["solved", "unsolved"])
def test_check_names_what_it_judged_and_what_it_passed_over(tmp_path, answer, task, code):
    file = save(tmp_path / "lab.ipynb", IMPORTS, answer, CHECK, named("WithReviews", f"{task}\n{CHECK}"))
    result = stampede("check", "cache-aside", file)
    assert result.exit_code == code and f"Judged: ProductService in {file}\nCell 5 checks WithReviews" in result.stdout


def test_a_passed_copy_of_a_lab_that_was_reset_is_plain_to_see(tmp_path):
    copy = save(tmp_path / "labs" / "01-stampede-Copy1.ipynb", IMPORTS, RIGHT, CHECK)
    lab = shutil.copy(shipped("01-stampede"), copy.parent)
    said = " ".join(stampede("progress", tmp_path).stdout.split())
    assert "cache-aside passed (in a copy) 4 of 4" in said
    assert "ProductService in 01-stampede-Copy1.ipynb (01-stampede.ipynb itself: not attempted)" in said

    shutil.copy(copy, lab)
    first = json.loads(stampede("progress", tmp_path, "--json").stdout)[0]
    assert (first["file"], first["class"]) == (str(lab), "ProductService")
