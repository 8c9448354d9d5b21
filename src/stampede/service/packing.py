"""Pickles a class as the caller has it, with the globals and the user's own modules that it uses.

Each worker unpacks a copy. The copies start out equal, as the workers of a server that imports the application
and then forks. Libraries are pickled by name, so each worker imports those for itself.
"""

import contextvars
import functools
import importlib.machinery
import io
import itertools
import linecache
import marshal
import pickle
import queue
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self

import cloudpickle

from ..errors import UnusableFile
from ..trace.values import as_text
from . import network, tracebacks
from .files import FileService, run_file
from .interface import Service, require_service

_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}
_POOL_SETTINGS, _POOL_STATE = ("connection_class", "max_connections", "timeout"), ("maint_", "orig_", "himport_")
_CACHED_FUNCTION = type(functools.cache(len))
_packing = threading.RLock()  # cloudpickle has one registry of modules for all threads


@dataclass(frozen=True)
class Packed:
    """A class by value, as it was at one moment. It unpacks in any process of the same Python."""

    name: str
    data: bytes
    sources: Mapping[str, Any] = field(compare=False)  # linecache's entries for cells, whose text is in no file

    def share_sources(self) -> None:
        linecache.cache.update(self.sources)

    def unpack(self) -> tuple[type, list[types.ModuleType]]:
        # cloudpickle hands back the original of any class that it still knows.
        cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
        unpickler = pickle.Unpickler(io.BytesIO(self.data))
        return unpickler.load(), unpickler.load()

    def load(self) -> type:
        """The copied modules are put into `sys.modules`, so that a later `import` finds the same globals."""
        self.share_sources()
        try:
            cls, modules = self.unpack()
        except Exception as error:
            raise _not_copied(self.name, error) from None
        for module in reversed(modules):  # of two with one name, the class's own comes first
            sys.modules[module.__name__] = module
        for module in modules:
            package, _, name = module.__name__.rpartition(".")
            if package in sys.modules:
                vars(sys.modules[package]).setdefault(name, module)
        return cls


def pack(cls: type | Service) -> Service:
    if isinstance(cls, Packed | FileService):
        return cls
    require_service(cls)
    assert isinstance(cls, type)
    file = io.BytesIO()
    try:
        with _Packer(file) as packer:
            packer.dump(cls)
            packer.dump([copy for copy in packer.copies.values() if copy.importable])
    except Exception as error:  # an object's own __reduce__ or __getstate__ may raise anything
        raise _not_copied(cls.__name__, error) from None
    return Packed(cls.__name__, file.getvalue(), packer.sources)


def _not_copied(name: str, error: Exception) -> UnusableFile:
    return UnusableFile(
        f"{name} uses a global that cannot be copied to each worker ({as_text(error, str)}). "
        "Create that object in __init__, or put the code into a file and give its path in place of the class."
    )


def dumps(value: object) -> bytes:
    """Pickle anything else for another process, such as a scenario with the user's own kind of fault in it."""
    return dumps_with_imports(value)[0]


def dumps_with_imports(value: object) -> tuple[bytes, list[str]]:
    """The pickle, and the names of the course's modules whose classes and functions are in it."""
    with _Packer(file := io.BytesIO()) as packer:
        packer.dump(value)
    return file.getvalue(), sorted(name for name in packer.modules if name and name.startswith("stampede."))


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> Any:
        return self._call


