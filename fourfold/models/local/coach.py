"""Tool use for models whose chat template has none: examples, and a grammar for every reply.

Each reply is one line of JSON: a thought, then a call or the answer. llama.cpp enforces its schema
while sampling, so a call always names a real tool and fits its parameters. The calls for a request
and their results all stand in one turn of the assistant, because a small model takes any turn of
the user for a cue to answer. A tiny model is good for one call, and is asked for no thought.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from fourfold.history import (
    AssistantMessage,
    ChatMessage,
    History,
    ToolResults,
    ToolSpec,
    UserMessage,
)
from fourfold.models.base import Listener, ModelRequest, Planning, Reply, Stop
from fourfold.models.calls import accept_calls
from fourfold.models.local import examples, planning, tiny_examples
from fourfold.models.local.writer import Turn, Writer
from fourfold.models.openai_schema import for_a_grammar
from fourfold.support.values import Json, shorten

_HOW = (
    "Solve each request step by step, with only those of its tools that it needs. "
    "Never guess a value that a tool can give."
)
_THOUGHT = {"type": "string", "maxLength": 300}
_PAGER = "read_result"
_FILLER = frozenset({"the", "for", "and", "with", "from", "that", "this", "what", "its", "are"})


async def complete(writer: Writer, request: ModelRequest, *, tiny: bool) -> Reply:
    history = request.history
    if request.planning:
        return await _plan(writer, request, request.planning)
    tools = offered(history, tiny=tiny) if request.use_tools else []
    if not tools:
        return await _answer(writer, request)
    turns = _for_one_step(history, tools) if tiny else _for_several_steps(history, tools)
    schema = _actions(tools, {} if tiny else {"thought": _THOUGHT})
    listener = _Unwrapper(request.listener, tells_answer=not request.schema)
    reply = await writer.write(turns, listener, json_schema=for_a_grammar(schema))
    action = _parse(reply.message.text)
    thought = action.get("thought", "")
    if "answer" not in action:
        raw = [("", action.get("tool"), action.get("arguments"))]
        stop: Stop = "tool_calls" if reply.stop == "answer" else reply.stop
        calls, stop, problem = accept_calls(raw, stop, request, has_text=False)
        message = AssistantMessage(text=thought if calls else "", calls=calls)
        return replace(reply, message=message, stop=stop, problem=problem, reasoning=thought)
    if request.schema:
        typed = await _answer(writer, request)
        return replace(typed, usage=typed.usage + reply.usage, reasoning=thought)
    return replace(reply, message=AssistantMessage(text=action["answer"]), reasoning=thought)


async def _plan(writer: Writer, request: ModelRequest, facts: Planning) -> Reply:
    history = request.history
    tools = offered(history, tiny=False)
    turns = [("system", f"{planning.HOW}\n\n{history.system}".strip())]
    for signatures, asked, program in planning.EXAMPLES:
        turns += _menu(signatures), ("user", f"Request: {asked}"), ("assistant", program)
    turns.append(_menu(_signature(tool, facts.returns.get(tool.name, "")) for tool in tools))
    turns += _in_lines(history.messages[:-1])
    if facts.rejection:
        turns.append(("user", facts.rejection))
    reply = await writer.write(turns, Listener(), grammar=planning.grammar(tools))
    program = reply.message.text
    plan = planning.as_plan(program, facts.finished, history.tools.names)
    return replace(reply, message=AssistantMessage(text=json.dumps(plan)), reasoning=program)


async def _answer(writer: Writer, request: ModelRequest) -> Reply:
    history, listener = request.history, request.listener
    turns = [("system", history.system)] if history.system else []
    turns += _in_turns(history, wrap=False)
    if request.schema:
        return await writer.write(turns, listener, json_schema=for_a_grammar(request.schema))
    if request.use_tools or not history.tools.specs:
        return await writer.write(turns, listener)
    # Asked in prose about its work, a small model copies out the record instead of answering.
    schema = for_a_grammar(_object(answer={"type": "string"}))
    reply = await writer.write(turns, _Unwrapper(listener, tells_answer=True), json_schema=schema)
    return replace(
        reply, message=AssistantMessage(text=_parse(reply.message.text).get("answer", ""))
    )


def _for_several_steps(history: History, tools: Sequence[ToolSpec]) -> Iterator[Turn]:
    """What changes least comes first, because llama.cpp reads only what follows a cached start."""
    yield "system", f"{_HOW}\n\n{history.system}".strip()
    for example in examples.SEVERAL_STEPS:
        yield from _worked(example)
    yield _menu(map(_signature, tools))
    yield from _in_lines(history)


def _for_one_step(history: History, tools: Sequence[ToolSpec]) -> Iterator[Turn]:
    menu = "\n".join([tiny_examples.TOOLS, *map(_signature, tools)])
    yield (
        "system",
        f"{history.system}\n\nUse a tool to answer each request.\nTools:\n{menu}".lstrip(),
    )
    yield from _in_turns([*tiny_examples.TURNS, *history], wrap=True)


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


def _signature(tool: ToolSpec, returns: str = "") -> str:
    summary = shorten(" ".join(tool.description.split("\n\n")[0].split()), 200)
    fields = f" Gives {returns}." if "{" in returns else ""
    return f"{tool.name}({', '.join(tool.parameters.get('properties', ()))}): {summary}{fields}"


def _actions(tools: Sequence[ToolSpec], first: Json) -> Json:
    """The schema of a reply: the `first` fields, then a call of one of `tools` or an answer."""
    calls = [
        _object(**first, tool={"const": tool.name}, arguments={"$ref": f"#/$defs/{tool.name}"})
        for tool in tools
    ]
    return {
        "anyOf": [*calls, _object(**first, answer={"type": "string"})],
        "$defs": {tool.name: _moved(tool.parameters, f"#/$defs/{tool.name}") for tool in tools},
    }


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _moved(schema: Json, root: str) -> Any:
    """A schema whose references still resolve once it is nested at `root`."""
    return json.loads(json.dumps(schema).replace('"$ref": "#', f'"$ref": "{root}'))


def _menu(signatures: Iterable[str]) -> Turn:
    return "user", "\n".join(["Tools:", *signatures])


def _worked(example: examples.Example) -> Iterator[Turn]:
    yield _menu(example.tools)
    yield "user", f"Request: {example.request}"
    for thought, tool, arguments, result in example.steps:
        yield _line(thought=thought, tool=tool, arguments=arguments)
        yield "assistant", _result(result)
    yield _line(thought=example.thought, answer=example.answer)


def _in_lines(messages: Iterable[ChatMessage]) -> Iterator[Turn]:
    for message in messages:
        if isinstance(message, UserMessage):
            yield "user", f"Request: {message.text}" if message.by == "user" else message.text
        elif isinstance(message, ToolResults):
            yield from [
                ("assistant", _result(result.text, result.is_error)) for result in message.results
            ]
        elif not message.calls:
            yield _line(thought=examples.DONE, answer=message.text)
        else:
            for call in message.calls:
                yield _line(thought=message.text, tool=call.name, arguments=call.arguments)


def _in_turns(messages: Iterable[ChatMessage], *, wrap: bool) -> Iterator[Turn]:
    """Without thoughts, and with results as the user's turns, which is the cue to answer."""
    for message in messages:
        if isinstance(message, ToolResults):
            yield from [("user", _result(r.text, r.is_error)) for r in message.results]
        elif isinstance(message, UserMessage) or not (message.calls or wrap):
            yield message.role, message.text
        else:
            calls = [_line(tool=call.name, arguments=call.arguments) for call in message.calls]
            yield from calls or [_line(answer=message.text)]


def _line(**action: object) -> Turn:
    return "assistant", json.dumps(action, ensure_ascii=False)


def _result(text: str, is_error: bool = False) -> str:
    """Indented, so that no line of it passes for one that the model wrote."""
    return ("Result: Error: " if is_error else "Result: ") + "\n  ".join(text.splitlines())


def _parse(text: str) -> Json:
    """As much of a reply as has arrived."""
    try:
        return dict(from_json(text, allow_partial="trailing-strings"))
    except ValueError:
        return {}


class _Unwrapper(Listener):
    """Passes on the thought and the answer as they arrive, without the JSON around them."""

    def __init__(self, listener: Listener, *, tells_answer: bool) -> None:
        self._tell = {"thought": listener.reasoning}
        if tells_answer:
            self._tell["answer"] = listener.text
        self._heard = ""
        self._passed = dict.fromkeys(self._tell, 0)

    def text(self, piece: str) -> None:
        self._heard += piece
        action = _parse(self._heard)
        for field, tell in self._tell.items():
            if fresh := action.get(field, "")[self._passed[field] :]:
                self._passed[field] += len(fresh)
                tell(fresh)
