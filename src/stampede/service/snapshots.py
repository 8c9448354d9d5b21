"""Tells whether a class is still what a fresh import of its file gives, by comparing snapshots from two processes.

A snapshot has the code and the values of the user's modules that the class leads to, and the settings of the
libraries' objects among them.
"""

import hashlib
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from .stubs import PLAYS_OR_DRAWS
from .tracebacks import is_learners

DEPTH = 4  # how many of the libraries' objects are followed, one inside another

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range)
_CONTAINERS = (list, tuple, deque, set, frozenset, dict)
_ADDED_BY_PYTHON = ("__annotations__", "__annotations_cache__", "__slotnames__")  # to a class, when it is used
# Names of the things that differ in a simulated worker, each with one name for all its forms. They are not looked into.
_STAND_INS = {
    **dict.fromkeys(("lock", "Lock", "allocate_lock"), "Lock"),
    **dict.fromkeys(("RLock", "_RLock"), "RLock"),
    **dict.fromkeys(("local", "_local"), "local"),
    **dict.fromkeys(("SimpleQueue", "_PySimpleQueue"), "SimpleQueue"),
    **dict.fromkeys(("Logger", "RootLogger"), "Logger"),
    "Thread": "Thread",
    **dict.fromkeys(("nothing", *PLAYS_OR_DRAWS), "stub"),
}


@dataclass
class Snapshot:
    """Each value as text, by the path that leads to it."""

    required: dict[str, str] = field(default_factory=dict)
    optional: dict[str, str] = field(default_factory=dict)  # inside libraries and submodules, which fill in on demand
    edited: list[str] = field(default_factory=list)  # the user's files that are newer than their bytecode

    def matches(self, first: "Snapshot", second: "Snapshot") -> bool:
        """Takes those of two fresh imports. What a library makes differently in each, such as an id, does not count."""
        steady = dict(first.optional.items() & second.optional.items())
        agree = all(steady.get(path, text) == text for path, text in self.optional.items())
        return agree and self.required == first.required


class _Found(NamedTuple):
    path: str
    value: Any
    depth: int = 0  # of libraries' objects around it
    required: bool = True


def snapshot(cls: type) -> Snapshot:
    taken, seen = Snapshot(), dict[int, _Found]()
    required, optional = deque([_Found("module", sys.modules[cls.__module__]), _Found("class", cls)]), deque[_Found]()
    while required or optional:
        found = (required or optional).popleft()
        texts = taken.required if found.required else taken.optional
        if id(found.value) in seen:
            if found.required:
                texts[found.path] = seen[id(found.value)].path
            continue
        if type(found.value) not in (*_SCALARS, tuple, frozenset, CodeType):  # equal ones may be one object or several
            seen[id(found.value)] = found
        text, parts = _open(found.value)
        names = {name for name, part in parts.items() if not _is_submodule(part, found.value)}
        # An attribute that was added counts as a change, except deep inside a library.
        texts[found.path] = f"{text} {_digest(sorted(names))}" if found.depth == 0 else text
        depth = found.depth + (not _is_own(found.value))
        for name, part in parts.items() if depth <= DEPTH else ():
            is_required = found.required and depth == 0 and name in names
            (required if is_required else optional).append(_Found(f"{found.path}.{name}", part, depth, is_required))
        if type(found.value) is ModuleType and _is_own(found.value) and _is_edited(vars(found.value)):
            taken.edited.append(vars(found.value)["__file__"])
    return taken


def _is_edited(module: dict[str, Any]) -> bool:
    """Python writes the bytecode as it imports a file. So this also sees an edit that changes no value."""
    with suppress(OSError):
        return os.path.getmtime(module.get("__file__") or "") > os.path.getmtime(module.get("__cached__") or "")
    return False


def _is_submodule(part: Any, owner: Any) -> bool:
    return type(part) is type(owner) is ModuleType and part.__name__.startswith(f"{owner.__name__}.")


