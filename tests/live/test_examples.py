"""The shop in Go, Java and Node.js builds, and makes as many queries as its twin in Python."""

import shlex
import shutil
import subprocess

import pytest
from lesson import ROOT

from live.defences import SERVICES
from stampede import Poll, Program, Scenario, check, scoreboard, simulate

# For each: the programs that it needs, how it is built, how it is started, and a defence with its queries.
EXAMPLES = {
    "go": (["go"], "go build", "{}/shop", "singleflight", 2),
    "java": (["javac", "mvn"], "mvn --batch-mode --quiet package", "sh {}/run.sh", "mutex", 1),
    "node": (["node"], "npm install --no-package-lock --no-audit --no-fund", "node {}/server.js", "mutex", 1),
}
BUILT = shutil.ignore_patterns("target", "node_modules")
# The query is slow, so that a late process adds little to the stampede.
SALE = Scenario([Poll(1 / 50, 1.5)], workers=2, query_time=0.8, pool=60)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folders = {}

    def program(language, defence):
        _, build, start, *_ = EXAMPLES[language]
        if language not in folders:
            folder = tmp_path_factory.mktemp("examples") / language
            shutil.copytree(ROOT / "examples" / language, folder, ignore=BUILT)
            subprocess.run(build.split(), cwd=folder, check=True, timeout=600)
            folders[language] = shlex.quote(str(folder))
        return Program(f"{start.format(folders[language])} {defence}", ttl=3)

    return program


@pytest.mark.parametrize(
    "language", [pytest.param(name, marks=pytest.mark.live(*needs)) for name, (needs, *_) in EXAMPLES.items()]
)
def test_an_example_agrees_with_its_twin(built, servers, language):
    *_, defence, queries = EXAMPLES[language]
    naive, defended = (simulate(built(language, name), SALE, live=servers) for name in ("naive", defence))
    assert naive.db_queries == pytest.approx(simulate(SERVICES["naive"], SALE).db_queries, rel=0.25)
    assert defended.db_queries == defended.postgres_queries == simulate(SERVICES[defence], SALE).db_queries == queries
    assert set(naive.outcomes) == set(defended.outcomes) == {"ok"}


@pytest.mark.live("go")
def test_a_check_tells_a_defence_from_none(built):
    naive, defended = (check("mutex", built("go", name), only="no-herd") for name in ("naive", "mutex"))
    assert (naive.status, defended.status) == ("failed", "passed")


@pytest.mark.live("go")
def test_a_board_tells_a_defence_from_none(built):
    board = scoreboard({name: built("go", name) for name in ("naive", "null-cache")}, failures=["repeated unknown"])
    assert [board[row, "repeated unknown"].verdict for row in board.scores] == ["broke", "held"]


@pytest.mark.sweep
@pytest.mark.live("go", "node")
@pytest.mark.parametrize("lab", ["mutex", "singleflight", "jitter", "null-cache"])
@pytest.mark.parametrize("language", ["go", "node"])
def test_each_defence_passes_its_lab(built, language, lab):
    assert check(lab, built(language, lab))
