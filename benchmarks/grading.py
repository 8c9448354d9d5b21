"""Grades a class and one ten times its size, on the first lab: uv run python benchmarks/grading.py

A third of the submissions are right, a third break a promise and a third are untouched. Processor time and memory
are those of the command and all its processes, sampled. Only Linux reports the time of processes that have ended.
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import click
import psutil
from tabulate import tabulate

from stampede import course


def hand_in(folder: Path, students: int) -> Counter[str]:
    """Returns the verdicts that the class deserves."""
    lab, solution = ((course.source() / kind / "01-stampede.ipynb").read_bytes() for kind in ("labs", "solutions"))
    kinds = [("passed", solution), ("failed", solution.replace(b"ex=30", b"ex=300")), ("not attempted", lab)]
    for number in range(students):
        (folder / f"student {number}.ipynb").write_bytes(kinds[number % 3][1])
    return Counter(kinds[number % 3][0] for number in range(students))


def measure(students: int) -> list[float]:
    """Seconds, processor seconds, and the peak megabytes of the command itself and of all processes."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, sheet = Path(scratch), Path(scratch, "marks.csv")
        deserved = hand_in(folder, students)
        command = [sys.executable, "-m", "stampede", "grade", folder, "--csv", sheet]
        began, peaks = time.perf_counter(), [0.0, 0.0, 0.0]
        grader = psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"STAMPEDE_PROGRESS": "0"})
        while grader.poll() is None:
            with suppress(psutil.Error):
                family = [grader, *grader.children(recursive=True)]
                memory = [process.memory_info().rss / 2**20 for process in family]
                cpu = sum(sum(process.cpu_times()[:4]) for process in family)
                peaks = list(map(max, peaks, [cpu, memory[0], sum(memory)]))
            time.sleep(0.1)
        seconds = time.perf_counter() - began
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            assert Counter(row["status"] for row in csv.DictReader(file)) == deserved
    return [seconds, *peaks]


@click.command(help=__doc__)
@click.option("--students", default=12, show_default=True, help="The size of the smaller class.")
def main(students: int) -> None:
    small, large = measure(students), measure(10 * students)
    ratios = [big / little for big, little in zip(large, small, strict=True)]
    headers = ["submissions", "seconds", "processor seconds", "MB, the command", "MB, all processes"]
    print(tabulate([[students, *small], [10 * students, *large], ["ratio", *ratios]], headers, floatfmt=".2f"))


if __name__ == "__main__":
    main()
