"""The course runs beside the oldest redis-py that it allows, and the newest, with hiredis, and with valkey-py."""

import os
import subprocess
import sys

import pytest
from lesson import ROOT
from services import example_files

pytestmark = pytest.mark.slow

UV = [sys.executable, "-m", "uv", "--quiet"]
OLDEST = "redis==5.2.1"


@pytest.mark.live(timed=False)
@pytest.mark.parametrize("packages", [[OLDEST, "valkey"], ["redis", "hiredis", "valkey", "libvalkey"]], ids=" ".join)
def test_own_clients_and_the_given_one(tmp_path, packages):
    target = tmp_path / "site-packages"
    subprocess.run(
        [*UV, "pip", "install", "--no-deps", "--compile-bytecode", "--target", target, *packages], check=True
    )
    files = ["tests/test_own_clients.py", "tests/sim/test_client.py"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-n0", "-q", "-m", "not sweep", "-p", "no:cacheprovider", *files],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(target)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_manuals_command_for_an_application_with_its_own_pin(tmp_path):
    (tmp_path / "service.py").write_text(example_files()["with_django.py"])
    search = ["stampede", "search", "service.py", "--ttl", "300", "--only", "right", "--runs", "0"]
    command = [*UV, "run", "--no-project", "--python", sys.executable, "--with", ROOT, "--with", OLDEST, *search]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
