"""A run's events as AG-UI's. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ag_ui import core as ui

from fourfold import messages as m
from fourfold.support.values import Json, canonical

EDIT = "editedArgs"
_QUESTIONS = {
    "approval": ("approved", "May this call be made?"),
    "unknown_outcome": ("happened", "This call was interrupted. Was it applied?"),
}


def answer_field(approval: m.Approval) -> str:
    return _QUESTIONS[approval.kind][0]


class Translation:
    def __init__(self, request: ui.RunAgentInput, frontend_tools: Collection[str]) -> None:
        self._request = request
        self._frontend_tools = frontend_tools
        self._answered = {x.tool_call_id for x in request.messages if isinstance(x, ui.ToolMessage)}
        self._pending: list[str] = []
        self._messages = list(request.messages)
        self._open: ui.AssistantMessage | None = None
        self._pieces: list[str] = []
        self._said = ""
        self._made = 0
        self._calls: set[str] = set()
        self._interrupts: list[ui.Interrupt] = []
        self._end: m.RunEnded | None = None

    def begin(self) -> ui.BaseEvent:
        return ui.RunStartedEvent(thread_id=self._request.thread_id, run_id=self._request.run_id)

    def already_sent(self, event: m.Event) -> None:
        """Take an event from before the interrupt, so that its call is not announced twice."""
        if isinstance(event, m.Approval | m.ActionStarted):
            self._calls.add(call_id(event))

    def of(self, event: m.Event) -> Iterator[ui.BaseEvent]:
        match event:
            case m.TextDelta():
                yield from self._text(event.text)
            case m.TextDiscarded():
                yield from self._close_text()
                self._take_back(event.length)
                # AG-UI cannot take text back, except by giving all the messages again.
                yield ui.MessagesSnapshotEvent(messages=list(self._messages))
            case m.ActionStarted() | m.Observation() if self._is_not_ours(event):
                pass
            case m.ActionStarted():
                yield from self._call(call_id(event), event.call.name, event.call.arguments)
            case m.Observation():
                yield from self._call(call_id(event), event.call.name, event.call.arguments)
                result = ui.ToolMessage(
                    id=self._new_id(), tool_call_id=call_id(event), content=event.content
                )
                self._messages.append(result)
                yield ui.ToolCallResultEvent(
                    message_id=result.id,
                    tool_call_id=call_id(event),
                    content=event.content,
                    role="tool",
                )
            case m.Approval():
                if event.tool:  # A hidden agent's has none.
                    yield from self._call(call_id(event), event.tool, event.arguments)
                if event.kind == "external" and event.tool in self._frontend_tools:
                    self._pending.append(call_id(event))
                else:
                    self._interrupts.append(_interrupt(event))
            case m.RunEntered():
                self._interrupts, self._pending = [], []
            case m.PlanAdopted() | m.StepChanged() | m.StrategyChosen() | m.Verdict() | m.Lesson():
                value = event.model_dump(mode="json", exclude={"meta"})
                yield ui.CustomEvent(name=f"fourfold.{event.wire_name}", value=value)
            case m.RunEnded():
                self._end = event

    def finish(self) -> Iterator[ui.BaseEvent]:
        end, request = self._end, self._request
        yield from self._close_text()
        if end is None or end.reason == "error":
            yield ui.RunErrorEvent(message="The run failed.", code="error")
            return
        if end.output.strip() not in self._said:
            yield from self._text(end.output)
            yield from self._close_text()
        outcome: ui.RunFinishedOutcome
        if end.status == "completed":
            outcome = ui.RunFinishedSuccessOutcome()
        elif end.status == "cancelled":
            outcome = ui.RunFinishedCancelledOutcome()
        elif self._interrupts:
            outcome = ui.RunFinishedInterruptOutcome(interrupts=self._interrupts)
        elif end.status == "waiting" and self._pending:
            outcome = ui.RunFinishedSuccessOutcome(pending_tool_call_ids=self._pending)
        else:
            yield ui.RunErrorEvent(
                message=end.detail or f"The run is {end.status}.", code=end.reason
            )
            return
        yield ui.RunFinishedEvent(
            thread_id=request.thread_id, run_id=request.run_id, outcome=outcome
        )

    def _is_not_ours(self, event: m.ActionStarted | m.Observation) -> bool:
        """A front end runs each call of its tools that it is sent, and has the result already."""
        is_theirs = event.call.name in self._frontend_tools and not event.meta.agent
        if is_theirs and call_id(event) not in self._calls:
            return True
        return call_id(event) in self._answered

    def _new_id(self) -> str:
        self._made += 1
        return f"{self._request.run_id}:{self._made}"

    def _text(self, piece: str) -> Iterator[ui.BaseEvent]:
        if not piece:
            return
        if self._open is None:
            self._open = ui.AssistantMessage(id=self._new_id())
            self._messages.append(self._open)
            yield ui.TextMessageStartEvent(message_id=self._open.id, role="assistant")
        self._pieces.append(piece)
        yield ui.TextMessageContentEvent(message_id=self._open.id, delta=piece)

    def _close_text(self) -> Iterator[ui.BaseEvent]:
        if message := self._open:
            message.content = self._said = "".join(self._pieces)
            self._open, self._pieces = None, []
            yield ui.TextMessageEndEvent(message_id=message.id)

    def _take_back(self, length: int) -> None:
        self._said = ""
        for at in reversed(range(len(self._request.messages), len(self._messages))):
            message = self._messages[at]
            if length and isinstance(message, ui.AssistantMessage) and message.content:
                kept = message.content[:-length]
                length -= len(message.content) - len(kept)
                message.content = kept
                if not kept:
                    del self._messages[at]

    def _call(self, made: str, name: str, arguments: Json) -> Iterator[ui.BaseEvent]:
        if made in self._calls:
            return
        self._calls.add(made)
        yield from self._close_text()
        function = ui.FunctionCall(name=name, arguments=canonical(arguments))
        calls = [ui.ToolCall(id=made, function=function)]
        self._messages.append(message := ui.AssistantMessage(id=self._new_id(), tool_calls=calls))
        yield ui.ToolCallStartEvent(
            tool_call_id=made, tool_call_name=function.name, parent_message_id=message.id
        )
        yield ui.ToolCallArgsEvent(tool_call_id=made, delta=function.arguments)
        yield ui.ToolCallEndEvent(tool_call_id=made)


def call_id(event: m.Event) -> str:
    return f"{event.meta.run_id}/{event.meta.path}"


def _interrupt(approval: m.Approval) -> ui.Interrupt:
    question, schema = "What is the result of this call?", None
    if approval.kind != "external":
        field, question = _QUESTIONS[approval.kind]
        properties = {field: {"type": "boolean"}, "reason": {"type": "string"}}
        if approval.kind == "approval" and approval.editable != ():
            properties[EDIT] = {"type": "object"}
        schema = {"type": "object", "properties": properties, "required": [field]}
    return ui.Interrupt(
        id=approval.id,
        reason=approval.kind,
        tool_call_id=call_id(approval) if approval.tool else None,
        message=f"{question} {approval.tool} {canonical(approval.arguments)}",
        metadata={"approver": approval.approver},
        response_schema=schema,
    )
