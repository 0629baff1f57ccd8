"""The executor calls tools. It alone makes observations."""

from __future__ import annotations

import asyncio

from fourfold.errors import ReplayError
from fourfold.history import ToolCall
from fourfold.messages import Act, Observation, Thought, Work
from fourfold.runtime.actions.results import MAX_RESULT_CHARS, drained, observed, wording
from fourfold.runtime.actors.role import Role
from fourfold.runtime.boundary.stops import Halt
from fourfold.runtime.context import Context
from fourfold.support.values import encodable, shorten
from fourfold.tools import Tool, ToolError
from fourfold.tools.mishaps import leaves, proves_failure


class Executor(Role):
    """Its model works on those steps of a plan that name no tool."""

    async def work(self, request: Work, ctx: Context) -> Thought:
        return await self._think(request, ctx)

    async def act(self, request: Act, ctx: Context) -> Observation:
        call = request.call
        tool = ctx.tools.get(call.name)
        if tool is None:
            names = ctx.tools.names
            text = f"There is no tool named {shorten(call.name, 80)!r}. The tools are: {names}."
            return _failed(call, "unknown_tool", text)
        try:
            arguments = ctx.arguments_of(call)
        except ValueError as error:
            return _failed(call, "invalid_arguments", f"Invalid arguments: {error}")
        clock = asyncio.timeout(tool.timeout)
        try:
            async with clock:
                value = await tool.call(ctx, arguments)
        except (Halt, ReplayError):
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            if tool.delegates and not isinstance(error, ToolError):
                raise
            return _mishap(tool, call, error, timed_out=clock.expired())
        try:
            value = drained(value)
        except Exception as error:  # A lazy result may do the work only now.
            if tool.effect != "read" and not proves_failure(error, tool.fn):
                return _mishap(tool, call, error, timed_out=False)
            value = f"The call ran, but reading its result raised {wording(error)}"
        return observed(call, value)


def _failed(call: ToolCall, error_type: str, text: str) -> Observation:
    return Observation(call=call, status="failed", error_type=error_type, text=encodable(text))


def _mishap(tool: Tool, call: ToolCall, error: BaseException, *, timed_out: bool) -> Observation:
    errors = leaves(error)
    kind, text = type(errors[0]).__name__, "; ".join(map(wording, errors[:10]))
    if timed_out:  # Whatever the tool raised while it was being stopped.
        kind, text = "TimeoutError", f"The call timed out (its limit is {tool.timeout:g} s)."
    failed = _failed(call, kind, shorten(text, MAX_RESULT_CHARS))
    if tool.effect == "read" or (not timed_out and proves_failure(error, tool.fn)):
        return failed
    if tool.effect == "idempotent":
        return failed.but(in_doubt=True)
    text = f"{failed.text} The outcome is unknown: it may have been applied. Do not repeat it."
    return failed.but(status="unknown", text=text)
