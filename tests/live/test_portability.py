"""What other servers, systems and installers need, held without them."""

import re
import tomllib
from types import SimpleNamespace

import pytest
from lesson import ROOT
from packaging.specifiers import SpecifierSet

from stampede.live.failover import Cluster, Sentinel
from stampede.live.postgres import server as postgres

NODE = "3c3a0c74aae0b56170ccb03a76b60cfe7dc1912e"


def story(setup, *lines):
    """The lines are logged a second apart, after a kill at noon."""
    log = "".join(f"7:M 01 Jan 2026 12:00:{n:02}.000 * {line}\n" for n, line in enumerate(lines, 1))
    return setup.milestones_in(log, killed_at=12 * 3600)


@pytest.mark.parametrize("role", ["MASTER", "PRIMARY"], ids=["Redis", "Valkey"])
def test_every_step_of_a_sentinel_failover_is_read(role):
    assert story(
        Sentinel,
        "+sdown master shop 127.0.0.1 7001",
        "+odown master shop 127.0.0.1 7001 #quorum 2/2",
        "+elected-leader master shop 127.0.0.1 7001",
        f"{role} MODE enabled (user request from 'id=5')",
        "+switch-master shop 127.0.0.1 7001 127.0.0.1 7002",
    ) == list(enumerate(Sentinel.MILESTONES.values(), 1))


@pytest.mark.parametrize(
    ("name", "role"),
    [("", "master"), (" ()", "master"), (" (127.0.0.1:7001)", "primary")],
    ids=["Redis 7.0", "Redis 7.2", "Valkey"],
)
def test_every_step_of_a_cluster_failover_is_read(name, role):
    assert story(
        Cluster,
        f"Marking node {NODE}{name} as failing (quorum reached).",
        "Cluster state changed: fail",
        "Starting a failover election for epoch 7.",
        f"Failover election won: I'm the new {role}.",
        "Cluster state changed: ok",
    ) == list(enumerate(Cluster.MILESTONES.values(), 1))


@pytest.mark.parametrize(("system", "kind"), [("linux", "mmap"), ("darwin", "mmap"), ("win32", "windows")])
def test_postgres_gets_shared_memory_that_its_system_has(monkeypatch, system, kind):
    monkeypatch.setattr(postgres, "sys", SimpleNamespace(platform=system))
    assert postgres.settings(1)["dynamic_shared_memory_type"] == kind


def test_only_pythons_with_wheels_are_allowed_and_binder_is_given_one():
    """tests/test_install.py resolves the wheels for 3.11 and 3.14. repo2docker reads `python=X.Y`, and no range."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    allowed = list(SpecifierSet(project["requires-python"]).filter(f"3.{minor}" for minor in range(30)))
    assert (allowed[0], allowed[-1]) == ("3.11", "3.14")
    (pinned,) = re.findall(r"- python=(\S+)", (ROOT / "environment.yml").read_text(encoding="utf-8"))
    assert pinned in allowed
