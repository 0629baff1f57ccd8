"""Agents that are defined in JSON or YAML, in the form of OpenSearch's agent API."""

from fourfold.service.declared.agents import Declared
from fourfold.service.declared.definition import Definition, load_definition
from fourfold.service.declared.environment import Environment

__all__ = ["Declared", "Definition", "Environment", "load_definition"]
