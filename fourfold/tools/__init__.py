"""Defining tools, and the built-in ones."""

from fourfold.tools.calculator import calculator
from fourfold.tools.callback import ToolContext
from fourfold.tools.tool import Effect, OutcomeUnknownError, Tool, ToolError, Toolset, tool

__all__ = [
    "Effect",
    "OutcomeUnknownError",
    "Tool",
    "ToolContext",
    "ToolError",
    "Toolset",
    "calculator",
    "tool",
]
