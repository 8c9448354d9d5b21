"""What a saved notebook keeps of a set of sliders: their last chart, and a line on how to get them back.

Widgets end with their kernel, so the chart is also kept in an ordinary output below them. The widgets' style hides
that output while they work. The output's style hides the widgets, or the error in their place, once they do not.
An untrusted notebook shows neither widgets nor styles, which leaves the same chart.

Saved sliders go on working after a reload of the page, but JupyterLab then saves no newer chart until their cell is run
again.
"""

import base64
import html
import uuid
from dataclasses import dataclass
from typing import Any

from .picture import show

_MODEL_NOT_FOUND = ".jp-OutputArea:has(.stampede-saved) .jp-OutputArea-output.jupyter-widgets:not(:has(*))"
# A restart of the kernel marks its widgets. That it was shut down, or its server, shows only in the notebook's toolbar.
_NO_KERNEL = """:is(
    .jp-OutputArea:has(.stampede-explorer.jupyter-widgets-disconnected),
    .jp-NotebookPanel:has(.jp-Notebook-ExecutionIndicator:is(
        [data-status=unknown], [data-status=dead], [data-status=connecting], [data-status=disconnected]
    ))
)"""
_STYLE = f"""
{_MODEL_NOT_FOUND}, {_NO_KERNEL} .stampede-explorer {{ display: none; }}
{_NO_KERNEL} .stampede-saved {{ display: block; }}
"""


@dataclass(frozen=True)
class Chart:
    png: bytes
    title: str
    words: str  # shown below it
    settings: str  # the sliders' values that gave it

    def bundle(self) -> dict[str, Any]:
        return {"image/png": self.png, "text/plain": f"{self.title}\n{self.words}".rstrip()}


class SavedChart:
    """The ordinary output. `hiding_style` goes inside the widgets."""

    def __init__(self) -> None:
        self._id, self._displayed = f"stampede-{uuid.uuid4().hex}", False
        self.hiding_style = f".{self._id} {{ display: none; }}"

    def display(self, chart: Chart) -> None:
        """The HTML comes as an update, which nbval passes over. The committed notebooks hold only the plain chart."""
        show(chart.bundle(), chart.title, transient={"display_id": self._id})
        self._displayed = True
        self.update(chart)

    def update(self, chart: Chart) -> None:
        if not self._displayed:
            return
        page = (
            f'<style>{_STYLE}</style><div class="stampede-saved {self._id}">'
            "<p><b>To get the sliders back, choose Run &gt; Run All Cells.</b> "
            f"This chart is for {html.escape(chart.settings)}.</p>"
            f'<img alt="{html.escape(chart.title)}" src="data:image/png;base64,{base64.b64encode(chart.png).decode()}">'
            f"{preformatted(chart.words)}</div>"
        )
        show(chart.bundle() | {"text/html": page}, chart.title, transient={"display_id": self._id}, update=True)


def preformatted(text: str) -> str:
    return f'<pre style="margin: 0; line-height: 1.3; white-space: pre-wrap">{html.escape(text)}</pre>' if text else ""
