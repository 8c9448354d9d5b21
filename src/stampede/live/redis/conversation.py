"""Pairs each reply on one connection with its command, and reports both for the trace."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from ...run import resp
from ...trace.replies import Transaction

Replied = Callable[[object], None]  # is given a command's reply
Note = TypeVar("Note")

_SUBSCRIBING = {"SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE", "UNSUBSCRIBE", "PUNSUBSCRIBE", "SUNSUBSCRIBE"}
_MESSAGES = {"MESSAGE", "PMESSAGE", "SMESSAGE"}


class Conversation(Generic[Note]):
    def __init__(self) -> None:
        self._reader = resp.ReplyReader()
        self._awaited: deque[tuple[str, Replied | None, Note | None]] = deque()
        self._transaction = Transaction[Replied | None]()
        self._subscribed = False

    def expect(self, name: str, replied: Replied | None = None, note: Note | None = None) -> None:
        """Call it for each command, in the order in which Redis gets them."""
        self._awaited.append((name, replied, note))

    def receive(self, data: bytes) -> Iterator[tuple[bytes, Note | None]]:
        """Each complete reply with its command's note, once it has been reported. A published message has no note."""
        for reply, encoded in self._reader.feed(data):
            yield encoded, self._answer(reply) if self._answers_a_command(reply) else None

    def _answers_a_command(self, reply: Any) -> bool:
        """Redis confirms each channel of a subscription by itself. The first confirmation counts as the reply."""
        awaited = self._awaited[0][0] if self._awaited else None
        pushed = isinstance(reply, resp.Push)
        if reply and isinstance(reply, list) and (pushed or self._subscribed or awaited in _SUBSCRIBING):
            kind = reply[0].decode(errors="replace").upper() if isinstance(reply[0], bytes) else ""
            if kind in _SUBSCRIBING:
                self._subscribed = not pushed and bool(reply[-1])  # only in RESP2 does a message look like a reply
                return kind == awaited
            pushed |= kind in _MESSAGES
        return awaited is not None and not pushed

    def _answer(self, reply: object) -> Note | None:
        """A command in a transaction is given its reply when that of EXEC has come."""
        name, replied, note = self._awaited.popleft()
        if not self._transaction.queues(name, replied, reply):
            for each, result in [*self._transaction.results(name, reply), (replied, reply)]:
                if each:
                    each(result)
        return note
