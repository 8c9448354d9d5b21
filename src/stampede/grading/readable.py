"""What a submission may read: its student's own and the installed packages, but no solution."""

import mimetypes
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .. import course
from ..run.confinement import Confinement

_PARTS_OF_A_PREFIX = ("bin", "lib", "lib64", "libexec", "share", "pyvenv.cfg", "Lib", "DLLs", "Library")
_SYSTEM = (
    *("/proc", "/sys", "/nix/store", "/System/Library", "/Library/Fonts", "/var/cache/fontconfig"),
    *(os.devnull, "/dev/random", "/dev/urandom", "/dev/zero", "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/fonts"),
    *(f"/etc/{name}" for name in ("ld.so.cache", "localtime", "os-release", "nsswitch.conf", "passwd", "group")),
    *mimetypes.knownfiles,
)
_VARIABLES = re.compile(r"PATH|HOME|USER(NAME|PROFILE)?|LANG|SYSTEMROOT|WINDIR|LOCALAPPDATA|(LC_|XDG_|MPL|PYTHON).*")


class Share(NamedTuple):
    """One student's part of a class's download."""

    files: Collection[Path]  # with no notebook among them, since any may be a solution
    download: Path  # of which nothing else may be read


def confinement_of(file: Path, scratch: str, share: Share | None) -> Confinement:
    """With no `share`, the file's author owns the folder that it is in, apart from the notebooks there."""
    packages = _real(map(Path, sys.path[0 if sys.flags.safe_path else 1 :]))  # the first is wherever Python was started
    installed = packages | _real(_system())
    hidden = [folder / part for folder in (course.source(), *packages) for part in ("solutions", "stampede/material")]
    if share:
        own = _real(path for path in share.files if path.is_file() and not path.is_symlink())
        folders = {path.parent for path in (*own, file.resolve())}
        readable = own | set(_without(installed, _real([*hidden, share.download])))
    else:
        folders = {home := file.resolve().parent}
        readable = set(_without(installed | folders, _real([*hidden, *_notebooks_around(home)])))
    if file.suffix.lower() == ".py":
        readable.add(file.resolve())
    listable = folders | {path for path in installed if path.is_dir()}
    return Confinement(scratch, frozenset(map(str, readable)), frozenset(map(str, listable)))


def usual_variables() -> dict[str, str]:
    """The environment variables that Python and its packages need. The others may hold the instructor's passwords."""
    return {name: value for name, value in os.environ.items() if _VARIABLES.fullmatch(name)}


def _system() -> Iterator[Path]:
    for prefix in (sys.prefix, sys.base_prefix, "/", "/usr", "/usr/local"):
        yield from (Path(prefix, part) for part in _PARTS_OF_A_PREFIX)
    yield from map(Path, _SYSTEM)
    # Without its list of fonts, matplotlib would make a new one for each job.
    yield Path(os.environ.get("MPLCONFIGDIR") or Path.home() / ".matplotlib")
    for variable, usual in (("XDG_CACHE_HOME", ".cache"), ("XDG_CONFIG_HOME", ".config")):
        yield Path(os.environ.get(variable) or Path.home() / usual, "matplotlib")


def _notebooks_around(home: Path) -> Iterator[Path]:
    """Those beside the file, and the folders of solutions of any working folder close by."""
    yield from home.glob("*.ipynb")
    for above in ("", "*/", "*/*/"):
        yield from (notebook.parent for notebook in home.glob(f"{above}solutions*/*.ipynb"))


def _real(paths: Iterable[Path]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}


def _without(places: Iterable[Path], hidden: Collection[Path]) -> Iterator[Path]:
    """The same files, apart from the `hidden`. A right covers a whole folder, so one around a hidden path is split."""
    split = {folder for path in hidden for folder in path.parents}
    waiting = list(places)
    while waiting:
        if (place := waiting.pop()) in hidden:
            continue
        if place in split:
            with suppress(OSError):
                waiting += (path for path in place.iterdir() if not path.is_symlink())
        else:
            yield place
