"""In a real kernel, a long run shows its progress and can be interrupted, and the kernel lives on."""

from jupyter_client.manager import start_new_kernel

SETUP = """\
import os, signal
from stampede import Burst, Scenario, Traffic, simulate
del os.environ["STAMPEDE_PROGRESS"]

class Direct:
    def __init__(self, redis, db):
        self.db = db

    async def get(self, product_id):
        return await self.db.fetch(product_id)

class Forgetful(Direct):
    async def get(self, product_id):
        return self.db.fetch(product_id)
"""


def test_progress_interrupt_and_short_errors():
    kernel, client = start_new_kernel()

    def run(code, interrupt=False):
        seen = []

        def watch(message):
            seen.append((message["msg_type"], message["content"]))
            if interrupt and message["msg_type"] == "display_data":
                kernel.interrupt_kernel()

        client.execute_interactive(code, output_hook=watch, stop_on_error=False, timeout=120)
        return dict(seen)

    try:
        assert "error" not in run(SETUP)
        long = run("simulate(Direct, Scenario([Traffic(10_000, 99)], timeout=0.1))", interrupt=True)
        assert "% |" in long["display_data"]["data"]["text/plain"]
        assert long["update_display_data"]["data"] == {}
        assert long["error"]["ename"] == "KeyboardInterrupt"
        (told,) = long["error"]["traceback"]
        stopped, where = told.splitlines()
        assert stopped == "KeyboardInterrupt: The cell was stopped." and "line 1: simulate(Direct" in where
        drawing = "from stampede.view.picture import Picture\nPicture('', 1, lambda figure: signal.raise_signal(2))"
        assert run(drawing)["error"]["traceback"][0].startswith(stopped)
        assert "Traceback" in "".join(run("signal.raise_signal(2)")["error"]["traceback"]), "not in the course's code"
        (told,) = run("simulate(Forgetful, Scenario([Burst(1)]))")["error"]["traceback"]
        assert told.endswith("\n  in get, line 14: return self.db.fetch(product_id)")
        assert run("simulate(Direct, Scenario([Burst(3)])).ok")["execute_result"]["data"]["text/plain"] == "3"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
