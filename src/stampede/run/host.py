"""The host: a Python process that has imported what its jobs need, and runs one job after another.

It reads jobs from stdin and writes messages to stdout, each as pickled bytes. `supervisor` is the other end.
An empty message says that the host is idle.
On Linux each job runs in a fork, so that nothing outlives it, and the network is closed to it. Elsewhere jobs run in
the host itself.
"""

import faulthandler
import gc
import importlib
import multiprocessing
import os
import pickle
import select
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ..errors import StampedeError
from ..service import tracebacks
from . import kernel, output
from .jobs import HEARTBEAT, Activity, activity

_IDLE = b""  # which a forked job cannot send, since it ends the job


class Outbox:
    """Sends a job's messages and prints in the order in which they were made, from any thread."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write, self._lock = write, threading.Lock()
        self._printed: list[tuple[str, Any]] = []

    def print(self, kind: str, content: Any) -> None:
        self._printed.append((kind, content))

    def send(self, *message: Any) -> None:
        with self._lock:
            printed = self._printed[:]
            del self._printed[: len(printed)]
            if printed:
                self._write(pickle.dumps(("printed", printed)))
            self._write(pickle.dumps(message))


def _send_heartbeats(outbox: Outbox, over: threading.Event) -> None:
    main, before = threading.main_thread().ident or 0, None
    while not over.wait(HEARTBEAT):
        activity.sample()
        steps = activity.steps()
        places = tracebacks.running_at(sys._current_frames()[main])
        try:
            outbox.send("heartbeat", steps is None or steps != before, activity.done(), activity.doing, places)
        except (OSError, EOFError):  # nobody is listening any more
            os._exit(1)
        before = steps


def _run_job(order: bytes, write: Callable[[bytes], None], forked: bool) -> None:
    outbox, over = Outbox(write), threading.Event()
    outbox.send("started", os.getpid())
    heartbeat = threading.Thread(target=_send_heartbeats, args=(outbox, over), daemon=True)
    vars(activity).update(vars(Activity(send=partial(outbox.send, "result"))))
    try:
        environment, job = pickle.loads(order)
        environment.enter()
        if environment.confinement:
            environment.confinement.enter(forked and kernel.can_confine(), partial(outbox.send, "refused"))
        heartbeat.start()  # only now, so that its thread is confined too
        output.capture(outbox.print if environment.prints else output.discard, environment.logs)
        for result in pickle.loads(job)():
            outbox.send("result", result)
    except StampedeError as error:
        outbox.send("result", error)
    except BaseException:
        outbox.send("bug", traceback.format_exc())
    if not forked:  # left to pile up, the garbage would one day take seconds, which would count against the user's code
        output.capture(output.discard, output.LogSettings())  # finalizers may print
        gc.collect()
    over.set()
    if heartbeat.is_alive():
        heartbeat.join()
    outbox.send("finished")


def _run_job_in_fork(order: bytes, write: Callable[[bytes], None], private: Sequence[Any], network: Any) -> None:
    """The host passes on whole messages only, so the job can be killed at any moment.

    The job gets none of the `private` files. `network` is the listener for its attempts to connect, if there is one.
    """
    ours, theirs = multiprocessing.Pipe()

    def send(message: bytes) -> None:
        """It waits for the host to take the message, so that a later attempt to connect cannot overtake it."""
        theirs.send_bytes(message)
        theirs.recv_bytes()

    if not (pid := os.fork()):
        try:
            ours.close()  # so that a write fails, and does not block, once the host is gone
            for file in private:
                file.close()
            os.setpgid(0, 0)
            _run_job(order, send, forked=True)
            theirs.send_bytes(b"")
        finally:
            os._exit(0)
    theirs.close()
    try:
        with ours, suppress(EOFError, OSError):
            while True:
                if network and network in select.select([ours, network], [], [])[0]:
                    if server := kernel.destination(network):
                        write(pickle.dumps(("connects", server)))
                elif message := ours.recv_bytes():
                    ours.send_bytes(b"")
                    write(message)
                else:
                    break
    finally:
        for kill in (os.killpg, os.kill):
            with suppress(OSError):
                kill(pid, signal.SIGKILL)
    write(_IDLE)
    os.waitpid(pid, 0)


def main(preload: str, mode: str) -> None:
    orders, replies, stacks = open(os.dup(0), "rb"), open(os.dup(1), "wb"), os.dup(2)  # noqa: SIM115

    def write(message: bytes) -> None:
        pickle.dump(message, replies)
        replies.flush()

    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):
        os.dup2(nowhere, stream)
    importlib.import_module(preload).prepare()
    network = kernel.close_network() if mode == "fork" else None
    private = [file for file in (orders, replies, network) if file]
    kernel.can_confine()  # asks once, and not in each fork
    os.dup2(nowhere, 2)
    if hasattr(signal, "SIGUSR1"):
        faulthandler.register(signal.SIGUSR1, stacks, all_threads=False)
    gc.freeze()
    with suppress(EOFError, OSError):  # the owner is gone
        write(_IDLE)
        while True:
            imports, order = pickle.load(orders)
            if mode == "fork":
                for name in imports:  # once, and not again in the fork of each job
                    importlib.import_module(name)
                gc.freeze()
                _run_job_in_fork(order, write, private, network)
            else:
                _run_job(order, write, forked=False)
                write(_IDLE)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
