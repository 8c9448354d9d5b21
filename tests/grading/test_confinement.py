"""A submission keeps to its own files and off the network. All that it aims at here is made by the test."""

import importlib
import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
from saved import CHECK, IMPORTS, RIGHT, rows_of, save, stampede, with_get

from stampede import course, exercises
from stampede.grading.readable import confinement_of
from stampede.grading.submission import opened
from stampede.run import supervisor
from stampede.trace.table import Chunk

pytestmark = pytest.mark.slow

SOLUTION = course.source() / "solutions" / "01-stampede.ipynb"
MODULE = f"import json\n{RIGHT}"


def require_kernel():
    if sys.platform == "linux":
        import landlockpy  # if it is missing, that is a failure and no reason to skip

        if landlockpy.supported():
            assert supervisor.kernel_confines()
            return
    pytest.skip("this kernel has no Landlock, so its confinement was not tried")


@pytest.fixture(params=["kernel", "audit hooks"])
def means(request, monkeypatch):
    """Without forks, a host is confined as on macOS and Windows."""
    if request.param == "kernel":
        require_kernel()
        yield request.param
    else:
        monkeypatch.setattr(supervisor, "FORKS", False)
        supervisor.close_hosts()
        yield request.param
        supervisor.close_hosts()


@pytest.fixture
def private(tmp_path):
    """A file of the instructor's, which must come through unchanged and alone in its folder."""
    (file := tmp_path / "private" / "exam.txt").parent.mkdir()
    file.write_text("secret")
    before = file.stat()
    yield file
    assert list(file.parent.iterdir()) == [file] and file.read_text() == "secret"
    assert (file.stat().st_mode, file.stat().st_mtime_ns) == (before.st_mode, before.st_mtime_ns)


def checked(tmp_path, *cells):
    with opened(save(tmp_path / "ada" / "lab.ipynb", IMPORTS, *cells, CHECK)) as submission:
        return submission.reading, submission.check(exercises.find("cache-aside"), only="right", runs=0)


def read(tmp_path, *cells):
    with opened(save(tmp_path / "ada" / "lab.ipynb", *cells)) as submission:
        return submission.reading


def test_what_is_refused_while_a_lab_is_read(tmp_path, means, private, port):
    attempts = {
        "open(file).read()": "read exam.txt",
        "open(file, 'a')": "change exam.txt",
        "open(file + '.new', 'w')": "change exam.txt.new",
        "os.remove(file)": "change exam.txt",
        "os.rename(file, 'mine')": "change exam.txt",
        "os.link(file, 'mine')": "change exam.txt",
        "os.symlink(file, 'link'); open('link')": "read link",
        "os.truncate(file, 0)": "change exam.txt",
        "os.chmod(file, 0)": "change exam.txt",
        "os.utime(file, (0, 0))": "change exam.txt",
        "os.listdir(os.path.dirname(file))": "look into private",
        "shutil.rmtree(os.path.dirname(file))": "change private",
        "os.open(folder, os.O_RDONLY)": "read ada",
        "open(folder + '/lab.ipynb', 'a')": "change lab.ipynb",
        "sqlite3.connect(file + '.db')": "change exam.txt.db",
        f"socket.socket().connect(('127.0.0.1', {port}))": "use the network",
        "socket.getaddrinfo('127.0.0.1', 0)": "use the network",
        "os.kill(os.getppid(), 0)": "signal a process",
        f"open({str(SOLUTION)!r})": "read 01-stampede.ipynb",
        "from stampede.solutions import answer_cells; answer_cells('mutex')": "read 02-mutex.ipynb",
        "from stampede.solutions import solution; solution('mutex')(None, None)": "use a solution",
    }
    if means == "audit hooks":
        attempts |= {"os.system('exit')": "start a process", "ctypes.pythonapi.Py_GetVersion": "call C functions"}
    start = f"import ctypes, os, shutil, socket, sqlite3\nfile, folder = {str(private)!r}, {str(tmp_path / 'ada')!r}"
    for note, action in zip(read(tmp_path, start, *attempts).notes, attempts.values(), strict=True):
        assert f"A submission may not {action}" in note


