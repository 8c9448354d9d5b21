"""The instructor's plans agree with the notebooks."""

import re

import nbformat
import pytest
from lesson import ROOT

TOTALS = {"90 minutes": 90, "Three hours": 180, "Half a day": 240, "A full day": 480, "A second": 480, "A third": 480}
GUIDE = (ROOT / "docs" / "teaching.md").read_text(encoding="utf-8")


def stated(folder, number):
    """The minutes of the notebook with this number, as a list, which is empty if there is none."""
    openings = [nbformat.read(file, 4).cells[0].source for file in ROOT.glob(f"{folder}/{number}-*.ipynb")]
    return [int(re.search(r"about\s+(\d+)\s+minutes", opening)[1]) for opening in openings]


@pytest.mark.parametrize("plan", TOTALS)
def test_a_plan_adds_up_and_gives_each_notebook_its_time(plan):
    table = re.search(rf"^\| {plan}.*?\n\n", GUIDE, re.MULTILINE | re.DOTALL)[0]
    rows = [(part, list(map(int, times.split("+")))) for part, times in re.findall(r"\| (.+) \| ([\d +]+) \|", table)]
    assert sum(sum(times) for _, times in rows) == TOTALS[plan]
    labs = []
    for part, times in rows:
        if found := re.match(r"(Lesson|Lab) (\w+)( and its lab)?", part):
            folders = ["labs"] if found[1] == "Lab" else ["notebooks", "labs"] if found[3] else ["notebooks"]
            for folder, allowed in zip(folders, times, strict=True):
                assert all(allowed >= minutes for minutes in stated(folder, found[2])), part
            labs += [int(found[2])] if "labs" in folders else []
    assert labs == list(range(labs[0], labs[0] + len(labs))) and (labs[0] == 1 or plan in ("A second", "A third"))
