"""Finds the servers' programs and the examples' toolchains, and says how to install those that are missing."""

import glob
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from .scope import ServerError

REDIS_URL, POSTGRES_URL = "STAMPEDE_REDIS_URL", "STAMPEDE_POSTGRES_URL"

# Debian, Homebrew and others keep PostgreSQL's programs off PATH.
ELSEWHERE = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "/opt/homebrew/bin",
)

# Each program's package for apt, Homebrew and conda-forge.
_PACKAGES = {
    "redis-server": ("redis-server", "redis", "redis-server"),
    "redis-sentinel": ("redis-sentinel", "redis", "redis-server"),
    "postgres": ("postgresql", "postgresql@17", "postgresql"),
    "wrk": ("wrk", "wrk", "wrk"),
    "go": ("golang-go", "go", "go"),
    "javac": ("default-jdk-headless", "openjdk", "openjdk"),
    "mvn": ("maven", "maven", "maven"),
    "node": ("npm", "node", "nodejs"),
}


def find(program: str) -> Path | None:
    """On PATH, beside this Python (a conda environment that is not activated), or in the usual places."""
    usual = [folder for pattern in ELSEWHERE for folder in sorted(glob.glob(pattern), key=_version, reverse=True)]
    for folder in (*os.get_exec_path(), str(Path(sys.executable).parent), *usual):
        if found := shutil.which(program, path=folder):
            # initdb and postgres must be of one version. Redis goes by the name that it is called by.
            return Path(found).resolve() if program == "postgres" else Path(found).absolute()
    return None


def _version(folder: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", folder)]


def require(program: str) -> Path:
    if path := find(program):
        return path
    raise ServerError(how_to_get([program]))


def version(program: str) -> str:
    said = subprocess.run(
        [require(program), "version" if program == "go" else "--version"], capture_output=True, timeout=30
    )
    number = re.search(rb"\d+(\.\d+)+", said.stdout + said.stderr)
    return number[0].decode() if number else "of an unknown version"


def missing(*others: str) -> list[str]:
    """What a live run, and whatever needs `others` too, lacks here. A server given by its URL needs no program."""
    ours = [name for name, url in (("redis-server", REDIS_URL), ("postgres", POSTGRES_URL)) if not os.environ.get(url)]
    return [program for program in dict.fromkeys([*ours, *others]) if not find(program)]


def install_command(programs: list[str]) -> str | None:
    """None on Windows, for which Redis has no build."""
    apt, brew, conda = (" ".join(dict.fromkeys(names)) for names in zip(*map(_PACKAGES.get, programs), strict=True))
    if sys.platform == "win32":
        return None
    if sys.platform == "darwin":
        return f"brew install {brew}"
    if shutil.which("apt-get"):
        sudo = "sudo " if os.geteuid() else ""
        return f"{sudo}apt-get update && {sudo}apt-get install {apt}"
    return f"conda install -c conda-forge {conda}"


def how_to_get(programs: list[str]) -> str:
    lacking = f"{' and '.join(programs)} {'are' if programs[1:] else 'is'} not installed."
    if command := install_command(programs):
        return f"{lacking} To install: {command}"
    return (
        f"{lacking} Use WSL, or run `docker compose up -d` in the course's repository and set {REDIS_URL} and "
        f"{POSTGRES_URL} (or --redis-url and --postgres-url) as its compose.yaml shows."
    )
