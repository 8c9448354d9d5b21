"""Lets a worker see each Redis command that its process sends, whichever client or library sends it."""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any, cast

from redis.asyncio.connection import AbstractConnection, parse_url
from redis.exceptions import ResponseError

from ...trace import command_name

Replied = Callable[[object], Awaitable[None]]
# Called with a command's name and arguments just before it is sent. What it returns is given the reply.
Listener = Callable[[str, Sequence[Any]], Replied | None]

_listeners: list[Listener] = []


class _Line:
    """What is under way on one connection."""

    def __init__(self) -> None:
        self.packed: list[Sequence[Any]] = []
        self.awaited: deque[list[Replied]] = deque()
        self.handshake = False


def install(listener: Listener) -> None:
    _wrap_connections()
    _listeners.insert(0, listener)


def allow_connections(urls: Sequence[str]) -> Callable[[], bool]:
    """Returns a function that tells whether the socket being opened is an asyncio client's, to one of `urls`.

    The database counts too, since the other databases of the user's own server are not the run's.
    """

    def address(settings: Mapping[str, Any]) -> tuple[Any, ...]:
        place = settings.get("path") or (settings.get("host", "localhost"), int(settings.get("port", 6379)))
        return place, int(settings.get("db", 0))

    allowed, base = {address(parse_url(url)) for url in urls}, cast(Any, AbstractConnection)
    connecting, connect = ContextVar("connecting", default=False), base.connect_check_health

    async def connect_check_health(self: Any, *args: Any, **options: Any) -> None:
        token = connecting.set(address(vars(self) | {"db": self.db}) in allowed)
        try:
            await connect(self, *args, **options)
        finally:
            connecting.reset(token)

    base.connect_check_health = connect_check_health
    return connecting.get


def _line(connection: Any) -> _Line:
    try:
        line: _Line = connection._hooked
    except AttributeError:
        line = connection._hooked = _Line()
    return line


@cache
def _wrap_connections() -> None:
    """The base class is changed, since redis-py's Cluster client takes no connection class."""
    base: Any = AbstractConnection
    pack, send, read, shake_hands = (
        base.pack_command,
        base.send_packed_command,
        base.read_response,
        base.on_connect_check_health,
    )

    def pack_command(self: Any, *args: Any) -> Any:
        packed = pack(self, *args)
        if not (line := _line(self)).handshake:
            line.packed.append(args)
        return packed

    async def on_connect_check_health(self: Any, check_health: bool = True) -> None:
        line = _line(self)
        line.awaited.clear()
        line.handshake = True
        try:
            await shake_hands(self, check_health)
        finally:
            line.handshake = False

    async def send_packed_command(self: Any, command: Any, check_health: bool = True) -> None:
        line = _line(self)
        batch, line.packed = line.packed, []
        if not self.is_connected:
            await self.connect_check_health(check_health=False)
        heard = [[listener(command_name(args), args[1:]) for listener in _listeners] for args in batch]
        line.awaited.extend([replied for replied in each if replied] for each in heard)
        await send(self, command, check_health)

    async def pass_on(line: _Line, reply: object) -> None:
        for replied in line.awaited.popleft() if line.awaited else ():
            await replied(reply)

    async def read_response(self: Any, *args: Any, **options: Any) -> Any:
        try:
            reply = await read(self, *args, **options)
        except ResponseError as error:
            await pass_on(_line(self), error)
            raise
        await pass_on(_line(self), reply)
        return reply

    for method in (pack_command, on_connect_check_health, send_packed_command, read_response):
        setattr(base, method.__name__, method)
