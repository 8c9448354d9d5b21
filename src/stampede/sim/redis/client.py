"""The `redis.asyncio.Redis` of a simulated worker.

A plain command takes a short path to the server, with no pool and no protocol, which is where most of the
simulator's speed comes from. All else goes through redis-py's own pool and connections, over a `Wire`.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from types import CoroutineType, NoneType
from typing import Any

import redis.asyncio
from redis import exceptions
from redis.client import EMPTY_RESPONSE, NEVER_DECODE

from ...run.resp import Fields
from ...service.client import pool_options
from ...trace import Command, command_name
from ..loop import settle
from .link import Link
from .sockets import Transport

REFUSED = "Redis refused the connection."
TIMED_OUT = "Timeout reading from Redis."

# What these leave on a pooled connection meets whichever command takes that connection next.
_LEAVE_STATE = frozenset(
    {"HELLO", "AUTH", "SELECT", "CLIENT", "MULTI", "WATCH", "SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE"}
)
_NEED_A_CONNECTION = _LEAVE_STATE | frozenset(
    {"BLPOP", "BRPOP", "BLMOVE", "BLMPOP", "BRPOPLPUSH", "BZPOPMIN", "BZPOPMAX", "BZMPOP", "XREAD", "XREADGROUP"}
    | {"WAIT", "INFO", "UNSUBSCRIBE", "PUNSUBSCRIBE", "SUNSUBSCRIBE"}
)
_IMMUTABLE = frozenset({str, bytes, int, NoneType})

Reply = asyncio.Future[Any]


def connect(link: Link) -> redis.asyncio.Redis:
    pool = redis.asyncio.ConnectionPool(connection_class=Connection, link=link, **pool_options(link.timeout))
    return Redis(connection_pool=pool)


def needs_a_connection(args: tuple[Any, ...]) -> bool:
    return args[0] != "GET" and command_name(args).partition(" ")[0] in _NEED_A_CONNECTION


class Connection(redis.asyncio.Connection):
    def __init__(self, *, link: Link, **options: Any) -> None:
        super().__init__(**options)
        self._link = link

    async def _connect(self) -> None:
        reader, loop = asyncio.StreamReader(), self._link.loop
        transport = await Transport.open(self._link, protocol := asyncio.StreamReaderProtocol(reader), given=True)
        self._reader, self._writer = reader, asyncio.StreamWriter(transport, protocol, reader, loop)


class Redis(redis.asyncio.Redis):
    def __init__(self, *, connection_pool: redis.asyncio.ConnectionPool, **options: Any) -> None:
        super().__init__(connection_pool=connection_pool, **options)
        self._link: Link = connection_pool.connection_kwargs["link"]
        self._encoder = connection_pool.get_encoder()  # type: ignore[no-untyped-call]
        settings = connection_pool.connection_kwargs
        self._plain = not (self.single_connection_client or settings.get("db") or self._encoder.decode_responses)
        self._plain &= (self._encoder.encoding, self._encoder.encoding_errors) == ("utf-8", "strict")

    def get(self, name: Any) -> Any:
        """Without the options that redis-py adds for its client-side cache."""
        return self.execute_command("GET", name)

    def set(
        self, name: Any, value: Any, ex: Any = None, px: Any = None, nx: Any = False, *args: Any, **options: Any
    ) -> Any:
        """Storing a product and asking for a lock skip redis-py's checks, which cost as much as the command."""
        unit, ttl = (b"EX", ex) if px is None else (b"PX", px) if ex is None else (None, None)
        if args or options or type(ttl) is not int:
            return super().set(name, value, ex, px, nx, *args, **options)
        if nx:
            return self.execute_command("SET", name, value, b"NX", unit, ttl)
        return self.execute_command("SET", name, value, unit, ttl)

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        link = self._link
        key = args[1] if len(args) > 1 else None
        payload: Any
        if link.stateful or not self._plain:
            return await super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
        if args[0] == "GET" and len(args) == 2 and type(key) is str:
            name, payload, sender = "GET", key.encode(), None
        elif args[0] == "SET" and type(key) is str and (plain := _plain_set(args)):
            name, payload = plain
            sender = None  # which is needed only to name the line of a gap
        else:
            name, payload = command_name(args), _encode(args, self._encoder, link)
            if (word := name.partition(" ")[0]) in _NEED_A_CONNECTION:
                link.stateful = link.stateful or word in _LEAVE_STATE
                return await super().execute_command(*args, **options)  # type: ignore[no-untyped-call]
            sender = asyncio.current_task(link.loop)
            if type(key) not in _IMMUTABLE:  # a trace holds no buffer or object of the learner's
                key = payload[1 - len(args)]
        loop = link.loop
        reply: Reply = asyncio.Future(loop=loop)
        out, back = link.legs()
        command = link.record(name, key, payload)
        loop.push((loop.now + out, loop.serial(), (self._arrive, (command, payload, reply, back, sender), None)))
        if link.timeout is not None and out + back > link.timeout:
            self._time_out(command, reply)
        answer = await reply
        if isinstance(answer, Exception):
            if EMPTY_RESPONSE in options and isinstance(answer, exceptions.ResponseError):
                return options[EMPTY_RESPONSE]
            raise answer
        parsers: Any = self.response_callbacks  # a dict whose own `get` is written in Python, and slow
        if (parse := dict.get(parsers, name if name == "GET" else args[0].upper())) is None:
            return answer
        for internal in ("keys", EMPTY_RESPONSE, NEVER_DECODE) if options else ():
            options.pop(internal, None)
        answer = parse(answer, **options)
        return await answer if type(answer) is CoroutineType else answer

    def _arrive(
        self, command: Command, payload: Any, reply: Reply, back: float, sender: Any, queued: bool = False
    ) -> None:
        """The command takes effect in its turn, whether or not its sender is still there for the reply."""
        link = self._link
        loop, server = link.loop, link.server
        if link.refusing:
            answer: Any = exceptions.ConnectionError(REFUSED)
            server.dropped.add(id(command))
        elif link.hanging:
            self._time_out(command, reply)
            return link.hold(partial(self._arrive, command, payload, reply, back, sender))
        elif server.command_time and not queued:
            turn = server.turn(1)
            if link.timeout is not None and turn + back > command.sent + link.timeout:
                self._time_out(command, reply)
            return loop.at(turn, self._arrive, command, payload, reply, back, sender, True)
        else:
            server.sender = sender
            if type(payload) is bytes:
                answer = server.get(payload)
            else:
                answer = server.put(payload) if type(payload) is tuple else server.execute(payload)
            link.ran(command, answer)
        loop.push((loop.now + back, loop.serial(), (settle, (reply, answer), None)))

    def _time_out(self, command: Command, reply: Reply) -> None:
        """A timer is set only for a command that is running late."""
        link = self._link
        if link.timeout is not None:
            deadline = max(link.loop.now, command.sent + link.timeout)
            link.loop.at(deadline, settle, reply, exceptions.TimeoutError(TIMED_OUT))


