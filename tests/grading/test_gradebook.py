"""Marks go into the file that Canvas or Moodle exported. The files here follow those platforms' exporters."""

import csv
import io
from pathlib import Path, PurePosixPath
from types import SimpleNamespace

import pytest
from saved import CHECK, IMPORTS, RIGHT, WRONG, save, stampede

from stampede.errors import StampedeError
from stampede.grading import gradebook
from stampede.grading.download import File
from stampede.grading.roster import Student

CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Notes,Quiz (7),Lab 1 (8),Current Score (2026)
,,,,,,,Manual Posting,
    Points Possible,,,,,,5.00,20.00,(read only)
"Okafor, Ada",41,007,aokafor,"A, and B","=said ""hi""
twice",4.50,,90.00
"Müller, Zoë",42,008,zm,A,,EX,,
"Li, Wei",43.0,009,wli1,A,,,,
"Li, Wei",44,010,wli2,A,,,12.00,
"Roe, Bo",45,011,broe,A,,,EX,
"Doe, Cy",46,012,cdoe,A,,,N/A,
"""
MOODLE = """\
\ufeffIdentifier,"Full name","Email address",Status,Grade,"Maximum grade","Grade can be changed","Last modified (grade)"
"Participant 77","Ada Okafor",ada@example.org,"Submitted for grading",,100.00,Yes,-
"Participant 78","Zoë O'Neil",zoe@example.org,"Submitted for grading",,100.00,Yes,-
"Participant 79","Bo Roe",bo@example.org,"No submission",,100.00,Yes,-
"Participant 80","Cy Doe",cy@example.org,"Submitted for grading",,100.00,No,-
"""
GROUPS = """\
Identifier,"Full name",Status,Group,Grade,"Maximum grade"
"Participant 1",Ada,Submitted,"Team 2",,10.00
"Participant 2",Bo,Submitted,Team_1,,10.00
"Participant 3",Cy,Submitted,"Team 2",,10.00
"""


def table(text, delimiter=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))


def marked(name, id, platform, mark, failed=False, kind="notebook"):
    student = Student(name, id, [File(PurePosixPath(name), Path(name), kind)], platform=platform)
    return SimpleNamespace(student=student, mark=mark, grader_failed=failed)


@pytest.fixture
def fill(tmp_path):
    """Returns the cells that changed, by line and column, and the names under each heading's first word."""

    def run(text, *transcripts, column=None, replace=False, delimiter=","):
        (tmp_path / "in.csv").write_bytes(text.encode())
        book = gradebook.read(tmp_path / "in.csv", column)
        book.fill(transcripts, replace)
        book.write(tmp_path / "out.csv", overwrite=True)
        copy = (tmp_path / "out.csv").read_bytes().decode()
        lines = enumerate(zip(table(text, delimiter), table(copy, delimiter), strict=True))
        changed = {
            (n, c): new for n, pair in lines for c, (old, new) in enumerate(zip(*pair, strict=True)) if old != new
        }
        return changed, {heading.split()[0].strip(","): names for heading, names in book.notes.items()}

    return run


def test_canvas_is_matched_by_id_and_no_other_cell_changes(fill):
    marks = {"41": 1, "43": 1 / 3, "44": 0.5, "45": 1, "46": 1, "99": 1}
    students = [marked(f"s{id}", id, "Canvas", mark) for id, mark in marks.items()]
    changed, notes = fill(CANVAS, *students, column="Lab 1")
    assert changed == {(3, 7): "20.00", (5, 7): "6.67"}
    assert notes == {
        "Marked": ["Li, Wei (44): 12.00, not 10.00"],
        "Excused": ["Roe, Bo (45)", "Doe, Cy (46)"],
        "No": ["s99"],
        "Nothing": ["Müller, Zoë (42)"],
    }
    assert fill(CANVAS, *students, column="8", replace=True)[0] == changed | {(6, 7): "10.00"}


def test_canvas_with_semicolons_decimal_commas_and_split_names(fill):
    text = "\ufeffLastName;FirstName;ID;Section;Lab, part 1 (8)\n    Points Possible;;;;1.000,00\nOkafor;Ada;41;A;\n"
    assert fill(text, marked("Ada Okafor", "", "", 0.75), delimiter=";")[0] == {(2, 4): "750,00"}


