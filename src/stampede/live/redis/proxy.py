"""A TCP proxy between the workers and the run's Redis servers. It reports each command, and plays the faults of links.

It asks nothing of a client but RESP. The first command must be AUTH, or HELLO with AUTH. Its password is
`Access.password`, which says whose connection this is, and its user may be the address that the code named. Any later
password is accepted. A client that knows which request it is serving says so with `REQUEST_TAG`, which gets no reply.
"""

import asyncio
import hmac
import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import redis.asyncio

from ...errors import Unplayable
from ...run import resp
from ...run.reaper import allow_many_files
from ...run.resp import Fields
from ...scenario.faults import Fault, LinkFault, RedisHangs, RedisRefuses, SlowLink
from ..processes.scope import HOST
from .cache import GIVEN
from .conversation import Conversation, Replied
from .delay_line import DelayLine
from .directory import Directory

REQUEST_TAG = b"STAMPEDE.REQUEST"  # a command whose argument is the request behind those that follow, or is empty
OK = b"+OK\r\n"

# Is told of a command: its process, name, key and request.
Report = Callable[[int, str, Any, int | None], Replied | None]


def is_of_a_link(fault: Fault) -> bool:
    """Whether the proxy plays it, and the servers know nothing of it."""
    return isinstance(fault, SlowLink) or (isinstance(fault, LinkFault) and fault.worker is not None)


@dataclass(frozen=True)
class Access:
    """How a worker reaches Redis."""

    port: int  # the proxy's
    secret: str
    direct: list[str]  # the URLs of the servers that need no proxy

    def password(self, process: int) -> str:
        return f"{self.secret}-{process}"


class Proxy:
    def __init__(self, directory: Directory, report: Report, halt: Callable[[Exception], None]) -> None:
        """`halt` is told why the run cannot go on."""
        self.directory, self.report, self.halt = directory, report, halt
        self.connections: set[_Connection] = set()
        self.held: Counter[int] = Counter()  # the processes whose replies wait
        self.workers: dict[int, int] = {}  # by process. One that waits for a Restart is no worker's yet.
        self.commanded: set[str] = set()  # the servers that were sent a command through here
        self._faults: list[LinkFault] = []

    async def open(self, detour: bool = False) -> Access:
        """With `detour`, the client that the service is given comes this way too."""
        allow_many_files()
        loop, cache = asyncio.get_running_loop(), self.directory.cache
        self._listener = await loop.create_server(lambda: _Connection(self), HOST, 0, backlog=4096)
        direct = [] if detour or cache.shared else cache.urls()
        self._access = Access(self._listener.sockets[0].getsockname()[1], secrets.token_hex(16), direct)
        return self._access

    def close(self) -> None:
        self._listener.close()
        for connection in list(self.connections):
            connection.cut()

    def process_with(self, password: bytes) -> int | None:
        number = password.rpartition(b"-")[2]
        known = number.isdigit() and hmac.compare_digest(password, self._access.password(int(number)).encode())
        return int(number) if known else None

    def faults(self, process: int, server: str) -> list[LinkFault]:
        """Those that hold now between a process and a server."""
        workers = None, self.workers.get(process)
        return [fault for fault in self._faults if fault.worker in workers and fault.hits(server)]

    def assign(self, process: int, worker: int) -> None:
        self.workers[process] = worker
        self._update()

    def begin(self, fault: Fault) -> None:
        """A refusal for all workers breaks their links too, so that the replies on their way are lost."""
        if isinstance(fault, LinkFault):
            self._faults.append(fault)
            self._update()
        if not is_of_a_link(fault):
            self.directory.servers.begin(fault)

    def end(self, fault: Fault) -> None:
        if not is_of_a_link(fault):
            self.directory.servers.end(fault)
        if isinstance(fault, LinkFault):
            self._faults.remove(fault)
            self._update()

    def hold(self, process: int) -> None:
        self.held[process] += 1

    def release(self, process: int) -> None:
        self.held[process] -= 1
        self._update()

    def _update(self) -> None:
        for connection in list(self.connections):
            connection.update()


