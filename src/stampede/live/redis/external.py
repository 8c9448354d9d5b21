"""The learner's own servers, on which we remove what we made and touch nothing else.

Run as a program, it is the clearing up, which a scope's reaper does even if the run was killed.
"""

import hashlib
import json
import sys
from functools import partial
from pathlib import Path

import redis

from ...errors import Unplayable
from ...run.processes import PYTHON
from ...run.resp import Fields
from ...scenario.faults import Fault, Flush, RedisErrors, RedisHangs, RedisRefuses
from ..processes.scope import ProcessScope, ServerError
from .cache import GIVEN, Cache, Dial, admin, dial, measure

_FORBIDDEN = {"FLUSHALL", "FLUSHDB", "SWAPDB", "MOVE", "SHUTDOWN", "CONFIG SET", "SCRIPT FLUSH"}
_DIGEST = 16  # bytes


def _digest(word: bytes) -> bytes:
    return hashlib.blake2b(word, digest_size=_DIGEST).digest()


class ExternalRedis(Cache):
    """Its database must be empty. A key that turns up later is ours only if a worker named it in a command."""

    shared = True

    def __init__(self, url: str) -> None:
        self._url = url
        try:
            self._client = admin(url)
        except ValueError:
            raise ServerError("Redis's URL must look like redis://127.0.0.1:6379/0.") from None

    def require_empty(self) -> None:
        try:
            keys = self._client.dbsize()
        except (redis.RedisError, TypeError) as error:
            raise ServerError(f"Cannot use Redis: {str(error).rstrip('.')}. Start it, or correct its URL.") from None
        if keys:
            raise ServerError(
                f"That Redis database holds keys that are not this run's ({keys:,}), so it was left alone. "
                "Name an empty one: the number at the end of the URL, as in redis://127.0.0.1:6379/9."
            )

    def prepare(self, scope: ProcessScope) -> Dial:
        self.require_empty()
        self._ledger = scope.folder() / "ledger"
        self._ledger.touch()
        self._noted: set[bytes] = set()
        self._used_as: tuple[str, str] | None = None  # the server and the database that ours stands for
        _afterwards(scope, "redis", self._url, str(self._ledger))
        return partial(dial, f"redis://{GIVEN}")

    def another(self, number: int, scope: ProcessScope) -> Cache:
        return self

    def screen(self, server: str, database: str, name: str, fields: Fields) -> str | None:
        """Each argument is on disk before its command is sent, since this process may be killed at any moment."""
        self._used_as = self._used_as or (server, database)
        if self._used_as != (server, database):
            raise Unplayable(
                f"The code uses both {'/'.join(self._used_as)} and {server}/{database}, and on your own Redis a run "
                "has only one database. Leave out its URL, so that the course starts the servers."
            )
        if name in _FORBIDDEN:
            return f"{name} is not sent to a Redis that the course did not start."
        if name not in ("GET", "MGET", "EXISTS") and (new := set(map(_digest, fields[1:])) - self._noted):
            self._noted |= new
            with self._ledger.open("ab") as ledger:
                ledger.write(b"".join(new))
        return None

    def urls(self) -> list[str]:
        return [self._url]

    def size(self) -> tuple[int, int]:
        return measure(self._client, _our_keys(self._client, self._ledger))

    def why_not(self, fault: Fault) -> str | None:
        if isinstance(fault, RedisRefuses | RedisHangs):
            return "the course never stops a Redis that it did not start"
        if isinstance(fault, RedisErrors):
            return "the course never changes the settings of a Redis that it did not start"
        return None if isinstance(fault, Flush) else super().why_not(fault)

    def begin(self, fault: Fault) -> None:
        if isinstance(fault, Flush) and self._used_as and fault.hits(self._used_as[0]):
            _delete_our_keys(self._client, self._ledger)


def _our_keys(client: redis.Redis, ledger: Path) -> list[bytes]:
    keys, written = set(client.scan_iter(count=1000)), ledger.read_bytes()
    named = {written[at : at + _DIGEST] for at in range(0, len(written), _DIGEST)}
    return [key for key in keys if _digest(key) in named]


def _delete_our_keys(client: redis.Redis, ledger: Path) -> None:
    if keys := _our_keys(client, ledger):
        client.delete(*keys)


def drop_afterwards(scope: ProcessScope, url: str, schema: str) -> None:
    _afterwards(scope, "postgres", url, schema)


def _afterwards(scope: ProcessScope, *order: str) -> None:
    scope.afterwards([*PYTHON, "-m", __name__], json.dumps(order))  # on a command line, others could read the URL


def main() -> None:
    server, url, ours = json.load(sys.stdin)
    try:
        if server == "redis":
            _delete_our_keys(admin(url), Path(ours))
        else:
            from ..postgres.schema import Schema  # workers import this module, and need no psycopg

            Schema(url, ours).drop()
    except (ServerError, redis.RedisError) as error:
        sys.exit(f"The run's data is still in {server}: {error}")


if __name__ == "__main__":
    main()
