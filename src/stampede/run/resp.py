"""RESP, the protocol that Redis speaks on a socket, and what both back ends make of a client's commands."""

from collections.abc import Sequence

Fields = list[bytes]  # a command: its name, then its arguments

# These set up a connection, and one may carry a password, so no trace has them.
HANDSHAKE = frozenset({b"HELLO", b"AUTH", b"CLIENT", b"SELECT"})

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


def refusal(fields: Sequence[bytes]) -> str | None:
    """Why the run cannot go on, if this is how a client asks for the servers of a Sentinel or a Cluster."""
    match [field.upper() for field in fields[:2]]:
        case [b"SENTINEL", _]:
            return f"The code builds a Sentinel client, which cannot be played. {_ONE_SERVER}"
        case [b"CLUSTER", b"SLOTS" | b"SHARDS" | b"NODES"]:
            return f"The code builds a RedisCluster client, which cannot be played. {_ONE_SERVER}"
    return None
