"""A file is played by its path, and an imported class as its file, but never as other code than the caller has."""

import importlib
import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner
from services import example_files, marks

from stampede import Burst, Scenario, StampedeError, check, compare, replay, scoreboard, search, simulate, watch
from stampede.board import play
from stampede.cli import main
from stampede.errors import Unplayable

LIBRARY = """
import os, time
settings = {"colour": "unset"}

class Client:
    def __init__(self, timeout):
        self.options, self.pid = {"timeout": timeout}, os.getpid()

    def describe(self):
        return self.options
"""
SHOP = """
from threading import Lock
from time import monotonic
import shop_library, shop_parts.prices
from stampede import mark

shop_library.settings["colour"] = "red"
TTL, LIMITS, LOCK, CLIENT = 30, {"queries": [1]}, Lock(), shop_library.Client(1)

def key(product_id, prefix="product"):
    return prefix

class ProductService:
    retries = 1

    def __init__(self, redis, db):
        self.db = db

    async def get(self, product_id):
        mark(shop_library.settings["colour"])
        mark(f"{TTL} {LIMITS} {key(1)} {self.retries} {CLIENT.describe()} {shop_parts.prices.TAX} {hasattr(self, 'x')}")
        return await self.db.fetch(product_id)
"""
AS_WRITTEN = "30 {'queries': [1]} product 1 {'timeout': 1} 20 False"
ONE = Scenario([Burst(1)], workers=1)
NOTICE = "A fresh import of shop_cache.py does not give ProductService as you have it"


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """The file, with a package of its own and an installed library. What a test imports is forgotten afterwards."""
    files = {"shop_cache.py": SHOP, "shop_parts/prices.py": "TAX = 20", "site-packages/shop_library.py": LIBRARY}
    for name, code in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield tmp_path / "shop_cache.py"
    for name in [name for name in sys.modules if name.startswith("shop_")]:
        del sys.modules[name]


def test_every_entry_point_takes_a_path(shop):
    trace = simulate("shop_cache.py", ONE)
    assert marks(trace) == marks(compare({"mine": shop}, ONE)["mine"]) == ["red", AS_WRITTEN]
    assert any(step.line for step in watch(trace).steps)
    assert check("cache-aside", shop, only="right", runs=0) and not search(shop, only="cached", runs=0)
    assert scoreboard({"mine": shop}, beside=[], failures=["price change"])["mine", "price change"].figures.queries
    assert play(shop, "price change").ok and replay("general", "cached", shop).ok


@pytest.mark.parametrize(
    ("path", "told"), [("shop.py", "no file .*shop.py"), (".", "no file"), ("a.ipynb", "notebook")]
)
def test_a_path_that_is_no_python_file_is_refused(shop, path, told):
    with pytest.raises(StampedeError, match=told):
        simulate(path, ONE)


@pytest.mark.parametrize("live", [False, pytest.param(True, marks=pytest.mark.live(timed=False))])
def test_an_imported_class_has_what_its_file_sets_up_in_a_library(shop, capsys, live, request):
    cls, live = importlib.import_module("shop_cache").ProductService, live and request.getfixturevalue("servers")
    assert marks(simulate(cls, ONE, live=live)) == ["red", AS_WRITTEN] and NOTICE not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "seen"),
    [
        ("TTL = 5", "5 {"),
        ("LIMITS['queries'].append(2)", "[1, 2]"),
        ("key = lambda product_id: 'other'", "other"),
        ("key.__defaults__ = ('other',)", "other"),
        ("ProductService.retries = 7", "product 7"),
        ("ProductService.x = None", "True"),
        ("CLIENT = shop_library.Client(9)", "'timeout': 9"),
        ("CLIENT.options['retry'] = 0", "'retry': 0"),
        ("CLIENT.describe = lambda: 'patched'", "patched"),
        ("shop_parts.prices.TAX = 0", "} 0"),
    ],
)
def test_a_class_that_was_changed_after_its_import_is_played_as_changed(shop, capsys, change, seen):
    exec(change, vars(module := importlib.import_module("shop_cache")))
    assert seen in marks(simulate(module.ProductService, ONE))[1] and NOTICE in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "bytecode"),
    [("30", "500", False), ("return prefix", "return 0", False), ("TTL,", "TTL TTL", False), ("red", "blue", True)],
)
def test_an_edit_after_the_import_is_not_played(shop, capsys, monkeypatch, old, new, bytecode):
    monkeypatch.setattr(sys, "dont_write_bytecode", not bytecode)
    cls = importlib.import_module("shop_cache").ProductService
    shop.write_text(SHOP.replace(old, new))
    os.utime(shop, (later := shop.stat().st_mtime + 5, later))
    assert marks(simulate(cls, ONE)) == ["unset", AS_WRITTEN] and NOTICE in capsys.readouterr().err


