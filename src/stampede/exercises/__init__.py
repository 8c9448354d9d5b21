"""The exercises. Each has a file of its own, named after it, with its promises, examples and hints."""

import importlib
import pkgutil

from ..checking import Exercise
from ..errors import StampedeError

GENERAL = "general"  # the promises of `search`, which belong to no lab


def names() -> list[str]:
    modules = pkgutil.iter_modules(__path__)
    return [module.name.replace("_", "-") for module in modules if not module.ispkg and module.name != GENERAL]


def find(name: str) -> Exercise:
    if name not in (*names(), GENERAL):
        raise StampedeError(f"There is no exercise {name!r}. Choose from: {', '.join(names())}.")
    exercise: Exercise = importlib.import_module(f".{name.replace('-', '_')}", __name__).EXERCISE
    return exercise


def in_order() -> list[Exercise]:
    """As the course takes them."""
    return sorted(map(find, names()), key=lambda exercise: (exercise.lab, exercise.part))
