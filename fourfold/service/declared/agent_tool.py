"""AgentTool: one agent asks another."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from fourfold.agent import Agent
from fourfold.errors import FourfoldError, StoreError
from fourfold.messages import Observation
from fourfold.runtime.context import Context
from fourfold.service.declared.binding import Binding
from fourfold.service.declared.conduct import Conduct
from fourfold.service.declared.definition import ToolDefinition
from fourfold.service.declared.parameters import CALLERS, from_caller, names_in
from fourfold.state.fold import RunState
from fourfold.support.values import Json, digest
from fourfold.templates import as_text
from fourfold.tools import Tool, ToolError

Find = Callable[[str], Awaitable[tuple[Agent[Any, Any], bool]]]
"""From an id to the agent as it is now, and whether it is hidden."""
INNER_RUN = "fourfold:inner:"
"""Begins the id of a run that is a step of another, and that no client may see."""
_CYCLE = "The agents call each other in a cycle."


def agent_tool(spec: ToolDefinition, find: Find) -> Binding:
    agent_id = spec.settings.get("agent_id")
    if not isinstance(agent_id, str) or not agent_id:
        raise ValueError("it needs an agent_id, which is text")
    own = spec.settings
    helpers = {name for key in own for name in names_in(own[key]) - {key}}
    """Settings that fill others, and so need mean nothing to the agent."""

    async def passes_on(given: Json, seen: set[str]) -> set[str]:
        if agent_id in seen:
            return set()
        seen.add(agent_id)
        given = {k: v for k, v in given.items() if k != "input" and k not in own}
        try:
            return given.keys() - await _unread((await find(agent_id))[0], given, seen)
        except FourfoldError:  # The call will fail, and say why.
            return set(given)

    async def ask(_ctx: Context, **arguments: Any) -> Any:
        above = _ctx.parameters.get(CALLERS)
        callers = [*(above if isinstance(above, list) else ()), digest(_ctx.seat.name)]
        if digest(agent_id) in callers:
            raise ToolError(_CYCLE)
        if len(callers) > (deepest := _ctx.limits.depth + len(_ctx.seat.callers)):
            raise ToolError(f"Agents may be nested {deepest} deep at most.")
        try:
            agent, is_hidden = await find(agent_id)
        except Exception as error:  # Its message may describe a hidden agent.
            raise ToolError(f"The agent {agent_id} does not exist, or cannot start.") from error
        given = from_caller({"question": _ctx.task, **_ctx.parameters})
        question = arguments.get("question", arguments.pop("input", given.get("question")))
        if "input" in given:  # The other agent's tools would prefer it to the question.
            given["input"] = question
        given |= arguments
        if (meant := arguments.keys() - helpers) or "input" in given:
            unread = await _unread(agent, given, {agent_id})
            if lost := sorted(n for n in unread if n in meant or n.startswith("input.")):
                raise ToolError(f"The agent {agent_id} does not take {', '.join(lost)}.")
        parameters = given | {"question": question, CALLERS: callers}
        call = _in_own_run if is_hidden else _in_this_run
        return await call(_ctx, agent, as_text(question or given), parameters)

    question = {"type": "string", "description": "The question, with all that it needs to know."}
    base = Tool(
        name=spec.label,
        description="Ask another agent.",
        parameters={
            "type": "object",
            "properties": {"input": question},
            "additionalProperties": True,
        },
        validator=dict,
        fn=ask,
        timeout=None,
        delegates=True,
    )
    return Binding(spec, base, frozenset({"agent_id"}), passes_on=passes_on)


async def _unread(agent: Agent[Any, Any], given: Json, seen: set[str]) -> set[str]:
    """The tools of an agent that is written in Python may read any parameter."""
    if not isinstance(conduct := agent.parts.strategy, Conduct):
        return set()
    async with agent.parts:
        return await conduct.unread(given, seen)


async def _in_this_run(ctx: Context, agent: Agent[Any, Any], task: str, parameters: Json) -> Any:
    handing_over = agent.as_tool()
    assert handing_over.resource
    ctx.parameters = parameters  # This context is the call's own.
    async with handing_over.resource:
        return await handing_over.fn(task, ctx)


async def _in_own_run(ctx: Context, agent: Agent[Any, Any], task: str, parameters: Json) -> Any:
    """Only the answer comes back. The id is the same on resume, which therefore joins the run."""
    run_id = INNER_RUN + digest(*ctx.run.journal.key, ctx.path)
    failure = f"The agent {agent.name} did not answer."
    # Its writes are in no ledger of this run, so only this keeps a second call from repeating them.
    barred = f"{failure} It may have changed something, so it cannot be asked again in this run."
    if any(isinstance(event, Observation) and event.text == barred for event in ctx.events):
        raise ToolError(barred)
    try:
        result = await agent.run(
            task, run_id=run_id, owner=ctx.owner, deps=ctx.deps, parameters=parameters
        )
        if result.status == "waiting":  # Nobody can reach it, and it would never be pruned.
            await agent.cancel(run_id, owner=ctx.owner)
    except FourfoldError as error:
        if (result := error.result) is None:
            raise ToolError(barred if isinstance(error, StoreError) else failure) from None
    if result.status == "completed":
        return result.output
    if any(RunState.of(result.events).writes.within("")):
        raise ToolError(barred)
    raise ToolError(f"{failure} {_CYCLE}" if _CYCLE in result.detail else failure)