def _namespace(module: ModuleType) -> dict[str, Any]:
    """`vars` would make a lazy module load itself."""
    return object.__getattribute__(module, "__dict__")  # type: ignore[no-any-return]


def _is_own(value: Any) -> bool:
    """Whether it is plain data or the user's, and no library's."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        names = _namespace(value)
        place = names.get("__file__") or next(iter(names.get("__path__", ())), None)
        return bool(place and is_learners(place))
    if kind is FunctionType:
        return is_learners(value.__code__.co_filename)
    if kind in (*_CONTAINERS, CodeType, CellType, staticmethod, classmethod, property):
        return True
    home = (value if issubclass(kind, type) else kind).__module__
    return home == "__main__" or type(module := sys.modules.get(home)) is ModuleType and _is_own(module)


def _open(value: Any) -> tuple[str, dict[str, Any]]:
    """A text that stands for the value, and its parts by name."""
    kind, own = type(value), _is_own(value)
    if kind in _SCALARS:
        return _digest(value), {}
    if kind is CodeType:
        text = _digest((value.co_code, value.co_names, value.co_varnames, value.co_filename, value.co_firstlineno))
        return text, {"constants": value.co_consts}
    if issubclass(kind, ModuleType):
        names = _namespace(value)
        return names["__name__"], {name: part for name, part in names.items() if own and not name.startswith("__")}
    if kind.__module__.startswith("stampede.") and hasattr(value, "__wrapped__"):  # a hook of the simulator
        return _open(value.__wrapped__)
    named = value if kind is FunctionType or kind is type(len) or issubclass(kind, type) else kind
    package = str(named.__module__).partition(".")[0]
    if package in (*sys.stdlib_module_names, "stampede") and named.__name__ in _STAND_INS:
        return _STAND_INS[named.__name__], {}
    name = f"{named.__module__}.{named.__qualname__}"
    if kind is FunctionType:
        parts = {key: getattr(value, f"__{key}__") for key in ("defaults", "kwdefaults", "closure", "dict")}
        home = sys.modules.get(value.__globals__.get("__name__"))
        return name, parts | ({"code": value.__code__, "module": home} if own else {})
    if issubclass(kind, type):
        members = {key: part for key, part in vars(value).items() if key not in _ADDED_BY_PYTHON}
        return name, {"bases": value.__bases__, **members} if own else {}
    parts = dict(_attributes(value)) if named is kind else {}
    if base := next((base for base in _CONTAINERS if issubclass(kind, base)), None):
        return _open_container(name, base, value, parts)
    if not parts and package in sys.stdlib_module_names and named is kind:  # such as a Decimal or a count
        return re.sub("0x[0-9a-fA-F]+", "", repr(value)), {}
    return name, parts


def _open_container(name: str, base: Any, value: Any, attributes: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    items = [each for pair in dict.items(value) for each in pair] if base is dict else list(base.__iter__(value))
    if base in (set, frozenset):  # whose order differs between processes
        items = sorted(_open(item)[0] for item in items)
    scalars = [item if type(item) in _SCALARS else ... for item in items]
    others = {str(place): item for place, item in enumerate(items) if type(item) not in _SCALARS}
    return f"{name} {_digest(scalars)}", attributes | others


def _attributes(value: Any) -> Iterator[tuple[str, Any]]:
    """Those in its dict and in its slots. A proxy would answer `getattr` and `vars` for another object."""
    for base in type(value).__mro__:
        for name, member in vars(base).items():
            with suppress(AttributeError, ValueError):  # a slot or a cell is empty
                if name == "__dict__" and type(member) in (GetSetDescriptorType, MemberDescriptorType):
                    yield from member.__get__(value).items()
                elif type(member) is MemberDescriptorType or base is CellType and name == "cell_contents":
                    yield name, member.__get__(value)


def _digest(plain: object) -> str:
    return hashlib.sha256(ascii(plain).encode()).hexdigest()
