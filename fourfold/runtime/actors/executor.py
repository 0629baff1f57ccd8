"""The executor calls tools. It alone makes observations."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from pydantic_core import to_json

from fourfold.errors import ReplayError
from fourfold.history import Media, ToolCall
from fourfold.messages import Act, Observation, Thought, Work
from fourfold.runtime.actors.role import Role
from fourfold.runtime.boundary.stops import Halt
from fourfold.runtime.context import Context
from fourfold.support.values import encodable, shorten
from fourfold.tools import Tool, ToolError
from fourfold.tools.mishaps import leaves, proves_failure

MAX_RESULT_CHARS = 32_000_000
MAX_ITEMS = 100_000
"""Of a result that is an iterator, which may never end."""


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
            arguments = tool.validate(call.arguments)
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
        return _result(call, value)


def _failed(call: ToolCall, error_type: str, text: str) -> Observation:
    return Observation(call=call, status="failed", error_type=error_type, text=encodable(text))


def _mishap(tool: Tool, call: ToolCall, error: BaseException, *, timed_out: bool) -> Observation:
    errors = leaves(error)
    kind, text = type(errors[0]).__name__, "; ".join(map(_wording, errors[:10]))
    if timed_out:  # Whatever the tool raised while it was being stopped.
        kind, text = "TimeoutError", f"The call timed out (its limit is {tool.timeout:g} s)."
    failed = _failed(call, kind, shorten(text, MAX_RESULT_CHARS))
    if tool.effect == "read" or (not timed_out and proves_failure(error, tool.fn)):
        return failed
    if tool.effect == "idempotent":
        return failed.but(in_doubt=True)
    text = f"{failed.text} The outcome is unknown: it may have been applied. Do not repeat it."
    return failed.but(status="unknown", text=text)


def _wording(error: BaseException) -> str:
    kind, text = type(error).__name__, _safely(str, error)
    return text if isinstance(error, ToolError) and text else f"{kind}: {text}".removesuffix(": ")


def _result(call: ToolCall, value: Any) -> Observation:
    """The call has run, so nothing about its result may turn it into a failure."""
    media: list[Media] = []
    parts = value if isinstance(value, list | tuple) else [value]
    if isinstance(value, dict) and any(isinstance(part, Media) for part in value.values()):
        media = [part for part in value.values() if isinstance(part, Media)]
        value = {k: "[attached]" if isinstance(v, Media) else v for k, v in value.items()}
    elif Media in map(type, parts):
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
        if isinstance(value, Iterator):
            value = list(islice(value, MAX_ITEMS + 1))
            if len(value) > MAX_ITEMS:
                value[-1] = "[More items were not read.]"
    except Exception as error:
        return encodable(f"The call ran, but reading its result raised {_wording(error)}"), False
    try:
        return to_json(value, fallback=_plain).decode(), True
    except Exception:
        return encodable(_safely(repr, value)), False


def _safely(render: Callable[[Any], str], value: Any) -> str:
    try:
        return render(value)
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def _plain(value: Any) -> Any:
    """Database rows have keys without being mappings, and arrays have `tolist`."""
    if hasattr(value, "keys"):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)
