"""Which commands Redis 7.0 rejects while it is full (OOM), a replica (READONLY) or reading its data (LOADING)."""

from collections.abc import Collection
from functools import cache

from fakeredis._helpers import SimpleError
from fakeredis.model import get_command_info

MESSAGES = {
    "OOM": "OOM command not allowed when used memory > 'maxmemory'.",
    "READONLY": "READONLY You can't write against a read only replica.",
    "LOADING": "LOADING Redis is loading the dataset in memory",
}
UNBLOCKED = "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)"
NO_WAIT = "ERR WAIT cannot be used with replica instances."


@cache
def rejecting(command: str) -> frozenset[str]:
    """The errors that reject a command. fakeredis has the flags of a later Redis, in which subscribing needs memory."""
    flags = info.flags if (info := get_command_info(command.encode())) else ()
    rejects = {
        "OOM": b"denyoom" in flags and not command.endswith("subscribe"),
        "READONLY": b"write" in flags,
        "LOADING": b"loading" not in flags and not command.startswith("client "),
    }
    return frozenset(error for error in rejects if rejects[error])


def rejecting_function(flags: Collection[bytes]) -> set[str]:
    """The errors that reject an FCALL before it starts, from the flags that its function was registered with."""
    if b"no-writes" in flags:
        return {"LOADING"}
    return {"LOADING", "READONLY"} if b"allow-oom" in flags else set(MESSAGES)


def rejection(active: Collection[str], rejecting: Collection[str]) -> SimpleError | None:
    """A replica ignores its memory limit, and so does a Redis that is loading."""
    for error in [error for error in ("READONLY", "LOADING") if error in active] or active:
        if error in rejecting:
            return SimpleError(MESSAGES[error])
    return None
