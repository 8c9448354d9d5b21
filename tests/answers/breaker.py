import asyncio
import contextlib
import json
import time
from collections import deque

from answers.cache_aside import Plain
from stampede import DatabaseError, Unavailable


class Guarded(Plain):
    async def load(self, product_id):
        product = await self.fetch(product_id)
        if product is not None:
            await self.store(f"product:{product_id}", json.dumps(product))
        return product


class FailureRate(Guarded):
    """Opens when half of the last 20 queries failed, and lets the database's own error out."""

    cool_down = 5

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.window, self.opened, self.probing = deque(maxlen=20), None, False

    async def fetch(self, product_id):
        if self.opened is None:
            return await self.query(product_id)
        if self.probing or time.time() < self.opened + self.cool_down:
            return self.refuse()
        return await self.probe(product_id)

    def refuse(self):
        raise Unavailable

    async def probe(self, product_id):
        self.probing = True
        try:
            return await self.trial(product_id)
        finally:
            self.probing = False

    async def trial(self, product_id):
        try:
            product = await self.db.fetch(product_id)
        except DatabaseError:
            self.opened = time.time()
            raise
        self.opened = None
        self.window.clear()
        return product

    async def query(self, product_id):
        try:
            product = await self.db.fetch(product_id)
        except DatabaseError:
            self.record(True)
            raise
        self.record(False)
        return product

    def record(self, failed):
        self.window.append(failed)
        if sum(self.window) >= 10:
            self.opened = time.time()


class SharedInRedis(Guarded):
    """One breaker for all workers, with a lock as the permit to probe."""

    async def fetch(self, product_id):
        failures = int(await self.redis.get("failures") or 0)
        if failures >= 3 and not await self.redis.set("probe", 1, nx=True, ex=2):
            raise Unavailable
        try:
            product = await self.db.fetch(product_id)
        except DatabaseError as error:
            await self.redis.incr("failures")
            raise Unavailable from error
        if failures:
            await self.redis.delete("failures")
        return product


class BackgroundProbe(Guarded):
    """No shopper is ever the probe."""

    watcher, failures = None, 0

    async def fetch(self, product_id):
        if self.watcher:
            raise Unavailable
        try:
            product = await self.db.fetch(product_id)
        except DatabaseError:
            self.failures += 1
            if self.failures >= 2:
                self.watcher = self.watcher or asyncio.create_task(self.watch())
            raise
        self.failures = 0
        return product

    async def watch(self):
        while self.watcher:
            await asyncio.sleep(1)
            with contextlib.suppress(DatabaseError):
                await self.db.fetch(1)
                self.watcher = None


class ThreeProbes(Guarded):
    """The longest cool-down that the lab allows, a high threshold, and three good probes to close."""

    failures, owed, until, probing = 0, 0, 0, False

    async def fetch(self, product_id):
        if probe := self.owed > 0:
            if self.probing or time.monotonic() < self.until:
                raise Unavailable
            self.probing = True
        try:
            product = await self.db.fetch(product_id)
        except DatabaseError:
            self.failures += 1
            if probe or self.failures >= 40 and not self.owed:
                self.owed, self.until = 3, time.monotonic() + 5
            raise
        finally:
            self.probing &= not probe
        self.failures, self.owed = 0, self.owed - probe
        return product


class ShortCoolDown(FailureRate):
    cool_down = 0.2


class RefusesWithNone(FailureRate):
    def refuse(self):
        return None


class InFrontOfTheCache(FailureRate):
    async def get(self, product_id):
        if self.opened and time.time() < self.opened + self.cool_down:
            raise Unavailable
        return await super().get(product_id)


class EverybodyProbes(FailureRate):
    async def probe(self, product_id):
        return await self.trial(product_id)


class RefusalsClearThePermit(FailureRate):
    async def fetch(self, product_id):
        try:
            return await super().fetch(product_id)
        finally:
            self.probing = False


class DoublesForEver(FailureRate):
    cool_down = 1

    async def trial(self, product_id):
        self.cool_down *= 2
        product = await super().trial(product_id)
        self.cool_down = 1
        return product


class KeepsThePermitAfterSuccess(FailureRate):
    async def probe(self, product_id):
        self.probing = True
        try:
            return await self.trial(product_id)
        except BaseException:
            self.probing = False
            raise


