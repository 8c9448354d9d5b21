"""Each worker has its own copy of every module that can be copied, however it is imported, and none outlives a run."""

import asyncio
import importlib
import os
import pickle
import subprocess
import sys
from dataclasses import dataclass

import cachetools
import pytest
from answers import mutex
from answers.cache_aside import Plain
from services import marks, play

from stampede import Burst, Poll, Scenario, check, mark, simulate
from stampede.sim import load_service

HELPER = """
import asyncio
FLIGHTS = {}

async def share(key, load):
    if key not in FLIGHTS:
        FLIGHTS[key] = asyncio.create_task(load(key))
    return await FLIGHTS[key]

def count():
    return len(FLIGHTS)
"""
CROWD = Scenario([Burst(40)])


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module where it can be imported. What a test imports is forgotten afterwards."""

    def write(name, text=HELPER, folder="mine"):
        (file := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        monkeypatch.syspath_prepend(tmp_path / folder)
        return file

    yield write
    for name in [name for name in sys.modules if name.startswith("flights")]:
        del sys.modules[name]


def importing(name):
    class Service(Plain):
        async def get(self, product_id):
            return await importlib.import_module(name).share(product_id, self.db.fetch)

    return Service


@pytest.mark.parametrize("folder", ["mine", "site-packages"])
@pytest.mark.parametrize("file", ["flights.py", "flights/table.py"])
@pytest.mark.parametrize("in_caller", [False, True])
def test_a_module_imported_in_get_is_each_workers_own_in_every_run(write, file, folder, in_caller):
    write(file, folder=folder)
    name = file[:-3].replace("/", ".")
    if in_caller:
        importlib.import_module(name)
    assert [simulate(importing(name), CROWD).db_queries for _ in range(2)] == [4, 4]


def test_a_shared_helper_is_no_mutex(write):
    write("flights.py")
    assert not check("mutex", importing("flights"), only="one-query")


def test_a_package_with_no_init_is_copied(write):
    write("flights/table.py")
    import flights.table

    class Service(Plain):
        async def get(self, product_id):
            return await flights.table.share(product_id, self.db.fetch)

    assert simulate(Service, CROWD).db_queries == 4


def test_a_worker_has_one_copy_of_a_module_that_is_imported_in_two_ways(write):
    write("flights/table.py")
    from flights.table import share

    async def body(redis, db):
        await share(1, db.fetch)
        import flights.table

        mark(flights.table.count())

    assert marks(play(body, 4)) == [1] * 4


def test_a_file_is_imported_afresh_by_each_worker(write):
    write("flights.py")
    text = """
import flights, stampede, uuid
NAME, NUMBERS = uuid.uuid4().hex, (n for n in range(9))  # a generator could not be pickled

class ProductService:
    def __init__(self, redis, db):
        self.db = db

    async def get(self, product_id):
        stampede.mark(NAME)
        return await flights.share(product_id, self.db.fetch)
"""
    trace = simulate(load_service(write("shop.py", text)), CROWD)
    assert trace.db_queries == len(set(marks(trace))) == 4
    assert "flights" not in sys.modules


@dataclass
class Entry:
    price: int


def test_a_worker_can_pickle_its_own_classes():
    async def body(redis, db):
        assert pickle.loads(pickle.dumps(Entry(3))) == Entry(3)

    play(body, 4)


COPIES = cachetools.TTLCache(10, ttl=5)


def test_a_librarys_clock_is_virtual():
    class Service(Plain):
        async def get(self, product_id):
            if product_id not in COPIES:
                COPIES[product_id] = await self.db.fetch(product_id)
            return COPIES[product_id]

    assert simulate(Service, Scenario([Poll(1, 13)], workers=1)).db_queries == 3


def test_a_column_does_not_depend_on_the_one_before_it():
    class Service(Plain):
        async def start(self):
            from fastapi_cache import FastAPICache
            from fastapi_cache.backends.redis import RedisBackend

            FastAPICache.init(RedisBackend(self.redis))  # only a process's first call counts
            self.backend = FastAPICache.get_backend()

        async def get(self, product_id):
            assert self.backend.redis is self.redis
            return await super().get(product_id)

    first, second = (simulate(Service, Scenario([Burst(2)], workers=2)) for _ in range(2))
    assert first.ok == second.ok == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only a fork forgets what was done to the standard library")
def test_a_change_to_the_standard_library_does_not_outlive_its_run():
    async def body(redis, db):
        mark(hasattr(asyncio, "tampered"))
        asyncio.tampered = True

    assert marks(play(body)) == marks(play(body)) == [False]


def test_a_token_of_process_id_and_counter_is_a_workers_own():
    class Counts(mutex.Mutex):
        count = 0

        def new_token(self):
            self.count += 1
            return f"{os.getpid()}:{self.count}"

    assert check("mutex", Counts, only="own-lock")


FINALIZED = """
import weakref

class ProductService:
    def __init__(self, redis, db):
        self.db = db

    async def get(self, product_id):
        return await self.db.fetch(product_id)

weakref.finalize(ProductService, lambda: None)  # as Django's signals do for each receiver
"""
COUNT_COPIES = """
import gc, pathlib, sys
from stampede import Burst, Scenario
from stampede.service.files import FileService
from stampede.sim import host

host.prepare()
for _ in range(3):
    host.play(FileService(pathlib.Path(sys.argv[1])), Scenario([Burst(4)], workers=4))
gc.collect()
print(sum(isinstance(each, type) and each.__name__ == "ProductService" for each in gc.get_objects()))
"""


def test_a_finalizer_does_not_keep_the_modules_of_earlier_runs_alive(write):
    """A search plays hundreds of runs in one process, which would grow until a collection seemed an endless loop."""
    copies = subprocess.check_output([sys.executable, "-c", COUNT_COPIES, write("finalized.py", FINALIZED)])
    assert int(copies) <= 4  # those of the last run
