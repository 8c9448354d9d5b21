"""Finds the notebooks that have a running kernel. Their tabs may hold edits that are not saved.

An open tab that has no kernel cannot be detected.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psutil


def running(files: Sequence[Path]) -> list[Path]:
    """Those of `files` that have a kernel.

    Only a server knows of a rename. For a server that cannot be asked, the name that the kernel started with is used.
    """
    notebooks = [file for file in files if file.suffix == ".ipynb" and file.exists()]
    if not notebooks:
        return []
    paths = dict(_as_started()) | dict(_as_served(notebooks))
    return [file for file in notebooks if any(os.path.exists(path) and file.samefile(path) for path in paths.values())]


def _as_started() -> Iterator[tuple[str, Path]]:
    """Each kernel's id, from the name of its connection file, and the notebook that Jupyter started it for."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError, KeyError, ValueError):  # it has ended, is another user's, or is no kernel
            if "ipykernel_launcher" in (command := process.cmdline()):
                connection = Path(command[command.index("-f") + 1])
                yield connection.stem.removeprefix("kernel-"), Path(process.environ()["JPY_SESSION_NAME"])


def _as_served(notebooks: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    """Each kernel's id and its notebook's present path, from those of the user's servers that hold a notebook."""
    from jupyter_server.serverapp import list_running_servers  # slow to import

    for server in list_running_servers():
        root = Path(server["root_dir"]).resolve()
        if any(notebook.resolve().is_relative_to(root) for notebook in notebooks):
            with suppress(OSError, HTTPException, ValueError):  # it wants a password, or does not answer
                request = Request(f"{server['url']}api/sessions", headers={"Authorization": f"token {server['token']}"})
                with build_opener(ProxyHandler({})).open(request, timeout=5) as reply:
                    sessions = json.load(reply)
                yield from ((each["kernel"]["id"], root / each["path"]) for each in sessions if each["kernel"])