class KeepsThePermitWhenCancelled(FailureRate):
    """As in resilience4j/resilience4j#544, a probe that ends in an unusual way never gives its permit back."""

    async def probe(self, product_id):
        self.probing = True
        try:
            product = await self.trial(product_id)
        except DatabaseError:
            self.probing = False
            raise
        self.probing = False
        return product


class KeepsThePermitWhenNotFound(FailureRate):
    async def probe(self, product_id):
        opened = self.opened
        product = await super().probe(product_id)
        if product is None:
            self.opened, self.probing = opened, True
        return product


class CountsNotFound(FailureRate):
    async def query(self, product_id):
        product = await super().query(product_id)
        if product is None:
            self.record(True)
        return product


class CountsCancellation(FailureRate):
    async def query(self, product_id):
        try:
            return await super().query(product_id)
        except asyncio.CancelledError:
            self.record(True)
            raise


class OpensAtTheFirstError(FailureRate):
    def record(self, failed):
        if failed:
            self.opened = time.time()


class NeverForgets(FailureRate):
    def record(self, failed):
        if failed:
            super().record(failed)


class LateFailuresAddUp(FailureRate):
    """Each query that was under way when it opened adds a cool-down of its own."""

    cool_down = 1.5

    def record(self, failed):
        self.window.append(failed)
        if sum(self.window) >= 10:
            self.opened = time.time() if self.opened is None else self.opened + self.cool_down


class KeepsItsCountOnClosing(FailureRate):
    """The outage's failures are still counted, so the first stray error after it opens the breaker."""

    failures = 0

    def record(self, failed):
        self.failures += failed
        if failed and self.failures >= 5:
            self.opened = time.time()
        elif not failed and self.failures < 5:
            self.failures = 0


class OpensOnlyOnce(FailureRate):
    tripped = False

    def record(self, failed):
        self.window.append(failed)
        if sum(self.window) >= 10 and not self.tripped:
            self.opened, self.tripped = time.time(), True


class HitsCountAsSuccesses(FailureRate):
    async def get(self, product_id):
        product = await super().get(product_id)
        self.window.append(False)
        return product


class IgnoresALoneProbe(FailureRate):
    """nodeshift/opossum#276: a failure in light traffic does not count, so a lone probe's is never over."""

    previous = latest = 0

    async def fetch(self, product_id):
        self.previous, self.latest = self.latest, time.time()
        return await super().fetch(product_id)

    async def probe(self, product_id):
        is_light = self.latest - self.previous > 10
        try:
            return await super().probe(product_id)
        except DatabaseError:
            self.probing = is_light
            raise


RIGHT = [FailureRate, SharedInRedis, BackgroundProbe, ThreeProbes]
WRONG = [
    ("heals", IgnoresALoneProbe),
    ("opens", ShortCoolDown),
    ("opens", RefusesWithNone),
    ("opens", OpensOnlyOnce),
    ("opens", HitsCountAsSuccesses),
    ("serves-hits", InFrontOfTheCache),
    ("one-probe", EverybodyProbes),
    ("one-probe", RefusalsClearThePermit),
    ("recovers", DoublesForEver),
    ("recovers", KeepsThePermitAfterSuccess),
    ("recovers", LateFailuresAddUp),
    ("never-stuck", KeepsThePermitWhenCancelled),
    ("never-stuck", KeepsThePermitWhenNotFound),
    ("no-false-alarm", CountsNotFound),
    ("no-false-alarm", CountsCancellation),
    ("no-false-alarm", OpensAtTheFirstError),
    ("no-false-alarm", NeverForgets),
    ("no-false-alarm", KeepsItsCountOnClosing),
]
HARMLESS = {
    "Breaker.query: drop `async with asyncio.timeout(0.4):`": (
        "It matters only when the database hangs, and the lab says that no promise asks for that."
    ),
    "Breaker.query: unit * 1000 `asyncio.timeout(0.4)`": (
        "It matters only when the database hangs, and the lab says that no promise asks for that."
    ),
    "CacheAside.get: drop the condition of `if product is not None:`": (
        "It stores null for an unknown id, which is read back as None and expires in 30 s like any value."
    ),
}
