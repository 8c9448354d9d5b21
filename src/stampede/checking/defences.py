"""What helps code that breaks a general rule, and the lesson that builds it. A lab has hints instead."""

from typing import NamedTuple


class Defence(NamedTuple):
    advice: str
    lesson: str  # the notebook's file name, with no ending


DEFENCES = {
    "right": Defence(
        "Put the id into every key, and keep a failed query apart from a missing product, for the requests that "
        "waited for it too.",
        "05-null-caching",
    ),
    "cached": Defence(
        "Store each loaded product in Redis, under a key that is the same on every worker. If your TTL is another "
        "than the one that was played, name it with --ttl or ttl=.",
        "01-stampede",
    ),
    "fresh": Defence(
        "Set the TTL in the command that stores the value, and let no hit renew it. The TTLs of two levels add up. "
        "If yours is another than the one that was played, name it with --ttl or ttl=.",
        "09-two-level",
    ),
    "heals": Defence(
        "Give each lock a short lease in the command that takes it, and let a waiter take over when the holder is "
        "gone. Undo in a `finally` whatever a load has set.",
        "02-mutex",
    ),
    "no-herd": Defence(
        "Let the requests for one product share one load (singleflight), or turn on your library's lock.",
        "03-singleflight",
    ),
    "independent": Defence("Give each product a lock of its own, with the id in its name.", "02-mutex"),
    "cancel-safe": Defence(
        "Run a shared load as a task of its own, and let each request await it through asyncio.shield.",
        "03-singleflight",
    ),
    "own-copy": Defence(
        "Give each caller a copy of a value that is shared or kept in memory, or keep its text and decode that.",
        "09-two-level",
    ),
    "no-growth": Defence(
        "Give every key in Redis a TTL and every cache in memory a size, and remove each lock when its load ends.",
        "09-two-level",
    ),
}
