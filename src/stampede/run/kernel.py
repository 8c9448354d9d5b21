"""What the Linux kernel enforces, also on compiled code: Landlock guards the files, and seccomp the network."""

import ctypes
import errno
import os
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

try:
    import landlockpy
    import seccompy
    from seccompy.notify import Listener, Notification
except ImportError:  # they are installed on Linux only
    _INSTALLED = False
else:
    _INSTALLED = True

# Landlock does not cover these calls, so they are made to do nothing. They report success, since an honest
# `shutil.copy` ends with one. Without `setsid` and `setpgid`, whatever a job starts is killed with it.
_IGNORED_CALLS = """
    chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat file_setattr
    setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat setsid setpgid
""".split()  # noqa: SIM905
# The C library tries these sockets when it looks up a user or writes to the log, and does without them.
_SYSTEM_SOCKETS = ("/var/run/nscd/", "/run/nscd/", "/run/systemd/", "/var/lib/sss/", "/dev/log")


@cache
def filters_calls() -> bool:
    with suppress(OSError):
        return _INSTALLED and seccompy.supported()
    return False


@cache
def can_confine() -> bool:
    with suppress(OSError):
        return filters_calls() and landlockpy.supported()
    return False


def confine(scratch: str, readable: Iterable[str], listable: Iterable[str]) -> None:
    """For good, for this thread and all that it starts. Call it once `os.environ` has been cleared and set anew."""
    _erase_first_variables()
    access = landlockpy.AccessFS
    read = access.READ_FILE | access.EXECUTE
    with landlockpy.Ruleset(scoped=landlockpy.Scope.SIGNAL | landlockpy.Scope.ABSTRACT_UNIX_SOCKET) as rules:
        rules.allow_path(scratch, rules.handled_fs & ~(access.MAKE_BLOCK | access.MAKE_CHAR))
        rules.allow_path(os.devnull, access.WRITE_FILE | access.TRUNCATE)
        for paths, right in ((readable, read), (listable, access.READ_DIR)):
            for path in paths:
                with suppress(OSError):  # it is gone, or closed to this user
                    rules.allow_path(path, right)
        rules.restrict()
    calls = seccompy.Filter()
    calls.errno("listen", errno.EACCES)
    calls.errno("truncate", errno.EACCES)  # which Landlock covers only from Linux 6.2
    for name in _IGNORED_CALLS:
        with suppress(ValueError):  # Arm lacks the older ones
            calls.errno(name, 0)
    calls.load()


def _erase_first_variables() -> None:
    """/proc/self/environ shows those with which the host began, even when `os.environ` has been replaced."""
    with suppress(OSError):  # with no /proc, nothing shows them
        fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()  # from the third on
        start, end = map(int, fields[47:49])  # env_start and env_end
        ctypes.memset(start, 0, end - start)


def close_network() -> "Listener | None":
    """For good, for this thread and all that it starts. Each attempt waits until it is given to `destination`.

    Where the kernel cannot report them, attempts just fail and there is no listener.
    """
    if not filters_calls():
        return None
    try:
        return _network_filter(reports=True).load()
    except OSError:  # Linux before 5.0, or a container whose own filter has the one listener that there can be
        return _network_filter(reports=False).load()


def _network_filter(reports: bool) -> "seccompy.Filter":
    calls = seccompy.Filter(flags=seccompy.FilterFlag.NEW_LISTENER if reports else seccompy.FilterFlag.NONE)
    calls.errno("io_uring_setup", errno.ENOSYS)  # its requests would pass no filter
    calls.allow("sendto", args={4: 0})  # with no address, as an event loop writes to its own pair of sockets
    for name in ("connect", "sendto", "sendmsg", "sendmmsg"):
        if reports:
            calls.notify(name)
        else:
            calls.errno(name, errno.EACCES)
    return calls


def destination(listener: "Listener") -> str | None:
    """The server that the next attempt is for, which goes on waiting. An attempt that is for no server just fails."""
    with suppress(OSError):  # its process has ended
        attempt = listener.recv()
        if server := _server(attempt):
            return server
        listener.respond(attempt.id, error=errno.EACCES)
    return None


def _server(attempt: "Notification") -> str | None:
    try:
        address = _address(attempt)
    except (OSError, OverflowError):
        return "an unknown address"
    family, port = int.from_bytes(address[:2], sys.byteorder), int.from_bytes(address[2:4], "big")
    if family == socket.AF_INET:
        return f"{socket.inet_ntop(family, address[4:8])}:{port}"
    if family == socket.AF_INET6:
        return f"[{socket.inet_ntop(family, address[8:24])}]:{port}"
    path = address[2:].lstrip(b"\0").partition(b"\0")[0].decode(errors="replace")
    return path if family == socket.AF_UNIX and not path.startswith(_SYSTEM_SOCKETS) else None


def _address(attempt: "Notification") -> bytes:
    """The call's `struct sockaddr`, from the memory of the process that made it. It is empty if the call has none."""
    call = seccompy.syscall_name(attempt.nr)
    pointer = attempt.args[4 if call == "sendto" else 1]
    with open(f"/proc/{attempt.pid}/mem", "rb") as memory:
        if call in ("sendmsg", "sendmmsg"):  # a message begins with the pointer to its address
            pointer = int.from_bytes(os.pread(memory.fileno(), 8, pointer), sys.byteorder)
        return os.pread(memory.fileno(), 110, pointer).ljust(110, b"\0") if pointer else b""
