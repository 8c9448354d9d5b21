"""What is to happen: a scenario, with its phases, keys and faults."""

from .scenario import Scenario

__all__ = ["Scenario"]
