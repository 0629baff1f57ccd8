"""Which of the calls in a reply may run, and under which ids."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fourfold.history import History, ToolCall
from fourfold.models.base import ModelRequest, Stop
from fourfold.support.lenient_json import read_json
from fourfold.support.values import MAX_NESTING, canonical, json_spans, nesting, shorten, unfenced

RawCall = tuple[Any, Any, Any]
"""The id, name and arguments (JSON text, or a parsed value) that a model gave."""

MAX_CALLS = 1024
_is_portable_id = re.compile(r"[A-Za-z0-9_-]{1,40}").fullmatch
_DECORATION = re.compile(r"^(?:functions|default_api)[.:]|(?::\d+|<\|.*)$", re.DOTALL)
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
        # Where the tools were left on for the cache's sake, the words only lead up to the call.
        return (
            ((), "answer", "") if has_text and not request.shared else ((), "invalid", _FORBIDDEN)
        )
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
                arguments = _arguments(arguments)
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
        calls.append(ToolCall(name=_meant(name, request), arguments=arguments or {}, id=call_id))
    return tuple(calls), "tool_calls", ""


def _arguments(text: str) -> Any:
    try:
        value = read_json(text.strip() or "{}")
    except ValueError:
        if (only := _only_object(unfenced(text))) is None:
            raise
        return only
    if isinstance(value, str):  # Encoded twice.
        with suppress(ValueError):
            return read_json(value)
    return value


def _only_object(text: str) -> Any:
    """Servers stream an empty object ahead of the arguments, or send them a second time."""
    parts = [text[start:end] for start, end, _ in json_spans(text)]
    if "".join("".join(parts).split()) != "".join(text.split()):
        return None
    values = {canonical(value): value for value in map(read_json, parts)}
    if len(values) > 1:
        values.pop("{}", None)
    return values.popitem()[1] if len(values) == 1 else None


def _meant(name: str, request: ModelRequest) -> str:
    """The name without what a chat template puts around it, if that leaves a tool on offer."""
    offered = request.history.tools.names
    if name not in offered and (bare := _DECORATION.sub("", name.strip())) in offered:
        return bare
    return name


def joined_name(first: str, second: str, request: ModelRequest) -> tuple[str, str]:
    """Two names that were streamed in a row. If they are pieces of one, both become the whole."""
    offered = request.history.tools.names
    if first != second and not offered >= {first, second}:
        for whole in first + second, second:  # Some servers send all of the name so far.
            if whole.startswith(first) and any(name.startswith(whole) for name in offered):
                return whole, whole
    return first, second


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
