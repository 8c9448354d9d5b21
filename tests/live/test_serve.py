import json
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from answers.cache_aside import Plain
from redis.asyncio import Redis, Sentinel

from live.defences import Mutex
from stampede import Scenario, StampedeError
from stampede.live.site import serving
from stampede.run.oracle import make_row

pytestmark = pytest.mark.live(timed=False)

SERVICE = """
import asyncio
from stampede import Unavailable

class ProductService:
    def __init__(self, redis, db):
        self.db = db

    async def get(self, product_id):
        if product_id == 11: raise Unavailable
        if product_id == 12: raise KeyError("boom")
        if product_id == 13: await asyncio.Future()
        if product_id == 14: return b"bytes"
        return await self.db.fetch(product_id)
"""


def get(url, path):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


def test_the_command_serves_until_it_is_told_to_stop(tmp_path):
    (tmp_path / "service.py").write_text(SERVICE)
    command = [sys.executable, "-m", "stampede", "serve", "service.py", "--port=0", "--workers=1", "--timeout=1"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
            assert json.loads(get(url, "/product/7")[1]) == make_row(7)
            wanted = {"-1": 404, "5000": 404, "abc": 400, "1.5": 400, "%D9%A3": 400, "9" * 5000: 400, "": 404}
            wanted |= {"11": 503, "12": 503, "14": 503, "13": 503}
            assert {product: get(url, f"/product/{product}")[0] for product in wanted} == wanted
            assert json.loads(get(url, "/stats")[1]) == {"db_queries": 3}
        finally:
            server.terminate()
        told = server.communicate(timeout=30)[1]
    assert server.returncode == 0
    assert 'raise KeyError("boom")' in told and "not a bytes" in told
    with pytest.raises(ConnectionError):
        get(url, "/stats")


def test_sigint_stops_a_command_that_a_script_put_in_the_background(tmp_path):
    (tmp_path / "service.py").write_text(SERVICE)
    ignoring = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    command = [*ignoring, sys.executable, "-m", "stampede", "serve", "service.py", "--port=0", "--workers=1"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert "Ctrl-C stops it" in server.stdout.readline()
            server.send_signal(signal.SIGINT)
            assert server.wait(30) == 0
        finally:
            server.kill()


def test_a_mutex_makes_one_query_over_several_workers(servers):
    with serving(Mutex, Scenario([], workers=2, query_time=0.3), servers) as site, ThreadPoolExecutor(20) as shoppers:
        assert set(shoppers.map(lambda _: get(site.url, "/product/1")[0], range(40))) == {200}
        assert site.db_queries == 1


def test_workers_share_the_servers_that_their_own_clients_name(servers):
    class Counting(Plain):
        async def start(self):
            await Redis(host="views.invalid", db=1).incr("n")

        async def get(self, product_id):
            if product_id == 2:
                await Sentinel([("sentinel.invalid", 26379)]).master_for("shop").ping()
            places = [Redis(host="views.invalid", db=1), Redis(host="views.invalid"), self.redis]
            return {"counts": [await place.incr("n") for place in places]}

    told = []
    with (
        pytest.raises(StampedeError, match="builds a Sentinel client"),
        serving(Counting, Scenario([], workers=2), servers) as site,
    ):
        counts = json.loads(get(site.url, "/product/1")[1])["counts"]
        get(site.url, "/product/2")
        site.watch(told.append)
    assert counts == [3, 1, 1] and "Nothing went to sentinel.invalid:26379, views.invalid:6379." in told[-1]


def test_a_class_that_cannot_start_is_explained(servers):
    class Broken(Plain):
        async def start(self):
            raise KeyError("boom")

    with (
        pytest.raises(StampedeError, match="Broken could not start"),
        serving(Broken, Scenario([], workers=1), servers),
    ):
        pass


def test_a_port_in_use_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(StampedeError, match="Choose another"):
        serving(Plain, port=taken.getsockname()[1]).__enter__()
