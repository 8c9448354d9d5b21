"""nbconvert's Markdown, with links that lead to the site's pages and formulas that need no script."""

import html
import re
from collections.abc import Callable
from typing import Any

from latex2mathml.converter import convert
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

Relink = Callable[[str], str | None]


class _Renderer(IPythonRenderer):
    def __init__(self, relink: Relink) -> None:
        super().__init__(escape=False)
        self._relink = relink

    def link(self, text: str, url: str, title: str | None = None) -> str:
        """One with no target is left as text."""
        target = self._relink(url)
        return text if target is None else super().link(text, target, title)

    def heading(self, text: str, level: int, **attrs: Any) -> str:
        """Its id is the one that GitHub gives it, which the docs link to."""
        words = re.sub(r"[^\w -]", "", html.unescape(re.sub(r"<[^>]*>", "", text))).lower()
        return f'<h{level} id="{words.replace(" ", "-")}">{text}</h{level}>\n'

    def block_math(self, body: str) -> str:
        return convert(body, display="block")

    def inline_math(self, body: str) -> str:
        return convert(body)


def to_html(source: str, relink: Relink) -> str:
    """`relink` gives each link's new target."""
    return MarkdownWithMath(renderer=_Renderer(relink)).render(source)