def test_a_name_that_was_given_by_hand_must_fit_one_row_and_be_alone_in_that(fill):
    names = ["Zoe\N{COMBINING DIAERESIS} Müller", "Wei Li", "wli1", "aokafor", "Ada Okafor"]
    empty = marked("cdoe", "", "", 0, kind="empty folder")
    changed, notes = fill(CANVAS, *(marked(name, "", "", 1) for name in names), empty, column="Lab 1")
    assert changed == {(4, 7): "20.00", (5, 7): "20.00"}
    assert notes["No"] == ["Wei Li", "aokafor", "Ada Okafor"] and "Doe, Cy (46)" in notes["Nothing"]


def test_moodle_is_matched_by_its_participants_number(fill):
    students = [("Ada Okafor", "77"), ("Zoë ONeil", "78"), ("Cy Doe", "80"), ("Bo Roe", "179"), ("Team", "79")]
    changed, notes = fill(MOODLE, *(marked(name, id, "Moodle", 0.8) for name, id in students))
    assert changed == {(1, 4): "80.00", (2, 4): "80.00"}
    assert notes == {"Excused": ["Cy Doe (80)"], "No": ["Bo Roe", "Team"], "Nothing": ["Bo Roe (79)"]}


def test_moodle_anonymous_and_in_another_language(fill):
    text = 'ID,Status,Bewertung,Bestwertung\nTeilnehmer/in7,Abgegeben,,"12,50"\n'
    assert fill(text, marked("Teilnehmerin (7)", "7", "Moodle", 0.5), column="Bewertung")[0] == {(1, 2): "6,25"}


def test_each_member_of_a_moodle_group_gets_its_mark_and_not_whoever_has_its_number(fill):
    groups = marked("Team 1", "1", "Moodle", 1), marked("Team 2", "2", "Moodle", 0.5)
    assert fill(GROUPS, *groups)[0] == {(1, 4): "5.00", (2, 4): "10.00", (3, 4): "5.00"}


def test_no_mark_is_written_for_another_platforms_id_or_after_a_failure_of_the_grader(fill):
    assert (
        fill(MOODLE, marked("Ada Okafor", "77", "Canvas", 1), marked("Bo Roe", "79", "Moodle", 0, failed=True))[0] == {}
    )


@pytest.mark.parametrize(
    ("content", "column", "cause"),
    [
        (CANVAS, None, r"--column: 'Quiz \(7\)', 'Lab 1 \(8\)'\.$"),
        (CANVAS, "Lab 2", "--column: 'Quiz"),
        (CANVAS.replace("20.00", "0.00"), "Lab 1", "not marked in points"),
        (CANVAS.replace("Points Possible", ""), "Lab 1", "no line of Points Possible"),
        (CANVAS + "Late,47\n", "Lab 1", "'Late' has 2 cells"),
        (MOODLE.replace("100.00", '"1\n2\n3"'), None, "not marked in points"),
        (MOODLE, "Note", "no column 'Note'"),
        ("First name,Last name,Assignment: Lab 1 (Real)\nAda,Okafor,-\n", None, "grading worksheet"),
        ("", None, "neither"),
        (CANVAS.encode("cp1252"), "Lab 1", "UTF-8"),
    ],
)
def test_a_file_that_cannot_be_filled_in_is_refused(tmp_path, content, column, cause):
    (tmp_path / "in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(StampedeError, match=cause):
        gradebook.read(tmp_path / "in.csv", column)


@pytest.mark.slow
def test_from_a_download_to_the_file_to_import(tmp_path):
    save(tmp_path / "class" / "okaforada_41_901_lab.ipynb", IMPORTS, RIGHT, CHECK)
    save(tmp_path / "class" / "liwei_43_902_lab.ipynb", IMPORTS, WRONG, CHECK)
    (exported := tmp_path / "grades.csv").write_bytes(CANVAS.encode())
    command, copy = (
        ["grade", tmp_path / "class", "--gradebook", exported, "--column", "Lab 1"],
        tmp_path / "grades-marked.csv",
    )
    result = stampede(*command)
    assert result.exit_code == 0 and "Wrote 2 marks for cache-aside, out of 20 points" in result.stdout
    assert "cells are unchanged:\n  Müller, Zoë (42)" in result.stdout
    written = copy.read_bytes().decode()
    assert [line[7] for line in table(written)[3:6]] == ["20.00", "", "10.00"]

    for options, cause in [([], "--overwrite"), (["--overwrite", "--csv", exported], "another name")]:
        assert cause in stampede(*command, *options).stderr
    (tmp_path / "class" / "okaforada_41_903_02-mutex.ipynb").write_text("{")
    result = stampede(*command, "--overwrite")
    assert result.exit_code == 2 and "01-stampede, 02-mutex. Name those that count with --lab" in result.stderr
    assert (exported.read_bytes().decode(), copy.read_bytes().decode()) == (CANVAS, written)
