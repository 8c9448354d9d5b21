import asyncio
import json
import pickle
from collections import Counter

from redis import RedisError

from answers.cache_aside import Plain
from answers.mutex import LockInTheProcess, Mutex, SharedAndRenewed
from stampede import DatabaseError, Unavailable


class Singleflight(Plain):
    """Right, and in small steps, so that each wrong answer below changes one."""

    def __init__(self, redis, db):
        super().__init__(redis, db)
        self.flights = {}

    async def get(self, product_id):
        product = await self.look(product_id) or await self.join(product_id)
        return product and dict(product)

    async def look(self, product_id):
        return json.loads(await self.redis.get(f"product:{product_id}") or "null")

    async def join(self, product_id):
        return await asyncio.shield(self.flight(product_id))

    def flight(self, product_id):
        if product_id not in self.flights:
            self.flights[product_id] = asyncio.create_task(self.refill(product_id))
            self.flights[product_id].add_done_callback(lambda flight: self.land(product_id, flight))
        return self.flights[product_id]

    def land(self, product_id, flight):
        del self.flights[product_id]

    async def refill(self, product_id):
        return await self.look(product_id) or await self.load(product_id)


WAITING = {}


class AFutureEach(Plain):
    """A global list of futures for each product. The flight does the only read, and a failure is a refusal."""

    failures = DatabaseError, RedisError

    async def get(self, product_id):
        if product_id not in WAITING:
            WAITING[product_id] = [asyncio.create_task(self.serve(product_id))]
        WAITING[product_id].append(answer := asyncio.Future())
        if (row := await answer) is None:
            raise Unavailable
        return pickle.loads(row)

    async def serve(self, product_id):
        try:
            if (row := await self.redis.hget(f"shop/{product_id}", "row")) is None:
                row = pickle.dumps(await self.db.fetch(product_id))
                async with self.redis.pipeline() as pipe:
                    await pipe.hset(f"shop/{product_id}", "row", row).expire(f"shop/{product_id}", 27).execute()
        except self.failures:
            row = None
        for answer in WAITING.pop(product_id)[1:]:
            if not answer.done():
                answer.set_result(row)


class LastOneOutCancels(Singleflight):
    aboard = Counter()

    async def join(self, product_id):
        flight = self.flight(product_id)
        self.aboard[flight] += 1
        try:
            await asyncio.wait([flight])
            return flight.result()
        finally:
            self.aboard[flight] -= 1
            if not self.aboard[flight]:
                del self.aboard[flight]
                flight.cancel()
                self.land(product_id, flight)  # or the next request would join a cancelled flight

    def land(self, product_id, flight):
        if self.flights.get(product_id) is flight:
            del self.flights[product_id]


class JoinsACancelledFlight(LastOneOutCancels):
    def flight(self, product_id):
        if product_id not in self.flights:
            self.flights[product_id] = asyncio.create_task(self.refill(product_id))
            self.flights[product_id].add_done_callback(lambda _: self.flights.pop(product_id))
        return self.flights[product_id]

    def land(self, product_id, flight):
        pass


class FlightsUnderALock(SharedAndRenewed):
    async def get(self, product_id):
        product = await super().get(product_id)
        return product and dict(product)


class ShortestDeadline(Singleflight):
    async def refill(self, product_id):
        return await asyncio.wait_for(super().refill(product_id), 2)


class OneFlightForAll(Singleflight):
    def flight(self, product_id):
        if not self.flights:
            return super().flight(product_id)
        return next(iter(self.flights.values()))


class WaitersGetNoneOnFailure(Singleflight):
    async def join(self, product_id):
        if product_id not in self.flights:
            return await super().join(product_id)
        await asyncio.wait([self.flights[product_id]])
        return await self.look(product_id)


class NeverLands(Singleflight):
    def land(self, product_id, flight):
        pass


class NoSecondLook(Singleflight):
    async def refill(self, product_id):
        return await self.load(product_id)


class TableFirst(NoSecondLook):
    async def get(self, product_id):
        return await (self.join if product_id in self.flights else super().get)(product_id)


class SecondLookOutsideTheFlight(NoSecondLook):
    async def look(self, product_id):
        return await super().look(product_id) or await super().look(product_id)


class LandsBeforeTheWrite(Singleflight):
    async def store(self, key, value):
        self.write = asyncio.create_task(super().store(key, value))


class PollsTheTable(Singleflight):
    async def join(self, product_id):
        flight = self.flight(product_id)
        while not flight.done():
            await asyncio.sleep(0.05)
        return flight.result()


class NoShield(Singleflight):
    async def join(self, product_id):
        return await self.flight(product_id)


