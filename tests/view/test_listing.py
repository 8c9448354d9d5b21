"""Excerpts of the examples in other languages."""

import pytest

from stampede import StampedeError
from stampede.view.listing import Excerpt

SOURCE = """\
func first() {
\tbefore()
\tif taken {
\t\tload()
\t}

\treturn
}

func second() {
\tif taken {
\t}
}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "shop.go").write_text(SOURCE)
    return str(tmp_path / "shop.go")


def test_an_excerpt_runs_from_the_first_match_to_the_end_of_its_block(file):
    code = "// shop.go\nif taken {\n    load()\n}\n\nreturn\n"
    assert repr(Excerpt(file, "taken")) == code
    assert Excerpt(file, "taken")._repr_markdown_() == f"```go\n{code}```"


def test_a_missing_file_or_line_is_named(file):
    with pytest.raises(StampedeError, match="There is no file gone.go. `stampede start`"):
        Excerpt("gone.go", "taken")
    with pytest.raises(StampedeError, match="shop.go contains 'unlock'"):
        Excerpt(file, "unlock")
