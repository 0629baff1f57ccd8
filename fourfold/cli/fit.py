"""Whether an agent can go on with a stored run. The wrong one would spoil it for the right one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fourfold import Agent, ConflictError
from fourfold.cli.stored import StoredRun
from fourfold.messages import RunStarted
from fourfold.runtime.agent_parts import AgentParts
from fourfold.state.fold import RunState


def check_fit(agent: Agent[Any, Any], run: StoredRun) -> None:
    """The agent must be open, so that its toolsets have listed their tools."""
    parts, key, start = agent.parts, run.record.key, run.events[0]
    if parts.name != key.agent:
        problem = f"belongs to an agent named {key.agent!r}, not {parts.name!r}. Give --agent"
    elif isinstance(start, RunStarted) and start.strategy != parts.strategy_name:
        problem = (
            f"began with the strategy {start.strategy!r}, not {parts.strategy_name!r}. "
            "Give --strategy or --agent"
        )
    elif missing := next(_missing_tools(parts, run), None):
        problem = f"waits for the tool {missing!r}, which this agent lacks. Give --tools or --agent"
    else:
        return
    raise ConflictError(f"run {key.run_id!r} {problem}; nothing was changed.")


def _missing_tools(parts: AgentParts, run: StoredRun) -> Iterator[str]:
    state = RunState.of(run.events)
    wanted = [(a.meta.agent, a.tool) for a in state.approvals.unreached.values()]
    wanted += [(start.meta.agent, start.call.name) for start in state.unanswered.values()]
    # A sub-agent that is gone is noticed by the tool that leads to it.
    agents = {"", *[sub_agent.name for sub_agent in parts.sub_agents()]}
    return (name for agent, name in wanted if agent in agents and not parts.find_tool(agent, name))
