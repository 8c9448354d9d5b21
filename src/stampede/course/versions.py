"""Tells a file that the course once shipped from one that a learner has edited.

A working folder has a record of what was copied into it. `history.json`, which tools/history.py makes from the
repository's commits, serves for folders with no record and for files that were handed in.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

HISTORY = Path(__file__).with_name("history.json")
RECORD = ".stampede.json"

Record = dict[str, list[str]]  # by a file's path in the course: the fingerprint of each version copied, the latest last


def fingerprint(name: str, content: bytes) -> str:
    """Line ends do not count. Nor do a notebook's outputs, its metadata, or the empty cell that Shift+Enter adds."""
    if name.endswith(".ipynb"):
        with suppress(ValueError, KeyError, TypeError, RecursionError):  # a damaged notebook is taken as bytes
            cells = [(cell["cell_type"], "".join(cell["source"]).strip()) for cell in json.loads(content)["cells"]]
            content = json.dumps([(kind, text.splitlines()) for kind, text in cells if text]).encode()
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def of_file(file: Path) -> str:
    return fingerprint(file.name, file.read_bytes())


@cache
def history() -> dict[str, Any]:
    """Under "changes", the files that each commit changed, with their new fingerprints."""
    content: dict[str, Any] = json.loads(HISTORY.read_bytes())
    return content


def shipped(name: str) -> list[str]:
    """The fingerprint of each earlier version of a file."""
    return [change[name] for change in history()["changes"] if name in change]


def likeliest_origin(found: Mapping[str, str]) -> dict[str, str]:
    """The fingerprints of the first commit that has the most in common with those `found` in a folder."""
    states: list[dict[str, str]] = [{}]
    for change in history()["changes"]:
        states.append(states[-1] | change)
    return max(states, key=lambda state: len(state.items() & found.items()))


def read_record(folder: Path) -> Record:
    """Without a usable record, fewer files are known to be unedited, and so fewer are replaced."""
    try:
        return {name: list(known) for name, known in json.loads((folder / RECORD).read_bytes()).items() if known}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def note(record: Record, name: str, version: str) -> None:
    record[name] = [*(earlier for earlier in record.get(name, ()) if earlier != version), version]
