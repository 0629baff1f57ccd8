"""Tool calls for models that can only write text."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import replace

from fourfold.errors import ModelError
from fourfold.history import AssistantMessage, ChatMessage, History, ToolResults, UserMessage
from fourfold.models.base import Listener, Model, ModelRequest, Reply, Stop
from fourfold.models.calls import RawCall, accept_calls
from fourfold.models.codec import dumps
from fourfold.models.resolve import resolve_model

_ORIGIN = "text protocol"
_FORMAT = """\
To use a tool, reply in exactly this form and then stop:

Thought: why you need the tool
Action: the name of the tool
Action Input: its arguments, as one JSON object ({} if there are none)

The result comes back as "Observation:". Never write an observation yourself.
When you have the answer, reply in exactly this form:

Thought: why you are done
Final Answer: the answer"""
# Its tools do jobs that no real tool does, because a model would prefer them to the real ones.
_EXAMPLE = """\
A request may take several steps, one in each reply. Never guess a value that a tool can give.
Here is an example, with tools that you do not have, for "Where does Ember's rider live?":

Thought: First, I need to get Ember's rider with rider_of.
Action: rider_of
Action Input: {"dragon": "Ember"}
Observation: Sir Kay
Thought: The rider is Sir Kay. Next, I need to get the castle with find_castle.
Action: find_castle
Action Input: {"knight": "Sir Kay"}
Observation: Greymoor
Thought: The castle is Greymoor. That answers the request.
Final Answer: Ember's rider, Sir Kay, lives at Greymoor."""
_LAST_TURN = 'No tool may be used now. Reply with "Final Answer:" and what you have.'

_MARKER = re.compile(
    r"^[ \t]{0,8}(\*\*)?(thought|action input|action|observation|final answer)(?: \d{1,3})?"
    r"(?(1)(?::\*\*|\*\*:)|:)",
    re.IGNORECASE | re.MULTILINE | re.ASCII,
)
_LONGEST_MARKER = 32
_value_at = json.JSONDecoder().raw_decode


class TextProtocol(Model):
    """Gives a model without native tool calls the Thought / Action / Final Answer format."""

    per_loop = True

    def __init__(self, model: str | Model) -> None:
        self.model = resolve_model(model)
        self._describe()

    def _describe(self) -> None:
        self.name, self.provider = self.model.name, self.model.provider
        self.max_tokens, self.context_window = self.model.max_tokens, self.model.context_window

    def cost_of(self, input_tokens: int, output_tokens: int) -> float | None:
        return self.model.cost_of(input_tokens, output_tokens)

    async def open(self) -> None:
        await self.keep(self.model)
        self._describe()  # A local model knows its window only once it is loaded.

    async def complete(self, request: ModelRequest) -> Reply:
        if not request.history.tools.specs:
            return await self.model.complete(request)
        stream = _AnswerStream(request.listener)
        plain = ModelRequest(_as_text(request), listener=stream, has_fallback=request.has_fallback)
        reply = await self.model.complete(plain)
        reply = _read(reply, request)
        if not reply.message.calls and not reply.message.native:
            stream.finish(reply.message.text)
        return reply


def _as_text(request: ModelRequest) -> History:
    history = request.history
    tools = "\n".join(
        f"- {spec.name}: {spec.description}\n  Arguments: {dumps(spec.parameters).decode()}"
        for spec in history.tools.specs
    )
    system = f"{history.system}\n\nYou have these tools:\n{tools}\n\n{_FORMAT}\n\n{_EXAMPLE}"
    messages: list[ChatMessage] = []
    closing = [] if request.use_tools else [UserMessage(text=_LAST_TURN)]
    for message in map(_written, [*history, *closing]):
        # The chat templates of such models often insist that the roles alternate.
        if isinstance(message, UserMessage) and messages and isinstance(messages[-1], UserMessage):
            text, media = f"{messages[-1].text}\n\n{message.text}", messages[-1].media
            messages[-1] = UserMessage(text=text, media=media + message.media)
        else:
            messages.append(message)
    return History(messages, system=system.lstrip())


def _written(message: ChatMessage) -> UserMessage | AssistantMessage:
    if isinstance(message, UserMessage):
        return message
    if isinstance(message, ToolResults):
        text = "\n".join(f"Observation: {result.text}" for result in message.results)
        return UserMessage(text=text, media=sum((r.media for r in message.results), ()))
    if message.origin == _ORIGIN:
        return AssistantMessage(text=message.native)
    if not message.calls:
        return AssistantMessage(text=f"Final Answer: {message.text}")
    lines = [f"Thought: {message.text}"] if message.text else []
    for call in message.calls:
        lines += f"Action: {call.name}", f"Action Input: {dumps(call.arguments).decode()}"
    return AssistantMessage(text="\n".join(lines))


