"""The course as a static site: a page for each notebook and doc, with its saved outputs, and an index."""

import html
import posixpath
import re
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from .. import course
from ..errors import StampedeError
from .markdown import to_html

MARKER = ".stampede-site"  # in a folder that we may write to again
_PAGES = (".ipynb", ".md")
_README_ROW = re.compile(r"^\| \[[^]]*\]\((notebooks/[^)]*)\) \|([^|]*)\|", re.MULTILINE)  # a lesson, and its line
_INTRODUCTION = """# Stampede

A hands-on course on keeping a database alive when its Redis cache fails it. Here you can read it all, and step through
its players. Sliders and the labs' checks need a running notebook: see [Installing](docs/install.md).
"""


def export(folder: Path, *, solutions: bool = True) -> int:
    """Write the site to `folder`, and return the number of pages. `solutions` is as in `course.copy_to`."""
    if folder.is_dir() and any(folder.iterdir()) and not (folder / MARKER).exists():
        raise StampedeError(f"{folder} has other files in it, which could be overwritten. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()
    sources = {file.as_posix(): course.source() / file for file in course.files() if "recordings" not in file.parts}
    for name in [name for name in sources if name.startswith(course.GIVES_AWAY) and not solutions]:
        del sources[name]
        (folder / _address(name)).unlink(missing_ok=True)  # an earlier export's
    pages = {name: _read(file) for name, file in sources.items() if name.endswith(_PAGES)}
    pages["index.md"] = _as_notebook("\n".join(_index(pages)))
    names, exporter = {*sources, *pages}, _exporter()
    for name in sorted(names):
        (target := folder / _address(name)).parent.mkdir(parents=True, exist_ok=True)
        if name in pages:
            exporter.environment.filters["markdown2html"] = partial(to_html, relink=partial(_relink, name, names))
            target.write_text(_page(name, pages[name], exporter), encoding="utf-8")
        else:
            shutil.copyfile(sources[name], target)
    (folder / "site.css").write_text(_style(), encoding="utf-8")
    return len(pages)


def _address(name: str) -> str:
    return f"{posixpath.splitext(name)[0]}.html" if name.endswith(_PAGES) else name


def _relink(page: str, names: set[str], url: str) -> str | None:
    """Where a link on `page` leads within the site. None if the site lacks its target."""
    path, sign, fragment = url.partition("#")
    if not path or "://" in path:
        return url
    if posixpath.normpath(posixpath.join(posixpath.dirname(page), path)) in names:
        return _address(path) + sign + fragment
    return None


def _as_notebook(text: str) -> nbformat.NotebookNode:
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(text)])  # type: ignore[no-any-return, no-untyped-call]


def _read(file: Path) -> nbformat.NotebookNode:
    text = file.read_text(encoding="utf-8")
    return _as_notebook(text) if file.suffix == ".md" else nbformat.reads(text, 4)  # type: ignore[no-untyped-call]


def _title(notebook: nbformat.NotebookNode) -> str:
    return str(notebook.cells[0].source).partition("\n")[0].lstrip("# ")


def _index(pages: dict[str, nbformat.NotebookNode]) -> Iterator[str]:
    seen = dict(_README_ROW.findall((course.source() / "README.md").read_text(encoding="utf-8")))
    yield from (_INTRODUCTION, "## Lessons\n", "| Lesson | You see | Practice |", "|---|---|---|")
    for file in sorted({name.partition("/")[2] for name in pages if name.endswith(".ipynb")}, key=_number):
        first, *others = (name for folder in course.FOLDERS if (name := f"{folder}/{file}") in pages)
        practice = " · ".join(f"[{_title(pages[name]).split()[0]}]({name})" for name in others)
        yield f"| [{_title(pages[first]).removeprefix('Lesson ')}]({first}) | {seen.get(first, '')} | {practice} |"
    yield "\n## Reference\n"
    yield from (f"- [{_title(page)}]({name})" for name, page in pages.items() if name.endswith(".md"))


def _number(file: str) -> str:
    return re.split(r"\W", file)[0]


def _exporter() -> HTMLExporter:
    """The basic template gives only the cells. nbconvert's whole pages fetch scripts from the network."""
    return HTMLExporter(template_name="basic", exclude_input_prompt=True, exclude_output_prompt=True)  # type: ignore[no-untyped-call]


def _page(name: str, notebook: nbformat.NotebookNode, exporter: HTMLExporter) -> str:
    top, (cells, _) = "../" * name.count("/"), exporter.from_notebook_node(notebook)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{html.escape(_title(notebook))}</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="{top}site.css">
</head>
<body>
<nav><a href="{top}index.html">Stampede: all lessons</a></nav>
<main>{cells}</main>
</body>
</html>
"""


def _style() -> str:
    style = Path(__file__).with_name("site.css").read_text(encoding="utf-8")
    for scheme, name in (("light", "default"), ("dark", "github-dark")):
        rules = HtmlFormatter(style=name).get_token_style_defs(".highlight")  # type: ignore[no-untyped-call]
        style += f"@media (prefers-color-scheme: {scheme}) {{ {' '.join(rules)} }}\n"
    return style
