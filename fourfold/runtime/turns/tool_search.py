"""Many tools are not shown to a model: it searches for those that it needs.

Where the provider has no search, it gets two tools of ours. One gives definitions as its result,
and the other passes a call on, so the cached list of tools never changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from anyio import to_thread
from pydantic_core import to_json

from fourfold.errors import ConfigurationError
from fourfold.history import RELAY, SEARCH, ToolCall, ToolSpec, ToolSpecs
from fourfold.runtime.context import Context
from fourfold.support.lenient_json import read_json
from fourfold.support.values import MAX_NESTING, nesting, shorten
from fourfold.tools import tool
from fourfold.tools.toolbox import Toolbox

MOST_TOOLS, MOST_BYTES = 20, 30_000
"""Past both of these, tools are searched for."""
_FOUND = 5
_RELAY = ToolSpec(
    name=RELAY,
    description=f"Call a tool that {SEARCH} has given you.",
    parameters={
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "arguments": {"type": "object", "additionalProperties": True},
        },
        "required": ["name", "arguments"],
    },
)


@tool(name=SEARCH, effect="read")
async def search_for_tools(ctx: Context, query: str) -> str:
    """You have more tools than you see. Search them by name, or by a few words on what you need
    done, before you decide that something cannot be done."""
    if found := await definitions(ctx.history.tools, query, _FOUND):
        return f"Use {RELAY} to call any of these:\n{found}"
    return "No matches. Try other words."


async def definitions(offered: ToolSpecs, query: str, count: int) -> str:
    """Of the deferred tools that fit the query best, a line each."""
    from fourfold.tools.matching import best_matches

    found = await to_thread.run_sync(best_matches, offered.deferred, query, count)
    return "\n".join(to_json(spec.definition).decode() for spec in found)


def with_search(tools: Toolbox, always_loaded: Sequence[str]) -> Toolbox:
    """The same tools, of which a model is shown only a few if they are many."""
    deferred = {
        shown
        for shown, tool in (tools.shown.items() if tools.specs.size > MOST_BYTES else ())
        if not (tool.hands_to or any(fnmatchcase(tool.name, name) for name in always_loaded))
    }
    if len(deferred) <= MOST_TOOLS:
        return tools
    specs = [spec.but(deferred=spec.name in deferred) for spec in tools.specs.all]
    if RELAY in tools:
        raise ConfigurationError(f"{RELAY} is the name of a tool of fourfold's; rename yours")
    searching = Toolbox([*tools.values(), search_for_tools])
    search = searching.specs.all[-1]
    names = shorten(", ".join(spec.name for spec in specs if spec.deferred), 4000)
    search = search.but(description=f"{' '.join(search.description.split())} They are: {names}")
    searching.specs = ToolSpecs([*specs, search, _RELAY])
    return searching


def as_meant(ctx: Context, call: ToolCall) -> ToolCall:
    """A model's call as the tool knows it: under its own name, and not by way of the relay."""
    if call.name == RELAY and RELAY not in ctx.tools:
        name, arguments = call.arguments.get("name"), call.arguments.get("arguments") or {}
        if isinstance(arguments, str):
            with suppress(ValueError):
                arguments = read_json(arguments)
        beside = {k: v for k, v in call.arguments.items() if k not in ("name", "arguments")}
        is_whole = isinstance(name, str) and nesting(arguments) <= MAX_NESTING
        if is_whole and isinstance(arguments, dict) and beside.keys().isdisjoint(arguments):
            call = call.but(name=name, arguments=beside | arguments)
    name = ctx.tools.real_name(call.name)
    return call if name == call.name else call.but(name=name)
