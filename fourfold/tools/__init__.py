"""Defining tools, and the built-in ones. Those that need more libraries load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from fourfold.tools.calculator import calculator
from fourfold.tools.callback import ToolContext
from fourfold.tools.tool import Effect, OutcomeUnknownError, Tool, ToolError, Toolset, tool

_LAZY = {
    "passes_tests": "code_check",
    "file_tools": "files",
    "MCPTools": "mcp",
    "mcp_servers": "mcp",
    "OpenSearch": "opensearch",
    "Index": "retrieval",
    "python_tool": "sandbox",
    "fetch_tool": "web",
    "search_tool": "web",
}

if TYPE_CHECKING:
    from fourfold.tools.code_check import passes_tests
    from fourfold.tools.files import file_tools
    from fourfold.tools.mcp import MCPTools, mcp_servers
    from fourfold.tools.opensearch import OpenSearch
    from fourfold.tools.retrieval import Index
    from fourfold.tools.sandbox import python_tool
    from fourfold.tools.web import fetch_tool, search_tool
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


__all__ = [
    "Effect",
    "Index",
    "MCPTools",
    "OpenSearch",
    "OutcomeUnknownError",
    "Tool",
    "ToolContext",
    "ToolError",
    "Toolset",
    "calculator",
    "fetch_tool",
    "file_tools",
    "mcp_servers",
    "passes_tests",
    "python_tool",
    "search_tool",
    "tool",
]
