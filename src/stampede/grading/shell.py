"""An IPython shell that runs a lab's cells for their definitions. It takes over the process that makes it."""

import ast
import builtins
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from .. import exercises
from ..run import confinement
from ..service import outside
from ..service.stubs import Stub, nothing, originals, stub_api

# The magics that can define something. The others, like shell commands, could install packages or never end.
MAGICS = {"capture", "env", "file", "prun", "reset", "run", "time", "writefile"}


def prepare() -> None:
    """Make this process a host for reading labs."""
    originals()
    outside.forbid(outside.SOCKETS, lambda reason: confinement.refuse("use the network"))


class _Shell(InteractiveShell):
    failed: Callable[[BaseException], None]

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        return super().run_line_magic(magic_name, line, _stack_depth + 1) if magic_name in MAGICS else Stub()

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        if magic_name not in MAGICS:
            return Stub()
        return super().run_cell_magic(magic_name, line, cell)  # type: ignore[no-untyped-call]

    def showtraceback(self, *args: Any, **options: Any) -> None:
        """Every error comes by here, also one that a magic catches."""
        if (error := sys.exception()) is not None:
            self.failed(error)

    def ask_exit(self) -> None:
        raise SystemExit

    showsyntaxerror = showindentationerror = showtraceback
    system = getoutput = nothing


class _Marks(ast.NodeTransformer):
    """Announces each statement of a cell, and sends the lab's checks to us whatever `check` has come to mean."""

    def visit_Module(self, node: ast.Module) -> ast.Module:
        self.generic_visit(node)
        body: list[ast.stmt] = []
        for statement in node.body:
            if getattr(statement, "module", None) != "__future__":
                first_line = ast.unparse(statement).partition("\n")[0]
                mark = ast.parse(f"__stampede_step__({statement.lineno}, {first_line!r})").body[0]
                body.append(ast.increment_lineno(mark, statement.lineno - 1))
            body.append(statement)
        node.body = body
        return node

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        if ast.unparse(node.func) in ("check", "stampede.check") and any(
            isinstance(value, ast.Constant) and value.value in exercises.names() for value in given
        ):
            node.func = ast.copy_location(ast.Name("__stampede_check__", ast.Load()), node.func)
        return node


def open_shell(
    check: Callable[..., Any], step: Callable[[int, str], None], failed: Callable[[BaseException], None]
) -> InteractiveShell:
    """`step` gets the number and text of each statement's first line before it runs, and `failed` each error."""
    stub_api(check=check)
    vars(builtins).update(__stampede_check__=check, __stampede_step__=step)
    config = Config({"HistoryManager": {"enabled": False}})
    shell = _Shell.instance(config=config, ipython_dir=str(Path(".ipython").resolve()), ast_node_interactivity="none")
    shell.failed = failed
    shell.ast_transformers.append(_Marks())
    return shell
