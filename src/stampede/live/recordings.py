"""A lesson's live cell: it runs for real where servers are installed, and shows a recording elsewhere."""

import dataclasses
import gzip
import importlib
import json
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from .. import course
from ..errors import StampedeError
from ..run.progress import Watcher, watcher
from ..trace.table import Table
from .processes import programs

MODE = "STAMPEDE_LIVE"  # "replay" never starts a server, and "record" always does and keeps the result

Result = TypeVar("Result")


def live_or_recorded(
    name: str, play: Callable[[], Result], needs: Sequence[str] = (), built: Mapping[str, str] | None = None
) -> Result:
    """What `play()` returns, or the recording of it. A printed line says which.

    `play` may return traces, the package's other dataclasses and plain data. `needs` names further programs.
    `built` names files that must have been built, each with the command that builds it in the course's folder.
    """
    mode, lacking = os.environ.get(MODE), _lacking(needs, built or {})
    if mode == "record":
        _record(name, play)
    elif mode != "replay" and not lacking:
        result = play()
        print("This ran just now, on real servers on your machine.")
        return result
    recording: Result = recorded(name)
    if lacking and not mode:
        print("It cannot run here, since " + "\nAlso, ".join(lacking))
    else:
        print("Run the cell to make your own. `stampede doctor` says how to get the servers.")
    return recording


def _lacking(needs: Sequence[str], built: Mapping[str, str]) -> list[str]:
    """Each reason why a cell cannot run here, with its remedy."""
    reasons = [programs.how_to_get(missing)] if (missing := programs.missing(*needs)) else []
    for file, command in built.items():
        if not Path(file).exists():
            reasons.append(f"{file} is not built.\nIn the course's folder, run: {command}")
    return reasons


def recorded(name: str) -> Any:
    """The committed result of a live cell, for prose that discusses its figures."""
    try:
        saved = json.loads(gzip.decompress(_file(name).read_bytes()), object_hook=_decode)
    except FileNotFoundError:
        raise StampedeError(f"There is no recording {name!r}. Make it with `python tools/recordings.py`.") from None
    print(f"This is a recording, made on {saved['made on']}.")
    for text in saved.get("told", ()):
        watcher.get().tell(text)
    return saved["result"]


def _file(name: str) -> Path:
    return course.source() / "notebooks" / "recordings" / f"{name}.json.gz"


def machine() -> str:
    redis, postgres = (programs.version(program) for program in ("redis-server", "postgres"))
    return f"Redis {redis} and PostgreSQL {postgres} ({platform.system()}, {os.cpu_count()} cores)"


def _record(name: str, play: Callable[[], object]) -> None:
    """What the runs printed is kept too: a result of plain data cannot say that the load generator fell behind."""
    told: list[str] = []

    class Keeps(Watcher):
        def tell(self, text: str) -> None:
            told.append(text)

    token = watcher.set(Keeps())
    try:
        result = play()
    finally:
        watcher.reset(token)
    text = json.dumps({"made on": machine(), "told": told, "result": _encode(result)}, separators=(",", ":"))
    _file(name).parent.mkdir(exist_ok=True)
    _file(name).write_bytes(gzip.compress(text.encode(), mtime=0))


@cache
def _classes() -> dict[str, Any]:
    """What a recording may hold, by name alone, so that it still opens after a class has moved."""
    homes = ["scenario", "scenario.phases", "scenario.keys", "scenario.faults", "trace"]
    homes += ["live.result", "live.redis.faults", "board.scores"]
    modules = [importlib.import_module(f"stampede.{home}") for home in homes]
    return {name: kind for module in modules for name, kind in vars(module).items() if dataclasses.is_dataclass(kind)}


def _encode(value: Any) -> Any:
    """JSON, in which an object stands for any other type."""
    kind = type(value)
    if dataclasses.is_dataclass(value) and _classes().get(kind.__name__) is kind:
        names = [field.name for field in dataclasses.fields(value) if field.init and field.name != "_code"]
        return {"is": kind.__name__, "of": {name: _encode(getattr(value, name)) for name in names}}
    match value:
        case float():
            return round(value, 6)
        case None | int() | str():
            return value
        case list() | Table():
            return [_encode(item) for item in value]
        case tuple():
            return {"is": "tuple", "of": _encode(list(value))}
        case dict():
            return {"is": "dict", "of": _encode([list(item) for item in value.items()])}
        case range():
            return {"is": "range", "of": [value.start, value.stop, value.step]}
        case bytes():
            return {"is": "bytes", "of": value.hex()}
    raise StampedeError(
        f"A {kind.__name__} cannot be recorded. Return traces, as `compare(...).traces`, or plain data."
    )


_BUILTINS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "dict": dict,
    "range": lambda bounds: range(*bounds),
    "bytes": bytes.fromhex,
}


def _decode(saved: dict[str, Any]) -> Any:
    if saved.keys() != {"is", "of"}:
        return saved
    if saved["is"] in _BUILTINS:
        return _BUILTINS[saved["is"]](saved["of"])
    if not (kind := _classes().get(saved["is"].rpartition(":")[2])):  # format 1 puts a module before the name
        raise StampedeError(
            f"A recording cannot hold a {saved['is']}. Make it again with `python tools/recordings.py`."
        )
    return kind(**saved["of"])
