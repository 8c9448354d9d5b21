"""The host: a Python process that has imported what its jobs need, and runs one job after another.

It reads jobs from stdin and writes messages to stdout, each as pickled bytes. `supervisor` is the other end.
On Linux each job runs in a fork, so that nothing outlives it. Elsewhere jobs run in the host itself.
"""

import faulthandler
import gc
import importlib
import io
import multiprocessing.connection
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any

from ..errors import StampedeError
from ..service import tracebacks
from .jobs import HEARTBEAT, Activity, activity


class Outbox:
    """Sends a job's messages and prints in the order in which they were made, from any thread."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write, self._lock = write, threading.Lock()
        self.printed: list[tuple[str, str]] = []

    def send(self, *message: Any) -> None:
        with self._lock:
            printed = self.printed[:]
            del self.printed[: len(printed)]
            if printed:
                self._write(pickle.dumps(("printed", printed)))
            self._write(pickle.dumps(message))


class Printer(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, stream: str, outbox: Outbox | None) -> None:
        """With no `outbox`, the text is dropped."""
        self._stream, self._outbox = stream, outbox

    def write(self, text: str) -> int:
        if self._outbox:
            self._outbox.printed.append((self._stream, text))
        return len(text)


def _send_heartbeats(outbox: Outbox, over: threading.Event) -> None:
    main, before = threading.main_thread().ident or 0, None
    while not over.wait(HEARTBEAT):
        activity.sample()
        steps = activity.steps()
        places = tracebacks.running_at(sys._current_frames()[main])
        try:
            outbox.send("heartbeat", steps is None or steps != before, activity.done(), activity.doing, places)
        except BrokenPipeError:  # the host is gone, so nobody else would end this job
            os._exit(1)
        before = steps


def _run_job(order: bytes, write: Callable[[bytes], None]) -> None:
    outbox, over = Outbox(write), threading.Event()
    outbox.send("started", os.getpid())
    heartbeat = threading.Thread(target=_send_heartbeats, args=(outbox, over), daemon=True)
    vars(activity).update(vars(Activity(send=partial(outbox.send, "result"))))
    heartbeat.start()
    try:
        environment, job = pickle.loads(order)
        environment.enter()
        sys.stdout, sys.stderr = (
            Printer(name, outbox if environment.prints else None) for name in ("stdout", "stderr")
        )
        for result in pickle.loads(job)():
            outbox.send("result", result)
    except StampedeError as error:
        outbox.send("result", error)
    except BaseException:
        outbox.send("bug", traceback.format_exc())
    over.set()
    heartbeat.join()
    outbox.send("finished")


def _run_job_in_fork(order: bytes, orders: IO[bytes], write: Callable[[bytes], None]) -> None:
    """The host passes on whole messages only, so the job can be killed at any moment."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    if not (pid := os.fork()):
        try:
            ours.close()  # so that a write fails, and does not block, once the host is gone
            os.setpgid(0, 0)
            _run_job(order, theirs.send_bytes)
            theirs.send_bytes(b"")
        finally:
            os._exit(0)
    theirs.close()
    try:
        # No order comes during a job, so stdin turns readable only when the owner is gone.
        with ours, suppress(EOFError, OSError):
            while orders not in multiprocessing.connection.wait([ours, orders]) and (message := ours.recv_bytes()):  # type: ignore[list-item, comparison-overlap]
                write(message)
    finally:
        for kill in (os.killpg, os.kill):
            with suppress(OSError):
                kill(pid, signal.SIGKILL)
    write(pickle.dumps(("idle",)))
    os.waitpid(pid, 0)


def main(preload: str, mode: str) -> None:
    orders, replies, stacks = open(os.dup(0), "rb"), open(os.dup(1), "wb"), os.dup(2)  # noqa: SIM115

    def write(message: bytes) -> None:
        try:
            pickle.dump(message, replies)
            replies.flush()
        except OSError:  # the owner is gone
            if mode != "fork":
                os._exit(1)

    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):
        os.dup2(nowhere, stream)
    importlib.import_module(preload).prepare()
    os.dup2(nowhere, 2)
    if hasattr(signal, "SIGUSR1"):
        faulthandler.register(signal.SIGUSR1, stacks, all_threads=False)
    gc.freeze()
    write(pickle.dumps(("idle",)))
    with suppress(EOFError):
        while order := pickle.load(orders):
            if mode == "fork":
                _run_job_in_fork(order, orders, write)
            else:
                _run_job(order, write)
                write(pickle.dumps(("idle",)))
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