class OneShieldForAll(Singleflight):
    async def join(self, product_id):
        if product_id not in self.flights:
            self.flights[product_id] = asyncio.shield(self.flight(product_id))
        return await self.flights[product_id]


class FirstCallerFlies(Singleflight):
    async def join(self, product_id):
        if product_id in self.flights:
            return await super().join(product_id)
        return await self.flight(product_id)


class OnlyTheFirstIsShielded(Singleflight):
    async def join(self, product_id):
        return await (self.flights.get(product_id) or super().join(product_id))


class CallerClearsTheTable(Singleflight):
    def land(self, product_id, flight):
        pass

    async def join(self, product_id):
        try:
            return await super().join(product_id)
        finally:
            self.flights.pop(product_id, None)


class FailedFlightStays(Singleflight):
    def land(self, product_id, flight):
        if not flight.exception():
            super().land(product_id, flight)


class ClearedOnlyByThoseWhoStay(Singleflight):
    def land(self, product_id, flight):
        pass

    async def join(self, product_id):
        await asyncio.wait([flight := self.flight(product_id)])
        self.flights.pop(product_id, None)
        return flight.result()


class OneLoadAtATime(Singleflight):
    turn = asyncio.Lock()

    async def refill(self, product_id):
        async with self.turn:
            return await super().refill(product_id)


class ExpectsOnlyTheDatabaseToFail(AFutureEach):
    failures = DatabaseError


class OneDictForAll(Singleflight):
    async def get(self, product_id):
        return await self.look(product_id) or await self.join(product_id)


class KeepsFinishedFlights(NeverLands):
    def flight(self, product_id):
        if product_id in self.flights and self.flights[product_id].done():
            del self.flights[product_id]
        return super().flight(product_id)


class CountsWaitersForEver(Singleflight):
    waiting = Counter()

    async def join(self, product_id):
        self.waiting[product_id] += 1
        try:
            return await super().join(product_id)
        finally:
            self.waiting[product_id] -= 1


class EachLoadsWhenTheFirstLeaves(FirstCallerFlies):
    async def join(self, product_id):
        try:
            return await super().join(product_id)
        except asyncio.CancelledError:
            if asyncio.current_task().cancelling():
                raise
            return await self.load(product_id)


class EachRetriesByItself(Singleflight):
    async def join(self, product_id):
        try:
            return await super().join(product_id)
        except DatabaseError:
            return await self.load(product_id)


class OldTimerRemovesALaterFlight(Singleflight):
    """The timer that guards against a stuck flight is not cancelled when the flight lands."""

    def flight(self, product_id):
        if product_id not in self.flights:
            asyncio.get_running_loop().call_later(10, self.flights.pop, product_id, None)
        return super().flight(product_id)

    def land(self, product_id, flight):
        if self.flights.get(product_id) is flight:
            del self.flights[product_id]


RIGHT = [Singleflight, AFutureEach, LastOneOutCancels, FlightsUnderALock, ShortestDeadline]
WRONG = [
    ("right", OneFlightForAll),
    ("right", WaitersGetNoneOnFailure),
    ("fresh", NeverLands),
    ("one-per-worker", NoSecondLook),
    ("one-per-worker", TableFirst),
    ("one-per-worker", SecondLookOutsideTheFlight),
    ("one-per-worker", LandsBeforeTheWrite),
    ("one-per-worker", OldTimerRemovesALaterFlight),
    ("prompt", PollsTheTable),
    ("prompt", Mutex),
    ("cancel-safe", NoShield),
    ("cancel-safe", OneShieldForAll),
    ("cancel-safe", FirstCallerFlies),
    ("cancel-safe", OnlyTheFirstIsShielded),
    ("cancel-safe", CallerClearsTheTable),
    ("cancel-safe", LockInTheProcess),
    ("cancel-safe", JoinsACancelledFlight),
    ("shared-failure", FailedFlightStays),
    ("shared-failure", ClearedOnlyByThoseWhoStay),
    ("shared-failure", LockInTheProcess),
    ("independent", OneLoadAtATime),
    ("heals", ExpectsOnlyTheDatabaseToFail),
    ("no-herd", EachLoadsWhenTheFirstLeaves),
    ("no-herd", EachRetriesByItself),
    ("own-copy", OneDictForAll),
    ("no-growth", KeepsFinishedFlights),
    ("no-growth", CountsWaitersForEver),
]
HARMLESS = {
    "ProductService.get: drop part 1 of `await self.look(product_id) or await self.join(product_id)`": (
        "The flight looks in the cache too, so a hit only costs a task more."
    ),
    "ProductService.load: drop the condition of `if product is not None:`": (
        "The null that it stores is read as a miss, and expires in 30 s."
    ),
}
