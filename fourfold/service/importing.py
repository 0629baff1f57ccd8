"""The operator's own code, named as `module:name`. No definition can reach this."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from operator import attrgetter
from typing import Any

from fourfold.agent import Agent
from fourfold.errors import ConfigurationError
from fourfold.tools import Tool, Toolset, tool


def load(spec: str) -> Any:
    """What `module:name` names. The module is looked for in the current folder first."""
    module, _, name = spec.partition(":")
    if not name or module.endswith(".py") or "/" in module or not module.partition(".")[0]:
        raise ConfigurationError(
            f"{spec!r} is not MODULE:NAME. For refund in shop/tools.py, give shop.tools:refund"
        )
    if os.getcwd() not in sys.path[:1]:
        sys.path.insert(0, os.getcwd())
    try:
        return attrgetter(name)(importlib.import_module(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.name == "<module>"]
        where = f" ({own[0].filename}, line {own[0].lineno})" if own else ""
        if isinstance(error, ModuleNotFoundError) and not own:
            where = f" (looked in {os.getcwd()}, and among the installed packages)"
        raise ConfigurationError(
            f"cannot load {spec}: {type(error).__name__}: {error}{where}"
        ) from error


def load_agent(spec: str) -> Agent[Any, Any]:
    found = load(spec)
    if not isinstance(found, Agent):
        raise ConfigurationError(f"{spec} is of type {type(found).__name__}, not an Agent")
    return found


def load_tools(spec: str) -> list[Tool | Toolset]:
    found = load(spec)
    items = found if isinstance(found, list | tuple) else [found]
    for item in items:
        if not (callable(item) or isinstance(item, Toolset)):
            hint = "; use --agent" if isinstance(item, Agent) else "; name a function"
            raise ConfigurationError(f"{spec} gives {type(item).__name__}, not a tool{hint}")
    return [item if isinstance(item, Tool | Toolset) else tool(item) for item in items]
