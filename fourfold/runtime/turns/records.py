"""Reading `history=`: messages as the user's own records have them."""

from __future__ import annotations

import mimetypes
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from fourfold.errors import ConfigurationError
from fourfold.history import (
    AssistantMessage,
    ChatMessage,
    Media,
    ToolCall,
    ToolResult,
    ToolResults,
    UserMessage,
)
from fourfold.support.lenient_json import read_json
from fourfold.support.values import MAX_NESTING, encodable, explain, nesting

Record = Mapping[str, Any]
_PDF = "application/pdf"
# Reasoning and the work of a provider's own tools are bound to that provider.
_BOUND_TO_A_PROVIDER = (
    *("thinking", "reasoning", "server_tool_use", "mcp_tool_use", "_tool_result"),
    *("_search_call", "code_interpreter_call", "tool_search_output", "mcp_list_tools"),
)


def imported(records: Iterable[ChatMessage | Record]) -> tuple[ChatMessage, ...]:
    """A valid history from fourfold's messages, or from those of any of the three dialects.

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
            message = message.portable().but(calls=tuple(fresh))
        messages.append(message)
    close_round()
    return tuple(messages)


def _take(results: list[ToolResult], call_id: str) -> ToolResult:
    for index, result in enumerate(results):
        if result.call_id == call_id:
            return results.pop(index)
    return ToolResult(call_id=call_id, text="Interrupted, outcome unknown.", is_error=True)


def _messages(records: Iterable[ChatMessage | Record]) -> list[ChatMessage]:
    messages: list[ChatMessage] = []
    for index, given in enumerate(records):
        try:
            if isinstance(given, UserMessage | AssistantMessage | ToolResults):
                messages.append(given)
                continue
            record = _record(given)
            for message in _read(record):
                if "type" in record and messages and _is_same_turn(messages[-1], message):
                    message = _joined(messages.pop(), message)
                messages.append(message)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            problem = explain(error) if isinstance(error, ValidationError) else str(error)
            problem = f"it has no {problem}" if isinstance(error, KeyError) else problem
            raise ConfigurationError(f"history[{index}] cannot be read: {problem}") from error
    return messages


def _is_same_turn(first: ChatMessage, second: ChatMessage) -> bool:
    """Responses has an item for the words of a turn, and one for each of its calls."""
    if isinstance(first, AssistantMessage) and isinstance(second, AssistantMessage):
        return bool(first.calls or second.calls)
    return False


def _joined(first: Any, second: Any) -> AssistantMessage:
    text = "\n".join(filter(None, (first.text, second.text)))
    return AssistantMessage(text=text, calls=first.calls + second.calls)


def _record(given: Any) -> Record:
    """The SDKs' own objects are pydantic models."""
    record = given.model_dump() if isinstance(given, BaseModel) else given
    if not isinstance(record, Mapping):
        raise TypeError(f"expected a dict, not {type(given).__name__}")
    return record


@cache
def _own_form() -> TypeAdapter[ChatMessage]:
    return TypeAdapter(ChatMessage)


def _read(record: Record) -> Iterator[ChatMessage]:
    if "role" not in record and "type" in record:
        yield from _item(record)
    elif "content" not in record and record.keys() & {"text", "calls", "results"}:
        yield _own_form().validate_python(record)
    elif (role := record["role"]) == "assistant":
        yield _assistant(record)
    elif role == "user":
        parts = _parts(record["content"])
        results = [part for part in parts if part.get("type") == "tool_result"]
        for result in results:
            yield _result(result["tool_use_id"], result.get("content"), result.get("is_error"))
        if len(parts) > len(results) or not results:
            text, media = _content([part for part in parts if part.get("type") != "tool_result"])
            yield UserMessage(text=text, media=media)
    elif role == "tool":
        yield _result(record["tool_call_id"], record["content"])
    elif role == "function":
        yield _result(record["name"], record["content"])
    else:
        raise ValueError(
            f"its role is {role!r}, not user, assistant or tool; "
            "a system prompt belongs in instructions="
        )


