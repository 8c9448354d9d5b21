"""Finds the learner's class in a file, and refuses one that cannot be played."""

import inspect
import runpy
import sys
from pathlib import Path

from . import blame
from .errors import ServiceError

CLASS_NAME = "ProductService"
START_LIMIT = 300.0  # seconds that `start()` may take

_SIGNATURES = {
    "__init__": "self, redis, db",
    "get": "self, product_id",
    "start": "self",
    "on_change": "self, product_id",
}


def require_service(cls: object) -> None:
    if not inspect.isclass(cls):
        raise ServiceError(
            f"Expected a class such as {CLASS_NAME}, with no brackets after it, but got a {type(cls).__name__}."
        )
    if not hasattr(cls, "get"):
        raise ServiceError(f"{cls.__name__} has no get method. Add `async def get(self, product_id):`.")
    for name, parameters in _SIGNATURES.items():
        if hasattr(cls, name) and not _fits(cls, name, parameters.count(",")):
            wanted = f"{'' if name == '__init__' else 'async '}def {name}({parameters}):"
            code = getattr(getattr(cls, name), "__code__", None)
            place = [blame.Place(code.co_filename, code.co_firstlineno, name)] if code else []
            raise ServiceError(f"{cls.__name__}.{name} must be written `{wanted}`.{blame.lines(place)}")


def _fits(cls: type, name: str, arguments: int) -> bool:
    method = getattr(cls, name)
    is_async = inspect.iscoroutinefunction(method) or inspect.iscoroutinefunction(inspect.unwrap(method))
    if method is object.__init__ or is_async == (name == "__init__"):
        return False
    takes_self = not isinstance(inspect.getattr_static(cls, name), staticmethod | classmethod)
    try:
        inspect.signature(method).bind(*[None] * (arguments + takes_self))
    except TypeError:
        return False
    return True


def load_service(file: Path) -> type:
    """The `ProductService` of a Python file, which may import its neighbours."""
    if file.suffix.lower() == ".ipynb":
        raise ServiceError(
            f"{file.name} is a notebook, and this command takes a Python file. Copy your class and its imports into "
            f"a file such as service.py, call the class {CLASS_NAME}, and name that file. To check a saved lab, "
            "use `stampede check` or `stampede progress`."
        )
    folder = str(file.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        names = runpy.run_path(str(file), run_name="learner")
    except (Exception, SystemExit) as error:
        raise ServiceError(f"{file.name} cannot be run as Python:{blame.describe(error)}") from None
    if CLASS_NAME not in names:
        raise ServiceError(f"{file.name} has no class {CLASS_NAME}. Give your service that name.")
    cls: type = names[CLASS_NAME]
    require_service(cls)
    return cls
