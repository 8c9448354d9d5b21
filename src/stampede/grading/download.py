"""Every file in a class's folder or archive, and which of them could hold an answer."""

import re
import tempfile
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Literal

from .. import course
from ..course import versions
from ..course.notebook import code_cells
from ..errors import StampedeError
from . import archives
from .archives import Allowance, Refused
from .bugs import grader_failed

# Megabytes and files, unpacked.
DOWNLOAD_LIMIT, INNER_LIMIT = (1_000, 100_000), (200, 10_000)
LARGEST_FILE = 50  # megabytes
DEEPEST = 4  # archives within archives

_CLONES_OWN = ("benchmarks", "src", "tests", "tools")


@dataclass(frozen=True)
class File:
    """A file, or a folder that was not searched."""

    shown: PurePosixPath  # from the top of the download, with each archive as a folder
    path: Path
    kind: Literal["notebook", "script", "archive", "empty folder", "other"]
    skipped: str = ""  # why it is not graded, if that is known without running it
    grader_failed: bool = False


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def files_in(download: Path, scratch: Path, outputs: Collection[Path] = ()) -> list[File]:
    """Archives are unpacked into `scratch`. The `outputs`, which the command is about to write, are left out."""
    if not download.is_dir():
        if not archives.SUFFIX.search(download.name):
            raise StampedeError(
                f"{download} is neither a folder nor a .zip. Name the whole class's download. For one file, use "
                "`stampede check EXERCISE FILE`."
            )
        try:
            download = _unpacked(download, scratch, Allowance(*DOWNLOAD_LIMIT))
        except Refused as why:
            raise StampedeError(f"{download} was refused, and nothing was graded. {why}") from None
    return list(_Search(scratch, {path.resolve() for path in outputs}).folder(download, PurePosixPath(), None, 0))


def _unpacked(archive: Path, scratch: Path, allowance: Allowance) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    archives.unpack(archive, folder, allowance)
    return folder


@dataclass
class _Search:
    scratch: Path
    outputs: Collection[Path]

    def folder(self, folder: Path, shown: PurePosixPath, allowance: Allowance | None, depth: int) -> Iterator[File]:
        """`depth` counts the archives around it, whose `allowance` any further archive shares."""
        try:
            paths = sorted(folder.iterdir(), key=lambda path: path.name.casefold())
        except OSError as error:
            yield File(shown, folder, "archive", f"It cannot be opened: {error.strerror}.")
            return
        if not paths and shown.parts:
            yield File(shown, folder, "empty folder", "It is empty.")
        for path in paths:
            name = shown / unicodedata.normalize("NFC", path.name)
            try:
                yield from self._entry(path, name, allowance, depth)
            except Exception as error:
                yield File(name, path, "notebook", grader_failed(error), grader_failed=True)

    def _entry(self, path: Path, shown: PurePosixPath, allowance: Allowance | None, depth: int) -> Iterator[File]:
        if path.resolve() in self.outputs and all(page.suffix == ".html" for page in path.glob("*")):
            return
        if why := _why_not_searched(path, at_top=len(shown.parts) == 1):
            yield File(shown, path, "other", why)
        elif path.is_dir():
            yield from self.folder(path, shown, allowance, depth)
        elif archives.SUFFIX.search(path.name):
            yield from self._archive(path, shown, allowance or Allowance(*INNER_LIMIT), depth + 1)
        else:
            yield _examined(path, shown)

    def _archive(self, archive: Path, shown: PurePosixPath, allowance: Allowance, depth: int) -> Iterator[File]:
        try:
            if depth > DEEPEST:
                raise Refused(f"It lies inside {DEEPEST} other archives.")
            yield from self.folder(_unpacked(archive, self.scratch, allowance), shown, allowance, depth)
        except Refused as why:
            yield File(shown, archive, "archive", f"The archive was refused. {why}")


def _why_not_searched(path: Path, at_top: bool) -> str:
    if is_hidden(path.name):
        return "It is hidden, or was made by a program."
    if path.is_symlink() and not at_top:
        return "It is a link, which could lead to somebody else's work."
    if not path.is_dir():
        return "" if path.is_file() else "It is a broken link, or no ordinary file."
    if (path / "pyvenv.cfg").exists():
        return "It is a Python environment."
    if path.name in _CLONES_OWN and course.is_clone(path.parent):
        return "It is part of the course's repository."
    return ""


def _examined(path: Path, shown: PurePosixPath) -> File:
    """A browser may save a notebook as .txt or .json, so those are known by their content."""
    suffix = path.suffix.lower()
    is_named_notebook = bool(re.search(r"\.ipynb(\.txt|\.json)?$", path.name, re.IGNORECASE))
    other = File(shown, path, "other", "It is neither a notebook nor a Python file.")
    if not is_named_notebook and suffix not in (".py", ".txt", ".json", ""):
        return other
    if path.stat().st_size > LARGEST_FILE * 10**6:
        too_large = f"It is larger than the limit of {LARGEST_FILE} MB. Clear its outputs."
        return File(shown, path, "notebook", too_large) if is_named_notebook else other
    try:
        cells = code_cells(path)
    except StampedeError:  # reading it will say why
        if suffix == ".py":
            return File(shown, path, "script")
        return File(shown, path, "notebook") if is_named_notebook else other
    if suffix == ".py":
        if any(cell.checks() or cell.defines("ProductService") or "def get(" in cell.source for cell in cells):
            return File(shown, path, "script")
        return File(shown, path, "other", "It has no service in it. A notebook beside it can import it.")
    if versions.text_part(versions.fingerprint(".ipynb", path.read_bytes())) in _lessons():
        return File(shown, path, "notebook", "It is a lesson of the course, and no lab.")
    return File(shown, path, "notebook")


@cache
def _lessons() -> set[str]:
    lessons = [file for file in course.files(("notebooks",)) if file.suffix == ".ipynb"]
    earlier = {version for file in lessons for version in versions.shipped(file.as_posix())}
    return set(map(versions.text_part, earlier | {versions.of_file(course.source() / file) for file in lessons}))
