"""Commands, replies and stored values as short text, much as redis-cli shows them."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from fakeredis._helpers import SimpleString

from ...trace.narration import SCRIPTS
from ...trace.problems import plural

LONGEST = 160  # characters of a value
MOST = 12  # parts of a command, a reply or a collection

_ALL_ARE_KEYS = {"DEL", "UNLINK", "EXISTS", "MGET", "WATCH", "RENAME", "TOUCH"}


def text(value: bytes) -> str:
    """What is not text, such as a bitmap, is told by its size."""
    head = value[: 4 * LONGEST].decode(errors="replace")[: LONGEST + 1]
    if "\ufffd" in head or not "".join(head.split()).isprintable():
        return f"({plural(len(value), 'byte')}, {plural(int.from_bytes(value).bit_count(), 'bit')} set)"
    return head if len(head) <= LONGEST else f"{head[:LONGEST]}…"


def _listed(parts: Sequence[str], total: int, between: str = ", ") -> str:
    return between.join([*parts, f"… ({total - len(parts):,} more)"] if total > len(parts) else parts)


def command(fields: Sequence[bytes]) -> str:
    words = [" ".join(text(field).split()) or '""' for field in fields[:MOST]]
    if words[0].upper() == "EVAL" and words[1:]:
        words[1] = f'"{words[1]}"'
    return _listed(words, len(fields), " ")


def keys_of(fields: Sequence[bytes]) -> Sequence[bytes]:
    name = fields[0].decode(errors="replace").upper()
    if name in SCRIPTS:
        return fields[3 : 3 + int(fields[2])] if fields[2:] and fields[2].isdigit() else ()
    if name == "BITOP":
        return fields[2:]
    return fields[1:] if name in _ALL_ARE_KEYS else fields[1::2] if name in ("MSET", "MSETNX") else fields[1:2]


def reply(value: Any) -> str:
    match value:
        case None:
            return "(nil)"
        case Exception():
            return f"(error) {value}"[:LONGEST]
        case SimpleString():
            return text(value.value)
        case bytes():
            return text(value)
        case list():
            return f"[{_listed([reply(part) for part in value[:MOST]], len(value))}]"
    return str(value)[:LONGEST]


def stored(value: Any) -> str:
    if isinstance(value, bytes | bytearray):
        return text(bytes(value))
    if hasattr(value, "items"):
        parts = [f"{reply(name)}: {reply(part)}" for name, part in islice(value.items(), MOST)]
    elif isinstance(value, list):
        parts = [reply(part) for part in value[:MOST]]
    else:
        parts = [reply(part) for part in islice(value, MOST)]
    while len(", ".join(parts)) > 2 * LONGEST and parts[1:]:
        parts.pop()
    opening, closing = "[]" if isinstance(value, list) else "{}"
    return f"{opening}{_listed(parts, len(value))}{closing}"
