"""The text of the learner's functions, for the step player."""

import ast
import linecache
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ..service.tracebacks import Place, without_passwords
from ..trace.steps import Function, Line


class Sources:
    def __init__(self) -> None:
        self._files: dict[str, list[Function]] = {}

    def lines(self, places: Iterable[Place]) -> tuple[Line, ...]:
        """A place whose source cannot be found is left out."""
        return tuple(Line(function, place.line) for place in places for function in self._around(place))

    def _around(self, place: Place) -> Iterator[Function]:
        if place.filename not in self._files:
            lines, self._files[place.filename] = linecache.getlines(place.filename), []
            with suppress(SyntaxError):  # a file that has been edited since
                self._files[place.filename] = list(_functions(ast.parse("".join(lines)), lines))
        for function in self._files[place.filename]:
            if 0 <= place.line - function.first_line <= function.source.count("\n"):
                yield function
                return


def _functions(node: ast.AST, lines: list[str], prefix: str = "") -> Iterator[Function]:
    """A closure is shown within its function. A class's methods come before any function that holds the class."""
    for child in ast.iter_child_nodes(node):
        yield from _functions(child, lines, f"{child.name}." if isinstance(child, ast.ClassDef) else "")
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef) and (prefix or isinstance(node, ast.Module)):
            source = textwrap.dedent("".join(lines[child.lineno - 1 : child.end_lineno])).rstrip("\n")
            yield Function(prefix + child.name, child.lineno, without_passwords(source))
