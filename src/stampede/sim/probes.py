"""Compiles a function of the user's again, with a probe before each statement that notes its line in `hits`.

A probe costs next to nothing, where tracing would double the time of a run.
"""

import ast
import linecache
from collections.abc import Iterator
from copy import copy
from functools import cache
from types import CodeType
from typing import Any

from ..service.tracebacks import LineNumber, Place

_PLACEHOLDER = "the lines that have run"  # a syntax tree can hold only plain constants


class _Hits(dict[LineNumber, None]):
    __hash__ = object.__hash__  # type: ignore[assignment]  # as a constant of a function must be


hits = _Hits()


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def statements(function: CodeType) -> Iterator[tuple[LineNumber, Place]]:
    for code in with_inner(function):
        for line in code.co_consts:
            if type(line) is tuple and line[:1] == (code.co_filename,):
                yield line, Place(code.co_filename, line[1], code.co_name)


@cache
def probed(code: CodeType, filename: str) -> CodeType | None:
    """None unless the source compiles to this very code, as it does not if it has been edited since."""
    imports = [node for node in _parsed(filename) if isinstance(node, ast.Import | ast.ImportFrom)]
    for node in _parsed(filename):
        if node.lineno - len(getattr(node, "decorator_list", ())) <= code.co_firstlineno <= (node.end_lineno or 0):
            # A notebook compiles each statement of a cell by itself, and that gives other code than with the imports.
            return _compiled(filename, *imports, node).get(code) or _compiled(filename, node).get(code)
    return None


@cache
def _parsed(filename: str) -> list[ast.stmt]:
    try:
        return ast.parse("".join(linecache.getlines(filename))).body
    except SyntaxError:  # a cell with a magic command, or a file that has been edited
        return []


@cache
def _compiled(filename: str, *nodes: ast.stmt) -> dict[CodeType, CodeType]:
    """Each function in the statements, as it is and with probes."""
    module = ast.Module(list(nodes), [])
    plain, changed = (
        {(code.co_qualname, code.co_firstlineno): code for code in with_inner(whole)}
        for tree in (module, _with_probes(module, filename))
        for whole in [_with_hits(compile(tree, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True))]
    )
    return {code: changed[name] for name, code in plain.items() if name[0].rpartition(".")[2].isidentifier()}


def _with_probes(node: Any, filename: str, in_function: bool = False) -> Any:
    """A copy, in which each statement of a function first does `hits[filename, line] = None`."""
    node, in_function = copy(node), in_function or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    for name in {"body", "orelse", "finalbody", "handlers", "cases"} & set(node._fields):
        block = []
        for part in getattr(node, name):
            does_nothing = isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant)
            if in_function and isinstance(part, ast.stmt) and not does_nothing:
                target = ast.Subscript(ast.Constant(_PLACEHOLDER), ast.Constant((filename, part.lineno)), ast.Store())  # type: ignore[arg-type]
                block.append(
                    ast.fix_missing_locations(ast.copy_location(ast.Assign([target], ast.Constant(None)), part))
                )
            block.append(_with_probes(part, filename, in_function))
        setattr(node, name, block)
    return node


def _with_hits(code: CodeType) -> CodeType:
    constants = (
        _with_hits(c) if type(c) is CodeType else hits if type(c) is str and c == _PLACEHOLDER else c
        for c in code.co_consts
    )
    return code.replace(co_consts=tuple(constants))
