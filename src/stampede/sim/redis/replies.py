"""Writes fakeredis's replies in RESP, of version 2 or 3."""

from itertools import chain
from typing import Any

from fakeredis._command_args_parsing import Float
from fakeredis._helpers import PushMessage, SimpleError, SimpleString


def encode_reply(reply: Any, protocol: int) -> bytes:
    match reply:
        case bytes() | bytearray():
            return b"$%d\r\n%s\r\n" % (len(reply), reply)
        case None:
            return b"$-1\r\n" if protocol == 2 else b"_\r\n"
        case SimpleString():
            return b"+%s\r\n" % reply.value
        case int():
            return b":%d\r\n" % reply
        case SimpleError():
            return b"-%s\r\n" % " ".join(reply.value.splitlines()).encode(errors="replace")
        case str():
            return encode_reply(reply.encode(), protocol)
        case float():
            digits = Float.encode(reply, humanfriendly=False)
            return encode_reply(digits, protocol) if protocol == 2 else b",%s\r\n" % digits
        case dict():
            header = b"*%d\r\n" % (2 * len(reply)) if protocol == 2 else b"%%%d\r\n" % len(reply)
            parts: Any = chain.from_iterable(reply.items())
        case _:
            header, parts = (b">%d\r\n" if isinstance(reply, PushMessage) else b"*%d\r\n") % len(reply), reply
    return header + b"".join([encode_reply(part, protocol) for part in parts])
