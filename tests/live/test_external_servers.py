"""On the learner's own servers, here played by the test's, nothing but the run's own data is touched."""

import json
import threading

import psycopg
import pytest
from answers.cache_aside import Plain
from click.testing import CliRunner
from redis.asyncio import Redis

from stampede import Ask, Burst, Flush, RedisErrors, RedisRefuses, Scenario, StampedeError, simulate
from stampede.cli import main
from stampede.errors import Unplayable
from stampede.live.processes.scope import free_port
from stampede.live.redis.cache import admin
from stampede.live.servers import Servers

pytestmark = pytest.mark.live(timed=False)
ONE = Scenario([Burst(1)], workers=1)


def schemas(url):
    with psycopg.connect(url) as connection:
        return set(connection.execute("SELECT nspname FROM pg_namespace"))


@pytest.fixture
def redis(servers):
    client = admin(f"{servers.cache.url}/5")
    client.flushall()
    return client


@pytest.fixture
def external(servers, redis):
    return Servers(f"{servers.cache.url}/5", servers.postgres_url)


def test_a_database_with_keys_is_refused(external, redis):
    redis.set("product:1", "precious")
    with pytest.raises(StampedeError, match="holds keys that are not this run's"):
        simulate(Plain, ONE, live=external)
    assert redis.get("product:1") == b"precious"


def test_a_flush_and_the_clearing_up_spare_what_others_wrote_meanwhile(servers, external, redis):
    class Careless(Plain):
        async def get(self, product_id):
            return await (self.redis.flushall() if product_id == 2 else super().get(product_id))

    def another_program():
        while not (redis.dbsize() or over.wait(0.01)):
            pass
        redis.set("theirs", 1)

    over, before = threading.Event(), schemas(servers.postgres_url)
    other = threading.Thread(target=another_program)
    other.start()
    try:
        scenario = ONE.but(faults=[Flush(at=0.6), Ask(1, at=0.7), Ask(2, at=0.7)])
        trace = simulate(Careless, scenario, live=external, quiet=True)
    finally:
        over.set()
        other.join()
    assert (trace.db_queries, trace.redis_keys) == (2, 1)
    assert "FLUSHALL is not sent" in trace.requests[2].detail
    assert redis.keys() == [b"theirs"]
    assert schemas(servers.postgres_url) == before


def test_one_address_and_database_of_the_codes_own_stand_for_the_runs(servers, external):
    class Own(Plain):
        async def start(self):
            self.redis = Redis(host="cache.invalid", db=2, password="theirs")

        async def get(self, product_id):
            if product_id == 2:
                await self.redis.pipeline().set("in a transaction", 1).flushdb().execute()
            return await super().get(product_id)

    (theirs := admin(f"{servers.cache.url}/2")).set("product:1", "precious")
    trace = simulate(Own, Scenario([Burst(2, 2)], workers=1), live=external, quiet=True)
    assert (trace.ok, trace.redis_keys) == (1, 1) and "FLUSHDB is not sent" in trace.requests[1].detail
    assert theirs.get("product:1") == b"precious" and list(theirs.info("keyspace")) == ["db2"]


@pytest.mark.parametrize("second", ["a.invalid:6379/1", "b.invalid:6379/0", "localhost:6379/0"])
def test_a_second_address_or_database_is_refused(external, redis, second):
    class Counting(Plain):
        async def get(self, product_id):
            await Redis(host="a.invalid").incr("views")
            await (Redis.from_url(f"redis://{second}") if "invalid" in second else self.redis).incr("views")

    with pytest.raises(Unplayable, match=f"uses both a.invalid:6379/0 and {second}"):
        simulate(Counting, ONE, live=external)
    assert not redis.info("keyspace")


@pytest.mark.parametrize(("fault", "verb"), [(RedisRefuses, "stops"), (RedisErrors, "changes")])
def test_an_external_redis_is_never_stopped_or_changed(external, fault, verb):
    with pytest.raises(StampedeError, match=f"{fault.__name__} cannot be played live: the course never {verb}"):
        simulate(Plain, ONE.but(faults=[fault()]), live=external)


@pytest.mark.parametrize(
    ("server", "url", "words"),
    [
        ("redis", "redis://:secret@127.0.0.1:{port}", "Cannot use Redis"),
        ("redis", "secret", "must look like redis://"),
        ("postgres", "postgresql://me:secret@127.0.0.1:{port}/db", "Cannot reach PostgreSQL"),
        ("postgres", "secret", "must look like postgresql://"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(servers, server, url, words):
    given = {"redis": servers.cache, "postgres": servers.postgres_url, server: url.format(port=free_port())}
    with pytest.raises(StampedeError, match=words) as refusal:
        simulate(Plain, ONE, live=Servers(**given))
    assert "secret" not in str(refusal.value)


def test_run_takes_urls_and_keeps_prints_out_of_its_json(servers, redis, tmp_path):
    file = tmp_path / "service.py"
    file.write_text(
        "from answers.cache_aside import Plain\nclass ProductService(Plain):\n    async def start(self): print('hi')"
    )
    urls = ["--redis-url", f"{servers.cache.url}/5", "--postgres-url", servers.postgres_url]
    result = CliRunner().invoke(main, ["run", str(file), "--live", "--json", "--workers=1", "--seconds=0.1", *urls])
    figures = json.loads(result.stdout)
    assert figures["ok"] == figures["requests"] > 50
    assert figures["db_queries"] == figures["postgres_queries"] > 1
    assert "hi" in result.stderr and not redis.keys()
