"""The Redis and the PostgreSQL of one live run, or of several in turn."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from .postgres.schema import Schema
from .postgres.server import OwnPostgres
from .processes import programs
from .processes.scope import ProcessScope, ScopeOwner, ServerError
from .redis.cache import Cache, Dial, OwnRedis
from .redis.external import ExternalRedis, drop_afterwards

SPARE_SERVERS = 5  # enough for the usual lock over several


class Servers(ScopeOwner):
    """`with Servers() as servers:` starts both, and `simulate(..., live=servers)` plays on them.

    A server that is given by its URL, here or in STAMPEDE_REDIS_URL or STAMPEDE_POSTGRES_URL, is used instead.
    """

    cache: Cache
    postgres_url: str

    def __init__(self, redis: str | Cache | None = None, postgres: str | None = None) -> None:
        self._redis = redis or os.environ.get(programs.REDIS_URL)
        self._postgres = postgres or os.environ.get(programs.POSTGRES_URL)

    @property
    def owns_postgres(self) -> bool:
        return not self._postgres

    def _start(self, scope: ProcessScope) -> None:
        given = {"redis-server": self._redis, "postgres": self._postgres}
        if lacking := [program for program in given if not (given[program] or programs.find(program))]:
            raise ServerError(f"A live run needs real servers, and {programs.how_to_get(lacking)}")
        redis = self._redis or OwnRedis(scope, SPARE_SERVERS)
        self.cache = ExternalRedis(redis) if isinstance(redis, str) else redis
        self.postgres_url = self._postgres or OwnPostgres(scope).url

    @contextmanager
    def running(self) -> Iterator["Servers"]:
        """Starts them unless they are up, and leaves them as it found them."""
        with ExitStack() as stack:
            yield self if self._scope else stack.enter_context(self)

    @contextmanager
    def prepared(self, ids: Iterable[int]) -> Iterator[tuple[ProcessScope, Dial, Schema]]:
        """An empty cache, a schema with these products, and a scope for the workers' processes."""
        with ProcessScope() as scope:
            dial, schema = self.cache.prepare(scope), Schema(self.postgres_url)
            if self._postgres:
                schema.connect().close()
                drop_afterwards(scope, schema.url, schema.name)
            schema.create(ids)
            yield scope, dial, schema
        if not self._postgres:
            schema.drop()
