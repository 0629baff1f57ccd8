"""A conversation is its runs in order. Each stores only the messages that it added."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import from_json

from fourfold.errors import ConfigurationError
from fourfold.history import (
    AssistantMessage,
    ChatMessage,
    History,
    ToolCall,
    ToolResult,
    ToolResults,
    UserMessage,
)
from fourfold.messages import ActionStarted
from fourfold.support.values import Frozen, encodable


class Turn(Frozen):
    system: str
    source: str
    base: str
    """The digest of all that the model saw before these messages."""
    messages: tuple[ChatMessage, ...]
    doubts: tuple[ActionStarted, ...] = ()
    """The calls that may have been applied. Each is settled before it runs again."""
    unknown: tuple[str, ...] = ()
    """In format 1, the keys of those calls."""
    crowded: bool = False
    """The strategy compacted only its own copy of the history, so the next turn does the rest."""

    def open_writes(self) -> list[ActionStarted]:
        nameless = ToolCall(name="")
        by_key = [ActionStarted(call=nameless, key=key, effect="write") for key in self.unknown]
        return [*self.doubts, *by_key]


def extend(history: History, turn: Turn) -> None:
    """Thinking is signed for what came before it. Where a deploy or a deletion has changed that,
    the turn goes on without its thinking."""
    is_bound = turn.base == history.digest
    for message in turn.messages:
        history.append(message, is_bound=is_bound)


def imported(records: Iterable[ChatMessage | Mapping[str, Any]]) -> tuple[ChatMessage, ...]:
    """A valid history from fourfold's messages, or from dicts as Chat Completions has them.

    Calls get new ids, and one that has no result is marked as interrupted.
    """
    messages: list[ChatMessage] = []
    calls: Sequence[ToolCall] = ()
    results: list[ToolResult] = []

    def close_round() -> None:
        if calls:
            renamed = messages[-1].calls  # type: ignore[union-attr]
            pairs = zip(calls, renamed, strict=True)
            answers = [
                _take(results, old.id).model_copy(update={"call_id": new.id}) for old, new in pairs
            ]
            messages.append(ToolResults(results=tuple(answers)))
        if results:
            raise ConfigurationError(f"history= has a result for no call: {results[0].call_id!r}")

    for message in _messages(records):
        if isinstance(message, ToolResults):
            results += message.results
            continue
        close_round()
        calls = message.calls if isinstance(message, AssistantMessage) else ()
        if isinstance(message, AssistantMessage):
            ids = (f"imported_{len(messages)}_{index}" for index in range(len(calls)))
            fresh = [call.model_copy(update={"id": next(ids)}) for call in calls]
            message = AssistantMessage(text=message.text, calls=tuple(fresh))
        messages.append(message)
    close_round()
    return tuple(messages)


def _take(results: list[ToolResult], call_id: str) -> ToolResult:
    for index, result in enumerate(results):
        if result.call_id == call_id:
            return results.pop(index)
    return ToolResult(call_id=call_id, text="Interrupted, outcome unknown.", is_error=True)


def _messages(records: Iterable[ChatMessage | Mapping[str, Any]]) -> Iterator[ChatMessage]:
    for index, record in enumerate(records):
        try:
            yield record if isinstance(record, Frozen) else _from_dict(record)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ConfigurationError(f"history[{index}] cannot be read: {problem}") from error


def _from_dict(record: Mapping[str, Any]) -> ChatMessage:
    content = record.get("content") if record.get("tool_calls") else record["content"]
    if isinstance(content, list):
        content = "\n".join(part["text"] for part in content)
    text = encodable(content or "")
    match record["role"]:
        case "user":
            return UserMessage(text=text)
        case "tool":
            return ToolResults(results=(ToolResult(call_id=record["tool_call_id"], text=text),))
        case "assistant":
            calls = [
                ToolCall(
                    id=call["id"],
                    name=call["function"]["name"],
                    arguments=from_json(call["function"]["arguments"] or "{}"),
                )
                for call in record.get("tool_calls") or ()
            ]
            return AssistantMessage(text=text, calls=tuple(calls))
        case role:
            raise ValueError(
                f"its role is {role!r}, not user, assistant or tool; "
                "a system prompt belongs in instructions="
            )
