# /// script
# requires-python = ">=3.11,<3.15"
# dependencies = [
#     "stampede-course",
#     "aiocache==0.12.3",
#     "cachelib==0.17.2",
#     "cachier==4.2.0",
#     "cashews==7.6.0",
#     "django==5.2.20",
#     "django-cacheops==7.2",
#     "django-redis==7.0.0",
#     "django-valkey==0.4.1",
#     "dogpile.cache==1.5.0",
#     "fastapi-cache2==0.2.2",
#     "flask-caching==2.5.1",
#     "pottery==3.0.1",
#     "redis==8.2.1",
#     "valkey==6.2.0",
#     "walrus==0.9.8",
# ]
#
# [tool.uv.sources]
# stampede-course = { path = "..", editable = true }
# ///
"""Remakes the tables of docs/libraries.md. Run it as `uv run tools/field_guide.py`, for the versions above."""

import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import click

from stampede import scoreboard
from stampede.board import FAILURES, Board
from stampede.board.scores import Score
from stampede.live.servers import Servers

WRAPPERS = Path(__file__).resolve().parent / "libraries"
PAGE = WRAPPERS.parents[1] / "docs/libraries.md"
MARKS = {"held": "✓ ", "broke": "✗ ", "untested": "", "halted": ""}


@dataclass(frozen=True)
class Row:
    wrapper: str
    package: str
    option: str = ""  # how it differs from the package's first row
    confirm: tuple[str, ...] = ()  # the failures that `--live` plays, which the page marks with a dagger

    @property
    def file(self) -> Path:
        return WRAPPERS / f"with_{self.wrapper}.py"

    @property
    def label(self) -> str:
        return f"{self.package} {self.option or version(self.package)}"


LIBRARIES = [
    Row("django", "Django", confirm=("Redis outage",)),
    Row("django_redis", "django-redis"),
    Row("django_valkey", "django-valkey", confirm=("Redis outage",)),
    Row("cacheops", "django-cacheops"),
    Row("flask_caching", "Flask-Caching", confirm=("repeated unknown",)),
    Row("dogpile", "dogpile.cache", confirm=("killed worker",)),
    Row("cachier", "cachier", confirm=("killed worker", "Redis outage")),
    Row("pottery", "pottery", confirm=("avalanche",)),
    Row("walrus", "walrus", confirm=("Redis outage",)),
    Row("cashews", "cashews", confirm=("cancelled request", "Redis outage")),
    Row("aiocache", "aiocache"),
    Row("fastapi_cache", "fastapi-cache2"),
]
OPTIONS = [
    Row("django_redis_lock", "django-redis", "`cache.lock`"),
    Row("django_redis_ignore", "django-redis", "`IGNORE_EXCEPTIONS`", confirm=("Redis outage",)),
    Row("cacheops_lock", "django-cacheops", "`lock=True`", confirm=("killed worker",)),
    Row("cacheops_keep_fresh", "django-cacheops", "`keep_fresh=True`", confirm=("racing change",)),
    Row("cacheops_degrade", "django-cacheops", "`CACHEOPS_DEGRADE_ON_FAILURE`"),
    Row("flask_caching_none", "Flask-Caching", "`cache_none=True`"),
    Row("dogpile_lock_timeout", "dogpile.cache", "`lock_timeout=3`", confirm=("killed worker",)),
    Row("cachier_timeout", "cachier", "`wait_for_calc_timeout=2`", confirm=("killed worker",)),
    Row("cachier_none", "cachier", "`allow_none=True`", confirm=("cancelled request",)),
    Row("cashews_lock", "cashews", "`lock=True`", confirm=("killed worker", "Redis outage")),
    Row("cashews_unprotected", "cashews", "`protected=False`"),
    Row("cashews_jitter", "cashews", "with a function as `ttl`"),
    Row("cashews_bloom", "cashews", "`cache.bloom`", confirm=("slow database",)),
    Row("aiocache_stampede", "aiocache", "`cached_stampede`", confirm=("hot key", "Redis outage")),
]
ROWS = {row.wrapper: row for row in LIBRARIES + OPTIONS}


def shown(score: Score) -> str:
    return MARKS[score.verdict] + score.headline


def cell(board: Board, row: Row, failure: str) -> str:
    """It is bold if the row's option changes the verdict."""
    plain = next(library for library in LIBRARIES if library.package == row.package)
    score = board[row.wrapper, failure]
    text = shown(score) if score.verdict == board[plain.wrapper, failure].verdict else f"**{shown(score)}**"
    return f"{text} †" if failure in row.confirm else text


def table(title: str, rows: list[Row], board: Board) -> str:
    lines = [
        [title, *(f"{failure.name} ({failure.unit})" for failure in FAILURES), "Wrapper"],
        ["---"] * (len(FAILURES) + 2),
        *([row.label, *(cell(board, row, each.name) for each in FAILURES), f"`{row.file.name}`"] for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def remake(page: Path) -> None:
    """A table on the page is known by its first heading."""
    board = scoreboard({name: row.file for name, row in ROWS.items()}, beside=[])
    text = page.read_text(encoding="utf-8")
    for title, rows in (("Library", LIBRARIES), ("Option", OPTIONS)):
        before, after = re.split(rf"(?m)^\| {title} \|.*\n(?:\|.*\n)*", text)
        text = before + table(title, rows, board) + after
    page.write_text(text, encoding="utf-8")


def is_confirmed(row: Row, failure: str, servers: Servers) -> bool:
    """Prints the cell as it is simulated and live. A distorted run confirms nothing."""
    simulated, live = (
        scoreboard({"": row.file}, beside=[], failures=[failure], live=live)["", failure] for live in (False, servers)
    )
    print(f"{row.wrapper}, {failure}: simulated {shown(simulated)}, live {shown(live)} {live.warning}")
    return live.verdict == simulated.verdict and not live.warning


@click.command(help=__doc__)
@click.option("--page", type=click.Path(exists=True, path_type=Path), default=PAGE, help="The page to rewrite.")
@click.option("--live", is_flag=True, help="Write nothing, and play the cells marked † on real servers.")
def main(page: Path, live: bool) -> None:
    if not live:
        return remake(page)
    with Servers() as servers:
        confirmed = [is_confirmed(row, failure, servers) for row in ROWS.values() for failure in row.confirm]
    if not all(confirmed):
        raise click.ClickException(f"{confirmed.count(False)} of {len(confirmed)} cells differ live, or are distorted.")


if __name__ == "__main__":
    main()
