"""The ASGI application of `stampede serve`. Run as a program, it is uvicorn with several workers."""

import asyncio
import os
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from ...errors import Unavailable
from ...scenario import Scenario
from ...service import slips, tracebacks
from ...service.db import Db
from ...service.interface import Service
from ..postgres.schema import Connection, Schema
from ..processes.launcher import read_job
from ..processes.monitor import WorkerMonitor
from ..processes.scope import HOST
from ..redis.cache import Dial
from ..redis.proxy import Access
from ..redis.sockets import Sockets

_FOLDER = "STAMPEDE_SITE"
_ID = re.compile(r"-?[0-9]{1,18}")


@dataclass(frozen=True)
class SiteJob:
    service: Service
    scenario: Scenario
    dial: Dial
    access: Access
    schema: Schema
    port: int


def ready(folder: Path) -> int:
    """How many workers are past `start()`."""
    return len(list(folder.glob("worker-*/ready")))


def _error(status: int, text: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": text}, status, headers)


class SiteWorker:
    """One worker's part of the site."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._job: SiteJob = read_job(folder)
        self._scenario = self._job.scenario
        self._told: set[type] = set()
        self._queries: set[asyncio.Task[Any]] = set()

    def _take_number(self) -> int:
        for number in count():
            with suppress(FileExistsError):
                (self._folder / f"worker-{number}").mkdir()
                break
        return number

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        job, workers, number = self._job, self._scenario.workers, self._take_number()
        self._pool = await job.schema.pool(len(range(number % workers, self._scenario.pool, workers)))
        sockets = Sockets(job.access, number)
        redis = await job.dial(self._scenario.redis_timeout)
        self._monitor = WorkerMonitor(self._folder, sockets)
        platform = self._monitor.platform(redis, Db(self._query), self._scenario)
        self._service = await self._monitor.start(job.service, platform)
        (self._folder / f"worker-{number}" / "ready").touch()
        while ready(self._folder) < workers:
            await asyncio.sleep(0.01)
        yield

    async def _query(self, product: int | None) -> Any:
        """A query that has its connection runs to the end, even if its caller leaves."""

        async def run(connection: Connection) -> Any:
            try:
                return await self._job.schema.ask(connection, product, self._scenario.query_time)
            finally:
                await self._pool.putconn(connection)

        query = asyncio.create_task(run(await self._pool.getconn()))
        self._queries.add(query)
        query.add_done_callback(self._queries.discard)
        return await asyncio.shield(query)

    async def product(self, request: Request) -> JSONResponse:
        self._monitor.stepped()
        if not _ID.fullmatch(wanted := request.path_params["id"]):
            return _error(400, "A product's id is a whole number of at most 18 digits.")
        try:
            async with asyncio.timeout(self._scenario.timeout):
                answer = await self._service.get(int(wanted))
            if answer is None:
                return _error(404, "There is no such product.")
            if slip := slips.in_answer(answer, self._service):
                self._monitor.halt(slip)
            if not isinstance(answer, dict):
                raise TypeError(f"get must return a dict or None, not a {type(answer).__name__}.")
            return JSONResponse(answer)
        except Unavailable:
            pass
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            if cause_of_error := slips.behind(error):
                self._monitor.halt(cause_of_error)
            if type(error) not in self._told:
                self._told.add(type(error))
                cause = error.__cause__ if isinstance(error, TimeoutError) and error.__cause__ is not None else error
                places = tracebacks.lines(tracebacks.raised_at(cause))
                print(f"get({wanted}) got a 503, and this worker tells of no more like it:{places}", file=sys.stderr)
                print(f"  {tracebacks.headline(error)}", file=sys.stderr)
        return _error(503, "Try again shortly.", {"Retry-After": "1"})

    def stats(self, request: Request) -> JSONResponse:
        """On a connection of its own, so that it answers while the pool is swamped."""
        with self._job.schema.connect() as connection:
            return JSONResponse({"db_queries": self._job.schema.count(connection)})


def make_app() -> Starlette:
    front = SiteWorker(Path(os.environ[_FOLDER]))
    return Starlette(
        routes=[Route("/product/{id}", front.product), Route("/stats", front.stats)], lifespan=front.lifespan
    )


def main(folder: str) -> None:
    os.environ[_FOLDER] = folder
    job: SiteJob = read_job(Path(folder))
    uvicorn.run(
        f"{__package__}.app:make_app",
        factory=True,
        host=HOST,
        port=job.port,
        workers=job.scenario.workers,
        loop="asyncio:SelectorEventLoop",  # psycopg's need, on Windows
        lifespan="on",
        log_level="error",
        timeout_worker_healthcheck=60,
    )


if __name__ == "__main__":
    main(sys.argv[1])
