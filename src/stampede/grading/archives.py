"""Unpacks the zip and tar archives of a class, within limits."""

import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz)|7z|rar)$", re.IGNORECASE)

# zipfile raises RuntimeError for a password, and its subclass NotImplementedError for an unknown compression.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


class Refused(Exception):
    """The message is a sentence about the archive."""


@dataclass
class Allowance:
    """What an archive may unpack to, together with any archives inside it."""

    megabytes: int
    files: int
    _bytes: int = 0
    _files: int = 0

    def take(self, size: int) -> None:
        self._bytes, self._files = self._bytes + size, self._files + 1
        if self._bytes > self.megabytes * 10**6:
            raise Refused(f"It unpacks to more than the limit of {self.megabytes:,} MB.")
        if self._files > self.files:
            raise Refused(f"It holds more than the limit of {self.files:,} files.")


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for a folder


def unpack(archive: Path, folder: Path, allowance: Allowance) -> None:
    """Nothing is written until every path and size has been looked at, and then only plain files and folders."""
    if archive.suffix.lower() in (".7z", ".rar"):
        raise Refused("Only zip and tar archives can be opened. Unpack it, and grade its files.")
    try:
        with ExitStack() as stack:
            members = []
            for member in _members(archive, stack):
                path = PureWindowsPath(member.name)  # it knows both kinds of slash, and drives
                if path.anchor or ".." in path.parts or any(PureWindowsPath(part).drive for part in path.parts):
                    raise Refused(f"It holds a path that leads out of it: {member.name}")
                allowance.take(member.size)
                members.append((folder.joinpath(*path.parts), member))
            for target, member in members:
                _write(target, member)
    except _DAMAGE as error:
        raise Refused(f"It is damaged, has a password or is no archive ({error}).") from None
    except FileExistsError as error:
        raise Refused(f"It holds two files with the name {Path(error.filename).name}.") from None
    except OSError as error:
        raise Refused(f"It cannot be unpacked: {error.strerror or error}.") from None


def _members(archive: Path, stack: ExitStack) -> Iterator[_Member]:
    if archive.suffix.lower() != ".zip":
        tar = stack.enter_context(tarfile.open(archive))  # noqa: SIM115
        for entry in tar:  # a link becomes an empty file
            reader = partial(tar.extractfile, entry) if entry.isfile() else lambda: None
            yield _Member(entry.name, entry.size, None if entry.isdir() else reader)
        return
    try:  # macOS writes names in UTF-8 without saying so
        zipped = stack.enter_context(zipfile.ZipFile(archive, metadata_encoding="utf-8"))
    except UnicodeDecodeError:
        zipped = stack.enter_context(zipfile.ZipFile(archive))
    for info in zipped.infolist():
        is_folder = info.filename.endswith(("/", "\\"))
        yield _Member(info.filename, info.file_size, None if is_folder else partial(zipped.open, info))


def _write(target: Path, member: _Member) -> None:
    (target.parent if member.open else target).mkdir(parents=True, exist_ok=True)
    if member.open:
        with target.open("xb") as file:
            if content := member.open():
                with content:
                    shutil.copyfileobj(content, file)
