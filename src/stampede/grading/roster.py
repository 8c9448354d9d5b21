"""Who handed in which files. Where that is in doubt, nothing is graded."""

import os
import re
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from .. import exercises
from ..course.notebook import checked_in, is_solution
from ..errors import StampedeError
from . import archives
from .download import File
from .platforms import Label, labels_of
from .submission import LARGEST_NEIGHBOUR

_ENDING = re.compile(r"\.(ipynb(\.txt|\.json)?|py|txt|json)$", re.IGNORECASE)
_GROUP = re.compile(r"(?<![a-z])(submissions|students|section)(?![a-z])", re.IGNORECASE)
_COPY = re.compile(r"([-_. ]*\(\d{1,2}\)|[-_. ]+(copy ?\d*|old-\d+))+$", re.IGNORECASE)
_AS_NAMED = "If each file and folder at the top is one student, add --as-named."


@dataclass
class Student:
    name: str
    id: str = ""  # the platform's
    files: list[File] = field(default_factory=list)
    late: set[Path] = field(default_factory=set)
    platform: str = ""
    uploads: set[Path] = field(default_factory=set)  # copies of its files under the names that the platform gave them
    doubts: set[str] = field(default_factory=set)  # a line for each name that can be read in two ways

    @property
    def readable(self) -> set[Path]:
        """What the student's code may read."""
        return self.uploads | {file.path for file in self.files if file.kind != "notebook"}


class Unclear(StampedeError):
    def __init__(self, why: str) -> None:
        super().__init__(f"It is unclear who is who, so nothing was graded. {why}")


def identify(files: Sequence[File], scratch: Path, *, title: str, as_named: bool) -> tuple[list[Student], list[File]]:
    """The students, and the files that are nobody's. `title` is the download's own name."""
    labels = {} if as_named else labels_of(files)
    if any(file.kind != "other" for file in labels):
        students = _by_label(files, labels, scratch)
    else:
        students = _by_name(files, title, as_named)
    theirs = {file.shown for student in students for file in student.files}
    students.sort(key=lambda student: student.name.casefold())
    return students, [file for file in files if file.shown not in theirs]


def _by_label(files: Sequence[File], labels: dict[File, Label], scratch: Path) -> list[Student]:
    platform = next(label.platform for file, label in labels.items() if file.kind != "other")
    labels = {file: label for file, label in labels.items() if label.platform == platform}
    if others := [file for file in files if file not in labels and file.kind not in ("other", "empty folder")]:
        raise Unclear(
            f"Some files are named as {platform} names them, and these are not: {_some(f.shown for f in others)}. "
            f"Name them like the rest, or grade them apart. {_AS_NAMED}"
        )
    uploads: dict[tuple[str, str, str], tuple[str, ...]] = {}
    students: dict[tuple[str, str], Student] = {}
    places: dict[str, set[tuple[str, ...]]] = defaultdict(set)  # by name: the folders that hold files under it
    homes: dict[object, Path] = defaultdict(lambda: Path(tempfile.mkdtemp(dir=scratch)))
    for file, label in sorted(labels.items(), key=lambda pair: _precedence(pair[1])):
        key, place = (label.name, label.id), file.shown.parts[: label.depth + 1]
        if label.upload and uploads.setdefault((*key, label.upload), place) != place:
            raise Unclear(f"{file.shown} is named as if by {platform}, but another file has its numbers. {_AS_NAMED}")
        places[label.name].add(place[:-1])
        student = students.setdefault(key, Student(*key, platform=platform))
        if place == file.shown.parts and file.path.is_file():
            file = _as_uploaded(file, label, home := homes[key, label.attempt, file.shown.parent])
            if file.kind != "notebook":
                student.uploads.add(home / label.original)
        student.files.append(file := _unless_solutions(file, label.depth))
        if label.late:
            student.late.add(file.path)
        if label.doubt:
            student.doubts.add(f"{place[-1]}: {label.doubt}")

    namesakes = Counter(name for name, _ in students)
    order = {file.shown: place for place, file in enumerate(files)}
    for student in students.values():
        student.files.sort(key=lambda file: order[file.shown])  # of equal answers, the download's first counts
        if len(students) == 1:  # names such as cs101_2026_1001_ada.ipynb only look like a platform's
            _require_one_author(student, most=2)
        if namesakes[student.name] > 1:
            if len(places[student.name]) > 1:  # Moodle numbers a student afresh for each assignment
                raise Unclear(
                    f"{student.name} has several numbers, in several downloads. Grade one download at a time."
                )
            student.name += f" ({student.id})"
    return list(students.values())


def _precedence(label: Label) -> tuple[bool, int]:
    """Of the files that may have had one name, the first in this order gets it, which is the latest upload.

    Only data is an exception: data-1.json may be a file of its own, so it never displaces data.json.
    """
    is_numbered_data = label.unrepeated != label.original and not label.original.endswith(".py")
    return is_numbered_data, -int(label.upload or 0)


