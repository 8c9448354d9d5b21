"""Settings for the notebooks' kernels as well as for the tests, and the fixtures that several folders share."""

import os
import socket
import tempfile

import pytest

os.environ["STAMPEDE_PROGRESS"] = "0"
os.environ["STAMPEDE_LIVE"] = "replay"  # the tests marked `live` run the lessons' live claims for real
# So that `reset` asks no Jupyter server of the developer's, and `start` adds nothing to what their Jupyter trusts.
jupyter_data = tempfile.TemporaryDirectory()
os.environ["JUPYTER_RUNTIME_DIR"] = os.environ["JUPYTER_DATA_DIR"] = jupyter_data.name

pytest_plugins = ["lessons_once", "live.plugin", "scheduling", "tiers"]


def pytest_collectstart(collector):
    """nbval compares no pictures, and a player's HTML holds one."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html",)


@pytest.fixture
def port():
    """That of a server on loopback. The test fails if anything connects to it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
