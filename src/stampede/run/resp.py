"""RESP, the protocol that Redis speaks on a socket, and what both back ends make of a client's commands."""

from collections.abc import Sequence
from typing import Any

from ..trace import command_name

Fields = list[bytes]  # a command: its name, then its arguments

# These set up a connection, and one may carry a password, so no trace has them.
HANDSHAKE = frozenset({b"HELLO", b"AUTH", b"CLIENT", b"SELECT"})
_HAVE_SUBCOMMANDS = {"CLUSTER", "CONFIG", "FUNCTION", "MEMORY", "PUBSUB", "SCRIPT", "SENTINEL", "XGROUP", "XINFO"}

NOT_RESP = "A Redis client sent something that is not a Redis command, which cannot be played."
_ONE_SERVER = "Give the code a plain `Redis` client in its place, whatever its address."


class CommandReader:
    """Splits the bytes that a client sends into commands."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[Fields]:
        """The commands that are now complete. Raises `ValueError` if the bytes are not RESP."""
        data, start, commands = self._rest + data, 0, []
        while found := _command_at(data, start):
            fields, start = found
            commands.append(fields)
        self._rest = data[start:]
        return commands


def _command_at(data: bytes, start: int) -> tuple[Fields, int] | None:
    """The command, and where the next begins. None if it is not all there."""
    if (end := data.find(b"\r\n", start)) < 0:
        return None
    if data[start] != _ARRAY or (count := int(data[start + 1 : end])) < 1:
        raise ValueError(NOT_RESP)
    fields = []
    for _ in range(count):
        start = end + 2
        if (header := data.find(b"\r\n", start)) < 0:
            return None
        if data[start] != _BULK:
            raise ValueError(NOT_RESP)
        end = header + 2 + int(data[start + 1 : header])
        if end + 2 > len(data):
            return None
        fields.append(data[header + 2 : end])
    return fields, end + 2


_ARRAY, _BULK = b"*$"


def name_and_key(fields: Fields) -> tuple[str, Any]:
    """As a trace has them. The key is the first argument, and is text unless it is not UTF-8."""
    name, arguments = command_name(fields), fields[1:]
    if name in _HAVE_SUBCOMMANDS and arguments:
        name += " " + arguments.pop(0).decode(errors="replace").upper()
    try:
        return name, arguments[0].decode() if arguments else None
    except UnicodeDecodeError:
        return name, arguments[0]


def refusal(fields: Sequence[bytes]) -> str | None:
    """Why the run cannot go on, if this is how a client asks for the servers of a Sentinel or a Cluster."""
    match [field.upper() for field in fields[:2]]:
        case [b"SENTINEL", _]:
            return f"The code builds a Sentinel client, which cannot be played. {_ONE_SERVER}"
        case [b"CLUSTER", b"SLOTS" | b"SHARDS" | b"NODES"]:
            return f"The code builds a RedisCluster client, which cannot be played. {_ONE_SERVER}"
    return None


def encode_command(*fields: bytes) -> bytes:
    return b"*%d\r\n" % len(fields) + b"".join([b"$%d\r\n%b\r\n" % (len(field), field) for field in fields])


class Push(list[Any]):
    """What Redis sends unasked in RESP3, such as a published message."""


class ReplyReader:
    """Splits the bytes that Redis sends into replies, in RESP2 or RESP3."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[tuple[Any, bytes]]:
        """Each reply that is now complete, with its bytes. An error is an `Exception`, and a map is a flat list."""
        data, start, replies = self._rest + data, 0, []
        while found := _reply_at(data, start):
            reply, end = found
            replies.append((reply, data[start:end]))
            start = end
        self._rest = data[start:]
        return replies


def _reply_at(data: bytes, start: int) -> tuple[Any, int] | None:
    """The reply, and where the next begins. None if it is not all there."""
    if (end := data.find(b"\r\n", start)) < 0:
        return None
    kind, text, start = data[start : start + 1], data[start + 1 : end], end + 2
    match kind:
        case b"$" | b"*" | b"_" if text in (b"-1", b""):
            return None, start
        case b"$" | b"=":
            end = start + int(text)
            return (data[start:end], end + 2) if end + 2 <= len(data) else None
        case b"*" | b"~" | b"%" | b">":
            parts = Push() if kind == b">" else []
            for _ in range(int(text) * (2 if kind == b"%" else 1)):
                if not (found := _reply_at(data, start)):
                    return None
                part, start = found
                parts.append(part)
            return parts, start
        case b":":
            return int(text), start
        case b"#":
            return text == b"t", start
        case b"-":
            return Exception(text), start
    return text, start
