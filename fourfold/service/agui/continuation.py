"""An input that goes on with a waiting run: its `resume` entries and tool messages, as answers."""

from __future__ import annotations

from ag_ui import core as ui

from fourfold.messages import Approval, RunEnded
from fourfold.runtime.boundary.journal import read_events
from fourfold.runtime.turns import inbox
from fourfold.service.access import User
from fourfold.service.agui.frontend_tools import result_of
from fourfold.service.agui.translation import EDIT, answer_field, call_id
from fourfold.service.approvals import Answer, Question
from fourfold.service.hub import Hub, Served
from fourfold.service.refusals import HttpError
from fourfold.state.fold import RunState
from fourfold.stores import RunRecord
from fourfold.support.values import Json

_NOT_WAITING = "This thread has no interrupt or call to answer."


async def continued(
    hub: Hub, served: Served, request: ui.RunAgentInput, user: User
) -> tuple[str, int] | None:
    """Record the answers. Returns the run's id and the last event that the client has had, or None
    if the input begins a new turn."""
    results = {m.tool_call_id: m for m in request.messages if isinstance(m, ui.ToolMessage)}
    if not (request.resume or results):
        return None
    last = request.messages[-1] if request.messages else None
    could_be_turn = not request.resume and isinstance(last, ui.UserMessage)
    record = await _latest(hub, served, request.thread_id, user)
    if record and could_be_turn and record.state != "waiting":
        if await inbox.has(hub.store, record.key, request.run_id):  # It is being sent again.
            raise HttpError(409, f"This input has been answered, by run {record.key.run_id!r}.")
        return None
    if record is None:
        if could_be_turn:
            return None
        raise HttpError(409, _NOT_WAITING)

    events = await read_events(hub.store, record.key)
    approvals = RunState.of(events).approvals
    pending = {a.id: a for a in approvals.pending} if record.state == "waiting" else {}
    answers = [
        (Question(served, record, asked, {}), Answer("answer", True, result=result_of(message)))
        for asked in pending.values()
        if asked.kind == "external" and (message := results.get(call_id(asked)))
    ]
    if could_be_turn and not answers:
        return None
    # After a tool that only shows something, a front end waits for the user to write again.
    news = _text(last) if answers and isinstance(last, ui.UserMessage) else None
    pauses, missed = [event.seq for event in events if isinstance(event, RunEnded)], []
    answered = {question.approval.id for question, _ in answers}
    for name, entry in {entry.interrupt_id: entry for entry in request.resume or ()}.items():
        if name not in approvals.asked or name in answered:
            continue  # The protocol says to pass over an entry that answers nothing.
        question = Question(served, record, approvals.asked[name], {})
        if (decided := await question.decision()) and decided.by != user.name:
            # An approver has let the run go on, and the client has yet to hear what came of it.
            missed += [seq for seq in pauses if seq > question.approval.seq][:1]
        elif name in pending:
            answers.append((question, _answer(entry, question.approval)))
    if not (pending or missed):
        raise HttpError(409, _NOT_WAITING)

    for question, answer in answers:  # First, so that a refused input decides nothing.
        await question.checked(user, answer)
    if news:
        await served.agent.send(record.key.run_id, news, message_id=request.run_id, owner=user.name)
    for question, answer in answers:
        await question.decide(user, answer)
    return record.key.run_id, min(missed, default=len(events))


async def _latest(hub: Hub, served: Served, thread_id: str, user: User) -> RunRecord | None:
    if not thread_id.isprintable():
        return None
    thread: Json = {"agent": served.agent.name, "owner": user.name, "conversation": thread_id}
    waiting = await hub.store.runs(**thread, states=["waiting"], limit=1)
    return next(iter(waiting or await hub.store.runs(**thread, limit=1)), None)


def _text(message: ui.UserMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    texts = [part.text for part in message.content if isinstance(part, ui.TextPart)]
    if len(texts) < len(message.content):
        raise HttpError(400, "Send the tool results first, and the attachment in a new turn.")
    return "\n\n".join(texts)


def _answer(entry: ui.ResumeEntry, approval: Approval) -> Answer:
    # Dismissing a request denies it, but says nothing of whether a write happened.
    if entry.status != "resolved" and approval.kind != "unknown_outcome":
        return Answer("deny", False)
    if approval.kind == "external":
        return Answer("answer", True, result=entry.payload)
    payload = (
        entry.payload if entry.status == "resolved" and isinstance(entry.payload, dict) else {}
    )
    yes, edit = payload.get(field := answer_field(approval)), payload.get(EDIT)
    if not isinstance(yes, bool):
        raise HttpError(400, f'Resolve this interrupt with {{"{field}": true or false}}.')
    if approval.kind == "unknown_outcome":
        return Answer("settle", yes)
    if not yes:
        return Answer("deny", False, str(payload.get("reason", "")))
    if not isinstance(edit, dict | None):
        raise HttpError(400, f"{EDIT} is an object with all of the call's arguments.")
    return Answer("approve", True, arguments=edit)
