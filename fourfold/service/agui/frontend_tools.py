"""The `tools` of an input, as external tools of one run."""

from __future__ import annotations

from collections.abc import Sequence

from ag_ui import core as ui

from fourfold.history import ToolSpec
from fourfold.models.base import NoModel
from fourfold.runtime.agent_parts import external_tool
from fourfold.service.access import User
from fourfold.service.hub import Served
from fourfold.service.refusals import HttpError
from fourfold.strategies import LATS, Flow
from fourfold.support.values import shorten
from fourfold.tools import Tool, Toolset

MAX_TOOLS = 128


def offered(served: Served, request: ui.RunAgentInput, user: User) -> Sequence[ui.Tool]:
    """None where no model could wait for one, or where its arguments would show a hidden agent's
    work. Front ends send their tools to every agent, so that is no error."""
    parts = served.agent.parts
    cannot_wait = isinstance(parts.model, NoModel) or isinstance(parts.strategy, Flow | LATS)
    is_flow = served.declared and served.declared.definition.is_flow
    return () if cannot_wait or is_flow or served.is_concealed_from(user) else request.tools or ()


def with_own(served: Served, theirs: Sequence[ui.Tool]) -> list[Tool | Toolset]:
    """Where the agent has an external tool of the same name, its definition stands."""
    if len(theirs) > MAX_TOOLS:
        raise HttpError(400, f"An input has {MAX_TOOLS} tools at most.")
    if len({each.name for each in theirs}) < len(theirs):
        raise HttpError(400, "Two of the input's tools have the same name.")
    tools, own = list(served.agent.tools), served.agent.parts.tools
    for each in theirs:
        name = shorten(each.name, 100)
        if not isinstance(schema := each.parameters or {"type": "object"}, dict):
            raise HttpError(400, f"The parameters of the tool {name!r} are no JSON Schema object.")
        if each.name not in own:
            spec = ToolSpec(name=each.name, description=each.description, parameters=schema)
            tools.append(external_tool(spec, checked=False))
        elif not own[each.name].external:
            raise HttpError(
                400, f"The agent has a tool named {name!r}, so give yours another name."
            )
    return tools


def result_of(message: ui.ToolMessage) -> str:
    """The protocol says to drop the parts that cannot be passed on, and still answer."""
    text = message.content
    if not isinstance(text, str):
        text = "".join(part.text for part in text if isinstance(part, ui.TextPart))
    return text if message.error is None else f"The call failed: {message.error}\n{text}".strip()
