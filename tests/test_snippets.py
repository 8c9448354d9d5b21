"""The code that the docs and the notebooks' prose show runs as it is written.

Of shell commands, those of `stampede` are run, with the load tools aimed at `stampede serve`. Installers are not.
"""

import ast
import asyncio
import inspect
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import textwrap
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from urllib.parse import urlsplit

import nbformat
import pytest
import redis.asyncio
from answers.cache_aside import Plain
from click.testing import CliRunner
from lesson import ROOT
from live.defences import SALE, Mutex
from live.test_programs import shop
from redis.exceptions import MaxConnectionsError
from services import example_files

import stampede
from stampede import Burst, RedisHangs, Scenario, board, exercises, simulate
from stampede.checking.checker import examine
from stampede.cli import main
from stampede.live.failover import Sentinel
from stampede.live.processes.scope import HOST, free_port
from stampede.live.recordings import MODE
from stampede.service.packing import pack

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
NOTEBOOKS = sorted(path for folder in ("notebooks", "labs", "solutions") for path in ROOT.glob(f"{folder}/*.ipynb"))


def snippets(path, language=None):
    if path.suffix == ".md":
        text = path.read_text(encoding="utf-8")
    else:
        text = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
    return [textwrap.dedent(code) for named, code in FENCE.findall(text) if language in (None, named)]