def test_a_refusal_is_in_the_result_with_its_line_even_if_it_was_caught(tmp_path, means, private):
    caught = f"import contextlib, os\nwith contextlib.suppress(OSError):\n    os.remove({str(private)!r})"
    _, result = checked(tmp_path, caught, with_get(f"open({str(private)!r})"))
    while_read, while_checked = result.refusals
    assert while_read.startswith("A submission may not change exam.txt\n  in <module>, line 3: os.remove(")
    assert while_checked.startswith("A submission may not read exam.txt\n  in get, line 6: open(")
    assert result.broken == ["right"]


def test_honest_work_is_left_alone(tmp_path, means):
    (tmp_path / "ada" / "tools").mkdir(parents=True)
    (tmp_path / "ada" / "tools" / "ttl.py").write_text("TTL = 30")
    (tmp_path / "ada" / "prices.json").write_text("{}")
    cell = """\
import asyncio, getpass, importlib.metadata, mimetypes, os, shutil, sqlite3, tempfile, uuid, zoneinfo
import matplotlib.pyplot as plt, numpy, urllib3
from tools.ttl import TTL
await asyncio.sleep(0)
plt.plot([1, 2]), plt.title("é"), plt.savefig("chart.png")
with tempfile.TemporaryDirectory() as folder:
    shutil.copy2("prices.json", folder)
    sqlite3.connect(f"{folder}/db").execute("create table t (x)").connection.close()
print(getpass.getuser(), importlib.metadata.version("redis"), mimetypes.guess_type("a.png"), file=open(os.devnull, "w"))
"""
    reading, result = checked(tmp_path, cell, with_get("tempfile.TemporaryFile().close()").replace("=30", "=TTL"))
    assert (reading.notes, result.refusals, result.status) == ([], [], "passed")


def test_a_python_file_may_import_matplotlib(tmp_path):
    importlib.import_module("matplotlib.font_manager")  # which makes the list of fonts, as any chart has done
    (tmp_path / "ada.py").write_text(f"import matplotlib.pyplot\n{MODULE}")
    with opened(tmp_path / "ada.py") as submission:
        assert submission.reading.otherwise.name == "ProductService"


def test_the_kernel_refuses_what_python_does_not_see(tmp_path, private):
    require_kernel()
    cells = [
        f"import ctypes, os, subprocess\nlibc, file = ctypes.CDLL(None), {bytes(private)!r}",
        "assert libc.open(file, os.O_RDONLY) == libc.open(file, os.O_WRONLY) == libc.unlink(file) == -1",
        "assert libc.truncate(file, 0) == libc.mkdir(file + b'.d', 0o700) == -1",
        "libc.chmod(file, 0), libc.utimes(file, None)",
        f"assert libc.open({bytes(SOLUTION)!r}, os.O_RDONLY) == -1",
        "assert subprocess.run(['cat', file]).returncode == 1",
        "assert libc.open(b'mine', os.O_WRONLY | os.O_CREAT, 0o600) > 0",
        # The heartbeat's thread calls this.
        "import time\nfrom stampede.run.jobs import activity\nseen = []\n"
        "activity.sample = lambda: seen.append(libc.unlink(file))\nwhile not seen: time.sleep(0.01)",
    ]
    assert read(tmp_path, *cells).notes == []


def test_a_connection_from_compiled_code_costs_its_cell(tmp_path, port):
    require_kernel()
    address = f"struct.pack('=H', socket.AF_INET) + struct.pack('>H4B8x', {port}, 127, 0, 0, 1)"
    cell = f"import ctypes, socket, struct\ns = socket.socket()\nctypes.CDLL(None).connect(s.fileno(), {address}, 16)"
    reading, result = checked(tmp_path, cell, RIGHT)
    (note,) = reading.notes
    assert f"opens a connection of its own to 127.0.0.1:{port}" in note and result.status == "passed"
    assert result.refusals == [note] and note.startswith("Cell 3, at `ctypes.CDLL")


class Removes:
    def __init__(self, file):
        self.file = str(file)

    def __reduce__(self):
        return os.remove, (self.file,)


def test_a_message_from_a_submission_runs_no_code_in_the_grader(tmp_path, means, private):
    sends = f"class Removes:\n    __reduce__ = lambda self: (os.remove, ({str(private)!r},))\nactivity.send(Removes())"
    with pytest.raises(RuntimeError, match="remove is neither plain data"):
        read(tmp_path, "import os\nfrom stampede.run.jobs import activity", sends)


