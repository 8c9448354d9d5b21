"""The versions that a verdict on the user's own code depends on, for a bug report."""

import builtins
import platform
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from typing import Any

from .tracebacks import is_learners, is_learners_or_a_librarys

_ALWAYS = ("redis", "hiredis")  # every service is handed a client, which uses hiredis if that is installed


@contextmanager
def noting_imports() -> Iterator[set[str]]:
    """In a host. Collects the packages that are imported within it, also those that the host has loaded already."""
    real, packages = builtins.__import__, set[str]()

    def noting(name: str, *args: Any, **options: Any) -> Any:
        is_new, importer = name.partition(".")[0] not in sys.modules, sys._getframe(1)
        module = real(name, *args, **options)
        if is_new or is_learners_or_a_librarys(importer.f_code.co_filename):
            for names in (getattr(module, "__dict__", {}), importer.f_globals):
                if names.get("__file__") and not is_learners(names["__file__"]):
                    packages.add(names["__name__"].partition(".")[0])
        return module

    builtins.__import__ = noting
    try:
        yield packages
    finally:
        builtins.__import__ = real


@cache
def _distributions(path: tuple[str, ...]) -> Mapping[str, list[str]]:
    """It reads the list of files of all that is installed, so it is kept for each `sys.path`."""
    return metadata.packages_distributions()


def of(packages: Iterable[str]) -> dict[str, str]:
    """By name: Python, the course, the Redis client, and what installed these packages."""
    found = {"Python": platform.python_version(), "stampede-course": metadata.version("stampede-course")}
    for package in (*_ALWAYS, *sorted(packages, key=str.lower)):
        found |= {name: metadata.version(name) for name in _distributions(tuple(sys.path)).get(package, ())}
    return found


def notice(versions: Mapping[str, str]) -> str:
    """A package is named as pip takes it."""
    names = (f"{name}{' ' if name == 'Python' else '=='}{version}" for name, version in versions.items())
    return f"Played with {', '.join(names)}." if versions else ""
