"""A TCP connection to a simulated Redis. Commands go in as bytes, and replies come out as bytes."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from ...run import resp
from ...run.resp import Fields
from ...trace import Command
from ...trace.replies import QUEUED, Transaction, read_reply
from ..loop import Loop
from .link import Link
from .replies import encode_reply
from .session import Session

EOF = b""
_ECONNREFUSED = 111  # Linux's, so that an error reads the same on any machine

# The commands, each with its record unless it is part of a handshake; the time back; and the sender.
Sent = tuple[list[tuple[Fields, Command | None]], float, asyncio.Task[Any] | None]


async def connect(link: Link, receive: Callable[[bytes], None], *, given: bool = False) -> "Wire":
    """Opening takes no time, but a refusal takes a round trip. `given` is for the client that the service is given."""
    link.is_used = True
    if link.refusing:
        await asyncio.sleep(sum(link.legs()))
        raise ConnectionRefusedError(_ECONNREFUSED, "Connection refused")
    return Wire(link, receive, given)


class _Direction:
    """As in TCP, nothing arrives before what was sent ahead of it."""

    def __init__(self, loop: Loop, arrive: Callable[[], None]) -> None:
        self._loop, self._arrive = loop, arrive
        self._last_arrival = 0.0

    def arrive_after(self, delay: float) -> None:
        now = self._loop.elapsed()
        delay = max(delay, self._last_arrival - now)
        self._last_arrival = now + delay
        self._loop.at(self._loop.now + delay, self._arrive)


class Wire:
    """One connection from its opening to its end."""

    def __init__(self, link: Link, receive: Callable[[bytes], None], given: bool) -> None:
        """`receive` is called with what Redis sends, and at last with EOF."""
        self._link, self._loop, self._receive, self._given = link, link.loop, receive, given
        self._session = Session(link.server, self._reply)
        self._open = True
        self._reader = resp.CommandReader()
        self._to_redis, self._to_client = _Direction(link.loop, self._arrive), _Direction(link.loop, self._deliver)
        self._outbound: deque[Sent | None] = deque()  # None is the closing
        self._queued = 0  # have arrived, and wait for a busy Redis
        self._inbound: deque[bytes | None] = deque()  # None if a batch has no reply yet
        self._replies: list[Any] | None = None  # collects them while a batch of commands runs
        self._transaction = Transaction[Command]()
        link.wires[self] = None

    def send(self, data: bytes) -> None:
        sender = asyncio.current_task(self._loop)
        try:
            commands = self._reader.feed(data)
        except ValueError:
            self._link.server.sender = sender
            return self._link.server.halt(resp.NOT_RESP)
        if commands:
            batch = [(fields, self._record(fields)) for fields in commands]
            out, back = self._link.legs()
            self._outbound.append((batch, back, sender))
            self._to_redis.arrive_after(out)

    def _record(self, fields: Fields) -> Command | None:
        if fields[0].upper() in resp.HANDSHAKE:
            self._link.stateful |= self._given
            return None
        return self._link.record(*resp.name_and_key(fields), fields, self._session.database)

    def close(self) -> None:
        """What was sent before still runs."""
        if self._outbound or self._queued:
            self._outbound.append(None)
            self._to_redis.arrive_after(self._link.legs()[0])
        else:
            self.cut()

    def _arrive(self) -> None:
        if self._link.hanging:
            return self._link.hold(self._arrive)
        sent, server = self._outbound.popleft(), self._link.server
        self._queued += 1
        if server.command_time:
            self._loop.at(server.turn(len(sent[0]) if sent else 1), self._run, sent)
        else:
            self._run(sent)

    def _run(self, sent: Sent | None) -> None:
        self._queued -= 1
        if sent is None:
            return self.cut()
        batch, back, self._link.server.sender = sent
        replies = self._replies = []
        for fields, command in batch:
            if self._open:
                self._loop.commands_run += 1
                before = len(replies)
                self._session.run(fields)
                if command:
                    self._note(command, replies[-1] if len(replies) > before else None)
            elif command:
                self._link.server.dropped.add(id(command))
        self._replies = None
        self._send_back(self._encoded(replies) or None, back)

    def _note(self, command: Command, reply: object) -> None:
        queued = self._transaction.queues(command.name, command, reply)
        self._link.ran(command, QUEUED if queued else reply, self._session.database)
        for earlier, result in self._transaction.results(command.name, reply):
            earlier.found, earlier.rejected = read_reply(result)

    def _reply(self, reply: Any) -> None:
        if self._replies is not None:
            self._replies.append(reply)
        elif self._link.hanging:
            self._link.hold(partial(self._reply, reply))
        else:  # a published message, or the end of a blocking command
            self._send_back(self._encoded([reply]), self._link.legs()[1])

    def _encoded(self, replies: list[Any]) -> bytes:
        protocol = self._session.protocol
        return b"".join([encode_reply(reply, protocol) for reply in replies])

    def _send_back(self, data: bytes | None, delay: float) -> None:
        self._inbound.append(data)
        self._to_client.arrive_after(delay)

    def _deliver(self) -> None:
        if (data := self._inbound.popleft()) is not None:
            self._receive(data)

    def cut(self) -> None:
        """What is still on its way to Redis is lost."""
        if self._open:
            self._open = False
            self._session.hang_up()
            del self._link.wires[self]
            self._send_back(EOF, self._link.legs()[1])