class _ModuleCopy(_Call):
    """Unpickles as an empty module, whose dict becomes the globals of the functions that came from `names`."""

    def __init__(self, names: dict[str, Any], importable: bool) -> None:
        path = {"__path__": list(names["__path__"])} if "__path__" in names else {}
        known = {key: names[key] for key in ("__name__", "__package__", "__file__") if key in names}
        super().__init__(_new_module, known | path)
        self.names, self.importable = names, importable  # `names` is held, so that its id stays its own
        self.globals = _Call(vars, self)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._registered: set[types.ModuleType] = set()
        self.copies: dict[int, _ModuleCopy] = {}
        self.sources: dict[str, Any] = {}
        self.modules: set[str | None] = set()  # of the classes and functions

    def __enter__(self) -> Self:
        _packing.acquire()
        return self

    def __exit__(self, *error: object) -> None:
        for module in self._registered:
            cloudpickle.unregister_pickle_by_value(module)
        _packing.release()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.MethodType | types.BuiltinMethodType) and obj.__self__ is random._inst:
            return getattr, (random, obj.__name__)  # a copy would carry a clone of the generator
        if isinstance(obj, types.BuiltinFunctionType) and obj.__module__ in ("posix", "nt"):
            return getattr, (sys.modules["os"], obj.__name__)  # where the simulator's hooks are
        if isinstance(obj, types.CodeType):  # cloudpickle would drop the file name, and with it the source
            if (entry := linecache.cache.get(obj.co_filename, ()))[1:2] == (None,):
                self.sources[obj.co_filename] = entry
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, types.ModuleType):
            if self._by_value(obj):
                public = {name: value for name, value in vars(obj).items() if not name.startswith("__")}
                return _same, (self._copy(vars(obj)),), public
        elif isinstance(obj, type | types.FunctionType):
            self.modules.add(obj.__module__)
            self._by_value(sys.modules.get(obj.__module__))
        elif isinstance(obj, _CACHED_FUNCTION) and tracebacks.is_learners(_filename(obj.__wrapped__)):
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        return _fresh(obj) or super().reducer_override(obj)

    def _by_value(self, module: types.ModuleType | None) -> bool:
        place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
        if not (module and place and tracebacks.is_learners(place)):
            return False
        if place.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES)):
            return False
        if sys.modules.get(module.__name__) is module:
            cloudpickle.register_pickle_by_value(module)
            self._registered.add(module)
        return True

    def _copy(self, names: dict[str, Any]) -> _ModuleCopy:
        if id(names) not in self.copies:
            name = names.get("__name__", "")
            module = sys.modules.get(name)
            own = getattr(module, "__dict__", None) is names and self._by_value(module)
            self.copies[id(names)] = _ModuleCopy(names, own or name == "__main__")
            if own and (package := sys.modules.get(name.rpartition(".")[0])):
                self._copy(vars(package))
        return self.copies[id(names)]

    def _function_getnewargs(self, func: types.FunctionType) -> Any:
        code, _, *rest = super()._function_getnewargs(func)
        return code, self._copy(func.__globals__).globals, *rest


def _new_module(attributes: dict[str, Any]) -> types.ModuleType:
    """It gets only the globals that the class uses. Its file is run when somebody asks for another."""
    name, file = attributes.get("__name__", ""), attributes.get("__file__")
    module = types.ModuleType(name)
    names = vars(module)
    names.update(attributes, __spec__=importlib.machinery.ModuleSpec(name, None, origin=file))
    names["__spec__"].submodule_search_locations = attributes.get("__path__")

    def complete(attribute: str) -> Any:
        if attribute.startswith("__") and attribute != "__all__":
            raise AttributeError(attribute)
        del names["__getattr__"]
        copied = dict(names)
        run_file(attributes["__file__"], names)
        names.update(copied)
        return getattr(module, attribute)

    if file and name != "__main__":
        names["__getattr__"] = complete
    return module


def _filename(function: Any) -> str:
    return function.__code__.co_filename if hasattr(function, "__code__") else "<frozen"


def _fresh(obj: Any) -> Any:
    """How to make a new one of the common globals that pickle cannot copy."""
    kind = type(obj)
    if kind in _LOCKS:
        return _lock, (_LOCKS[kind],)
    if kind in (weakref.WeakValueDictionary, weakref.WeakKeyDictionary, threading.local, random.SystemRandom):
        return kind, ()
    if kind is queue.SimpleQueue and obj.empty():
        return kind, ()
    if kind is ThreadPoolExecutor and getattr(obj, "_initializer", True) is None:
        return kind, (obj._max_workers,)
    if network.is_pool(obj):  # without its open connections, and without the bare objects that stand for "not given"
        given = {name: value for name, value in obj.connection_kwargs.items() if type(value) is not object}
        settings = {name: value for name, value in given.items() if not name.startswith(_POOL_STATE)}
        settings |= {name: getattr(obj, name) for name in _POOL_SETTINGS if hasattr(obj, name)}
        return functools.partial(obj.__class__, **settings), ()
    if kind is itertools.count:
        return eval, (repr(obj), {"count": kind})
    if kind is contextvars.ContextVar:
        try:
            default = {"default": contextvars.Context().run(obj.get)}
        except LookupError:
            default = {}
        return _variable, (obj.name, default)
    return None


def _same(value: Any) -> Any:
    return value


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _lock(kind: str) -> Any:
    return getattr(threading, kind)()


def _variable(name: str, default: dict[str, Any]) -> contextvars.ContextVar[Any]:
    return contextvars.ContextVar(name, **default)
