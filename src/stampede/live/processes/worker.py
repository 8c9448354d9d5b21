"""A worker's process: one copy of the service, serving what the runner sends and reporting what it does."""

import asyncio
import gc
import os
import sys
import threading
from collections.abc import Mapping
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from ...errors import DatabaseError, ServiceError
from ...run import output
from ...run.startup import start_service
from ...run.threads import REQUEST, excepthook
from ...run.worker import Call, Worker
from ...service import annotations
from ...service.db import Db
from ...trace.problems import Example, Kind
from ...trace.replies import read_reply
from ...trace.values import plain
from ..redis.conversation import Replied
from ..redis.sockets import Sockets
from .channel import NUMBER, Channel, Job, clock
from .launcher import read_job
from .monitor import WorkerMonitor
from .scope import HOST


class RemoteReports:
    """Sends a worker's reports to the run's core."""

    def __init__(self, channel: Channel) -> None:
        self._post = channel.post

    def answered(self, number: int, answer: object) -> None:
        self._post("answered", number, plain(answer), clock())

    def raised(self, number: int, headline: str, failure: Example | None) -> None:
        self._post("raised", number, headline, failure, clock())

    def changed(self, call: Call, failure: Example | None) -> None:
        self._post("changed", call, failure)

    def problem(self, kind: Kind, example: Example) -> None:
        self._post("problem", kind, example)


class Orders:
    """Its public methods are the messages that the runner can send."""

    def __init__(self, job: Job, channel: Channel, redis: Any, sockets: Sockets, monitor: WorkerMonitor) -> None:
        self._job, self._monitor = job, monitor
        platform = monitor.platform(redis, Db(self._query), job.scenario)
        self._platform = platform._replace(accepts=partial(channel.post, "accepts"))
        self._post, self._loop = channel.post, asyncio.get_running_loop()
        self._worker = Worker(RemoteReports(channel), monitor.halt)
        self._waiting: dict[int, asyncio.Future[Any]] = {}  # the queries, by ticket
        self._tickets = count()
        sockets.report = self._sending
        annotations.listener = lambda text: self._post("marked", text, clock())
        self._loop.set_exception_handler(self._crashed)
        threading.excepthook = partial(excepthook, self._worker.crashed)

    def start(self) -> None:
        self._starting = asyncio.create_task(self._start())

    async def _start(self) -> None:
        self._worker.service = await self._monitor.start(self._job.service, self._platform)
        self._post("reached", "started")

    def restart(self) -> None:
        self._starting = asyncio.create_task(self._restart())

    async def _restart(self) -> None:
        """No traffic waits for this `start()`, so it has no limit, and its failure does not halt the run."""
        errors: list[ServiceError] = []
        self._worker.service = await start_service(self._job.service, self._platform, errors.append)
        self._post("restarted", Example(str(errors[0])) if errors else None)

    def get(self, number: int, product: int) -> None:
        self._loop.call_soon(self._began, number)  # just before the task's first step
        self._worker.tasks[number] = asyncio.create_task(self._worker.get(number, product))

    def _began(self, number: int) -> None:
        self._monitor.stepped()
        self._post("began", number, clock())

    def on_change(self, call: Call, product: int) -> None:
        self._worker.tasks[call] = asyncio.create_task(self._worker.on_change(call, product))

    def cancel(self, call: Call, problem: Kind | None) -> None:
        self._worker.cancel(call, problem)

    def echo(self) -> None:
        self._post("echoed")

    def settle(self, ticket: int, answer: Any, error: str | None) -> None:
        if (future := self._waiting.get(ticket)) and not future.done():
            future.set_exception(DatabaseError(error)) if error else future.set_result(answer)

    def finish(self) -> None:
        """A task that raised is reported when it is collected, or here if the service still holds it."""
        gc.collect()
        for task in [task for task in gc.get_objects() if type(task) is asyncio.Task and task._log_traceback]:
            self._crashed(None, {"exception": task.exception()})
        self._post("reached", "finished")

    async def _query(self, product: int | None) -> Any:
        ticket = next(self._tickets)
        self._post("query", ticket, product, REQUEST.get(), clock())
        self._waiting[ticket] = self._loop.create_future()
        try:
            return await self._waiting[ticket]
        except asyncio.CancelledError:
            self._post("left", ticket)
            raise
        finally:
            del self._waiting[ticket]

    def _sending(self, name: str, key: Any) -> Replied:
        ticket = next(self._tickets)
        self._post("sent", ticket, name, key, REQUEST.get(), clock())
        return lambda reply: self._post("ran", ticket, *read_reply(reply), clock())

    def _crashed(self, loop: object, context: Mapping[str, Any]) -> None:
        if (error := context.get("exception")) is not None:
            self._worker.crashed(error)


async def main(folder: Path, number: int) -> None:
    job: Job = read_job(folder)
    sockets = Sockets(job.access, number)
    redis = await job.dial(job.scenario.redis_timeout)
    reader, writer = await asyncio.open_connection(HOST, job.port)
    writer.write(job.token + number.to_bytes(NUMBER))
    channel = Channel(reader, writer)
    output.capture(partial(channel.post, "printed"), job.logs)
    monitor = WorkerMonitor(folder, sockets, channel.flush)
    orders = Orders(job, channel, redis, sockets, monitor)
    gc.freeze()  # a collection that went through all the imported modules would show as latency
    async for name, *arguments in channel.messages():
        getattr(orders, name)(*arguments)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
