"""The executor calls tools. It alone makes observations."""

from __future__ import annotations

import asyncio
from typing import Any

from pydantic_core import to_json

from fourfold.errors import ReplayError
from fourfold.history import Media, ToolCall
from fourfold.messages import Act, Observation, Thought, Work
from fourfold.runtime.actors.role import Role
from fourfold.runtime.context import Context
from fourfold.runtime.halts import Halt
from fourfold.tools import OutcomeUnknownError, Tool, ToolError
from fourfold.values import encodable, shorten

MAX_RESULT_CHARS = 32_000_000


class Executor(Role):
    """Its model works on those steps of a plan that name no tool."""

    async def work(self, request: Work, ctx: Context) -> Thought:
        return await self._think(request, ctx)

    async def act(self, request: Act, ctx: Context) -> Observation:
        call = request.call
        tool = ctx.tools.get(call.name)
        if tool is None:
            names = ", ".join(ctx.tools) or "none"
            text = f"There is no tool named {shorten(call.name, 80)!r}. The tools are: {names}."
            return _failed(call, "unknown_tool", text)
        try:
            arguments = tool.validate(call.arguments)
        except Exception as error:
            return _failed(call, "invalid_arguments", f"Invalid arguments: {error}")
        try:
            async with asyncio.timeout(tool.timeout):
                value = await tool.call(ctx, arguments)
        except (Halt, ReplayError):
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            if tool.delegates and not isinstance(error, ToolError):
                raise
            return _mishap(tool, call, error)
        return _result(call, value)


def _failed(call: ToolCall, error_type: str, text: str) -> Observation:
    return Observation(call=call, status="failed", error_type=error_type, text=encodable(text))


def _mishap(tool: Tool, call: ToolCall, error: BaseException) -> Observation:
    kind = type(error).__name__
    text = str(error) if isinstance(error, ToolError) else f"{kind}: {error}".removesuffix(": ")
    if isinstance(error, TimeoutError) and not str(error) and tool.timeout:
        text = f"The call timed out (its limit is {tool.timeout:g} s)."
    # HTTP clients' timeouts, such as httpx.ReadTimeout, do not inherit from TimeoutError.
    was_cut = isinstance(error, OutcomeUnknownError | asyncio.CancelledError) or (
        "Timeout" in kind and "Connect" not in kind
    )
    if not (was_cut or isinstance(error, TimeoutError)) or tool.effect in ("read", "idempotent"):
        return _failed(call, kind, text)
    text += " The outcome is unknown: it may have been applied. Do not repeat it."
    return Observation(call=call, status="unknown", error_type=kind, text=encodable(text))


def _result(call: ToolCall, value: Any) -> Observation:
    """The call has run, so nothing about its result may turn it into a failure."""
    media: list[Media] = []
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, Media) for part in parts[:100]):
        media = [part for part in parts if isinstance(part, Media)]
        value = "\n".join(_text(part)[0] for part in parts if not isinstance(part, Media))
    text, is_json = _text(value)
    if len(text) > MAX_RESULT_CHARS:
        lost = len(text) - MAX_RESULT_CHARS
        text, is_json = f"{text[:MAX_RESULT_CHARS]}\n[{lost} more characters were not kept.]", False
    return Observation(call=call, text=text, is_json=is_json, media=tuple(media))


def _text(value: Any) -> tuple[str, bool]:
    if isinstance(value, str):
        return encodable(value), False
    try:
        return to_json(value, fallback=_plain).decode(), True
    except Exception:
        return encodable(repr(value)), False


def _plain(value: Any) -> Any:
    """Database rows have keys without being mappings, and arrays have `tolist`."""
    if hasattr(value, "keys"):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)