def _as_uploaded(file: File, label: Label, home: Path) -> File:
    """Under its first name and among that student's other files, so that a notebook can import its helpers."""
    if not label.original:
        return replace(file, skipped=f"It is a receipt or a text entry from {label.platform}.")
    if file.skipped and file.path.stat().st_size > LARGEST_NEIGHBOUR:
        return file
    name = file.shown.name if (home / label.original).exists() else label.original
    try:
        path = shutil.copyfile(file.path, home / name)
        if file.kind != "notebook" and not (home / label.unrepeated).exists():
            path = shutil.copyfile(file.path, home / label.unrepeated)  # as well, since data-1.json may be its name
        return replace(file, path=Path(path))
    except OSError as error:
        return replace(file, skipped=f"It cannot be opened: {error.strerror}.")


def _by_name(files: Sequence[File], title: str, as_named: bool) -> list[Student]:
    depth, entries = 0, _entries(files, 0)
    while not as_named and len(entries) == 1:  # one folder around the whole class
        ((name, inside),) = entries.items()
        if not (inner := _entries(inside, depth + 1)) or _person(name) and name != _plain(title):
            break
        if _person(name) and not all(map(_person, inner)):
            break
        depth, entries = depth + 1, inner
    students = [Student(name, "", [_unless_solutions(f, depth) for f in inside]) for name, inside in entries.items()]
    if not as_named:
        _require_names(list(entries))
        for student in students:
            _require_one_author(student, most=1 if len(students) == 1 else 2)
    return students


def _entries(files: Iterable[File], depth: int) -> dict[str, list[File]]:
    """The files by the name of what stands at this depth, if that could be a student's work."""
    entries = defaultdict(list)
    for file in files:
        if len(parts := file.shown.parts[depth:]) > 1 or parts and file.kind != "other":
            entries[_plain(parts[0])].append(file)
    return entries


def _plain(name: str) -> str:
    return _ENDING.sub("", archives.SUFFIX.sub("", name))


def _person(name: str) -> str:
    """What is left of a name without the words for a lab or a copy. Empty if it names nobody."""
    return "" if _GROUP.search(name) else _lab_words().sub(" ", _COPY.sub("", _plain(name))).strip().casefold()


@cache
def _lab_words() -> re.Pattern[str]:
    labs = sorted({exercise.lab.replace("-", "[-_ ]") for exercise in exercises.in_order()})
    words = "|".join([*labs, r"(labs?|hw|homework|assignment|untitled)([-_ ]?\d{1,2})?", "my-course"])
    return re.compile(rf"[-_. ]*(?<![^\W_])({words})(?![^\W_])[-_. ]*", re.IGNORECASE)


def _require_names(names: Sequence[str]) -> None:
    if nobody := [name for name in names if not _person(name)]:
        raise Unclear(
            f"These are named after a lab or a group, and not a student: {_some(nobody)}. Grade one group at a time, "
            f"with a file or a folder for each student, under that student's name. {_AS_NAMED}"
        )
    people = defaultdict(list)
    for name in names:
        people[_person(name)].append(name)
    if alike := next((spellings for spellings in people.values() if len(spellings) > 1), None):
        raise Unclear(f"These may be one student or several: {_some(alike)}. Give each student one folder. {_AS_NAMED}")


def _require_one_author(student: Student, most: int) -> None:
    """A folder with more than `most` answers to one exercise, all under different names, may hold a group."""
    work = [file for file in student.files if not file.skipped]
    depth = len(os.path.commonprefix([file.shown.parts[:-1] for file in work]))
    names: dict[str, dict[str, str]] = defaultdict(dict)  # by exercise and person
    for file in work:
        if person := _person(name := file.shown.parts[depth]):
            for exercise in checked_in(file.path) or ["the same lab"] * (file.kind == "script"):
                names[exercise][person] = name
    for exercise, found in names.items():
        if len(found) > most:
            folder = "/".join(work[0].shown.parts[:depth]) or "The download"
            raise Unclear(
                f"{folder} may hold one student's drafts, or several students: {_some(found.values())} each answer "
                f"{exercise}. If they are students, grade a folder that has them at its top. {_AS_NAMED}"
            )


def _unless_solutions(file: File, depth: int) -> File:
    """A student may hand in their whole working folder. `depth` is the part of the path that names the student."""
    folders = file.shown.parts[depth + 1 : -1]
    if file.skipped or not any("solution" in name.casefold() for name in folders):
        return file
    beside_labs = folders[-1].startswith("solutions") and (file.path.parent.parent / "labs").is_dir()
    if beside_labs or is_solution(file.path):
        return replace(file, skipped="It is among the course's solutions.")
    return file


def _some(names: Iterable[object], most: int = 5) -> str:
    listed = [repr(str(name)) for name in names]
    return ", ".join(listed[:most]) + f" and {len(listed) - most} more" * (len(listed) > most)
