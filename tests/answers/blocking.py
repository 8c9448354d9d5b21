"""A right answer to each lab in the blocking style. `ttl` and `pace` fit one to another shop."""

import hashlib
import json
import math
import random
import threading
import time
import uuid
from collections import OrderedDict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import redis as redis_py
from redis import RedisError
from redis.exceptions import LockError

from stampede import DatabaseError, Unavailable


def in_background(job, *args):
    threading.Thread(target=job, args=args, daemon=True).start()


def keep_running(job, pause):
    def loop():
        while True:
            with suppress(RedisError, DatabaseError):
                job()
            time.sleep(pause)

    in_background(loop)


class CacheAside:
    ttl, pace = 30, 1

    def __init__(self, redis, db):
        self.redis, self.db, self.guard = redis, db, threading.Lock()

    def get(self, product_id):
        return self.look(product_id) or self.load(product_id)

    def look(self, product_id):
        return json.loads(self.redis.get(f"product:{product_id}") or "null")

    def load(self, product_id):
        if (product := self.fetch(product_id)) is not None:
            self.redis.set(f"product:{product_id}", json.dumps(product), px=self.ttl_ms())
        return product

    def fetch(self, product_id):
        return self.db.fetch(product_id)

    def ttl_ms(self):
        return round(1000 * self.ttl)


class Mutex(CacheAside):
    def get(self, product_id):
        lock = self.redis.lock(f"lock:{product_id}", timeout=2 * self.pace)
        while (product := self.look(product_id)) is None:
            if lock.acquire(blocking=False):
                try:
                    return super().get(product_id)
                finally:
                    with suppress(LockError):
                        lock.release()
            time.sleep(0.05 * self.pace)
        return product


class Singleflight(CacheAside):
    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.flights = {}

    def get(self, product_id):
        return self.look(product_id) or self.join(product_id, super().get)

    def join(self, product_id, load):
        with self.guard:
            flight = self.flights.setdefault(product_id, ours := Future())
        if flight is ours:
            try:
                flight.set_result(load(product_id))
            except Exception as error:
                flight.set_exception(error)
            with self.guard:
                if self.flights.get(product_id) is flight:
                    del self.flights[product_id]
        return (product := flight.result()) and dict(product)


class Jitter(CacheAside):
    def ttl_ms(self):
        return round(1000 * self.ttl * random.uniform(1, 35 / 30))


class Prewarm(Jitter):
    def start(self):
        with ThreadPoolExecutor(5) as warmers:
            for product_id in self.db.ids():
                warmers.submit(self.load, product_id)


class NullCache(CacheAside):
    def get(self, product_id):
        cached = self.redis.get(f"product:{product_id}")
        return self.load(product_id) if cached is None else json.loads(cached)

    def load(self, product_id, nx=True):
        product = self.db.fetch(product_id)
        self.redis.set(f"product:{product_id}", json.dumps(product), px=self.ttl_ms(), nx=nx)
        return product

    def on_change(self, product_id):
        self.redis.delete(f"product:{product_id}")
        self.load(product_id, nx=False)


