"""On Linux, a socket that compiled code opens reaches nothing. The C library stands in for a client that is unknown."""

import os
import signal
import socket
import struct
import sys
import threading
import types
from functools import partial

import pytest
from click.testing import CliRunner

from stampede import Burst, Scenario, sim, simulate
from stampede.cli import main
from stampede.errors import Unplayable
from stampede.run import supervisor
from stampede.sim import load_service

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux's kernel reports such a socket")

LIBRARY = """
import ctypes
libc = ctypes.CDLL(None)

def send(family, kind, address):
    ours = libc.socket(family, kind, 0)
    if kind == 1:
        libc.connect(ours, address, len(address))
    else:
        libc.sendto(ours, b"x", 1, 0, address, len(address))
"""
SERVICE = """
import pwd, sys
sys.path.append({packages!r})
import unlisted

class ProductService:
    def __init__(self, redis, db):
        self.db = db

    async def get(self, product_id):
        try:
            {line}
        except BaseException:
            pass
        return await self.db.fetch(product_id)
"""


def write(tmp_path, line):
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "unlisted.py").write_text(LIBRARY)
    (tmp_path / "shop.py").write_text(SERVICE.format(packages=str(packages), line=line))
    return tmp_path / "shop.py"


@pytest.fixture(params=["TCP", "UDP", "Unix"])
def server(request, tmp_path_factory):
    """Its address in words, and a call that sends to it."""
    family = socket.AF_UNIX if request.param == "Unix" else socket.AF_INET
    kind = socket.SOCK_DGRAM if request.param == "UDP" else socket.SOCK_STREAM
    with socket.socket(family, kind) as ours:
        if family == socket.AF_UNIX:
            ours.bind(name := str(tmp_path_factory.mktemp("s") / "s"))
            address = name.encode()
        else:
            ours.bind(("127.0.0.1", 0))
            name, address = (
                f"127.0.0.1:{ours.getsockname()[1]}",
                struct.pack(">H4B8x", ours.getsockname()[1], 127, 0, 0, 1),
            )
        if kind == socket.SOCK_STREAM:
            ours.listen()
        ours.setblocking(False)
        yield name, f"unlisted.send({family:d}, {kind:d}, {struct.pack('=H', family) + address!r})"
        with pytest.raises(BlockingIOError):
            ours.accept() if kind == socket.SOCK_STREAM else ours.recv(1)


@pytest.mark.slow
def test_the_run_is_refused_with_the_library_the_server_and_the_line(tmp_path, server):
    name, call = server
    with pytest.raises(Unplayable, match=rf"(?s)`unlisted` opens .* to {name},.*in get, line 12 of shop.py"):
        simulate(load_service(write(tmp_path, call)), Scenario([Burst(1)], workers=1))


@pytest.mark.slow
@pytest.mark.parametrize("server", ["TCP"], indirect=True)
def test_a_search_gives_no_verdict(tmp_path, server):
    result = CliRunner().invoke(main, ["search", str(write(tmp_path, server[1]))])
    assert result.exit_code == 2 and server[0] in result.stderr and not result.stdout


def reports_and_connects_while_its_host_lags(call):
    exec(LIBRARY, vars(unlisted := types.ModuleType("unlisted")))
    os.kill(os.getppid(), signal.SIGSTOP)
    threading.Timer(0.2, os.kill, (os.getppid(), signal.SIGCONT)).start()
    yield from ("first", "second")
    exec(call, {"unlisted": unlisted})


@pytest.mark.parametrize("server", ["TCP"], indirect=True)
def test_what_a_job_reported_before_its_connection_is_kept(server):
    job = partial(reports_and_connects_while_its_host_lags, server[1])
    *before, error = (result for _, result in supervisor.run_jobs([job], sim.HOST))
    assert before == ["first", "second"] and isinstance(error, Unplayable)


def test_looking_up_a_user_is_no_connection(tmp_path):
    assert simulate(load_service(write(tmp_path, "pwd.getpwuid(0)")), Scenario([Burst(1)], workers=1)).ok == 1
