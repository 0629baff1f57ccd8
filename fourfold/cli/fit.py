"""Whether an agent can go on with a stored run. The wrong one would spoil it for the right one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fourfold import Agent, ConflictError
from fourfold.cli.stored import StoredRun
from fourfold.messages import ActionStarted, Approval, Observation, RunStarted
from fourfold.runtime.kit import Kit


def check_fit(agent: Agent[Any, Any], run: StoredRun) -> None:
    """The agent must be open, so that its toolsets have listed their tools."""
    kit, key, start = agent._host.kit, run.record.key, run.events[0]
    if kit.name != key.agent:
        problem = f"belongs to an agent named {key.agent!r}, not {kit.name!r}. Give --agent"
    elif isinstance(start, RunStarted) and start.strategy != kit.strategy_name:
        problem = (
            f"began with the strategy {start.strategy!r}, not {kit.strategy_name!r}. "
            "Give --strategy or --agent"
        )
    elif missing := next(_missing_tools(kit, run), None):
        problem = f"waits for the tool {missing!r}, which this agent lacks. Give --tools or --agent"
    else:
        return
    raise ConflictError(f"run {key.run_id!r} {problem}; nothing was changed.")


def _missing_tools(kit: Kit, run: StoredRun) -> Iterator[str]:
    answered = {event.meta.path for event in run.events if isinstance(event, Observation)}
    for event in run.events:
        if isinstance(event, Approval | ActionStarted) and event.meta.path not in answered:
            name = event.tool if isinstance(event, Approval) else event.call.name
            callers = [k for k in _with_sub_agents(kit) if k.name == (event.meta.agent or kit.name)]
            # A sub-agent that is gone is noticed by the tool that leads to it.
            if callers and not any(name in caller.tools for caller in callers):
                yield name


def _with_sub_agents(kit: Kit) -> Iterator[Kit]:
    yield kit
    for tool in kit.tools.values():
        if isinstance(tool.resource, Kit):
            yield from _with_sub_agents(tool.resource)
