"""`--junit`: the verdicts as JUnit XML, which CI systems show as test results."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

import click

from ..errors import StampedeError

Outcome = Literal["passed", "failure", "error", "skipped"]

# What XML cannot hold, or would not give back as it was.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Case(NamedTuple):
    name: str
    outcome: Outcome
    message: str = ""  # one sentence
    details: str = ""


class Suite(NamedTuple):
    name: str
    cases: Sequence[Case]
    properties: Mapping[str, str] = {}
    notices: Sequence[str] = ()  # hold for every case, such as that a fault was left out


def _no_source(context: click.Context, option: click.Parameter, file: Path | None) -> Path | None:
    if file and file.suffix.lower() in (".py", ".ipynb"):
        raise click.BadParameter(f"It would overwrite {file}. Name the report, as in --junit report.xml.")
    return file


option = click.option(
    "--junit",
    "junit_file",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_no_source,
    help="Also write the verdicts to this file, as JUnit XML.",
)


@contextmanager
def report(file: Path | None, name: str) -> Iterator[list[Suite]]:
    """Writes the suites that the block adds. If it can reach no verdict, the cause is written as an error."""
    suites: list[Suite] = []
    try:
        yield suites
    except StampedeError as error:
        suites.append(Suite(name, [Case("can be played", "error", str(error).partition("\n")[0], str(error))]))
        raise
    finally:
        if file and suites:
            _write(file, suites)


def _write(file: Path, suites: Sequence[Suite]) -> None:
    root = ElementTree.Element("testsuites")
    for suite in suites:
        counts = Counter(case.outcome for case in suite.cases)
        totals = {"failures": counts["failure"], "errors": counts["error"], "skipped": counts["skipped"]}
        parent = _add(root, "testsuite", name=suite.name, tests=len(suite.cases), **totals)
        properties = _add(parent, "properties")
        for name, value in suite.properties.items():
            _add(properties, "property", name=name, value=value)
        for case in suite.cases:
            element = _add(parent, "testcase", classname=suite.name, name=case.name)
            if case.outcome != "passed":
                _add(element, case.outcome, message=case.message).text = _visible(case.details)
        if suite.notices:
            _add(parent, "system-out").text = _visible("\n".join(suite.notices))
    ElementTree.indent(root)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        ElementTree.ElementTree(root).write(file, "utf-8", xml_declaration=True)
    except OSError as error:
        raise StampedeError(f"{file} cannot be written ({error.strerror}). Give --junit another path.") from None


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {name: _visible(str(value)) for name, value in attributes.items()})


def _visible(text: str) -> str:
    return _UNWRITABLE.sub(lambda found: ascii(found[0])[1:-1], text)