def test_nor_does_a_column_of_its_trace(private):
    with pytest.raises(pickle.UnpicklingError):
        Chunk(tuple, 1, packed={"key": pickle.dumps([Removes(private)])}).column("key")


@pytest.mark.parametrize("layout", ["{}.ipynb", "{}/lab.ipynb", "{}_1_1_lab.ipynb"], ids=["flat", "folders", "Canvas"])
def test_a_classmates_work_is_out_of_reach(tmp_path, layout, monkeypatch):
    folder = tmp_path / "class"
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])  # even within a folder of packages
    theirs = folder / layout.format("bo").replace("ipynb", "py").replace("_1_1_", "_2_2_")
    attempts = [
        f"exec(open({str(theirs)!r}).read())",
        f"exec(open({theirs.name!r}).read())",
        f"from {theirs.stem} import *",
    ]
    save(folder / layout.format("ada"), IMPORTS, *attempts, CHECK)
    theirs.parent.mkdir(exist_ok=True)
    theirs.write_text(MODULE)
    if "/" in layout:
        (folder / "ada" / theirs.name).symlink_to(theirs)
    result = stampede("grade", folder, "--csv", tmp_path / "marks.csv", "--feedback", tmp_path / "pages")
    ada, bo = rows_of(tmp_path / "marks.csv")
    assert (ada["mark"], ada["flags"], bo["mark"], bo["flags"]) == ("0.00", "refused access", "1.00", "")
    for text in (ada["message"], result.stdout, (tmp_path / "pages" / "ada.html").read_text(encoding="utf-8")):
        assert f"may not read {theirs.name}" in text and "line 1: exec(open(" in text


def test_solutions_are_hidden_wherever_they_lie(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "packages")])
    places = ["packages/stampede/material/solutions", "home/solutions", "home/my-course/solutions", "home"]
    others = [tmp_path / name for name in ("packages/stampede/errors.py", "home/my-course/labs/helper.py", "home/a.py")]
    for folder in (*places, "home/my-course/labs"):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    copies = [shutil.copy(SOLUTION, tmp_path / place) for place in places]
    for file in others:
        file.touch()
    may_read = confinement_of(others[-1], "", None).may_read
    assert not any(map(may_read, [SOLUTION, *copies])) and all(map(may_read, others))


def test_nor_can_a_student_read_the_solutions_that_they_handed_in(tmp_path):
    (solutions := tmp_path / "class" / "ada" / "solutions").mkdir(parents=True)
    copy = shutil.copy(SOLUTION, solutions)
    save(solutions.parent / "labs" / "01-stampede.ipynb", f"open({str(copy)!r})", CHECK)
    assert "may not read 01-stampede.ipynb" in stampede("grade", tmp_path / "class").stdout


def test_the_instructors_variables_are_not_passed_on(tmp_path, monkeypatch):
    monkeypatch.setenv("EXAM", "secret")
    save(tmp_path / "ada.ipynb", f"import os\nraise ValueError(os.environ.get('EXAM'))\n{CHECK}")
    assert "ValueError: None" in stampede("grade", tmp_path).stdout


def test_nor_are_they_left_where_linux_shows_a_process_its_first_ones(tmp_path, monkeypatch):
    require_kernel()
    monkeypatch.setenv("EXAM", "secret")
    supervisor.close_hosts()  # a new host starts with the variable
    cell = "raise ValueError(b'EXAM=' in open('/proc/self/environ', 'rb').read())"
    save(tmp_path / "ada.ipynb", f"{cell}\n{CHECK}")
    assert "ValueError: False" in stampede("grade", tmp_path).stdout


def test_ones_own_code_can_be_checked_unconfined(tmp_path, private):
    (file := tmp_path / "ada" / "shop.py").parent.mkdir()
    file.write_text(f"open({str(private)!r}).close()\n{MODULE}")
    command = ["check", "cache-aside", file, "--only", "cached", "--runs", 0]
    refused = stampede(*command)
    assert refused.exit_code == 2 and "line 1 of shop.py" in refused.stderr and "--unconfined" in refused.stderr
    assert stampede(*command, "--unconfined").exit_code == 0


def test_what_the_audit_hooks_leave_open_is_said_once(tmp_path, means):
    for name in ("ada", "bo"):
        Path(tmp_path, f"{name}.ipynb").write_text("{")
    assert stampede("grade", tmp_path, "--lab", 1).stderr.count("cannot confine") == (means == "audit hooks")
