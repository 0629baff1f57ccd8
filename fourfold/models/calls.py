"""Which of the calls in a reply may run, and under which ids."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from fourfold.history import History, ToolCall
from fourfold.models.base import ModelRequest, Stop
from fourfold.support.values import MAX_NESTING, nesting, shorten

RawCall = tuple[Any, Any, Any]
"""The id, name and arguments (JSON text, or a parsed value) that a model gave."""

MAX_CALLS = 1024
_is_portable_id = re.compile(r"[A-Za-z0-9_-]{1,40}").fullmatch
_CUT = (
    "Your reply was cut off before its tool call was complete, so no tool was run. "
    "Call again with shorter arguments, or do the work in smaller parts."
)
_FORBIDDEN = "No tool may be called now, so none was run. Answer with what you have."


def accept_calls(
    raw: Sequence[RawCall], stop: Stop, request: ModelRequest, *, has_text: bool
) -> tuple[tuple[ToolCall, ...], Stop, str]:
    """The calls to run, what the reply amounts to, and its problem. One bad call voids them all."""
    if not raw or stop in ("refusal", "invalid", "pause"):
        return (), "answer" if stop == "tool_calls" else stop, ""
    if stop == "truncated":
        return (), stop, _CUT
    if not request.use_tools:
        return ((), "answer", "") if has_text else ((), "invalid", _FORBIDDEN)
    if stop == "answer":
        return (), "invalid", "Your turn ended inside a tool call, so no tool was run."
    if len(raw) > MAX_CALLS:
        return (), "invalid", f"A reply may make {MAX_CALLS} calls at most, so no tool was run."
    calls: list[ToolCall] = []
    for call_id, name, arguments in raw:
        if not name or not isinstance(name, str):
            return (), "invalid", "A tool call had no name, so no tool was run."
        if isinstance(arguments, str):
            try:
                arguments = from_json(arguments.strip() or "{}", allow_inf_nan=False)
            except ValueError as error:
                # Some servers report a normal finish for a call that the output limit cut.
                if str(error).startswith("EOF"):
                    return (), "truncated", _CUT
                return (), "invalid", _malformed(name, f"are not valid JSON ({error})")
        if not isinstance(arguments, dict | None):
            return (), "invalid", _malformed(name, "are not a JSON object")
        if nesting(arguments) > MAX_NESTING:
            return (), "invalid", _malformed(name, f"are nested more than {MAX_NESTING} deep")
        call_id = unique_id(call_id, request.history, calls)
        calls.append(ToolCall(name=name, arguments=arguments or {}, id=call_id))
    return tuple(calls), "tool_calls", ""


def unique_id(wanted: object, history: History, siblings: Sequence[ToolCall]) -> str:
    """The provider's id if it is new and every provider accepts it, or else one that is."""
    candidate = wanted if isinstance(wanted, str) and _is_portable_id(wanted) else ""
    beside = [call.id for call in siblings]
    number = len(history.call_ids) + len(beside)
    while not candidate or candidate in history.call_ids or candidate in beside:
        number += 1
        candidate = f"call{number:05d}"  # Mistral takes only nine letters and digits.
    return candidate


def _malformed(name: str, fault: str) -> str:
    return f"The arguments for {shorten(name, 64)} {fault}, so no tool was run. Call it again."
