"""Imports go one way: from the commands, through checks and charts and the runners, to scenarios and traces."""

import ast
from importlib.util import resolve_name

import pytest
from lesson import ROOT

SOURCE = ROOT / "src"
# Each part may import those that come before it here, and then what MAY_IMPORT gives it.
CORE = ["errors", "scenario", "trace", "service", "run", "course"]
MAY_IMPORT = {
    "sim": set(),
    "live": set(),
    "view": set(),
    "export": set(),
    "play": {"sim", "live"},
    "comparing": {"live", "play", "view"},
    "watching": {"sim", "view"},
    "checking": {"sim", "view", "watching", "exercises"},
    "exercises": {"checking"},
    "grading": {"sim", "checking", "exercises"},
    "board": {"live", "play", "view", "exercises", "grading"},
    "bugs": {"play", "view", "checking"},
    "cli": {"sim", "live", "play", "view", "checking", "exercises", "grading", "board", "export"},
}
FILES = [path for path in sorted(SOURCE.glob("stampede/**/*.py")) if not path.match("stampede/__*__.py")]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.relative_to(SOURCE).as_posix())
def test_imports_go_one_way(path):
    parts = path.relative_to(SOURCE).with_suffix("").parts
    imported = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
            names = [f"{module}.{alias.name}".split(".") for alias in node.names]
            imported |= {name[1] for name in names if name[0] == "stampede"}
    part = parts[1]
    assert imported <= {part, *(CORE[: CORE.index(part)] if part in CORE else [*CORE, *MAY_IMPORT[part]])}
