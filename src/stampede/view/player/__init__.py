"""The player: a run's data, a script and a still picture, in one piece of HTML that needs no kernel and no network.

`flow` makes the data for heavy traffic and `stepping` for a few requests. player.js draws both.
"""

import base64
import hashlib
import html
import io
import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from ..picture import Picture, show, to_image
from ..style import COLOURS

MOST_BYTES = 200_000  # that a player adds to a notebook, with its picture
_NO_SCRIPTS = "This is a still picture. To get the player, run the cell in Jupyter."

# Given the bytes that it may take in a notebook, returns what the script draws.
Data = Callable[[int], dict[str, Any]]


def as_json(data: object) -> str:
    """With no "<" in it, no key or value can end the element that holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")


def stored_size(text: str) -> int:
    """A notebook keeps each line as a string of JSON, with its indent."""
    return len(json.dumps(text)) + 12 * text.count("\n")


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


class Player(Picture):
    """`html` is the player itself. Where scripts do not run, and as `png`, it is a still picture."""

    def __init__(self, still: Picture, data: Data) -> None:
        super().__init__(still.title, still._height, still._draw)
        self._data = data

    @cached_property
    def png(self) -> bytes:
        """A palette makes it a third of the size."""
        file = io.BytesIO()
        to_image(self.figure).quantize(128).save(file, "png")
        return file.getvalue()

    @cached_property
    def html(self) -> str:
        script, picture = _asset("player.js"), base64.b64encode(self.png).decode()
        # Each script starts only its own players, so those that an earlier release saved can share a page with these.
        version = hashlib.sha256(script.encode()).hexdigest()[:8]
        style = " ".join(_asset("player.css").split())

        def page(data: dict[str, Any]) -> str:
            data |= {"title": self.title, "colours": COLOURS, "style": style}
            return (
                f'<div class="stampede-player stampede-player-{version}">'
                f'<img alt="{html.escape(self.title)}" src="data:image/png;base64,{picture}"><p>{_NO_SCRIPTS}</p>'
                f'<script type="application/json">{as_json(data)}</script></div>'
                f'<script>(() => {{\n{script}\nstartPlayers("stampede-player-{version}");}})();</script>'
            )

        return page(self._data(MOST_BYTES - stored_size(page({})) - len(picture) - 2_000))

    def save(self, path: str | Path) -> None:
        """A file whose name ends in .html gets the player, and any other the picture."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            return super().save(path)
        head = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="color-scheme" content="light dark">'
        head += f'<meta name="viewport" content="width=device-width"><title>{html.escape(self.title)}</title>'
        Path(path).write_text(f"{head}<body>{self.html}</body></html>", encoding="utf-8")

    def _ipython_display_(self) -> None:
        show({"text/html": self.html, "image/png": self.png, "text/plain": self.title}, self.title)
