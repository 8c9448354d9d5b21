"""The simulated Redis: fakeredis on virtual time."""

import hashlib
from typing import Any

from fakeredis._helpers import OK, SimpleError

from ...run.resp import Fields
from ...scenario.faults import Fault, Flush, RedisErrors, RedisRefuses
from .rejections import UNBLOCKED
from .session import Session
from .state import DISPATCH, ServerState


class Server(ServerState):
    """It has a session of its own, for the commands that need no connection and have no short path."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._session = Session(self, lambda reply: None)

    def execute(self, fields: Fields) -> Any:
        """The reply to a command that needs no connection of its own. An error is returned, not raised."""
        if self.memory:
            self.make_room()
        reply = self.short_path(fields[0].lower(), fields[1:])
        if reply is DISPATCH:
            return self._session.answer(fields)
        return b"OK" if reply is OK else reply

    def get(self, key: bytes) -> Any:
        """`execute` for a GET, which is most of all traffic."""
        if self.memory:
            self.make_room()
        reply = DISPATCH if self.errors else self._read(key)
        return self._session.answer([b"GET", key]) if reply is DISPATCH else reply

    def put(self, fields: tuple[bytes, ...]) -> Any:
        """`execute` for SET key value [NX] EX|PX ttl, whose fields the client has checked."""
        old = self._read(fields[1]) if len(fields) == 6 else None
        if old is DISPATCH or self.errors or self.blocked or self.memory or self.events.on:
            return self.execute(list(fields))
        if old is None:
            self._store(fields[1], fields[2], fields[-2], fields[-1])
            return b"OK"
        return None

    def begin(self, fault: Fault) -> None:
        """The links play the faults that are not named here."""
        match fault:
            case Flush():
                self.loop.at(self.loop.now, self._flush)
            case RedisErrors():
                self._begin_errors(fault.error)
            case RedisRefuses(worker=None):
                self._restart()

    def end(self, fault: Fault) -> None:
        if isinstance(fault, RedisErrors):
            self.errors.remove(fault.error)

    def _begin_errors(self, error: str) -> None:
        self.errors.append(error)
        if error == "READONLY":
            for session in list(self.blocked):
                session.interrupt(SimpleError(UNBLOCKED))

    def _restart(self) -> None:
        """Lose what Redis does not save with its keys. The links cut the connections."""
        self.fake.script_cache.clear()
        self.fake.config.clear()
        self.fake.started_at = self.loop.wall_time()
        self.fake.run_id = hashlib.sha1(self.fake.run_id.encode()).hexdigest()
        self.events.configure(b"")

    def _flush(self) -> None:
        """The keys are lost whatever Redis would say to a client's FLUSHALL."""
        errors, self.errors = self.errors, []
        self._session.answer([b"FLUSHALL"])
        self.errors = errors
