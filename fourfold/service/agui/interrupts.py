"""The `resume` of an input, as decisions."""

from __future__ import annotations

from ag_ui import core as ui

from fourfold.messages import Approval, RunEnded
from fourfold.runtime.boundary.journal import read_events
from fourfold.service.access import User
from fourfold.service.agui.translation import answer_field
from fourfold.service.approvals import Answer, Question
from fourfold.service.hub import Hub, Served
from fourfold.service.refusals import HttpError
from fourfold.state.fold import RunState
from fourfold.support.values import Json

_NOT_WAITING = "This thread has no interrupt to answer."


async def answer_interrupts(
    hub: Hub, served: Served, request: ui.RunAgentInput, user: User
) -> tuple[str, int]:
    """Record the decisions. Returns the run's id, and the last event that the client has had."""
    thread: Json = {
        "agent": served.agent.name,
        "owner": user.name,
        "conversation": request.thread_id,
    }
    latest = request.thread_id.isprintable() and (
        await hub.store.runs(**thread, states=["waiting"], limit=1)
        or await hub.store.runs(**thread, limit=1)
    )
    if not latest:
        raise HttpError(409, _NOT_WAITING)
    [record] = latest
    events = await read_events(hub.store, record.key)
    approvals = RunState.of(events).approvals
    pending = {approval.id for approval in approvals.pending} if record.state == "waiting" else ()
    pauses = [event.seq for event in events if isinstance(event, RunEnded)]
    answers, missed = [], []
    for name, entry in {entry.interrupt_id: entry for entry in request.resume or ()}.items():
        if name not in approvals.asked:
            continue  # The protocol says to pass over an entry that answers nothing.
        question = Question(served, record, approvals.asked[name], {})
        if (decided := await question.decision()) and decided.by != user.name:
            # An approver has let the run go on, and the client has yet to hear what came of it.
            missed += [seq for seq in pauses if seq > question.approval.seq][:1]
        elif name in pending:
            question.require_right(user, answer := _answer(entry, question.approval))
            answers.append((question, answer))
    if not (pending or missed):
        raise HttpError(409, _NOT_WAITING)
    for question, answer in answers:  # Only now, so that a refused input decides nothing.
        await question.decide(user, answer)
    return record.key.run_id, min(missed, default=len(events))


def _answer(entry: ui.ResumeEntry, approval: Approval) -> Answer:
    payload = entry.payload if isinstance(entry.payload, dict) else {}
    field, is_in_doubt = answer_field(approval), approval.kind == "unknown_outcome"
    # Dismissing a request denies it, but says nothing of whether a write happened.
    dismissed = None if is_in_doubt else False
    yes = payload.get(field) if entry.status == "resolved" else dismissed
    if not isinstance(yes, bool):
        raise HttpError(400, f'Resolve this interrupt with {{"{field}": true or false}}.')
    if is_in_doubt:
        return Answer("settle", yes)
    return Answer("approve" if yes else "deny", yes, str(payload.get("reason", "")))
