import asyncio
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

from redis.exceptions import RedisError

from answers import blocking, singleflight
from stampede import Unavailable


class Bulkhead(blocking.Singleflight):
    """Right, with a future for each flight and the fewest permits that will do."""

    size = 4

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.permits = threading.Semaphore(self.size)

    def join(self, product_id, load):
        if not self.permits.acquire(blocking=False):
            raise Unavailable
        try:
            return super().join(product_id, load)
        finally:
            self.permits.release()


class LocksAndACount(blocking.CacheAside):
    """Waiters take turns under a lock for each product, so after a failure each tries for itself."""

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.waiting = []

    def load(self, product_id):
        with self.guard:
            if len(self.waiting) == 7:
                raise Unavailable
            lock = dict(self.waiting).get(product_id) or threading.Lock()
            self.waiting.append((product_id, lock))
        try:
            with lock:
                return self.look(product_id) or super().load(product_id)
        finally:
            with self.guard:
                self.waiting.remove((product_id, lock))


class OnAnExecutor(Bulkhead):
    size = 6

    def start(self):
        self.executor = ThreadPoolExecutor(8)

    def fetch(self, product_id):
        return self.executor.submit(self.db.fetch, product_id).result()


class NoThreads(singleflight.Singleflight):
    async def refill(self, product_id):
        return await asyncio.wait_for(super().refill(product_id), 5)


class NoSecondLook(Bulkhead):
    def get(self, product_id):
        return self.look(product_id) or self.join(product_id, self.load)


class OnlyAPermit(Bulkhead):
    def join(self, product_id, load):
        return super().join(object(), lambda _: load(product_id))


class TooFewPermits(Bulkhead):
    size = 3


class KeepsThePermitAfterAnError(Bulkhead):
    def join(self, product_id, load):
        if not self.permits.acquire(blocking=False):
            raise Unavailable
        product = blocking.Singleflight.join(self, product_id, load)
        self.permits.release()
        return product


class APermitForEveryThread(Bulkhead):
    size = 8


class WaitsForAPermit(Bulkhead):
    def join(self, product_id, load):
        with self.permits:
            return blocking.Singleflight.join(self, product_id, load)


class RefusesHits(Bulkhead):
    def get(self, product_id):
        return self.join(product_id, lambda _: self.look(product_id) or self.load(product_id))


class WaitersPollSlowly(Bulkhead):
    def join(self, product_id, load):
        while product_id in self.flights:
            time.sleep(1)
        return super().join(product_id, load)


class OneDictForAll(Bulkhead):
    def get(self, product_id):
        if product_id not in self.flights or (product := self.flights[product_id].result()) is None:
            return super().get(product_id)
        return product


class ALockForEveryId(Bulkhead):
    locks = {}

    def load(self, product_id):
        with self.locks.setdefault(product_id, threading.Lock()):
            return super().load(product_id)


class LooksAndThenWrites(Bulkhead):
    def join(self, product_id, load):
        if not self.permits.acquire(blocking=False):
            raise Unavailable
        try:
            return (product := self.share(product_id, load)) and dict(product)
        finally:
            self.permits.release()

    def share(self, product_id, load):
        if flight := self.flights.get(product_id):
            return flight.result()
        self.flights[product_id] = flight = Future()
        return self.lead(product_id, flight, load)

    def lead(self, product_id, flight, load):
        try:
            flight.set_result(load(product_id))
        except Exception as error:
            flight.set_exception(error)
        self.flights.pop(product_id, None)
        return flight.result()


class OneAtomicStep(LooksAndThenWrites):
    """Right with no lock, since `setdefault` looks and writes at once."""

    def share(self, product_id, load):
        flight = self.flights.setdefault(product_id, ours := Future())
        return self.lead(product_id, flight, load) if flight is ours else flight.result()


class LooksAndThenReads(OneAtomicStep):
    """The flight may land between the two lines."""

    def share(self, product_id, load):
        if product_id in self.flights:
            return self.flights[product_id].result()
        return super().share(product_id, load)


class CountsWithNoLock(blocking.Singleflight):
    busy = 0

    def join(self, product_id, load):
        with self.guard:
            if self.busy >= 6:
                raise Unavailable
            self.busy += 1
        try:
            return super().join(product_id, load)
        finally:
            fewer = self.busy - 1
            self.busy = fewer


class SweepsWithNoLock(Bulkhead):
    """It notes when each product was last asked for, and forgets those of over a second ago."""

    def start(self):
        self.asked = {}

    def get(self, product_id):
        for other, when in list(self.asked.items()):
            if when < time.monotonic() - 1:
                del self.asked[other]
        self.asked[product_id] = time.monotonic()
        return super().get(product_id)


class ReleasesWhatItNeverTook(Bulkhead):
    """elastic/elasticsearch#14908: an error before the permit is taken gives one back, so the limit grows."""

    def get(self, product_id):
        try:
            product = self.look(product_id)
        except RedisError:
            self.permits.release()
            raise
        return product or super().get(product_id)


RIGHT = [Bulkhead, LocksAndACount, OnAnExecutor, OneAtomicStep]
WRONG = [
    ("spare-threads", ReleasesWhatItNeverTook),
    ("blocking", NoThreads),
    ("one-per-worker", NoSecondLook),
    ("one-per-worker", OnlyAPermit),
    ("one-per-worker", LooksAndThenWrites),
    ("heals", LooksAndThenReads),
    ("heals", SweepsWithNoLock),
    ("shares", CountsWithNoLock),
    ("shares", TooFewPermits),
    ("shares", KeepsThePermitAfterAnError),
    ("spare-threads", blocking.Singleflight),
    ("spare-threads", APermitForEveryThread),
    ("spare-threads", WaitsForAPermit),
    ("spare-threads", RefusesHits),
    ("wakes-waiters", WaitersPollSlowly),
    ("own-copy", OneDictForAll),
    ("no-growth", ALockForEveryId),
]
HARMLESS = {
    "ProductService.fly: drop `with self.guard:`": "It guards one `del`, which CPython does in one step.",
    "ProductService.join: drop `with self.guard:`": "It guards one `setdefault`, which CPython does in one step.",
    "ProductService.load: drop the condition of `if product is not None:`": "A stored null reads as a miss.",
}
