"""Tool use for models whose chat template has none: examples, and a grammar for every reply.

Each reply is one JSON object, `{"tool": ..., "arguments": ...}` or `{"answer": ...}`. llama.cpp
enforces its schema while sampling, so a call always names a real tool and fits its parameters.
"""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from fourfold.history import (
    AssistantMessage,
    ChatMessage,
    History,
    ToolCall,
    ToolResults,
    ToolSpec,
    UserMessage,
)
from fourfold.models.base import Listener, Model, ModelRequest, Reply
from fourfold.models.local import examples
from fourfold.support.values import Json, shorten

_PAGER = "read_result"
_FILLER = frozenset({"the", "for", "and", "with", "from", "that", "this", "what", "its", "are"})


async def complete(wire: Model, request: ModelRequest, *, tiny: bool) -> Reply:
    """One reply from `wire`, which sees only plain text and a schema."""
    history = request.history
    tools = offered(history, tiny=tiny) if request.use_tools else []
    if not tools:
        return await _answer(wire, request)
    menu = "\n".join([examples.TOOLS, *map(_signature, tools)])
    system = f"{history.system}\n\nUse a tool to answer each request.\nTools:\n{menu}".lstrip()
    prompt = History(_as_text([*examples.TURNS, *history], wrap=True), system=system)
    listener = Listener() if request.schema else _AnswerListener(request.listener)
    reply = await wire.complete(ModelRequest(prompt, schema=actions(tools), listener=listener))
    action = _parse(reply.message.text)
    if "tool" not in action and request.schema:
        typed = await _answer(wire, request)
        return replace(typed, usage=typed.usage + reply.usage)
    if "tool" in action and reply.stop == "answer":
        call = ToolCall(name=action["tool"], arguments=action["arguments"], id=secrets.token_hex(8))
        return replace(reply, message=AssistantMessage(calls=(call,)), stop="tool_calls")
    return replace(reply, message=AssistantMessage(text=action.get("answer", "")))


async def _answer(wire: Model, request: ModelRequest) -> Reply:
    prompt = History(_as_text(request.history.messages, wrap=False), system=request.history.system)
    return await wire.complete(replace(request, history=prompt))


def offered(history: History, *, tiny: bool) -> list[ToolSpec]:
    """The tools worth showing now. Each one more makes a wrong choice likelier."""
    results = (r for m in history if isinstance(m, ToolResults) for r in m.results)
    was_cut = any(_PAGER in result.text for result in results)
    tools = [tool for tool in history.tools.specs if was_cut or tool.name != _PAGER]
    if not (tiny and tools and isinstance(last := history.messages[-1], UserMessage)):
        return tools
    # A tiny model picks among tools little better than chance; shared words pick better.
    asked = _stems(last.text)
    scores = [len(asked & _stems(_signature(tool))) for tool in tools]
    best = max(scores)
    return [tool for tool, score in zip(tools, scores, strict=True) if score == best]


def _stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"[^\W\d_]{3,}", text.lower()) if word not in _FILLER}


def _signature(tool: ToolSpec) -> str:
    summary = shorten(" ".join(tool.description.split("\n\n")[0].split()), 200)
    return f"{tool.name}({', '.join(tool.parameters.get('properties', ()))}): {summary}"


def actions(tools: Sequence[ToolSpec]) -> Json:
    """The schema of a reply: a call of one of `tools`, or an answer."""
    calls = [
        _object(tool={"const": tool.name}, arguments={"$ref": f"#/$defs/{tool.name}"})
        for tool in tools
    ]
    return {
        "anyOf": [*calls, _object(answer={"type": "string"})],
        "$defs": {tool.name: _moved(tool.parameters, f"#/$defs/{tool.name}") for tool in tools},
    }


def _object(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _moved(schema: Json, root: str) -> Any:
    """A schema whose references still resolve once it is nested at `root`."""
    return json.loads(json.dumps(schema).replace('"$ref": "#', f'"$ref": "{root}'))


def _as_text(messages: Sequence[ChatMessage], *, wrap: bool) -> Iterator[ChatMessage]:
    for message in messages:
        if isinstance(message, ToolResults):
            yield UserMessage(text="\n".join(f"Result: {r.text}" for r in message.results))
        elif isinstance(message, UserMessage):
            yield message
        elif message.calls or wrap:
            calls: list[Json] = [{"tool": c.name, "arguments": c.arguments} for c in message.calls]
            lines = [json.dumps(a, ensure_ascii=False) for a in calls or [{"answer": message.text}]]
            yield AssistantMessage(text="\n".join(lines))
        else:
            yield message.portable()


def _parse(text: str) -> Json:
    """As much of a reply as has arrived."""
    try:
        return dict(from_json(text, allow_partial="trailing-strings"))
    except ValueError:
        return {}


class _AnswerListener(Listener):
    """Passes on an answer's text as it arrives, without the JSON around it."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._heard = ""
        self._passed = 0

    def text(self, piece: str) -> None:
        self._heard += piece
        if fresh := _parse(self._heard).get("answer", "")[self._passed :]:
            self._passed += len(fresh)
            self._listener.text(fresh)
