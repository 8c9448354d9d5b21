"""What the course's own solutions mean for a grade: which promises come free, and which classes are no answer."""

import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import CodeType, FrameType

from .. import exercises, sim
from ..checking.checker import examine
from ..errors import ServiceError
from ..run.jobs import Environment
from ..run.supervisor import run_jobs
from ..run.watchdog import Limits
from ..scenario import Scenario
from ..scenario.phases import Burst
from ..service.interface import Service
from ..service.packing import pack
from ..solutions import SOLUTION_FILE, Withheld, answer_cells, define
from ..solutions import solution as solution  # lesson 10b of earlier releases imports it from here

_PACKAGE = Path(__file__).parents[1]
_FILES = (SOLUTION_FILE, str(_PACKAGE / "board" / "libraries.py"), str(_PACKAGE / "bugs"))
FIRST_EXERCISE = "cache-aside"
_NO_CACHE = """
class ProductService:
    def __init__(self, redis, db):
        self.db = db

    async def get(self, product_id):
        return await self.db.fetch(product_id)
"""


@cache
def baseline(exercise: str, caches: bool) -> set[str]:
    """The promises that are kept with no defence, in either style: by plain cache-aside, or with no cache at all."""
    cells = answer_cells(FIRST_EXERCISE)[0] if caches else [_NO_CACHE]
    blocking = [re.sub(r"\b(async|await) ", "", cell) for cell in cells]
    reports = (examine(exercises.find(exercise), pack(define(FIRST_EXERCISE, style))) for style in (cells, blocking))
    return {promise for report in reports for promise in report.kept}


def _is_course_function(code: CodeType) -> bool:
    """The body of a module or a class is none, since it runs when it is merely loaded."""
    is_function = code.co_flags & inspect.CO_OPTIMIZED and not code.co_name.startswith("<")
    return bool(is_function) and code.co_filename.startswith(_FILES)


def inherits_course_code(cls: type) -> bool:
    methods = (value for base in cls.__mro__ for value in vars(base).values() if inspect.isfunction(value))
    return issubclass(cls, Withheld) or any(_is_course_function(method.__code__) for method in methods)


def runs_course_code(service: Service, environment: Environment, limits: Limits) -> bool:
    """Found by watching one request, so it also sees a class that wraps the course's, or fetches it as it starts."""
    patient = replace(limits, step=10 * limits.step)  # watching slows it down
    results = run_jobs([partial(_watch, service)], sim.HOST, environment=environment, limits=patient)
    return [result for _, result in results] == [True]


def _watch(service: Service) -> Iterator[bool]:
    from ..sim.host import play  # only the host may import it

    called: set[CodeType] = set()

    def note(frame: FrameType, event: str, argument: object) -> None:
        called.add(frame.f_code)

    sys.settrace(note)
    try:
        with suppress(ServiceError):
            play(service, Scenario([Burst(1)], workers=1, products=1))
    finally:
        sys.settrace(None)
    yield any(map(_is_course_function, called))
