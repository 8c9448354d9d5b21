"""Turns what a caller names, a class, the path of a file or a program, into the service that the workers get."""

import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

from .. import sim
from ..errors import StampedeError
from ..run.progress import watcher
from ..service.files import FileService
from ..service.interface import Service, require_service
from ..service.packing import pack
from ..service.program import Program
from ..service.snapshots import snapshot
from ..service.tracebacks import is_learners

Playable = type | str | os.PathLike[str] | Service | Program


def service_or_program(given: Playable) -> Service | Program:
    return given if isinstance(given, Program) else service_of(given)


def service_of(given: Playable) -> Service:
    """A class is played as the file that it was imported from, if that gives the same class. Any other is copied."""
    if isinstance(given, Program):
        raise StampedeError("This needs a Python class. A Program goes to simulate, compare, scoreboard or check.")
    if isinstance(given, str | os.PathLike):
        return sim.load_service(Path(given))
    if not (isinstance(given, type) and (file := _imported_from(given))):
        return pack(given)
    require_service(given)
    if _is_unchanged(given, file):
        return file
    watcher.get().tell(
        f"A fresh import of {file.file.name} does not give {file.name} as you have it, so a copy of the class is "
        "played, without what the file sets up inside libraries. To play the file, give its path."
    )
    return pack(given)


def _is_unchanged(cls: type, file: FileService) -> bool:
    try:
        held = snapshot(cls)
    except Exception:  # looking at the user's objects may raise anything
        return False
    return not held.edited and bool(fresh := sim.snapshots(file)) and held.matches(*fresh)


def _imported_from(cls: type) -> FileService | None:
    """None for a class from a cell, a script, a function, a library or a module that pytest has rewritten."""
    names = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    if cls.__module__ == "__main__" or names.get(cls.__name__) is not cls:
        return None
    if type(names.get("__loader__")) is not SourceFileLoader or not is_learners(names["__file__"]):
        return None
    return FileService(Path(names["__file__"]).resolve(), cls.__name__, cls.__module__)
