"""Imports go one way: from the commands, through checks and charts and the runners, to scenarios and traces."""

import ast
from graphlib import TopologicalSorter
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
    "sizing": {"sim", "view"},
    "checking": {"sim", "view"},
    "exercises": {"checking"},
    "solutions": {"exercises"},
    "grading": {"sim", "checking", "exercises", "solutions"},
    "api": {"sim", "live", "view", "checking", "exercises", "grading"},
    "board": {"sim", "live", "view", "checking", "exercises", "solutions", "api"},
    "bugs": {"view", "checking", "api"},
    "cli": {"sim", "live", "view", "export", "sizing", "checking", "exercises", "grading", "api", "board"},
}
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(SOURCE.glob("stampede/**/*.py"))
    if not path.match("stampede/__*__.py")
}


def imports(module):
    """The package's modules that it imports anywhere: inside functions and for type annotations too."""
    package = ".".join(MODULES[module].parent.relative_to(SOURCE).parts)
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{source}.{alias.name}" for alias in node.names)
            yield from {name if name in MODULES else source for name in names} & MODULES.keys()


@pytest.mark.parametrize("module", MODULES)
def test_imports_go_one_way(module):
    part = module.split(".")[1]
    allowed = {part, *(CORE[: CORE.index(part)] if part in CORE else [*CORE, *MAY_IMPORT[part]])}
    assert {name.split(".")[1] for name in imports(module)} <= allowed


@pytest.mark.parametrize(
    "graph", [MAY_IMPORT, {module: set(imports(module)) for module in MODULES}], ids=["parts", "modules"]
)
def test_there_is_no_import_cycle(graph):
    assert set(TopologicalSorter(graph).static_order()) >= set(graph)
