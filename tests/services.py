"""Small services and helpers that several tests play."""

import asyncio
import inspect
import json
import re
from pathlib import Path

from answers.cache_aside import Plain

from stampede import Burst, Scenario, simulate

FLIGHTS = {}


class Locked(Plain):
    async def load(self, product_id):
        while not await self.redis.set(f"lock:{product_id}", 1, nx=True, px=2000):
            await asyncio.sleep(0.02)
        try:
            cached = await self.redis.get(f"product:{product_id}")
            return json.loads(cached) if cached else await super().load(product_id)
        finally:
            await self.redis.delete(f"lock:{product_id}")


class SharedFlights(Plain):
    """Singleflight with a second look, whose table is a module global."""

    async def load(self, product_id):
        if product_id not in FLIGHTS:
            FLIGHTS[product_id] = asyncio.create_task(self.fly(product_id))
        return await asyncio.shield(FLIGHTS[product_id])

    async def fly(self, product_id):
        try:
            cached = await self.redis.get(f"product:{product_id}")
            return json.loads(cached) if cached else await super().load(product_id)
        finally:
            del FLIGHTS[product_id]


def running(body):
    """A service that awaits `body(redis, db)` in each request, and then answers from the database."""

    class Service(Plain):
        async def get(self, product_id):
            await body(self.redis, self.db)
            return await self.db.fetch(product_id)

    return Service


def play(body, requests=1, live=False, **shop):
    """Run `body` once for each request of a burst. An assertion in it fails the test."""
    service = running(body) if inspect.iscoroutinefunction(body) else threaded(body)
    trace = simulate(service, Scenario([Burst(requests)], **shop), live=live, quiet=True)
    assert not trace.problems, trace.problems[0].text
    return trace


def marks(trace):
    return [mark.text for mark in trace.marks]


def threaded(body):
    """A blocking service that calls `body(redis, db)` in each request, and then answers from the database."""

    class Service:
        def __init__(self, redis, db):
            self.redis, self.db = redis, db

        def get(self, product_id):
            body(self.redis, self.db)
            return self.db.fetch(product_id)

    return Service


def example_files():
    """The files that the manual shows, each with its name in its first line."""
    page = (Path(__file__).parents[1] / "docs" / "your-own-code.md").read_text(encoding="utf-8")
    return {
        name: code for code, name in re.findall(r"^```python\n(# (\w+\.py)\n.*?)^```", page, re.DOTALL | re.MULTILINE)
    }
