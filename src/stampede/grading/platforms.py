"""Reads whose a file is from the name that Canvas, Moodle or Blackboard gave it. docs/grading.md has the sources.

Canvas writes okaforada_LATE_4101_90001_lab.ipynb, with the student's id and then the upload's number, or for an
anonymous download anon_aB3dE_90001_lab.ipynb. Moodle writes Ada Okafor_77_assignsubmission_file/lab.ipynb, in folders
or not, with the participant number. Blackboard writes Lab 1_aokafor_attempt_2026-03-01-10-15-00_lab.ipynb.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from statistics import median_low

from .download import File

_MOODLE = re.compile(r"(?P<name>.+?)(?:_(?P<id>\d+))?_assignsubmission_[a-z]+(?:_(?P<original>.*))?")
# The word before the time is "attempt" in the language of whoever downloads.
_BLACKBOARD = re.compile(r"(?P<head>.+_.+)_[^_]+_(?P<time>\d{4}(?:-\d\d){5})(?:_(?P<original>.+)|\.txt)")
# Canvas keeps a name's combining marks, which Python's \w lacks, so any character beyond ASCII is let in.
_CANVAS_OWNER = (
    r"(?:(?P<name>[\w\x80-\U0010ffff-]*?)_)??(?P<late>(?:LATE|late)_)?(?P<id>anon_[A-Za-z0-9]{5}|(?<=_)[0-9]+)_"
)
_CANVAS_ENTRY = re.compile(_CANVAS_OWNER + r"(?:text|link)\.html")
_CANVAS_UPLOAD = re.compile(_CANVAS_OWNER + r"(?P<upload>[0-9]+)_(?P<original>.+)")
_NUMBERED = re.compile(r"([1-9][0-9]*)_(.+)")
# What Canvas adds to a file's name if the student has uploaded that name before: a count, or from the eighth a UUID.
_REPEAT = re.compile(r"-(?:[0-9]{1,2}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?=(?:\.\w+)*$)")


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
    doubt: str = ""  # a sentence, if the name can be read in two ways

    @property
    def unrepeated(self) -> str:
        """The name that the file had on the student's disk, if the platform took it for a repeated upload."""
        return _REPEAT.sub("", self.original) if self.platform == "Canvas" else self.original


def labels_of(files: Sequence[File]) -> dict[File, Label]:
    """For each file that has one: the first label along its path."""
    usernames = _usernames(files)
    labels = {}
    for file in files:
        found = (_label(part, depth, usernames) for depth, part in enumerate(file.shown.parts))
        if label := next(filter(None, found), None):
            labels[file] = label
    return labels | _numbered_groups(labels)


def _numbered_groups(labels: Mapping[File, Label]) -> dict[File, Label]:
    """New labels for the Canvas files whose owner's name may end in a number, which was taken for the id.

    team_1_4101_90001_a.py is either a.py from team_1, or 90001_a.py from a student with the id 1. Canvas numbers
    uploads in order, so the right reading has the upload number nearer to those of the files that are not in doubt.
    If all are in doubt, a group's number is short, and an upload's number is greater than an id.
    """
    uploads = {file: label for file, label in labels.items() if label.upload}
    others = {}
    for file, label in uploads.items():
        if label.id.isdigit() and not label.late and (found := _NUMBERED.fullmatch(label.original)):
            name = f"{label.name}_{label.id}"
            others[file] = replace(label, name=name, id=label.upload, upload=found[1], original=found[2])
    sure = [int(label.upload) for file, label in uploads.items() if file not in others]
    usual = median_low(sure) if sure else None

    def likelier(student: Label, group: Label) -> Label:
        if usual is None:
            is_group = len(student.id) < 4 and int(group.upload) > int(group.id)
        else:
            is_group = abs(int(group.upload) - usual) < abs(int(student.upload) - usual)
        taken, other = (group, student) if is_group else (student, group)
        return replace(taken, doubt=f"Taken for {_in_words(taken)}, and not {_in_words(other)}.")

    return {file: likelier(labels[file], group) for file, group in others.items()}


def _in_words(label: Label) -> str:
    return f"{label.original} from {label.name} (id {label.id})"


def _label(part: str, depth: int, usernames: dict[str, str]) -> Label | None:
    if part.startswith("."):  # macOS keeps a file's attributes in ._NAME
        return None
    if found := _MOODLE.fullmatch(part):
        return Label("Moodle", found["name"], found["id"] or "", depth, found["original"] or "")
    if found := _BLACKBOARD.fullmatch(part):
        user = usernames[found["head"]]
        return Label("Blackboard", user, user, depth, found["original"] or "", attempt=found["time"])
    if found := _CANVAS_ENTRY.fullmatch(part) or _CANVAS_UPLOAD.fullmatch(part):
        fields = found.groupdict()
        name, original, upload = found["name"] or found["id"], fields.get("original", ""), fields.get("upload", "")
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
