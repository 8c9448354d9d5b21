"""What a notebook's interrupt button does: it ends a cell with a short message, and stops the sliders' runs."""

import signal
import sys
from pathlib import Path
from types import TracebackType
from typing import Any, Protocol
from weakref import WeakSet

from ..service import tracebacks

_PACKAGE = Path(__file__).parents[1]


class Stoppable(Protocol):
    def stop(self) -> None: ...


_in_background: WeakSet[Stoppable] = WeakSet()


def _kernels_shell() -> Any:
    """None outside a Jupyter kernel. IPython is slow to import, and a kernel has done so already."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def shorten_tracebacks() -> None:
    """IPython has room for one such handler, so one of the user's own is left in place."""
    if (shell := _kernels_shell()) and not shell.custom_exceptions:
        shell.set_custom_exc((KeyboardInterrupt,), _end_cell)


def stop_on_interrupt(work: Stoppable) -> None:
    """Call this from a cell. Between cells a kernel ignores an interrupt, so work on a thread would not hear of it."""
    _in_background.add(work)
    if (shell := _kernels_shell()) and getattr(shell.kernel, "saved_sigint_handler", None) is signal.SIG_IGN:
        shell.kernel.saved_sigint_handler = lambda number, frame: _stop_all()  # installed when the cell ends


def _stop_all() -> None:
    for work in list(_in_background):
        work.stop()


def _end_cell(shell: Any, kind: type, error: Any, traceback: TracebackType, tb_offset: int | None = None) -> None:
    """An interrupt outside the course's code keeps its usual traceback."""
    _stop_all()
    if tracebacks.raised_at(error, lambda file: Path(file).is_relative_to(_PACKAGE)):
        message = f"KeyboardInterrupt: The cell was stopped.{tracebacks.lines(tracebacks.raised_at(error)[:1])}"
        error._render_traceback_ = lambda: [message]
    shell.showtraceback((kind, error, traceback), tb_offset=tb_offset, running_compiled_code=True)