def _sections(text: str) -> tuple[list[tuple[str, str]], bool]:
    """Each marker with its text, and whether the model went on to make up an observation."""
    sections: list[tuple[str, str]] = []
    kind, start = "", 0
    for marker in _MARKER.finditer(text):
        found = marker[2].lower()
        if found == "observation":
            return [*sections, (kind, text[start : marker.start()].strip())], True
        if kind != "final answer":  # An answer may well have a line that starts with "Action:".
            sections.append((kind, text[start : marker.start()].strip()))
            kind, start = found, marker.end()
    return [*sections, (kind, text[start:].strip())], False


def _actions(sections: list[tuple[str, str]]) -> list[RawCall] | None:
    """The calls, or None if an Action and an Action Input do not pair up."""
    steps = [section for section in sections if section[0].startswith("action")]
    calls: list[RawCall] = []
    for at in range(0, len(steps), 2):
        if [kind for kind, _ in steps[at : at + 2]] != ["action", "action input"]:
            return None
        name = steps[at][1].partition("\n")[0].strip("`'\"* \r")
        arguments = steps[at + 1][1].strip("`").removeprefix("json").strip()
        end = len(arguments)
        with suppress(RecursionError, ValueError):
            end = _value_at(arguments)[1]
        calls.append(("", name, arguments[:end]))
        if end < len(arguments):  # The rest may be a made-up result, and what follows rests on it.
            break
    return calls


def _read(reply: Reply, request: ModelRequest) -> Reply:
    sections, invented = _sections(reply.message.text)
    acted = next((i for i, (kind, _) in enumerate(sections) if kind.startswith("action")), None)
    thought = "\n".join(t for kind, t in sections[:acted] if kind in ("", "thought") and t)
    reasoning = "\n".join(filter(None, (reply.reasoning, thought)))
    raw = _actions(sections)
    # The limit does no harm if all that it cut was made up.
    stop: Stop = "answer" if reply.stop == "truncated" and invented else reply.stop
    problem = reply.problem
    if raw and stop in ("answer", "truncated"):
        stop = "tool_calls" if stop == "answer" else stop
        calls, stop, problem = accept_calls(raw, stop, request, has_text=False)
        if calls:
            message = AssistantMessage(text=thought, calls=calls)
            return replace(reply, message=message, stop=stop, reasoning=reasoning)
    elif acted is None and sections[-1][0] == "final answer":
        message = AssistantMessage(text=sections[-1][1])
        return replace(reply, message=message, stop=stop, reasoning=reasoning)
    elif acted is None and thought and not request.use_tools:
        return replace(reply, message=AssistantMessage(text=thought), stop=stop)
    elif stop in ("answer", "truncated"):
        fault = "was cut off" if stop == "truncated" else "was not in the required form"
        stop = "invalid" if stop == "answer" else stop
        problem = f"Your reply {fault}, so no tool was run. {_FORMAT}"
    # Marked as ours, so that it is not shown to the model as a final answer.
    message = AssistantMessage(text=thought, origin=_ORIGIN, native=f"Thought: {thought}")
    return replace(reply, message=message, stop=stop, problem=problem)


class _AnswerStream(Listener):
    """Passes on the final answer as it arrives, and nothing that might be cut from it."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._restart()

    def _restart(self) -> None:
        self._held = "\n"  # Markers are sought from its second character, so only after a newline.
        self._answering = self._done = False
        self._sent = 0
        self._blank: list[str] = []  # White space that is sent only if more of the answer follows.

    def reasoning(self, piece: str) -> None:
        self._listener.reasoning(piece)

    def discard(self) -> None:
        self._restart()
        self._listener.discard()

    def retry(self, error: ModelError, delay: float) -> None:
        self._restart()
        self._listener.retry(error, delay)

    def waited(self, model: str, seconds: float) -> None:
        self._listener.waited(model, seconds)

    def text(self, piece: str) -> None:
        if self._done:
            return
        held, start = self._held + piece, 0
        for marker in _MARKER.finditer(held, 1):
            kind = marker[2].lower()
            if kind == "observation" or (kind.startswith("action") and not self._answering):
                self._done, held = True, held[: marker.start()]
                break
            if kind == "final answer" and not self._answering:
                self._answering, start = True, marker.end()
        if not self._answering:
            self._held = held[held.rfind("\n") :][: _LONGEST_MARKER + 1]
            return
        held = held[start:]
        before, newline, line = held.rpartition("\n")
        word = line.lstrip(" \t*").lower()[: len("observation")]
        undecided = newline and len(line) < _LONGEST_MARKER and "observation".startswith(word)
        decided, self._held = (before, newline + line) if undecided else (held, "")
        if ready := decided.rstrip():
            text, self._blank = "".join([*self._blank, ready]), []
            self._send(text if self._sent else text.lstrip())
        self._blank.append(decided[len(ready) :])

    def finish(self, answer: str) -> None:
        self._send(answer[self._sent :])

    def _send(self, text: str) -> None:
        if text:
            self._sent += len(text)
            self._listener.text(text)
