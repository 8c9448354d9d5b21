"""Keeps a submission to its own files and off the network.

An audit hook refuses what Python can see, and names the line. On Linux the `kernel` refuses the rest.
"""

import errno
import os
import sys
import tempfile
import tokenize
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from ..service import outside, tracebacks
from . import kernel

MOST_REFUSALS = 5  # that a result names

# Python's audit events that change files, each with the places of its paths among its arguments.
_CHANGES = {
    **dict.fromkeys(["os.remove", "os.rmdir", "os.mkdir", "os.truncate", "shutil.rmtree", "sqlite3.connect"], [0]),
    **dict.fromkeys(["os.chmod", "os.chown", "os.chflags", "os.utime", "os.setxattr", "os.removexattr"], [0]),
    **dict.fromkeys(["os.rename", "os.link", "_winapi.CreateJunction", "_winapi.CopyFile2"], [0, 1]),
    "os.symlink": [1],
    "_winapi.CreateFile": [0],
}
_FORBIDDEN = {
    **dict.fromkeys(outside.SOCKETS | outside.LOOKUPS, "use the network"),
    **dict.fromkeys(["os.kill", "os.killpg", "_winapi.OpenProcess"], "signal a process"),
}
# No hook would see what these go on to do.
_FORBIDDEN_WITHOUT_KERNEL = {
    **dict.fromkeys([*outside.PROCESSES, "os.startfile", "_winapi.CreateProcess"], "start a process"),
    **dict.fromkeys(["winreg.CreateKey", "winreg.SetValue", "winreg.DeleteKey", "winreg.DeleteValue"], "edit settings"),
    "socket.bind": "use the network",
    "ctypes.dlsym": "call C functions",
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_report: Callable[[str], None] | None = None  # is set once this process is confined


@dataclass(frozen=True)
class Confinement:
    """The paths are real ones, with no links in them. The right to a folder covers all that is in it."""

    scratch: str  # the only folder in which it may write
    readable: frozenset[str]
    listable: frozenset[str]  # folders whose files' names it may see
    refusals: list[str] = field(default_factory=list)  # the caller collects them here, each with its line

    def may_read(self, path: str) -> bool:
        return not self.readable.isdisjoint(_places(path))

    def note(self, refusal: str) -> None:
        if len(self.refusals) < MOST_REFUSALS and refusal not in self.refusals:
            self.refusals.append(refusal)

    def enter(self, by_kernel: bool, report: Callable[[str], None]) -> None:
        """For the rest of this process. A thread that is already running would escape the kernel."""
        global _report
        _report = report
        tempfile.tempdir = self.scratch
        os.environ.update(dict.fromkeys(["TMPDIR", "TEMP", "TMP"], self.scratch))
        if by_kernel:
            kernel.confine(self.scratch, self.readable, self.listable)
        sys.addaudithook(_Guard(self, by_kernel).audit)


def is_confined() -> bool:
    return _report is not None


def refuse(action: str) -> NoReturn:
    """The caller hears of it at once, since the submission could catch the error."""
    error = _refusal(action)
    if _report:
        _report(f"{error.strerror}{tracebacks.lines(tracebacks.running_at(sys._getframe()))}")
    raise error


def _refusal(action: str) -> PermissionError:
    return PermissionError(errno.EACCES, f"A submission may not {action}")


def _places(path: str) -> set[str]:
    """Its real path, and each folder around that."""
    real = Path(os.path.realpath(path))
    return {str(real), *map(str, real.parents)}


class _Guard:
    def __init__(self, confinement: Confinement, by_kernel: bool) -> None:
        self._confinement = confinement
        self._null = os.path.realpath(os.devnull)
        self._forbidden = _FORBIDDEN if by_kernel else _FORBIDDEN | _FORBIDDEN_WITHOUT_KERNEL
        self._events = {"open", "os.listdir", "os.scandir", *_CHANGES, *self._forbidden}

    def audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in self._events or not (action := self._refused(event, args)):
            return
        caller = sys._getframe(1)
        if "socketpair" in caller.f_code.co_name:  # on Windows, an event loop connects to itself
            return
        if event == "ctypes.dlsym" and _is_library_loading(caller):
            return
        if _is_library_loading(caller) or _is_pythons_search(caller, action):
            raise _refusal(action)  # these do without, and it is not the student's doing
        refuse(action)

    def _refused(self, event: str, args: tuple[Any, ...]) -> str | None:
        """The action in words, if it is refused."""
        if event in self._forbidden:
            return self._forbidden[event]
        given = [args[place] for place in _CHANGES.get(event, [0])]
        for path in (os.fsdecode(each or ".") for each in given if not isinstance(each, int)):
            if verb := self._refused_use(event, path, flags=args[2] if event == "open" else 0):
                return f"{verb} {Path(os.path.abspath(path)).name}"  # a whole path would reach the student's page
        return None

    def _refused_use(self, event: str, path: str, flags: int) -> str | None:
        places = _places(path)
        if self._confinement.scratch in places or event == "open" and self._null in places:
            return None
        if event == "os.mkdir" and os.path.isdir(path):  # as `exist_ok=True` does
            return None
        if event in _CHANGES or flags & _WRITING:
            return "change"
        if not os.path.exists(path):  # which is the better error
            return None
        if event != "open":
            return None if places & self._confinement.listable else "look into"
        # An open folder would let a later call name a file in it by a path that means nothing here.
        return None if places & self._confinement.readable and not os.path.isdir(path) else "read"


def _is_library_loading(caller: FrameType) -> bool:
    """Whether the call comes from the top level of an installed module, with no line of the student's in between."""
    for frame, _ in traceback.walk_stack(caller):
        if tracebacks.is_learners(frame.f_code.co_filename):
            return False
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            return True
    return False


def _is_pythons_search(caller: FrameType, action: str) -> bool:
    """Whether Python is looking for bytecode, or for a line to quote."""
    is_import = caller.f_code.co_filename.startswith("<frozen importlib")
    return is_import and not action.endswith(".py") or caller.f_globals is vars(tokenize)
