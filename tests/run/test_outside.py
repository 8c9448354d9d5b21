"""No command reaches a Redis other than the run's. Here a socket of the test's own stands in for the user's server."""

import socket

import pytest
from click.testing import CliRunner

from stampede import Burst, Scenario, StampedeError, simulate
from stampede.cli import main
from stampede.live.redis.cache import admin
from stampede.live.servers import Servers
from stampede.sim import load_service

SERVICE = """
import redis, redis.asyncio
{at_import}

class ProductService:
    def __init__(self, _, db):
        self.db = db

    async def get(self, product_id):
        try:
            {in_get}
        except Exception:
            pass
        return await self.db.fetch(product_id)
"""
BLOCKING = "redis.Redis.from_url({url!r}).flushdb()"
ASYNC = "await redis.asyncio.Redis.from_url({url!r}).flushdb()"
WAYS = {"blocking": ("", BLOCKING), "async": ("", ASYNC), "at import": (BLOCKING, "pass")}


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"redis://127.0.0.1:{server.getsockname()[1]}"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def write(tmp_path, way, url):
    at_import, in_get = (line.format(url=url) for line in WAYS[way])
    (tmp_path / "shop.py").write_text(SERVICE.format(at_import=at_import, in_get=in_get))
    return tmp_path / "shop.py"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("command", [["run"], ["check", "cache-aside"], ["compare", "--alone", "--failure=hot key"]])
def test_a_client_of_ones_own_is_refused_with_its_line(tmp_path, url, way, command):
    result = CliRunner().invoke(main, [*command, str(write(tmp_path, way, url))])
    said = " ".join(result.output.split())
    assert "opens a connection of its own" in said and "flushdb()" in said
    assert result.exit_code or "halted" in said


@pytest.mark.live
@pytest.mark.parametrize("way", ["blocking", "async"])
def test_it_is_refused_live_too(tmp_path, url, way, servers):
    with pytest.raises(StampedeError, match=r"(?s)opens a connection of its own.*flushdb"):
        simulate(load_service(write(tmp_path, way, url)), Scenario([Burst(1)], workers=1), live=servers)


@pytest.mark.live
def test_another_database_of_the_users_own_server_is_not_the_runs(tmp_path, servers):
    theirs = admin(f"{servers.cache.url}/3")
    theirs.set("precious", 1)
    service = load_service(write(tmp_path, "async", f"{servers.cache.url}/3"))
    with pytest.raises(StampedeError, match="opens a connection of its own"):
        simulate(service, Scenario([Burst(1)], workers=1), live=Servers(f"{servers.cache.url}/4", servers.postgres_url))
    assert theirs.get("precious") == b"1"


@pytest.mark.parametrize("command", ["run", "compare"])
def test_an_endless_loop_at_import_is_named(tmp_path, command):
    (tmp_path / "shop.py").write_text("while True: pass")
    result = CliRunner().invoke(main, [command, str(tmp_path / "shop.py")])
    assert result.exit_code == 2 and "endless loop" in result.stderr and "line 1 of shop.py" in result.stderr
