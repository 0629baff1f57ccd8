"""The four roles. They use only what a user's actor can use."""

from fourfold.runtime.actors.executor import Executor
from fourfold.runtime.actors.planner import Planner
from fourfold.runtime.actors.reflector import Reflector
from fourfold.runtime.actors.verifier import Verifier

__all__ = ["Executor", "Planner", "Reflector", "Verifier"]
