"""A service in a Python file, which each worker imports for itself."""

import importlib.machinery
import importlib.util
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from ..errors import ServiceError, UnusableFile
from . import stubs, tracebacks
from .interface import CLASS_NAME, require_service


def run_file(file: str, names: dict[str, Any]) -> None:
    """Run a Python file with `names` as its globals. Every worker of every run does, so it is compiled only once."""
    exec(_compiled(Path(file).read_bytes(), file), names)


@lru_cache
def _compiled(source: bytes, file: str) -> CodeType:
    return compile(source, file, "exec")


@dataclass(frozen=True)
class FileService:
    file: Path  # absolute
    name: str = CLASS_NAME
    module: str | None = None  # the name by which the caller has imported the file, if it has

    def share_sources(self) -> None:
        """Its lines can be read from the file."""

    def load(self) -> type:
        """The file may import its neighbours. What it plays or draws at its top level does nothing."""
        stubs.stub_exports()
        if self.module:
            imported: type = getattr(importlib.import_module(self.module), self.name)
            return imported
        if str(self.file.parent) not in sys.path:
            sys.path.append(str(self.file.parent))
        loader = importlib.machinery.SourceFileLoader("learner", str(self.file))
        spec: Any = importlib.util.spec_from_file_location("learner", self.file, loader=loader)
        module = importlib.util.module_from_spec(spec)
        sys.modules["learner"] = module
        try:
            run_file(str(self.file), vars(module))
        except (Exception, SystemExit) as error:
            raise UnusableFile(f"{self.file.name} cannot be run as Python:{tracebacks.describe(error)}") from None
        if not hasattr(module, CLASS_NAME):
            raise UnusableFile(f"{self.file.name} has no class {CLASS_NAME}. Give your service that name.")
        cls: type = getattr(module, CLASS_NAME)
        try:
            require_service(cls)
        except ServiceError as error:
            raise UnusableFile(str(error)) from None
        return cls
