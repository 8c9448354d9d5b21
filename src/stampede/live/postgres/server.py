"""One throw-away PostgreSQL server."""

import os
import secrets
import signal
import sys
from pathlib import Path
from typing import Any

import psutil
import psycopg

from ...errors import ScenarioError
from ..processes import programs
from ..processes.scope import HOST, ProcessScope, ServerError, free_port

MAX_POOL = 200  # each connection is a process


def require_pool(size: int) -> None:
    if size > MAX_POOL:
        raise ScenarioError(f"A live pool has at most {MAX_POOL} connections, not {size:,}. Lower `pool`.")


def usable_cores() -> list[int]:
    """Those to which a process can be confined. macOS has no way to do that."""
    process = psutil.Process()
    return sorted(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else []


def settings(port: int) -> dict[str, object]:
    return {
        "listen_addresses": HOST,
        "port": port,
        "unix_socket_directories": "",
        "max_connections": 2 * MAX_POOL,
        "shared_buffers": "32MB",
        # With mmap the segments are files, which go with the folder. Windows has only its own kind.
        "dynamic_shared_memory_type": "windows" if sys.platform == "win32" else "mmap",
        "fsync": "off",
    }


class OwnPostgres:
    def __init__(self, scope: ProcessScope) -> None:
        program = programs.require("postgres")
        folder, password = scope.folder(), secrets.token_hex(16)
        (folder / "password").write_text(password, encoding="utf-8")
        # The learner's PG* variables describe their own server, not this one.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        options = {"cwd": str(folder), "env": environment | {"LC_ALL": "C"}, **_unprivileged(folder, program)}
        # SIGKILL would leave a segment of shared memory behind.
        options["stop_signal"] = getattr(signal, "SIGQUIT", None)
        arguments = "-D data -U stampede -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        initdb = scope.start([program.with_name("initdb"), *arguments.split()], folder / "log", **options)
        initdb.wait_until(lambda: initdb.exit_code == 0)
        port = free_port()
        flags = [f"--{name}={value}" for name, value in settings(port).items()]
        self.process = scope.start([program, "-D", "data", *flags], folder / "log", **options)
        self.url = f"postgresql://stampede:{password}@{HOST}:{port}/postgres?sslmode=disable&gssencmode=disable"
        self.process.wait_until(self._answers)

    def _answers(self) -> bool:
        try:
            psycopg.connect(self.url, connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True


def _unprivileged(folder: Path, program: Path) -> dict[str, Any]:
    """PostgreSQL refuses to run as root, so root hands it, and its folder, to `nobody`."""
    if sys.platform == "win32" or os.geteuid():
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    for path in (*folder.resolve().parents, *program.parents):
        if not path.stat().st_mode & 0o001:
            raise ServerError(
                f"PostgreSQL will not run as root, and other users cannot enter {path}, which it needs. "
                f"Run `chmod o+x {path}`, or work as an ordinary user."
            )
    for path in (folder, *folder.iterdir()):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
