"""Remakes src/stampede/course/history.json from the repository's commits: uv run python tools/history.py

It holds a fingerprint of every version of the course's files and answers. Run it for each release, after the last
change to a notebook has been committed. A test fails if it was made for another version than the package's.
"""

import json
import subprocess
import tempfile
import tomllib
from pathlib import Path

from stampede import course
from stampede.course import versions
from stampede.grading.copies import answers_in
from stampede.grading.notebook import code_cells

ROOT = Path(__file__).resolve().parents[1]


def git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", "-C", ROOT, *arguments])


def answers_of(solution: bytes) -> dict[str, list[str]]:
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "solution.ipynb")).write_bytes(solution)
        return answers_in(code_cells(file))


def main() -> None:
    if git("rev-parse", "--is-shallow-repository").strip() == b"true":
        raise SystemExit("This clone lacks the earlier commits. Run `git fetch --unshallow` first.")
    state: dict[str, str] = {}
    changes, answers = [], {}
    options = ["--first-parent", "--reverse", "--no-renames", "--diff-filter=AM", "--name-only", "--format=%x00%H"]
    for entry in git("log", *options, "--", *course.PARTS).decode().split("\0")[1:]:
        commit, *names = filter(None, entry.splitlines())
        change = {}
        for name in names:
            content = git("show", f"{commit}:{name}")
            if (version := versions.fingerprint(name, content)) != state.get(name):
                state[name] = change[name] = version
                for exercise, functions in answers_of(content).items() if Path(name).match("solutions/*.ipynb") else ():
                    if functions not in answers.setdefault(exercise, []):
                        answers[exercise].append(functions)
        if change:
            changes.append(change)
    release = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    text = json.dumps({"release": release, "changes": changes, "answers": answers}, indent=0)
    versions.HISTORY.write_text(f"{text}\n", encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
