"""A scripted model server for benchmarks: Messages, Chat Completions and Responses.

The server keeps no state. The first user message holds the script, for example
``steps=10 width=1 delay_ms=0 seed=7``; see `script.Script`. Each request is answered
with the next ``width`` calls to ``add(a, b)`` or, after ``steps`` rounds, with a final
answer computed from the tool results in the request. A tool call without a result gets
HTTP 400, as it does from the real APIs.

Run ``python model_server.py``; it binds 127.0.0.1 and prints the port.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import orjson
import uvloop
from script import Script

Json = dict[str, Any]


class BadRequestError(Exception):
    """The conversation is one that a real API would refuse."""


@dataclass(frozen=True)
class Turn:
    """What the model says next: tool calls (id, arguments) or pieces of text."""

    script: Script
    calls: list[tuple[str, Json]]
    pieces: list[str]


def text_of(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join(block.get("text", "") for block in content)


def anthropic_results(messages: list[Json]) -> list[str]:
    results: list[str] = []
    pending: list[str] = []
    for message in messages:
        blocks = [] if isinstance(message["content"], str) else message["content"]
        if message["role"] == "assistant":
            if pending:
                break
            pending = [b["id"] for b in blocks if b["type"] == "tool_use"]
            continue
        for block in blocks:
            if block["type"] == "tool_result":
                if block["tool_use_id"] not in pending:
                    raise BadRequestError(f"unexpected tool_use_id {block['tool_use_id']}")
                pending.remove(block["tool_use_id"])
                results.append(text_of(block["content"]))
    if pending:
        raise BadRequestError(f"tool_use ids were found without tool_result blocks: {pending}")
    return results


def openai_results(messages: list[Json]) -> list[str]:
    results: list[str] = []
    pending: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in pending:
                raise BadRequestError(f"unexpected tool_call_id {message['tool_call_id']}")
            pending.remove(message["tool_call_id"])
            results.append(text_of(message["content"]))
        elif pending:
            break
        else:
            pending = [call["id"] for call in message.get("tool_calls") or ()]
    if pending:
        raise BadRequestError(f"tool_call_ids did not have response messages: {pending}")
    return results


def responses_results(items: list[Json]) -> list[str]:
    results: list[str] = []
    pending: list[str] = []
    for item in items:
        if item.get("type") == "function_call":
            pending.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            if item["call_id"] not in pending:
                raise BadRequestError(f"no tool call found for output {item['call_id']}")
            pending.remove(item["call_id"])
            results.append(text_of(item["output"]))
    if pending:
        raise BadRequestError(f"no tool output found for function calls {pending}")
    return results


def next_turn(request: Json, messages: list[Json], raw_results: list[str]) -> Turn:
    first = next(m for m in messages if m.get("role") == "user")
    script = Script.parse(text_of(first["content"]))
    results = [int(text) for text in raw_results]
    done = len(results)
    if done >= script.steps * script.width:
        return Turn(script, [], script.answer_pieces(results))
    if not any(t.get("function", t).get("name") == "add" for t in request.get("tools") or ()):
        raise BadRequestError("the request does not offer the tool `add`")
    calls = [
        (f"toolu_{script.seed:08d}{i:016d}", script.arguments(i))
        for i in range(done, done + script.width)
    ]
    return Turn(script, calls, [])


def message_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


def anthropic_json(turn: Turn, model: str) -> Json:
    content: list[Json] = [
        {"type": "tool_use", "id": call_id, "name": "add", "input": arguments}
        for call_id, arguments in turn.calls
    ]
    return {
        "id": message_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content or [{"type": "text", "text": "".join(turn.pieces)}],
        "stop_reason": "tool_use" if turn.calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 10, "output_tokens": 5},
    }


def anthropic_sse(turn: Turn, model: str) -> Iterator[bytes]:
    def event(kind: str, **fields: object) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (kind.encode(), orjson.dumps({"type": kind, **fields}))

    message = anthropic_json(turn, model)
    yield event("message_start", message={**message, "content": [], "stop_reason": None})
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            start = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in turn.pieces]
        else:
            start = {**block, "input": {}}
            partial = orjson.dumps(block["input"]).decode()
            deltas = [{"type": "input_json_delta", "partial_json": partial}]
        yield event("content_block_start", index=index, content_block=start)
        for delta in deltas:
            yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=stop, usage={"output_tokens": 5})
    yield event("message_stop")


def openai_json(turn: Turn, model: str) -> Json:
    message: Json = {"role": "assistant", "content": "".join(turn.pieces) or None}
    if turn.calls:
        message["tool_calls"] = [
            {
                "id": call_id,
                "type": "function",
                "function": {"name": "add", "arguments": orjson.dumps(arguments).decode()},
            }
            for call_id, arguments in turn.calls
        ]
    finish = "tool_calls" if turn.calls else "stop"
    return {
        "id": message_id("chatcmpl-"),
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
    }


def openai_sse(turn: Turn, model: str) -> Iterator[bytes]:
    whole = openai_json(turn, model)
    (choice,) = whole.pop("choices")
    usage = whole.pop("usage")
    whole["object"] = "chat.completion.chunk"

    def chunk(delta: Json, finish: str | None = None) -> bytes:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return b"data: %b\n\n" % orjson.dumps({**whole, "choices": choices})

    yield chunk({"role": "assistant"})
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        yield chunk({"tool_calls": [{"index": index, **call}]})
    for piece in turn.pieces:
        yield chunk({"content": piece})
    yield chunk({}, choice["finish_reason"])
    yield b"data: %b\n\n" % orjson.dumps({**whole, "choices": [], "usage": usage})
    yield b"data: [DONE]\n\n"


def responses_json(turn: Turn, model: str) -> Json:
    items: list[Json] = [
        {
            "type": "function_call",
            "id": message_id("fc_"),
            "call_id": call_id,
            "name": "add",
            "arguments": orjson.dumps(arguments).decode(),
        }
        for call_id, arguments in turn.calls
    ]
    text = {"type": "output_text", "text": "".join(turn.pieces), "annotations": []}
    message = {"type": "message", "id": message_id("msg_"), "role": "assistant", "content": [text]}
    return {
        "id": message_id("resp_"),
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "completed",
        "output": [{**item, "status": "completed"} for item in items or [message]],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 10,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 5,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 15,
        },
    }


def responses_sse(turn: Turn, model: str) -> Iterator[bytes]:
    numbers = count()

    def event(kind: str, **fields: object) -> bytes:
        data = {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}
        return b"event: response.%b\ndata: %b\n\n" % (kind.encode(), orjson.dumps(data))

    whole = responses_json(turn, model)
    begun = {**whole, "status": "in_progress", "output": [], "usage": None}
    yield event("created", response=begun)
    yield event("in_progress", response=begun)
    for index, item in enumerate(whole["output"]):
        at = {"item_id": item["id"], "output_index": index}
        empty = {"content": []} if item["type"] == "message" else {"arguments": ""}
        start = {**item, **empty, "status": "in_progress"}
        yield event("output_item.added", output_index=index, item=start)
        if item["type"] == "message":
            at["content_index"], (part,) = 0, item["content"]
            yield event("content_part.added", **at, part={**part, "text": ""})
            for piece in turn.pieces:
                yield event("output_text.delta", **at, delta=piece, logprobs=[])
            yield event("output_text.done", **at, text=part["text"], logprobs=[])
            yield event("content_part.done", **at, part=part)
        else:
            yield event("function_call_arguments.delta", **at, delta=item["arguments"])
            yield event("function_call_arguments.done", **at, arguments=item["arguments"])
        yield event("output_item.done", output_index=index, item=item)
    yield event("completed", response=whole)


@dataclass(frozen=True)
class Dialect:
    results: Callable[[list[Json]], list[str]]
    json: Callable[[Turn, str], Json]
    sse: Callable[[Turn, str], Iterator[bytes]]
    field: str = "messages"


ROUTES = {
    b"/v1/messages": Dialect(anthropic_results, anthropic_json, anthropic_sse),
    b"/v1/chat/completions": Dialect(openai_results, openai_json, openai_sse),
    b"/v1/responses": Dialect(responses_results, responses_json, responses_sse, "input"),
}
JSON_HEAD = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
SSE_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)


def json_response(status: bytes, payload: Json) -> bytes:
    body = orjson.dumps(payload)
    return JSON_HEAD % (status, len(body)) + body


def error_response(status: bytes, message: str) -> bytes:
    error = {"type": "invalid_request_error", "message": message}
    return json_response(status, {"type": "error", "error": error})


async def respond(path: bytes, body: bytes, writer: asyncio.StreamWriter) -> None:
    dialect = ROUTES.get(path.partition(b"?")[0])
    if dialect is None:
        writer.write(error_response(b"404 Not Found", "unknown path"))
        return
    try:
        request = orjson.loads(body)
        model, messages = request["model"], request[dialect.field]
        turn = next_turn(request, messages, dialect.results(messages))
    except (BadRequestError, KeyError, StopIteration, TypeError, ValueError) as error:
        writer.write(error_response(b"400 Bad Request", repr(error)))
        return
    if turn.script.delay_ms:
        await asyncio.sleep(turn.script.delay_ms / 1000)
    if not request.get("stream"):
        writer.write(json_response(b"200 OK", dialect.json(turn, model)))
        return
    # One HTTP chunk per event, whether or not they share a TCP segment.
    chunks = [b"%x\r\n%b\r\n" % (len(event), event) for event in dialect.sse(turn, model)]
    parts = [SSE_HEAD, *chunks, b"0\r\n\r\n"]
    if not turn.script.gap_ms:
        writer.write(b"".join(parts))
        return
    for part in parts:
        writer.write(part)
        await asyncio.sleep(turn.script.gap_ms / 1000)


async def serve_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while not writer.is_closing():
            head = await reader.readuntil(b"\r\n\r\n")
            length = head.lower().partition(b"\r\ncontent-length:")[2].partition(b"\r\n")[0]
            body = await reader.readexactly(int(length or 0))
            await respond(head.split(b" ", 2)[1], body, writer)
    except (asyncio.IncompleteReadError, ConnectionError, RuntimeError):
        pass  # The client went away; uvloop reports a write after that as RuntimeError.
    finally:
        writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve_connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