class _Note(NamedTuple):
    """What is to become of a command's reply."""

    delay: float
    instead: bytes | None  # what the client gets in its place, which is nothing for a command of the proxy's own


class _Upstream(asyncio.Protocol):
    def __init__(self, receive: Callable[[bytes], None], lost: Callable[[], None]) -> None:
        self._receive, self._lost = receive, lost

    def data_received(self, data: bytes) -> None:
        self._receive(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._lost()


class _Connection(asyncio.Protocol):
    """A client's connection, and the one to its server that goes with it."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self._reader, self._conversation = resp.CommandReader(), Conversation[_Note]()
        self._out = DelayLine(lambda: any(isinstance(fault, RedisHangs) for fault in self._faults))
        self._back = DelayLine(lambda: bool(proxy.held[self._process]))
        self._dialling: asyncio.Task[None] | None = None  # from when the client has given the password
        self._process, self._server = -1, ""
        self._database = "0"  # the one that the client has selected, on a shared server
        self._request: int | None = None
        self._faults: list[LinkFault] = []
        self._sides = 2  # that have not left

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._back.transport = transport
        self._proxy.connections.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        if self._dialling:
            self._end(self._out)
        else:
            self.cut()

    def cut(self) -> None:
        """What is on its way is lost."""
        self._proxy.connections.discard(self)
        if self._dialling:
            self._dialling.cancel()
        for line in (self._out, self._back):
            if line.transport and not line.transport.is_closing():
                line.transport.abort()

    def update(self) -> None:
        """Act on the faults that hold now."""
        self._faults = self._proxy.faults(self._process, self._server) if self._server else []
        if any(isinstance(fault, RedisRefuses) for fault in self._faults):
            self.cut()
        self._out.flush()
        self._back.flush()

    def _delays(self) -> tuple[float, float]:
        """On the way to Redis and on the way back, for something sent now."""
        slow = [fault for fault in self._faults if isinstance(fault, SlowLink)]
        return sum(fault.out for fault in slow), sum(fault.back for fault in slow)

    @contextmanager
    def _halting(self) -> Iterator[None]:
        """asyncio would only log what a protocol raises."""
        try:
            yield
        except Exception as error:
            self._proxy.halt(error)
            self.cut()

    # From the client.

    def data_received(self, data: bytes) -> None:
        try:
            commands = self._reader.feed(data)
        except ValueError:
            if self._dialling:  # a stranger cannot end the run
                self._proxy.halt(Unplayable(resp.NOT_RESP))
            return self.cut()
        with self._halting():
            for fields in commands:
                if self._dialling:
                    self._pass_on(fields)
                elif not self._admit(fields):
                    self._back.transport.write(b"-NOAUTH Authentication required.\r\n")
        self._out.flush()

    def _admit(self, fields: Fields) -> bool:
        user, password, hello = _credentials(fields)
        if (process := self._proxy.process_with(password)) is None:
            return False
        self._process, self._address = process, GIVEN if user == b"default" else user.decode()
        self._server, url = self._proxy.directory.find(self._address)
        self._settings = _settings(url)
        self._dialling = asyncio.create_task(self._dial(b"" if hello else OK))
        self._log_in()
        if hello:
            self._pass_on(hello)
        self.update()
        return True

    async def _dial(self, greeting: bytes) -> None:
        """A server that hangs accepts connections, so the greeting waits for none of its replies."""
        loop, to = asyncio.get_running_loop(), self._settings
        upstream = _Upstream(self._receive, partial(self._end, self._back))
        try:
            if hasattr(to, "path"):
                self._out.transport, _ = await loop.create_unix_connection(lambda: upstream, to.path)
            else:
                tls = to.ssl_context.get() if hasattr(to, "ssl_context") else None
                self._out.transport, _ = await loop.create_connection(lambda: upstream, to.host, to.port, ssl=tls)
        except OSError:
            return self.cut()
        self._back.put(greeting)
        self.update()

    def _log_in(self) -> None:
        to = self._settings
        if to.password:
            self._send([b"AUTH", *(word.encode() for word in (to.username, to.password) if word)], instead=b"")
        if to.db:
            self._send([b"SELECT", str(to.db).encode()], instead=b"")

    def _pass_on(self, fields: Fields) -> None:
        """A command that the proxy answers itself is replaced by another, which keeps its place among the replies."""
        command, directory = fields[0].upper(), self._proxy.directory
        if command == REQUEST_TAG:
            self._request = int(fields[1]) if fields[1] else None
        elif command == b"AUTH":
            self._send([b"PING"], instead=OK)
        elif command == b"SELECT" and directory.cache.shared:
            self._database = b"".join(fields[1:]).decode(errors="replace")
            self._send([b"PING"], instead=OK)
        elif command == b"HELLO":
            self._send(_credentials(fields)[2])
        elif command == b"CLIENT" and b"".join(fields[1:2]).upper() == b"REPLY":
            raise Unplayable("The code sends CLIENT REPLY, which cannot be played live. Leave the replies on.")
        elif command in resp.HANDSHAKE:
            self._send(fields)
        else:
            self._record_and_send(fields)

    def _record_and_send(self, fields: Fields) -> None:
        directory = self._proxy.directory
        if (reason := resp.refusal(fields)) and not directory.is_given(self._address):
            raise Unplayable(reason)
        name, key = resp.name_and_key(fields)
        error = directory.cache.screen(self._server, self._database, name, fields)
        self._proxy.commanded.add(self._server)
        replied = self._proxy.report(self._process, name, key, self._request)
        if error:  # Redis rejects this too, so a transaction that it is part of does not run
            self._send([b"STAMPEDE.REFUSED"], replied, instead=f"-ERR {error}\r\n".encode())
        else:
            self._send(fields, replied)
        if name == "RESET":  # it logs the connection out
            self._database = "0"
            self._log_in()

    def _send(self, fields: Fields, replied: Replied | None = None, instead: bytes | None = None) -> None:
        out, back = (0, 0) if instead == b"" else self._delays()
        self._conversation.expect(fields[0].decode(errors="replace").upper(), replied, _Note(back, instead))
        self._out.put(resp.encode_command(*fields), out)

    # From the server.

    def _receive(self, data: bytes) -> None:
        with self._halting():
            for reply, note in self._conversation.receive(data):
                delay, instead = note or _Note(self._delays()[1], None)
                self._back.put(reply if instead is None else instead, delay)
        self._back.flush()

    def _end(self, line: DelayLine) -> None:
        """One side has left. What it sent before still arrives."""
        line.put(None)
        line.flush()
        self._sides -= 1
        if not self._sides:
            self._proxy.connections.discard(self)


def _credentials(fields: Fields) -> tuple[bytes, bytes, Fields]:
    """The user and the password of an AUTH or a HELLO, and the HELLO without them."""
    match [field.upper() for field in fields]:
        case [b"AUTH", _]:
            return b"default", fields[1], []
        case [b"AUTH", _, _]:
            return fields[1], fields[2], []
        case [b"HELLO", _, b"AUTH", _, _, *_]:
            return fields[3], fields[4], fields[:2] + fields[5:]
        case [b"HELLO", _, b"SETNAME", _, b"AUTH", _, _]:
            return fields[5], fields[6], fields[:4]
    return b"default", b"", fields


@cache
def _settings(url: str) -> Any:
    """A connection of redis-py's that is never opened. It knows what the URL means, its TLS options included."""
    return redis.asyncio.ConnectionPool.from_url(url).make_connection()  # type: ignore[no-untyped-call]
