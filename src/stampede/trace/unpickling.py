"""Unpickles what a submission's process sends. An ordinary pickle could call any function in the receiver."""

import dataclasses
import io
import pickle
from collections import Counter, OrderedDict, defaultdict, deque
from enum import Enum
from pathlib import Path
from typing import Any

_VALUES = (bool, int, float, complex, str, bytes, bytearray, tuple, list, dict, set, frozenset, range, slice)
_OTHERS = (Counter, OrderedDict, defaultdict, deque, type(Path()))
_STANDARD = {(kind.__module__, kind.__name__): kind for kind in (*_VALUES, *_OTHERS)}


class NotData(pickle.UnpicklingError):
    """The pickle names something that may not be in it."""


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) in _STANDARD:
            return _STANDARD[module, name]
        if module.startswith("stampede.") and "__" not in module and name.isidentifier():
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module and _is_record(found):
                return found
        raise NotData(f"{module}.{name} is neither plain data nor one of the course's records")


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or issubclass(kind, (*_VALUES, Enum, Exception))


def load_data(pickled: bytes) -> Any:
    """It may hold only plain values, and the course's own records and errors."""
    return _DataUnpickler(io.BytesIO(pickled)).load()
