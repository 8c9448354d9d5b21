"""The code cells of a saved notebook. Its outputs and metadata count for nothing."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import StampedeError

_CHECK_CALL = re.compile(
    r"""^[^#\n]*\bcheck\(\s*(?:exercise\s*=\s*)?["']([\w-]+)["']\s*,?\s*(?:cls\s*=\s*)?(\w*)""", re.MULTILINE
)
_HEADING = re.compile(r"^## +(.*\S)", re.MULTILINE)


@dataclass(frozen=True)
class Cell:
    number: int  # among all cells, from 1, as JupyterLab's status bar counts them
    source: str
    heading: str  # the nearest `##` heading above it

    def checks(self) -> list[tuple[str, str]]:
        """Each exercise that its text asks to have checked, and the class's name, whether or not it gets that far."""
        return _CHECK_CALL.findall(self.source)

    def defines(self, name: str) -> bool:
        name = re.escape(name)
        return bool(re.search(rf"^\s*((class|def) {name}\b|{name} *=|(from|import) .*\b{name}\b)", self.source, re.M))


def code_cells(file: Path) -> list[Cell]:
    try:
        # json takes any Unicode encoding, with or without a byte-order mark, which nbformat does not.
        saved = json.loads(file.read_bytes())["cells"]
        cells, heading = [], ""
        for number, cell in enumerate(saved, 1):
            source = re.sub(r"\r\n?", "\n", "".join(cell["source"]))
            if cell["cell_type"] == "code":
                cells.append(Cell(number, source, heading))
            elif headings := _HEADING.findall(source):
                heading = headings[-1]
        return cells
    except OSError as error:
        raise StampedeError(f"Cannot open {file.name}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise StampedeError(
            f"{file.name} is cut short, damaged or not a notebook ({error}). Save it again from JupyterLab. "
            "A Python file needs a name that ends in .py."
        ) from None
    except (KeyError, TypeError):
        raise StampedeError(
            f"{file.name} is JSON, but not a notebook of today's format: it lacks a list of cells with their source. "
            "Name a lab that JupyterLab saved."
        ) from None
