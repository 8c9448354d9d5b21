"""The exercises. Each has a file of its own, named after it, with its promises, scenarios and hints."""

import importlib
import pkgutil

from ..checking.promises import Exercise
from ..errors import StampedeError


def names() -> list[str]:
    modules = pkgutil.iter_modules(__path__)
    return [module.name.replace("_", "-") for module in modules if not module.name.startswith("_")]


def find(name: str) -> Exercise:
    """The name "general" gives the rules of `search`, which belong to no lab."""
    if name == "general":
        from ._general import GENERAL

        return GENERAL
    if name not in names():
        raise StampedeError(f"There is no exercise {name!r}. Choose from: {', '.join(names())}.")
    exercise: Exercise = importlib.import_module(f".{name.replace('-', '_')}", __name__).EXERCISE
    return exercise


def in_order() -> list[Exercise]:
    """As the course takes them."""
    return sorted(map(find, names()), key=lambda exercise: (exercise.lab, exercise.part))
