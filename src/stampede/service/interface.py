"""What a service must look like, and the form in which it travels to the workers."""

import inspect
from typing import Any, Protocol

from ..errors import ServiceError
from . import tracebacks

CLASS_NAME = "ProductService"
START_LIMIT = 300.0  # seconds that `start()` may take

_SIGNATURES = {
    "__init__": "self, redis, db",
    "get": "self, product_id",
    "start": "self",
    "on_change": "self, product_id",
}


class Service(Protocol):
    """A class on its way to the workers: a pickled one, or one in a file."""

    @property
    def name(self) -> str: ...

    def load(self) -> type:
        """Make one worker's own copy of the class, in that worker."""

    def share_sources(self) -> None:
        """Let this process quote the class's lines."""


def require_service(cls: object) -> None:
    if not inspect.isclass(cls):
        raise ServiceError(
            f"Expected a class such as {CLASS_NAME}, with no brackets after it, but got a {type(cls).__name__}."
        )
    if not hasattr(cls, "get"):
        raise ServiceError(f"{cls.__name__} has no get method. Add `async def get(self, product_id):`.")
    for name, parameters in _SIGNATURES.items():
        plain = name == "__init__" or is_blocking(cls)
        if hasattr(cls, name) and not _fits(cls, name, parameters.count(","), plain):
            wanted = f"`{'' if plain else 'async '}def {name}({parameters}):`"
            wanted += ", in the same style as get" * (name in ("start", "on_change"))
            code = getattr(getattr(cls, name), "__code__", None)
            place = [tracebacks.Place(code.co_filename, code.co_firstlineno, name)] if code else []
            raise ServiceError(f"{cls.__name__}.{name} must be written {wanted}.{tracebacks.lines(place)}")


def _is_async(method: Any) -> bool:
    return inspect.iscoroutinefunction(method) or inspect.iscoroutinefunction(inspect.unwrap(method))


def is_blocking(cls: Any) -> bool:
    """A class with a plain `def get` is given a blocking client, and runs on threads."""
    return not _is_async(cls.get)


def _fits(cls: type, name: str, arguments: int, plain: bool) -> bool:
    method = getattr(cls, name)
    if method is object.__init__ or not callable(method) or _is_async(method) == plain:
        return False
    takes_self = not isinstance(inspect.getattr_static(cls, name), staticmethod | classmethod)
    try:
        inspect.signature(method).bind(*[None] * (arguments + takes_self))
    except TypeError:
        return False
    return True