def _item(item: Record) -> Iterator[ChatMessage]:
    if item["type"] == "function_call":
        yield AssistantMessage(calls=(_call(item["call_id"], item["name"], item["arguments"]),))
    elif item["type"] == "function_call_output":
        yield _result(item["call_id"], item["output"])
    elif not item["type"].endswith(_BOUND_TO_A_PROVIDER):
        raise ValueError(f"it has no role, and its type {item['type']!r} is not known")


def _assistant(record: Record) -> AssistantMessage:
    calls = [
        _call(call["id"], call["function"]["name"], call["function"].get("arguments"))
        for call in map(_record, record.get("tool_calls") or ())
    ]
    if old := record.get("function_call"):
        calls.append(_call(old["name"], old["name"], old.get("arguments")))
    parts = _parts(record.get("refusal") or (record.get("content") if calls else record["content"]))
    calls += [_call(p["id"], p["name"], p["input"]) for p in parts if p.get("type") == "tool_use"]
    text, media = _content([part for part in parts if part.get("type") != "tool_use"])
    if media:
        raise ValueError("only the user and tools can give an image or a file")
    return AssistantMessage(text=text, calls=tuple(calls))


def _call(call_id: str, name: str, arguments: Any) -> ToolCall:
    if isinstance(arguments, str):
        arguments = read_json(arguments.strip() or "{}")
    if nesting(arguments) > MAX_NESTING:
        raise ValueError(f"the arguments of a call are nested more than {MAX_NESTING} deep")
    return ToolCall(id=call_id, name=name, arguments=arguments or {})


def _result(call_id: str, content: Any, is_error: bool | None = False) -> ToolResults:
    text, media = _content(_parts(content))
    result = ToolResult(call_id=call_id, text=text, media=media, is_error=bool(is_error))
    return ToolResults(results=(result,))


def _parts(content: Any) -> list[Record]:
    parts = content if isinstance(content, list | tuple) else [content or ""]
    return [{"text": part} if isinstance(part, str) else _record(part) for part in parts]


def _content(parts: Sequence[Record]) -> tuple[str, tuple[Media, ...]]:
    pieces = [piece for part in parts if (piece := _piece(part))]
    text = "\n".join([piece for piece in pieces if not isinstance(piece, Media)])
    return encodable(text), tuple([piece for piece in pieces if isinstance(piece, Media)])


def _piece(part: Record) -> Any:
    """The text or the `Media` of one part of a message, or None if it has nothing to show."""
    match kind := part.get("type", "text"):
        case "text" | "input_text" | "output_text":
            return part["text"]
        case "refusal":
            return part["refusal"]
        case "image_url" | "input_image":
            link = part.get("image_url")
            return _linked(link["url"] if isinstance(link, Mapping) else link, "image/jpeg")
        case "file" | "input_file":
            file = part.get("file", part)
            data = file.get("file_data") or ""
            if data and not data.startswith("data:"):
                kind_of_file = mimetypes.guess_type(file.get("filename") or "")[0] or _PDF
                data = f"data:{kind_of_file};base64,{data}"
            return _linked(data or file.get("file_url"), _PDF)
        case "image" | "document":
            source = part["source"]
            if source["type"] == "text":
                return source["data"]
            if source["type"] == "base64":
                return Media(media_type=source["media_type"], data=source["data"])
            return _linked(source.get("url"), "image/jpeg" if kind == "image" else _PDF)
    if not kind.endswith(_BOUND_TO_A_PROVIDER):
        raise ValueError(f"a part of type {kind!r} cannot be sent to a model")
    return None


def _linked(url: str | None, usual_type: str) -> Media:
    if not url:
        raise ValueError("a file that a provider keeps cannot be sent; give its data or a URL")
    if not url.startswith("data:"):
        # Providers find out the type of what they fetch. Ours only tells an image from a PDF.
        return Media.model_validate({"media_type": usual_type, "url": url})
    header, _, data = url.removeprefix("data:").partition(",")
    if not header.endswith(";base64"):
        raise ValueError("a data: URL must be in base64")
    media_type = header.partition(";")[0].replace("image/jpg", "image/jpeg")
    return Media.model_validate({"media_type": media_type, "data": data})