def _encode(args: Sequence[Any], encoder: Any, link: Link) -> Fields:
    """A command as Redis would read it off the wire: plain bytes, which a later change to a buffer cannot reach."""
    fields: Fields = (args[0].encode() if isinstance(args[0], str) else args[0]).split()
    for arg in args[1:]:
        if type(arg) is str:
            arg = arg.encode()
        elif type(arg) is int:
            arg = b"%d" % arg
        elif type(arg) is not bytes:
            buffer = encoder.encode(arg)
            if len(arg := bytes(memoryview(buffer))) != len(buffer):
                link.server.sender = asyncio.current_task(link.loop)
                link.server.refuse("a memoryview whose items are not single bytes, which redis-py sends garbled")
        fields.append(arg)
    return fields


def _plain_set(args: tuple[Any, ...]) -> tuple[str, tuple[bytes, ...]] | None:
    """`command_name` and `_encode` for the commands that `Redis.set` sends, in a third of their time."""
    match args:
        case (_, key, value, b"EX" | b"PX" as unit, ttl) if type(value) is str and type(ttl) is int and 0 < ttl < 10**9:
            return "SET", (b"SET", key.encode(), value.encode(), unit, b"%d" % ttl)
        case (_, key, value, b"NX", b"EX" | b"PX" as unit, ttl) if (
            type(value) is str and type(ttl) is int and 0 < ttl < 10**9
        ):
            return "SET NX", (b"SET", key.encode(), value.encode(), b"NX", unit, b"%d" % ttl)
    return None
