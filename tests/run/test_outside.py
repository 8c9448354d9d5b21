"""Nothing reaches a server other than the run's. A socket or a Redis of the test's own stands in for the user's."""

import sys

import pytest
from click.testing import CliRunner

from stampede import Burst, Scenario, simulate
from stampede.cli import main
from stampede.errors import Unplayable
from stampede.live.processes.scope import ProcessScope
from stampede.live.redis.cache import OwnRedis, admin
from stampede.live.servers import Servers
from stampede.sim import load_service

SERVICE = """
import asyncio, ctypes, select, socket
import redis, redis.asyncio
{at_import}

class ProductService:
    def __init__(self, _, db):
        self.db = db

    {style}def get(self, product_id):
        try:
            {in_get}
        except Exception:
            pass
        return {wait}self.db.fetch(product_id)
"""
BLOCKING = "redis.Redis.from_url('{url}').set('theirs', 2)"
OWN_CLIENTS = {
    "blocking": ("", BLOCKING),
    "async": ("", "await redis.asyncio.Redis.from_url('{url}').set('theirs', 2)"),
    "at import": (BLOCKING, "await asyncio.sleep(0)"),
}
UNPLAYABLE = {
    "The code opens a connection": "socket.create_connection(('127.0.0.1', {port}))",
    "`psycopg` opens a connection": "import psycopg; psycopg.connect(host='127.0.0.1', port={port})",
    "`urllib3` opens a connection": "import urllib3; urllib3.request('GET', 'http://127.0.0.1:{port}')",
    "builds a Sentinel client": "redis.Sentinel([('127.0.0.1', {port})]).master_for('shop').get('key')",
    "builds a RedisCluster client": "redis.RedisCluster('127.0.0.1', {port})",
}
LINUX_ONLY = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows whether a thread sleeps")
COMMANDS = [["run"], ["check", "cache-aside", "--runs=0"], ["compare", "--alone", "--failure=repeated unknown"]]


def write(tmp_path, at_import, in_get, **address):
    awaits = {"style": "async ", "wait": "await "} if "await" in in_get else {"style": "", "wait": ""}
    code = SERVICE.format(at_import=at_import.format(**address), in_get=in_get.format(**address), **awaits)
    (tmp_path / "shop.py").write_text(code)
    return tmp_path / "shop.py"


@pytest.mark.parametrize("way", OWN_CLIENTS)
@pytest.mark.parametrize("command", COMMANDS)
def test_a_client_of_ones_own_is_redirected_and_the_output_says_so_once(tmp_path, port, way, command):
    file = write(tmp_path, *OWN_CLIENTS[way], url=f"redis://:secret@127.0.0.1:{port}/2")
    said = " ".join(CliRunner().invoke(main, [*command, str(file)]).output.split())
    assert said.count(f"redirected to the run's Redis. Nothing went to 127.0.0.1:{port}.") == 1
    assert "secret" not in said and "halted" not in said


@pytest.mark.live(timed=False)
def test_a_redis_at_the_address_that_the_code_names_is_untouched(tmp_path, servers):
    with ProcessScope() as scope:
        theirs = OwnRedis(scope)
        theirs.prepare(scope)
        (client := admin(theirs.url)).set("theirs", 1)
        connections = client.info()["total_connections_received"]
        for way in OWN_CLIENTS.values():
            service = load_service(write(tmp_path, *way, url=theirs.url))
            for live in (False, servers):
                trace = simulate(service, Scenario([Burst(1)], workers=1), live=live, quiet=True)
                assert (trace.ok, trace.redis_keys, len(trace.redirected)) == (1, 1, 1)
                assert [command.name for command in (*trace.setup.commands, *trace.commands)] == ["SET"]
        assert client.get("theirs") == b"1" and client.info()["total_connections_received"] == connections


@pytest.mark.live(timed=False)
def test_another_database_of_the_users_own_server_is_not_the_runs(tmp_path, servers):
    (theirs := admin(f"{servers.cache.url}/3")).set("theirs", 1)
    service = load_service(write(tmp_path, *OWN_CLIENTS["blocking"], url=f"{servers.cache.url}/3"))
    external = Servers(f"{servers.cache.url}/4", servers.postgres_url)
    assert simulate(service, Scenario([Burst(1)], workers=1), live=external, quiet=True).redis_keys == 1
    assert theirs.get("theirs") == b"1" and not admin(f"{servers.cache.url}/4").dbsize()


@pytest.mark.parametrize("cause", UNPLAYABLE)
def test_what_cannot_be_redirected_is_refused_by_name_with_its_line(tmp_path, port, cause):
    service = load_service(write(tmp_path, "", UNPLAYABLE[cause], port=port))
    with pytest.raises(Unplayable, match=rf"(?s){cause}.*in get, line 12 of shop.py"):
        simulate(service, Scenario([Burst(1)], workers=1))


@pytest.mark.live(timed=False)
@pytest.mark.parametrize("cause", ["The code opens a connection", "`psycopg` opens a connection"])
def test_it_is_refused_live_too(tmp_path, port, cause, servers):
    service = load_service(write(tmp_path, "", UNPLAYABLE[cause], port=port))
    with pytest.raises(Unplayable, match=rf"(?s){cause}.*in get, line 12 of shop.py"):
        simulate(service, Scenario([Burst(1)], workers=1), live=servers)


@pytest.mark.live(timed=False)
def test_writing_to_an_open_connection_as_asyncio_does_is_not_opening_one(tmp_path, servers):
    service = load_service(write(tmp_path, "ends = socket.socketpair()", "ends[0].sendmsg([b'more'])"))
    assert simulate(service, Scenario([Burst(1)], workers=1), live=servers).ok == 1


@pytest.mark.parametrize(
    ("cause", "line"),
    [
        ("compiled library", "select.select([], [], [], 0.001)"),
        pytest.param("compiled library", "ctypes.CDLL(None).usleep(50_000)", marks=LINUX_ONLY),
        ("event loop of its own", "asyncio.run(asyncio.sleep(0))"),
    ],
)
def test_a_wait_on_the_real_clock_is_refused(tmp_path, cause, line):
    with pytest.raises(Unplayable, match=rf"(?s){cause}.*in get, line 12 of shop.py"):
        simulate(load_service(write(tmp_path, "", line)), Scenario([Burst(40)]))


@pytest.mark.parametrize("command", [*COMMANDS[:2], ["search"], [*COMMANDS[2], "--require=repeated unknown"]])
def test_code_that_cannot_be_played_gets_no_verdict(tmp_path, port, command):
    file = write(tmp_path, "", UNPLAYABLE["The code opens a connection"], port=port)
    result = CliRunner().invoke(main, [*command, str(file)])
    assert result.exit_code == 2 and "line 12 of shop.py" in result.stderr
    assert not any(verdict in result.stdout for verdict in ("FAIL", "PASS"))


@pytest.mark.parametrize("command", ["run", "compare"])
def test_an_endless_loop_at_import_is_named(tmp_path, command):
    (tmp_path / "shop.py").write_text("while True: pass")
    result = CliRunner().invoke(main, [command, str(tmp_path / "shop.py")])
    assert result.exit_code == 2 and "endless loop" in result.stderr and "line 1 of shop.py" in result.stderr