class Bloom(CacheAside):
    def places(self, product_id):
        digest = hashlib.shake_128(str(product_id).encode()).digest(56)
        return [1 + int.from_bytes(digest[n : n + 8]) % 20_000 for n in range(0, 56, 8)]

    def load(self, product_id):
        read = self.redis.bitfield("filter")
        for place in [0, *self.places(product_id)]:
            read.get("u1", place)
        ready, *bits = read.execute()
        if not ready and self.guard.acquire(blocking=False):
            in_background(self.rebuild)
        return super().load(product_id) if not ready or all(bits) else None

    def rebuild(self):
        try:
            self.start()
        finally:
            self.guard.release()

    def start(self):
        draft, data = f"filter:{uuid.uuid4()}", bytearray(2_501)
        self.redis.set(draft, b"", ex=60 * self.pace)
        for place in [0, *(place for product_id in self.db.ids() for place in self.places(product_id))]:
            data[place // 8] |= 128 >> place % 8
        self.redis.pipeline().set(draft, data, xx=True).bitop("OR", "filter", "filter", draft).delete(draft).execute()

    def on_change(self, product_id):
        write = self.redis.bitfield("filter")
        for place in self.places(product_id):
            write.set("u1", place, 1)
        write.execute()


class LogicalExpiry(CacheAside):
    def get(self, product_id):
        if (entry := self.look(product_id)) is None:
            return self.load(product_id)
        if time.time() >= entry["due"]:
            in_background(self.refresh, product_id)
        return entry["product"]

    def refresh(self, product_id):
        if self.redis.set(f"refreshing:{product_id}", 1, nx=True, ex=3 * self.pace):
            with suppress(DatabaseError):
                self.load(product_id)

    def load(self, product_id):
        if (product := self.db.fetch(product_id)) is None:
            self.redis.delete(f"product:{product_id}")
        else:
            entry = {"product": product, "due": time.time() + self.ttl}
            self.redis.set(f"product:{product_id}", json.dumps(entry), px=10 * self.ttl_ms())
        return product


class XFetch(CacheAside):
    def get(self, product_id):
        if (entry := self.look(product_id)) is None:
            return self.load(product_id)
        if time.time() + entry["delta"] * random.expovariate(1) >= entry["expiry"]:
            with suppress(DatabaseError):
                return self.load(product_id)
        return entry["product"]

    def load(self, product_id):
        began = time.monotonic()
        if (product := self.db.fetch(product_id)) is not None:
            entry = {"product": product, "delta": time.monotonic() - began, "expiry": time.time() + self.ttl}
            self.redis.set(f"product:{product_id}", json.dumps(entry), px=self.ttl_ms())
        return product


class Breaker(CacheAside):
    failures, open_until = 0, None

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.queries = ThreadPoolExecutor(1_000)

    def fetch(self, product_id):
        if self.open_until is None:
            return self.attempt(product_id)
        if not self.guard.acquire(blocking=False):
            raise Unavailable
        try:
            if time.monotonic() < (self.open_until or 0):
                raise Unavailable
            product = self.attempt(product_id)
            self.open_until = None
            return product
        finally:
            self.guard.release()

    def attempt(self, product_id):
        try:
            product = self.queries.submit(self.db.fetch, product_id).result(timeout=0.9 * self.pace)
        except (DatabaseError, TimeoutError) as error:
            self.failures += 1
            if self.failures >= 5 or self.open_until is not None:
                self.open_until = time.monotonic() + 2 * self.pace
            raise Unavailable from error
        self.failures = 0
        return product


class LoadShedding(CacheAside):
    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.permits = threading.BoundedSemaphore(8)

    def fetch(self, product_id):
        if not self.permits.acquire(blocking=False):
            raise Unavailable
        try:
            return self.db.fetch(product_id)
        finally:
            self.permits.release()


class TwoLevel(CacheAside):
    def start(self):
        self.local, self.heard = OrderedDict(), 0
        keep_running(self.listen, 0.5 * self.pace)

    def get(self, product_id):
        product, expires = self.local.get(product_id, (None, 0))
        if time.monotonic() < expires:
            return dict(product)
        heard, product = self.heard, super().get(product_id)
        with self.guard:
            if product is not None and heard == self.heard:
                self.local.pop(product_id, None)
                self.local[product_id] = dict(product), time.monotonic() + 3 * self.pace
                if len(self.local) > 1_000:
                    self.local.popitem(last=False)
        return product

    def on_change(self, product_id):
        self.redis.delete(f"product:{product_id}")
        self.redis.publish("changed", product_id)

    def listen(self):
        with self.redis.pubsub() as inbox:
            inbox.subscribe("changed")
            for message in inbox.listen():
                with self.guard:
                    self.heard += 1
                    self.local.clear() if message["type"] == "subscribe" else self.local.pop(int(message["data"]), None)


class NoStaleSets(CacheAside):
    SETTLE = """
    if redis.call("GET", KEYS[2]) ~= ARGV[1] then return end
    redis.call("DEL", KEYS[2])
    if ARGV[2] ~= "null" then redis.call("SET", KEYS[1], ARGV[2], "PX", ARGV[3]) end
    """

    def load(self, product_id):
        keys, token, product = (f"product:{product_id}", f"lease:{product_id}"), uuid.uuid4().hex, None
        try:
            self.redis.set(keys[1], token, nx=True, px=5_000 * self.pace)
            return (product := self.fetch(product_id))
        finally:
            self.redis.eval(self.SETTLE, 2, *keys, token, json.dumps(product), self.ttl_ms())

    def on_change(self, product_id):
        self.redis.delete(f"product:{product_id}", f"lease:{product_id}")


class Impatient(Singleflight):
    """A blocking call can be given a timeout only by its client, so it builds one."""

    failures = probe_at = 0

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.quick = redis_py.Redis("localhost", socket_timeout=0.05 * self.pace, retry=None, max_connections=1_000)
        self.copies, self.guard = OrderedDict(), threading.RLock()

    def ask(self, command, *args, **options):
        with self.guard:
            if self.failures >= 3:
                if time.monotonic() < self.probe_at:
                    return None
                self.probe_at = time.monotonic() + self.pace
        try:
            reply = command(*args, **options)
        except RedisError:
            self.failures += 1
            return None
        self.failures = 0
        return reply

    def keep(self, product_id, entry):
        with self.guard:
            self.copies[product_id] = entry
            self.copies.move_to_end(product_id)
            if len(self.copies) > 1_000:
                self.copies.popitem(last=False)
        return entry


class RedisDown(Impatient):
    stored = True

    def start(self):
        self.permits = threading.BoundedSemaphore(10)

    def get(self, product_id):
        if cached := self.ask(self.quick.get, f"product:{product_id}"):
            return dict(self.keep(product_id, json.loads(cached))[0])
        entry = self.copies.get(product_id, (None, -math.inf))
        if time.time() < entry[1] and (self.failures or not self.stored):
            return dict(self.keep(product_id, entry)[0])
        return self.join(product_id, self.load_or_refuse)

    def load_or_refuse(self, product_id):
        if not self.permits.acquire(blocking=False):
            raise Unavailable
        try:
            return self.load(product_id)
        finally:
            self.permits.release()

    def load(self, product_id):
        if (product := self.db.fetch(product_id)) is not None:
            entry = self.keep(product_id, (product, time.time() + self.ttl))
            self.stored = self.ask(self.quick.set, f"product:{product_id}", json.dumps(entry), px=self.ttl_ms())
        return product


class FlashSale(Impatient):
    STORE = 'if redis.call("GET", KEYS[1]) == ARGV[1] then redis.call("SET", KEYS[1], ARGV[2], "PX", ARGV[3]) end'

    def start(self):
        self.turns, self.ids = threading.Semaphore(5), set()
        keep_running(self.listen, 0.5 * self.pace)
        keep_running(self.relist, 0.5 * self.pace)
        self.ids.update(self.db.ids())

    def relist(self):
        time.sleep(self.ttl)
        self.ids.update(self.db.ids())

    def get(self, product_id):
        if product_id not in self.ids:
            return None
        with self.guard:
            entry = self.keep(product_id, self.copies.get(product_id) or {"until": 0})
        if (now := time.monotonic()) >= entry["until"]:
            entry.update(product=self.join(product_id, self.load), until=now + 5 * self.pace)
        return entry["product"] and dict(entry["product"])

    def load(self, product_id):
        key, ours = f"product:{product_id}", b"lease:" + uuid.uuid4().bytes
        found = self.ask(self.quick.get, key) or self.ask(
            self.quick.set, key, ours, nx=True, get=True, ex=5 * self.pace
        )
        if found and not found.startswith(b"lease:"):
            return json.loads(found)
        product, ttl_ms = self.fetch(product_id), round(self.ttl_ms() * random.uniform(26 / 30, 1))
        self.ask(self.quick.eval, self.STORE, 1, key, found or ours, json.dumps(product), ttl_ms)
        return product

    def fetch(self, product_id):
        if not self.turns.acquire(timeout=0.2 * self.pace):
            raise Unavailable
        try:
            return self.db.fetch(product_id)
        except DatabaseError as error:
            raise Unavailable from error
        finally:
            self.turns.release()

    def on_change(self, product_id):
        client = redis_py.Redis("localhost", socket_timeout=self.pace, retry=None)
        client.delete(f"product:{product_id}")
        self.changed(product_id)
        client.publish("changes", product_id)

    def listen(self):
        with self.redis.pubsub(ignore_subscribe_messages=True) as changes:
            changes.subscribe("changes")
            for message in changes.listen():
                self.changed(int(message["data"]))

    def changed(self, product_id):
        with self.guard:
            self.ids.add(product_id)
            self.copies.pop(product_id, None)
            self.flights.pop(product_id, None)


ANSWERS = {
    "cache-aside": CacheAside,
    "mutex": Mutex,
    "singleflight": Singleflight,
    "jitter": Jitter,
    "prewarm": Prewarm,
    "null-cache": NullCache,
    "bloom": Bloom,
    "logical-expiry": LogicalExpiry,
    "xfetch": XFetch,
    "breaker": Breaker,
    "load-shedding": LoadShedding,
    "two-level": TwoLevel,
    "stale-set": NoStaleSets,
    "redis-down": RedisDown,
    "flash-sale": FlashSale,
}


def fitted(cls, ttl, query_time):
    return type(cls.__name__, (cls,), {"ttl": ttl, "pace": max(1, round(query_time / 0.05)), "__module__": __name__})
