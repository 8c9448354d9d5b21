"""One start of a program: its process group, and the contract to which its answers are held."""

import asyncio
import json
import os
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import psutil

from ...errors import UnusableProgram
from ...service.db import Row
from ...service.program import Program
from ..processes.scope import HOST, STARTUP_LIMIT, ProcessScope, ServerError
from .client import Client, NotHttp, Response

LAST_LINES = 20


class Trouble(NamedTuple):
    """A call's end, if that was no answer."""

    text: str
    is_refusal: bool = False


class Instance:
    def __init__(self, program: Program, scope: ProcessScope, port: int, variables: Mapping[str, str]) -> None:
        self._program, self.port, self.client = program, port, Client(port)
        self.killed = False
        if not shutil.which(name := program.words[0]):
            raise UnusableProgram(
                f"There is no program {name!r} that can be run. Build or install it, or give its path. No shell "
                "reads the command, so put `cd`, `&&` and variables into a script."
            )
        try:
            self.process = scope.start(
                program.words, scope.folder() / "log", env={**os.environ, **variables, "PORT": str(port)}
            )
        except ServerError as error:
            raise UnusableProgram(f"`{program.command}` cannot be started. {error}") from None

    def tell(self, what: str) -> str:
        """A message that says `what` the program did, and ends with its last output."""
        output = self.process.log_tail(LAST_LINES)
        return f"`{self._program.command}` {what}\n{'Its last output:' if output else 'It printed nothing.'}{output}"

    def unusable(self, what: str) -> UnusableProgram:
        return UnusableProgram(self.tell(f"{what} See docs/programs.md."))

    async def exit_code(self) -> int | None:
        return await asyncio.to_thread(lambda: self.process.exit_code)

    async def listening(self) -> bool:
        """Waits for that. False if the program exits first."""
        deadline = time.monotonic() + STARTUP_LIMIT
        while await self.exit_code() is None:
            if await self.client.accepts():
                return True
            if time.monotonic() > deadline:
                raise self.unusable(f"did not listen within {STARTUP_LIMIT:g} s. It must use PORT, on {HOST}.")
            await asyncio.sleep(0.03)
        return False

    def cpu_seconds(self) -> float:
        with suppress(psutil.Error):
            head = psutil.Process(self.process.pid)
            return sum(sum(member.cpu_times()[:2]) for member in (head, *head.children(recursive=True)))
        return 0.0

    async def get(self, product: int, sent: Callable[[], None] = lambda: None) -> Row | None | Trouble:
        response = await self._call("GET", path := f"/product/{product}", sent)
        if isinstance(response, Trouble):
            return response
        if response.status == 404:
            return None
        with suppress(ValueError, RecursionError):
            if response.status == 200 and isinstance(row := json.loads(response.body), dict):
                return row
        raise self.unusable(f"answered GET {path} with {response}. It must be 200 with a JSON object, 404 or 503.")

    async def on_change(self, product: int) -> Trouble | None:
        response = await self._call("POST", path := f"/product/{product}/changed")
        if isinstance(response, Trouble):
            return response
        if response.status == 404 or 200 <= response.status < 300:
            return None
        raise self.unusable(f"answered POST {path} with {response}. It must be 200 or 204, or 404 to ignore changes.")

    async def _call(self, method: str, path: str, sent: Callable[[], None] = lambda: None) -> Response | Trouble:
        try:
            response = await self.client.call(method, path, sent)
        except NotHttp as error:
            raise self.unusable(f"answered {method} {path} with {error}.") from None
        except OSError as error:
            return Trouble(f"{type(error).__name__}: {error}")
        return Trouble(str(response), response.status == 503) if response.status >= 500 else response
