"""Shows source code in a notebook, read from where it is kept, so that no second copy can drift."""

import inspect
import textwrap
from itertools import dropwhile, takewhile
from pathlib import Path

from ..errors import StampedeError


class _Code:
    def __init__(self, code: str, language: str) -> None:
        self._code, self._language = code, language

    def __repr__(self) -> str:
        return self._code

    def _repr_markdown_(self) -> str:
        return f"```{self._language}\n{self._code}```"


class Listing(_Code):
    """The package's own classes."""

    def __init__(self, *classes: type) -> None:
        super().__init__("\n\n".join(map(inspect.getsource, classes)), "python")


class Excerpt(_Code):
    """A Go or Java file, from the first line that contains `start` to the end of the block that this line is in."""

    def __init__(self, file: str, start: str) -> None:
        path = Path(file)
        if not path.is_file():
            raise StampedeError(f"There is no file {file}. `stampede start` copies the examples beside the lessons.")
        source = path.read_text(encoding="utf-8").expandtabs(4).splitlines()
        if not (lines := list(dropwhile(lambda line: start not in line, source))):
            raise StampedeError(f"No line of {file} contains {start!r}. If you edited it, name a line that it has now.")
        indent = lines[0].removesuffix(lines[0].lstrip())
        block = takewhile(lambda line: line.startswith(indent) or not line.strip(), lines)
        code = textwrap.dedent("\n".join(block)).rstrip()
        super().__init__(f"// {path.name}\n{code}\n", path.suffix.removeprefix("."))
