"""A turn as each dialect streams it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fourfold.history import ToolCall
from fourfold.support.values import Json
from fourfold.testing.context import to_search_for
from fourfold.testing.rules import sealed, signature
from fourfold.testing.turns import words


@dataclass(frozen=True)
class Speech:
    request: Json
    number: int
    thought: str
    text: str
    calls: list[ToolCall]
    input_tokens: int

    @property
    def found(self) -> list[Json]:
        return to_search_for(self.request, [call.name for call in self.calls])

    @property
    def output_tokens(self) -> int:
        return len(words(self.text)) + 10 * len(self.calls)


def frame(event: Json | str) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _halves(call: ToolCall) -> tuple[str, str]:
    arguments = json.dumps(call.arguments)
    return arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]


def anthropic_events(speech: Speech) -> Iterator[tuple[Json | str, bool]]:
    """Each event, and whether it carries a piece of what the model says."""
    request = speech.request
    blocks: list[tuple[Json, list[Json]]] = []
    if speech.thought:
        signed = signature(request, len(request["messages"]), speech.thought)
        deltas = [{"type": "thinking_delta", "thinking": word} for word in words(speech.thought)]
        deltas.append({"type": "signature_delta", "signature": signed})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if speech.text:
        deltas = [{"type": "text_delta", "text": word} for word in words(speech.text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    if found := speech.found:
        search = {"id": f"srvtoolu_{speech.number}", "name": "tool_search_tool_bm25", "input": {}}
        query = json.dumps({"query": " ".join(tool["name"] for tool in found)})
        deltas = [{"type": "input_json_delta", "partial_json": query}]
        blocks.append(({"type": "server_tool_use", **search}, deltas))
        references = [{"type": "tool_reference", "tool_name": tool["name"]} for tool in found]
        content = {"type": "tool_search_tool_search_result", "tool_references": references}
        result = {"tool_use_id": search["id"], "content": content}
        blocks.append(({"type": "tool_search_tool_result", **result}, []))
    for index, call in enumerate(speech.calls):
        call_id = call.id or f"toolu_{speech.number}_{index}"
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(call)]
        blocks.append(({"type": "tool_use", "id": call_id, "name": call.name, "input": {}}, deltas))
    message = {
        "id": f"msg_{speech.number}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [],
        "usage": {"input_tokens": speech.input_tokens, "output_tokens": 0},
    }
    yield {"type": "message_start", "message": message}, False
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}, False
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}, True
        yield {"type": "content_block_stop", "index": index}, False
    stop = {"stop_reason": "tool_use" if speech.calls else "end_turn"}
    usage = {"output_tokens": speech.output_tokens}
    yield {"type": "message_delta", "delta": stop, "usage": usage}, False
    yield {"type": "message_stop"}, False


def chat_events(speech: Speech) -> Iterator[tuple[Json | str, bool]]:
    """Each event, and whether it carries a piece of what the model says."""
    head = {
        "id": f"chatcmpl-{speech.number}",
        "object": "chat.completion.chunk",
        "model": speech.request["model"],
    }

    def chunk(delta: Json, finish: str | None = None) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant"}), False
    for word in words(speech.thought):
        yield chunk({"reasoning_content": word}), True
    for word in words(speech.text):
        yield chunk({"content": word}), True
    for index, call in enumerate(speech.calls):
        call_id = call.id or f"call_{speech.number}_{index}"
        start = {"index": index, "id": call_id, "type": "function", "function": {"name": call.name}}
        yield chunk({"tool_calls": [start]}), False
        for half in _halves(call):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]}), True
    yield chunk({}, "tool_calls" if speech.calls else "stop"), False
    usage = {"prompt_tokens": speech.input_tokens, "completion_tokens": speech.output_tokens}
    yield {**head, "choices": [], "usage": usage}, False
    yield "[DONE]", False


def responses_events(speech: Speech) -> Iterator[tuple[Json | str, bool]]:
    """Each event, and whether it carries a piece of what the model says."""
    # Each item as it begins, what it has gained when it is done, and its deltas with their name.
    items: list[tuple[Json, Json, str, Sequence[str]]] = []
    if speech.thought:
        name = f"rs_scripted_{speech.number}"
        summary = [{"type": "summary_text", "text": speech.thought}]
        start: Json = {"type": "reasoning", "id": name, "summary": []}
        end: Json = {"summary": summary, "encrypted_content": sealed(name)}
        items.append((start, end, "reasoning_summary_text", words(speech.thought)))
    if speech.text:
        start = {
            "type": "message",
            "id": f"msg_{speech.number}",
            "role": "assistant",
            "content": [],
        }
        if speech.thought:
            start["phase"] = "commentary" if speech.calls else "final_answer"
        content = [{"type": "output_text", "text": speech.text, "annotations": []}]
        end = {"content": content, "status": "completed"}
        items.append((start, end, "output_text", words(speech.text)))
    if found := speech.found:
        paths = {"paths": [tool["name"] for tool in found]}
        for kind, end in ("call", {"arguments": paths}), ("output", {"tools": found}):
            start = {"type": f"tool_search_{kind}", "id": f"ts_{kind}_{speech.number}"}
            items.append((start | {"execution": "server"}, end, "", ()))
    for index, call in enumerate(speech.calls):
        name = f"{speech.number}_{index}"
        start = {"type": "function_call", "id": f"fc_{name}", "name": call.name, "arguments": ""}
        start["call_id"] = call.id or f"call_{name}"
        end = {"arguments": json.dumps(call.arguments), "status": "completed"}
        items.append((start, end, "function_call_arguments", _halves(call)))
    head = {"id": f"resp_{speech.number}", "object": "response", "model": speech.request["model"]}
    begun = {**head, "status": "in_progress", "output": []}
    yield {"type": "response.created", "response": begun}, False
    for index, (start, end, name, pieces) in enumerate(items):
        at = {"output_index": index}
        yield {"type": "response.output_item.added", **at, "item": start}, False
        for piece in pieces:
            delta = {"type": f"response.{name}.delta", "item_id": start["id"], "delta": piece}
            yield delta | at, True
        yield {"type": "response.output_item.done", **at, "item": start | end}, False
    usage = {"input_tokens": speech.input_tokens, "output_tokens": speech.output_tokens}
    output = [start | end for start, end, _, _ in items]
    done = {**head, "status": "completed", "output": output, "usage": usage}
    yield {"type": "response.completed", "response": done}, False
