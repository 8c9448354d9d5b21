"""Where the course's notebooks are, and how a learner gets a copy to work in."""

import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..run.progress import watcher

FOLDERS = ("notebooks", "labs", "solutions", "docs")
PARTS = (*FOLDERS, "compose.yaml")
FIRST_LESSON = "notebooks/00-start-here.ipynb"
WORKING_FOLDER = Path("my-course")


def source() -> Path:
    """The checkout, when we run from one: an editable install's packaged copy goes stale."""
    package = Path(__file__).resolve().parents[1]
    checkout = package.parents[1]
    return checkout if package.parent.name == "src" and (checkout / "notebooks").is_dir() else package / "material"


def files(parts: tuple[str, ...] = PARTS) -> Iterator[Path]:
    """Every file of the course, relative to `source()`."""
    root = source()
    for part in parts:
        for path in [root / part, *sorted((root / part).glob("**/*"))]:
            relative = path.relative_to(root)
            if path.is_file() and not any(name.startswith((".", "__")) for name in relative.parts):
                yield relative


def copy_to(folder: Path, parts: tuple[str, ...] = PARTS) -> list[Path]:
    """Add the files that `folder` lacks, and return them. A file that is there is never touched."""
    missing = [file for file in files(parts) if not (folder / file).exists()]
    for file in missing:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        # Half a file would pass for the learner's own, and so would never be mended.
        partial = (folder / file).with_name(f".{file.name}.partial")
        shutil.copyfile(source() / file, partial)
        partial.replace(folder / file)
    return missing


def is_working_folder(folder: Path) -> bool:
    """A clone of the repository has lessons and labs too, but they are the originals."""
    has_course = (folder / "notebooks").is_dir() and any((folder / lab).exists() for lab in files(("labs",)))
    return has_course and not _is_clone(folder)


def working_folder() -> Path:
    """The working folder that we are in, however deep, or else `my-course`, which may not exist yet.

    Release 0.1.0 could nest one in another. Of those, the nearest with work in it is taken, and the others are named.
    """
    here = Path.cwd()
    above = itertools.takewhile(lambda folder: not _is_clone(folder), [here, *here.parents])
    around = [folder for folder in above if is_working_folder(folder)] or [here / WORKING_FOLDER]
    copies = list(dict.fromkeys([*around, *_nested(around[-1])]))
    chosen = next((folder for folder in copies if _has_work(folder, copies)), copies[0])
    for other in copies:
        if other != chosen:
            watcher.get().tell(f"Using {chosen}. The course is also in {other}: name that folder to use it instead.")
    return Path(os.path.relpath(chosen))


def _is_clone(folder: Path) -> bool:
    return (folder / "src" / "stampede").is_dir()


def _nested(folder: Path) -> Iterator[Path]:
    for part in (".", *FOLDERS):
        if is_working_folder(inner := folder / part / WORKING_FOLDER):
            yield inner
            yield from _nested(inner)


def _has_work(folder: Path, copies: list[Path]) -> bool:
    """Whether it has a notebook of the learner's own, or a lab with fewer gaps left than in another copy.

    The copies are compared with each other because the installed labs may be of a later release.
    """

    def gaps(lab: Path) -> int:
        return lab.read_bytes().count(b"raise NotImplementedError")

    def is_comparable(lab: Path) -> bool:
        return lab.is_file() and not lab.with_suffix(".old-1.ipynb").exists()  # once reset, it is the installed one

    labs = set(files(("labs",)))
    return any(
        lab not in labs or any(is_comparable(copy / lab) and gaps(folder / lab) < gaps(copy / lab) for copy in copies)
        for lab in (file.relative_to(folder) for file in folder.glob("labs/*.ipynb"))
    )