def execute(code, names):
    """Gives a coroutine if the code awaits."""
    return eval(compile(code, "snippet", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)


def case(*values, id, code):
    live = re.search(r"live=\w|--live|serving\(|Sentinel\(|Redis\(|--program|Program\(", code)
    programs = [program for word, program in (("Sentinel", "redis-sentinel"), ("wrk", "wrk")) if word in code]
    return pytest.param(*values, id=id, marks=[pytest.mark.live(*programs, timed="--program" in code)] if live else [])


@pytest.fixture(autouse=True)
def no_default_address(monkeypatch):
    """A snippet that would reach the developer's own servers, or another host, fails before it connects."""
    connect = socket.socket.connect

    def guarded(self, address):
        if isinstance(address, tuple) and (address[0] != HOST or address[1] in (5432, 6379, 8000, 26379)):
            pytest.fail(f"A snippet dials {address}, which this test did not start.")
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", guarded)


@pytest.fixture(autouse=True)
def readers_folder(monkeypatch, tmp_path):
    """The files that the docs speak of. A board has one short column, since a whole live one takes minutes."""
    for name in ("service.py", "before.py", "after.py"):
        (tmp_path / name).write_text(inspect.getsource(inspect.getmodule(Plain)) + "\nProductService = Plain\n")
    for name, code in example_files().items():
        (tmp_path / name).write_text(code)
    (tmp_path / "examples" / "go").mkdir(parents=True)
    for path in (tmp_path / "shop", tmp_path / "examples" / "go" / "shop"):  # test_examples.py builds the real one
        path.write_text(f"#!/bin/sh\nexec {shop('plain')}\n")
        path.chmod(0o755)
    line = '10.0.0.7 - - [01/Mar/2025:12:00:{0:02} +0000] "GET /product/{1} HTTP/1.1" 200 512\n'
    (tmp_path / "access.log").write_text("".join(line.format(second, second % 7) for second in range(60)))
    (tmp_path / "submissions").mkdir()
    shutil.copy(ROOT / "solutions" / "01-stampede.ipynb", tmp_path / "submissions" / "student.ipynb")
    shutil.make_archive(tmp_path / "submissions", "zip", tmp_path / "submissions")
    (tmp_path / "grades.csv").write_text("Student,ID,Section,Lab 1 (8)\n    Points Possible,,,10\nstudent,41,A,\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(board.scoreboard.__kwdefaults__, "failures", ["cancelled request"])
    monkeypatch.delenv(MODE)


# The docs' Python.


def in_a_notebook(*blocks):
    """A page's blocks run in turn, with the course imported and a few classes at hand."""
    names = {name: getattr(stampede, name) for name in stampede.__all__}
    names |= {"__name__": "__main__", "subprocess": subprocess, "sale": SALE, "services": {"Mutex": Mutex}}
    names |= {"ProductService": Plain, "Naive": Plain, "Mutex": Mutex}
    for code in blocks:
        if code not in example_files().values():
            execute(code, names)
    assert not simulate(names["ProductService"], Scenario([Burst(1)]), quiet=True).outcomes["failed"]


def as_a_new_exercise(promises, answers):
    names = {"__name__": "__main__"}
    for code, package in ((promises, "stampede.exercises"), (answers, "answers")):
        names["__package__"] = package
        execute(code, names)
    assert all(examine(names["EXERCISE"], pack(cls)).passed for cls in names["RIGHT"])
    assert not any(examine(names["EXERCISE"], pack(cls), only=promise).passed for promise, cls in names["WRONG"])


def as_jupyterhubs_settings(code):
    """The command is run up to where JupyterHub's own program takes over."""
    if not shutil.which("sh"):
        pytest.skip("JupyterHub needs a POSIX shell")
    spawner = SimpleNamespace()
    execute(code, {"c": SimpleNamespace(Spawner=spawner)})
    os.symlink(shutil.which("echo"), "jupyterhub-singleuser")
    path = os.pathsep.join([".", os.path.dirname(sys.executable), *os.get_exec_path()])
    assert subprocess.check_output([*spawner.cmd, "handed over"], env=os.environ | {"PATH": path}).endswith(b"over\n")
    assert os.path.exists(spawner.default_url.removeprefix("/lab/tree/"))


SETTINGS = {"adding-an-exercise": as_a_new_exercise, "install": as_jupyterhubs_settings}


@pytest.mark.parametrize(
    "page", [case(page, id=page.stem, code=code) for page in PAGES if (code := "".join(snippets(page, "python")))]
)
def test_a_pages_python_runs(page):
    SETTINGS.get(page.stem, in_a_notebook)(*snippets(page, "python"))


# The docs' commands.

LINES = [line for page in PAGES for code in snippets(page) for line in code.splitlines()]
COMMANDS = sorted({line.split("  #")[0].strip() for line in LINES if re.match("stampede (?!serve)", line)})


@pytest.mark.parametrize("command", [case(command, id=command, code=command) for command in COMMANDS])
def test_a_command_runs(command):
    words = shlex.split(command)[1:]
    words += ["--failure", "cancelled request"] * (words[0] == "compare" and "--failure" not in words)
    words += ["--only", "right"] * (words[0] == "check" and "--program" in words)
    result = CliRunner().invoke(main, [*words, "--copy-only"] if words == ["start"] else words)
    assert result.exit_code == 0, result.output


@pytest.mark.slow
def test_the_recipe_for_pytest_passes():
    said = subprocess.run([sys.executable, "-m", "pytest", "test_cache.py"], capture_output=True, text=True).stdout
    assert " 1 passed" in said, said


@pytest.mark.live("wrk", timed=False)
def test_the_served_shop_takes_the_pages_load():
    port = str(free_port())
    serve, load = (code.replace("8000", port) for code in snippets(ROOT / "docs" / "serve.md", "sh"))
    with subprocess.Popen([sys.executable, "-m", *shlex.split(serve)], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert port in server.stdout.readline()
            said = subprocess.check_output(["sh", "-ec", load], env=os.environ | {"no_proxy": HOST}, text=True)
        finally:
            server.terminate()
    assert "Requests/sec" in said and re.search(r'"db_queries": ?[1-9]', said)


# The notebooks' prose. Each snippet is a fragment, and is given the surroundings that its text describes.


def takes_a_lock_once(code, _):
    class Service(Plain):
        async def get(self, product_id):
            assert [bool(await self.redis.execute_command(*code.split())) for _ in range(2)] == [True, False]
            return await self.db.fetch(product_id)

    assert simulate(Service, Scenario([Burst(1)])).ok == 1


def hears_a_message(code, _):
    class Service(Plain):
        async def get(self, product_id):
            names = {"self": self, "channel": "changes"}
            listening = asyncio.create_task(execute(code, names))
            await asyncio.sleep(0.1)
            assert names["message"]["type"] == "subscribe"
            await self.redis.publish("changes", 7)
            await asyncio.sleep(0.1)
            listening.cancel()
            assert (names["message"]["type"], names["message"]["data"]) == ("message", b"7")
            return await self.db.fetch(product_id)

    assert simulate(Service, Scenario([Burst(1)])).ok == 1


def gives_up_on_a_frozen_redis(code, _):
    class Service(Plain):
        async def get(self, product_id):
            await execute(code, {"self": self, "asyncio": asyncio, "key": "product:1"})

    (request,) = simulate(Service, Scenario([Burst(1)], faults=[RedisHangs(at=0)]), quiet=True).requests
    assert request.detail.startswith("TimeoutError") and request.latency == pytest.approx(0.05)


def takes_250_gets_at_once(code, request):
    server = urlsplit(request.getfixturevalue("servers").cache.url)
    client = partial(redis.asyncio.Redis, password=server.password)
    request.getfixturevalue("monkeypatch").setattr(redis.asyncio, "Redis", client)

    async def turned_away(client):
        replies = await asyncio.gather(*(client.get("none") for _ in range(250)), return_exceptions=True)
        await client.aclose()
        assert all(reply is None or isinstance(reply, MaxConnectionsError | redis.TimeoutError) for reply in replies)
        return sum(isinstance(reply, MaxConnectionsError) for reply in replies)

    names = {"host": server.hostname, "port": server.port}
    execute(code, names)
    assert asyncio.run(turned_away(names["client"])) == 0
    assert asyncio.run(turned_away(client(host=server.hostname, port=server.port))) == 150


def finds_the_primary(code, _):
    async def write(client, sentinels):
        await client.set("key", "found")
        for each in (client, *sentinels.sentinels):
            await each.aclose()

    with Sentinel() as setup:
        login = {"password": urlsplit(setup.nodes[0].url).password}
        for number, node in enumerate(setup.nodes[2:], 1):
            code = code.replace(f'("s{number}", 26379)', repr((HOST, node.port)))
        assert "26379" not in code
        with_login = partial(redis.asyncio.Sentinel, sentinel_kwargs=login, **login)
        names = {"redis": SimpleNamespace(asyncio=SimpleNamespace(Sentinel=with_login))}
        execute(code, names)
        asyncio.run(write(names["client"], names["sentinels"]))
        assert setup.primary().get("key") == b"found"


FRAGMENTS = {
    "SET lock:": takes_a_lock_once,
    ".pubsub()": hears_a_message,
    "asyncio.timeout(": gives_up_on_a_frozen_redis,
    "Redis(": takes_250_gets_at_once,
    "Sentinel(": finds_the_primary,
}
SHOWN = {code: path.stem for path in NOTEBOOKS for code in snippets(path)}  # a lab repeats its solution's


@pytest.mark.parametrize("code", [case(code, id=name, code=code) for code, name in SHOWN.items()])
def test_a_notebooks_snippet_does_what_its_text_says(code, request):
    play = next((play for words, play in FRAGMENTS.items() if words in code), None)
    assert play, "Add a function to FRAGMENTS that runs this snippet."
    play(code, request)


# The inline code of the lessons and the labs.

TAUGHT = [path for path in NOTEBOOKS if path.parent.name != "solutions"]


def bound_by(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0]
        elif isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def inline_calls(path):
    """Each call in the prose, with its paragraph and the names that are bound once the next code cell has run."""
    cells = nbformat.read(path, 4).cells
    code = [(place, cell.source) for place, cell in enumerate(cells) if cell.cell_type == "code"]
    for place, cell in enumerate(cells):
        if cell.cell_type == "markdown":
            run = code[: 1 + sum(earlier < place for earlier, _ in code)]
            names = {name for _, source in run for name in bound_by(source)}
            for paragraph in FENCE.sub("", cell.source).split("\n\n"):
                for span in re.findall("`([^`]+)`", paragraph):
                    with suppress(SyntaxError):  # another language, or a pattern such as `Kill(at=)`
                        tree = ast.parse(span)
                        yield from ((node, paragraph, names) for node in ast.walk(tree) if isinstance(node, ast.Call))


@pytest.mark.parametrize("path", TAUGHT, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_call_in_the_prose_is_imported_there_and_its_arguments_fit(path):
    for call, paragraph, names in inline_calls(path):
        code, name = ast.unparse(call), ast.unparse(call.func).partition(".")[0]
        in_a_module = isinstance(call.func, ast.Attribute) and name in sys.stdlib_module_names
        if in_a_module or name in stampede.__all__:
            assert name in names or re.search(r"\b[Ii]mport\b", paragraph), f"{code} needs an import"
        if isinstance(call.func, ast.Name) and name in stampede.__all__ and "..." not in code:
            keywords = {keyword.arg: keyword.value for keyword in call.keywords}
            inspect.signature(getattr(stampede, name)).bind(*call.args, **keywords)
            if name == "check":
                assert call.args[1].id in names
                exercises.find(call.args[0].value).promise(keywords["only"].value)
            elif name == "watch":
                assert call.args[0].id in names
            elif not re.search(r"[(,] ?[a-z]+[,)]", code):  # it has no placeholder, such as `n`
                eval(code, dict(vars(stampede)))


# The instructions for the sliders.

NUMBER = r"\d(?:[\d,.]*\d)?"


def numbers(pattern, text):
    return {float(number.replace(",", "")) for number in re.findall(pattern.format(f"({NUMBER})"), text)}


def constants(nodes):
    return {node.value for tree in nodes for node in ast.walk(tree) if isinstance(node, ast.Constant)}


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_lesson_moves_its_sliders_from_where_they_start_to_steps_that_they_have(path):
    tasks, defaults = "", {}
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "markdown":
            tasks = " ".join(re.findall(r"(?m)^\d\. (.*)", cell.source)) or tasks
            continue
        nodes = list(ast.walk(ast.parse(cell.source)))
        defaults |= {node.name: constants(node.args.defaults) for node in nodes if isinstance(node, ast.FunctionDef)}
        if experiment := re.search(r"\bexplore\(\s*(\w+)", cell.source):
            assert numbers(r"\b(?:from|back to) {}", tasks) <= defaults[experiment[1]], tasks
            assert numbers(r"\b(?:to|take|[Tt]ry|then) {}", tasks) <= constants(nodes), tasks
