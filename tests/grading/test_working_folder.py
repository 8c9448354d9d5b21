"""`stampede progress` and `stampede reset`."""

import json

import pytest
from saved import CHECK, IMPORTS, RIGHT, WRONG, save, stampede

from stampede import course, exercises
from stampede.grading.labs import labs_folder

ORIGINAL = course.source() / "labs" / "01-stampede.ipynb"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save(tmp_path / "my-course" / "labs" / "01-stampede.ipynb", IMPORTS, WRONG, CHECK)


def test_progress_shows_every_exercise_and_what_to_do_next(lab):
    lines = [" ".join(line.split()) for line in stampede("progress").stdout.splitlines()]
    assert "01-stampede cache-aside failed 3 of 4 fresh" in lines
    assert f"0 of {len(exercises.names())} exercises passed." in lines
    assert lines[-1].startswith("stampede check cache-aside my-course")


def test_progress_finds_a_renamed_lab_from_inside_the_folder(lab, monkeypatch):
    save(lab.with_name("mine.ipynb"), IMPORTS, RIGHT, CHECK)
    monkeypatch.chdir(lab.parent)
    first, *rest = json.loads(stampede("progress", "--json").stdout)
    assert (first["exercise"], first["status"]) == ("cache-aside", "passed")
    assert [row["status"] for row in rest] == ["not attempted"] * (len(exercises.names()) - 1)


def test_reset_keeps_every_earlier_version_and_progress_starts_again(lab):
    versions = []
    for name, source in (("1", WRONG), ("cache-aside", RIGHT), (lab, RIGHT + "# again")):
        versions.append(save(lab, IMPORTS, source, CHECK).read_bytes())
        assert f"old-{len(versions)}.ipynb" in stampede("reset", name).stdout
        assert lab.read_bytes() == ORIGINAL.read_bytes()
    assert stampede("reset", "01-stampede").exit_code == 0  # an untouched lab needs no copy
    assert [path.read_bytes() for path in sorted(lab.parent.glob("*.old-*"))] == versions
    assert json.loads(stampede("progress", "--json").stdout)[0]["status"] == "not attempted"


@pytest.mark.parametrize("inner", ["my-course", "labs/my-course"])
@pytest.mark.parametrize(
    ("worked_in", "standing_in", "found"),
    [
        (["outer"], "outer", "outer"),
        (["outer"], "inner", "outer"),
        (["inner"], "outer", "inner"),
        (["inner"], "above", "inner"),
        (["inner", "outer"], "outer", "outer"),
        (["inner", "outer"], "inner", "inner"),
        ([], "inner", "inner"),
    ],
)
def test_of_nested_copies_the_nearest_with_work_is_used_and_the_other_is_named(
    tmp_path, monkeypatch, inner, worked_in, standing_in, found
):
    copies = {"outer": tmp_path / "my-course", "inner": tmp_path / "my-course" / inner}
    for name, folder in copies.items():
        (folder / "notebooks/img").mkdir(parents=True)
        answer = RIGHT if name in worked_in else "raise NotImplementedError  # as an earlier release had it"
        save(folder / "labs" / ORIGINAL.name, IMPORTS, answer, CHECK)
    monkeypatch.chdir(tmp_path if standing_in == "above" else copies[standing_in] / "notebooks/img")
    chosen = copies.pop(found)
    (other,) = copies.values()
    assert labs_folder(None).samefile(chosen / "labs")
    assert f"also in {other.resolve()}:" in stampede("reset", "01").stderr
    assert (chosen / "labs" / ORIGINAL.name).read_bytes() == ORIGINAL.read_bytes()
    assert labs_folder(None).samefile(chosen / "labs")  # a reset does not change the choice
    assert labs_folder(other).samefile(other / "labs")


def test_reset_brings_back_a_deleted_lab(lab):
    lab.unlink()
    assert stampede("reset", "01", "my-course").exit_code == 0
    assert [path.read_bytes() for path in lab.parent.iterdir()] == [ORIGINAL.read_bytes()]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["reset", "99"], "Choose from: 01-stampede"),
        (["reset", "01", course.source()], "the course's own copy"),
        (["reset", "01", "."], "no labs in"),
        (["progress", "."], "no labs in"),
    ],
)
def test_a_wrong_name_or_folder_changes_nothing(lab, arguments, cause):
    before = lab.read_bytes()
    result = stampede(*arguments)
    assert result.exit_code == 2 and cause in result.stderr and lab.read_bytes() == before
