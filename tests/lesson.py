"""Runs a lesson's cells in this process, so that a test can assert its claims and move its sliders."""

import ast
import asyncio
import inspect
import linecache
from pathlib import Path
from types import SimpleNamespace

import nbformat

from stampede.view.sliders import Explorer

ROOT = Path(__file__).resolve().parents[1]


def _run(tree, filename, mode, names):
    result = eval(compile(tree, filename, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def run_lesson(name, folder="notebooks", live=False):
    """The lesson's globals, and its `explorers`. No chart is drawn, and live cells are left out unless `live`."""
    names, explorers = {"__name__": "__main__"}, []
    for number, cell in enumerate(nbformat.read(ROOT / folder / f"{name}.ipynb", 4).cells):
        if cell.cell_type == "code" and (live or "nbval-ignore-output" not in cell.metadata.get("tags", ())):
            filename = f"{name}, cell {number}"
            linecache.cache[filename] = (0, None, cell.source.splitlines(keepends=True), filename)
            tree = ast.parse(cell.source)
            shows = tree.body and isinstance(tree.body[-1], ast.Expr) and "await" not in ast.unparse(tree.body[-1])
            last = tree.body.pop() if shows else None
            _run(tree, filename, "exec", names)
            if last and isinstance(shown := _run(ast.Expression(last.value), filename, "eval", names), Explorer):
                explorers.append(shown)
    return SimpleNamespace(**names, explorers=explorers)


def assert_sliders_work(lesson, beside_the_point=()):
    """Each slider changes the result at one of its ends, and a move redraws the widget. nbval moves none.

    `beside_the_point` names the sliders whose lesson is that they change nothing.
    """
    assert lesson.explorers
    for explorer in lesson.explorers:
        at_rest = repr(explorer.picture())
        for name, slider in explorer.sliders.items():
            ends = [value for _, value in (slider.options[0], slider.options[-1]) if value != slider.value]
            matters = any(repr(explorer.picture(**{name: end})) != at_rest for end in ends)
            assert matters or name in beside_the_point, f"{name} changes nothing"
        slider = next(iter(explorer.sliders.values()))
        rest = slider.index
        slider.index = 0 if rest else 1
        explorer.wait()
        assert not explorer.status.value
        assert bytes(explorer.image.value).startswith(b"\x89PNG")
        slider.index = rest
        explorer.wait()
