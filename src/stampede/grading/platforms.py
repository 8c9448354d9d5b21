"""Reads whose a file is from the name that Canvas, Moodle or Blackboard gave it. docs/grading.md has the sources."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from .download import File

_MOODLE = re.compile(r"(?P<name>.+?)(?:_(?P<id>\d+))?_assignsubmission_[a-z]+(?:_(?P<original>.*))?")
# The word before the time is "attempt" in the language of whoever downloads.
_BLACKBOARD = re.compile(r"(?P<head>.+_.+)_[^_]+_(?P<time>\d{4}(?:-\d\d){5})(?:_(?P<original>.+)|\.txt)")
_CANVAS = re.compile(
    r"(?:(?P<name>[\w-]*?)_)??(?P<late>(?:LATE|late)_)?(?P<id>anon_[A-Za-z0-9]{5}|(?<=_)\d+)_"
    r"(?:(?P<upload>\d+)_(?P<original>.+)|(?:text|link)\.html)"
)


@dataclass(frozen=True)
class Label:
    """What a platform's name for a file or folder says."""

    platform: str
    name: str
    id: str
    depth: int  # which part of the file's path it is
    original: str  # the file's name as it was uploaded; empty for a folder, or a file that the platform wrote
    attempt: str = ""
    upload: str = ""  # a number that no other upload has
    late: bool = False


def labels_of(files: Sequence[File]) -> dict[File, Label]:
    """For each file that has one: the first label along its path."""
    usernames = _usernames(files)
    labels = {}
    for file in files:
        found = (_label(part, depth, usernames) for depth, part in enumerate(file.shown.parts))
        if label := next(filter(None, found), None):
            labels[file] = label
    return labels


def _label(part: str, depth: int, usernames: dict[str, str]) -> Label | None:
    if part.startswith("."):  # macOS keeps a file's attributes in ._NAME
        return None
    if found := _MOODLE.fullmatch(part):
        return Label("Moodle", found["name"], found["id"] or "", depth, found["original"] or "")
    if found := _BLACKBOARD.fullmatch(part):
        user = usernames[found["head"]]
        return Label("Blackboard", user, user, depth, found["original"] or "", attempt=found["time"])
    if found := _CANVAS.fullmatch(part):
        name, original, upload = found["name"] or found["id"], found["original"] or "", found["upload"] or ""
        return Label("Canvas", name, found["id"], depth, original, upload=upload, late=bool(found["late"]))
    return None


def _usernames(files: Sequence[File]) -> dict[str, str]:
    """Blackboard joins the assignment and the username with an underscore, and either may hold more of them.

    Its receipt for an attempt opens with "Name: Ada Okafor (username)". With none, the assignment is what all the
    names in one folder begin with.
    """
    folders: dict[PurePosixPath, set[str]] = {}
    usernames = {}
    for file in files:
        for place in (file.shown, *file.shown.parents):
            if not place.name.startswith(".") and (found := _BLACKBOARD.fullmatch(place.name)):
                folders.setdefault(place.parent, set()).add(head := found["head"])
                if not found["original"] and head.endswith(f"_{(user := _user_on(file))}"):
                    usernames[head] = user
    for heads in folders.values():
        start = os.path.commonprefix(list(heads)).rfind("_") + 1
        usernames = {head: head[start:] for head in heads} | usernames
    return usernames


def _user_on(receipt: File) -> str:
    with suppress(OSError), receipt.path.open(encoding="utf-8", errors="replace") as text:
        if found := re.search(r"\(([^()]+)\)\s*$", text.readline(500)):
            return found[1]
    return ""