def test_a_subclass_that_a_function_makes_is_copied_in_silence(shop, capsys):
    class ProductService(importlib.import_module("shop_cache").ProductService):
        retries = 7

    assert "product 7" in marks(simulate(ProductService, ONE))[1] and not capsys.readouterr().err


@pytest.mark.slow
def test_the_docs_django_example_is_played_as_an_imported_class(tmp_path):
    """In a process of its own, since Django can be set up only once."""
    (tmp_path / "with_django.py").write_text(example_files()["with_django.py"])
    script = """
from with_django import ProductService
from stampede import scoreboard
for cls in (ProductService, type("Derived", (ProductService,), {})):
    print(repr(scoreboard({"mine": cls}, failures=["price change"], ttl=300)["mine", "price change"]))
"""
    imported, derived = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).splitlines()
    assert "verdict='held'" in imported and "give its path" in derived


@pytest.mark.parametrize("terminal", [False, True])
def test_a_files_printed_scenario_and_replay_play_as_pasted(shop, capsys, terminal):
    file = shop.rename('my "shop".py' if os.name == "posix" else "my shop.py")
    if terminal:
        said = CliRunner().invoke(main, ["search", str(file), "--only=no-herd", "--runs=0"]).stdout
    else:
        search(file, only="no-herd", runs=0)
        exec(re.search("from stampede import replay.*", said := capsys.readouterr().out)[0], replayed := {})
        assert replayed["trace"].db_queries == 40
    exec(said.partition("paste this into a cell:")[2], pasted := {})
    assert pasted["trace"].db_queries == 40


STARTS_A_PROGRAM = """
import subprocess, sys

def version():
    try:
        return subprocess.check_output([sys.executable, "-c", "open('ran', 'w')"])
    except OSError:
        return "unknown"
"""


@pytest.mark.parametrize("caller", ["site-packages/shop_library.py", "shop_cache.py"])
def test_a_library_that_starts_a_program_during_an_import_finds_none(shop, caller):
    shop.with_name("site-packages").joinpath("shop_version.py").write_text(STARTS_A_PROGRAM)
    (file := shop.parent / caller).write_text("import shop_version; shop_version.version()" + file.read_text())
    assert simulate(shop, ONE).ok == 1 and not os.path.exists("ran")


@pytest.mark.parametrize(
    "code",
    [
        STARTS_A_PROGRAM + "version()" + SHOP,
        SHOP.replace("mark(shop", "import shop_version; shop_version.version(); (shop"),
    ],
    ids=["by the user's own code", "in a request"],
)
def test_any_other_program_is_still_refused(shop, code):
    shop.with_name("site-packages").joinpath("shop_version.py").write_text(STARTS_A_PROGRAM)
    shop.write_text(code)
    with pytest.raises(Unplayable, match=r"(?s)starts a process.*in version, line \d+ of shop_\w+.py"):
        simulate(shop, ONE)
    assert not os.path.exists("ran")
