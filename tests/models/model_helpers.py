"""Shared by the tests of the model layer."""

import json

from fourfold.history import History, ToolResult, ToolResults, ToolSpec, ToolSpecs
from fourfold.models import Listener, ModelRequest
from fourfold.models.anthropic_codec import AnthropicReader
from fourfold.models.chat_codec import ChatReader
from fourfold.models.prices import Tariff
from fourfold.models.responses_codec import ResponsesReader
from fourfold.testing import Raw

TOOLS = ToolSpecs([ToolSpec(name="add", description="Add.", parameters={"type": "object"})])
SSE = "text/event-stream"
UNPRICED = Tariff("no-such-model", "http://127.0.0.1")


class Heard(Listener):
    def __init__(self):
        self.pieces, self.thoughts, self.retries = [], [], []

    def text(self, piece):
        self.pieces.append(piece)

    def reasoning(self, piece):
        self.thoughts.append(piece)

    def discard(self):
        self.pieces.clear()

    def retry(self, error, delay):
        self.retries.append((error, delay))
        self.pieces.clear()


def ask(*messages, **options):
    history = History(messages or ["Hello"], system="Be brief.", tools=TOOLS)
    return ModelRequest(history, listener=Heard(), **options)


def answer_calls(history, message):
    history.append(message)
    results = tuple(ToolResult(call_id=call.id, text="ok") for call in message.calls)
    history.append(ToolResults(results=results) if results else "Go on.")


def read(api, chunks, request=None, status=200, content_type=SSE):
    kind = {"anthropic": AnthropicReader, "responses": ResponsesReader}.get(api, ChatReader)
    reader = kind(request or ask(), "here", UNPRICED)
    reader.start(status, {"content-type": content_type})
    for chunk in chunks:
        reader.feed(chunk)
    return reader.finish()


def split(whole, cuts):
    points = [0, *sorted(cut % (len(whole) + 1) for cut in cuts), len(whole)]
    return [whole[points[i] : points[i + 1]] for i in range(len(points) - 1)]


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def chat_stream(*deltas, finish="stop"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return sse(*chunks, {"choices": [{"delta": {}, "finish_reason": finish}]}) + b"data: [DONE]\n\n"


def fragment(arguments, name=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


def claude_reply(stop, *blocks):
    return {"content": blocks, "stop_reason": stop, "usage": {"input_tokens": 1}}


def streamed(body):
    return Raw(200, body, {"content-type": SSE})


def refused(status, message="no", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw(status, {"error": {"message": message}}, headers)
