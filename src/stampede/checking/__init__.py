"""Holds a class to promises. These are the parts from which an exercise is declared."""

from .examples import Example, at_each_step, delaying_each_command
from .history import History
from .promises import Exercise, Promise
from .scale import Ttl
from .spaces import Space
from .steps import CodeStep
