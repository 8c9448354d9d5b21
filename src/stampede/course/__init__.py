"""Where the course's notebooks are, and how a learner gets a copy to work in."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..run.progress import watcher
from . import kernels, versions

FOLDERS = ("notebooks", "labs", "solutions", "docs", "examples")
PARTS = (*FOLDERS, "compose.yaml")
BUILT = ("examples/go/shop", "examples/java/target", "examples/node/node_modules", "examples/node/package-lock.json")
GIVES_AWAY = ("solutions/", "docs/teaching.md")  # the guide lists each lab's wrong turns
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
            is_hidden = any(name.startswith((".", "__")) for name in relative.parts)
            if path.is_file() and not is_hidden and not any(relative.is_relative_to(built) for built in BUILT):
                yield relative


@dataclass
class Update:
    """What `copy_to` did. Paths are relative to the working folder."""

    added: list[Path] = field(default_factory=list)
    refreshed: list[Path] = field(default_factory=list)
    # These have a newer version, and were left as they are.
    edited: list[Path] = field(default_factory=list)
    running: list[Path] = field(default_factory=list)


def copy_to(folder: Path, *, solutions: bool = True) -> Update:
    """Add the files that `folder` lacks, and refresh those that were never edited. An edited file is never touched.

    Without `solutions`, neither they nor the instructor's guide are added.
    """
    update, record = Update(), versions.read_record(folder)
    found = {file.as_posix(): versions.of_file(folder / file) for file in files() if (folder / file).is_file()}
    latest = {file.as_posix(): versions.of_file(source() / file) for file in files()}
    origin = versions.likeliest_origin(found)
    running = kernels.running([folder / name for name in found if found[name] != latest[name]])
    for name, version in latest.items():
        file = Path(name)
        if name not in found:
            if os.path.lexists(folder / file) or not solutions and name.startswith(GIVES_AWAY):
                continue
            _write(folder / file, _for_learner(file))
            update.added.append(file)
        elif found[name] != version:
            if found[name] not in [*record.get(name, ()), *versions.shipped(name)]:
                copied = record.setdefault(name, [origin.get(name, "")])[-1]
                if versions.text_part(copied) != versions.text_part(version):
                    update.edited.append(file)
                continue
            if folder / file in running:
                update.running.append(file)
                continue
            _write(folder / file, _for_learner(file))
            update.refreshed.append(file)
        versions.note(record, name, version)
    _save_record(folder, record)
    return update


def replace(file: Path, original: Path, keep_as: Path | None) -> None:
    """Write the course's `original`, a path such as labs/02-mutex.ipynb, to `file`, which first moves to `keep_as`.

    If this raises OSError, nothing has changed.
    """
    _write(file, _for_learner(original), keep_as)
    with suppress(OSError):  # the next `copy_to` makes the same note
        if is_working_folder(folder := file.resolve().parent.parent):
            record = versions.read_record(folder)
            versions.note(record, original.as_posix(), versions.of_file(file))
            _save_record(folder, record)


def trust() -> None:
    """Have Jupyter trust the course's notebooks as `copy_to` writes them, so that their players work when opened.

    Jupyter knows a notebook by its whole content, outputs included. Only the originals are read here, so a file that
    was edited or came from elsewhere gains nothing. Raises OSError or sqlite3.Error if Jupyter's data is not writable.
    """
    # Slow to import.
    from jupyter_core.paths import jupyter_data_dir
    from nbformat.sign import NotebookNotary
    from nbformat.v4 import reads

    Path(data_dir := jupyter_data_dir()).mkdir(0o700, parents=True, exist_ok=True)
    with NotebookNotary(data_dir=data_dir) as notary:  # type: ignore[no-untyped-call]
        for file in files():
            if file.suffix == ".ipynb":
                with suppress(ValueError):  # Jupyter could not open it either
                    notary.sign(reads(_for_learner(file)))  # type: ignore[no-untyped-call]


def _for_learner(file: Path) -> bytes:
    """A lesson's saved outputs would give away each prediction that it asks for."""
    content = (source() / file).read_bytes()
    if not file.match("notebooks/*.ipynb"):
        return content
    lesson = json.loads(content)
    for cell in lesson["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return f"{json.dumps(lesson, indent=1, ensure_ascii=False)}\n".encode()


def _write(file: Path, content: bytes, keep_as: Path | None = None) -> None:
    """All or nothing. Half a file would pass for the learner's own, and so would never be mended."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())  # a network drive may report only now that it is full
        if keep_as:
            file.rename(keep_as)
        partial.replace(file)
    finally:
        if keep_as and not file.exists():
            keep_as.rename(file)
        partial.unlink(missing_ok=True)


def _save_record(folder: Path, record: versions.Record) -> None:
    if record != versions.read_record(folder):
        _write(folder / versions.RECORD, json.dumps(record, indent=1).encode())


def is_working_folder(folder: Path) -> bool:
    """A clone of the repository has lessons and labs too, but they are the originals."""
    has_course = (folder / "notebooks").is_dir() and any((folder / lab).exists() for lab in files(("labs",)))
    return has_course and not is_clone(folder)


def working_folder() -> Path:
    """The working folder that we are in, however deep, or else `my-course`, which may not exist yet.

    Release 0.1.0 could nest one in another. Of those, the nearest with work in it is taken, and the others are named.
    """
    here = Path.cwd()
    above = itertools.takewhile(lambda folder: not is_clone(folder), [here, *here.parents])
    around = [folder for folder in above if is_working_folder(folder)] or [here / WORKING_FOLDER]
    copies = list(dict.fromkeys([*around, *_nested(around[-1])]))
    chosen = next((folder for folder in copies if _has_work(folder, copies)), copies[0])
    for other in copies:
        if other != chosen:
            watcher.get().tell(f"Using {chosen}. The course is also in {other}: name that folder to use it instead.")
    return Path(os.path.relpath(chosen))


def is_clone(folder: Path) -> bool:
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
