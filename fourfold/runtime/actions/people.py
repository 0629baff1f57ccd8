"""Asking a person: for consent to a call, for its result, or whether it was applied."""

from __future__ import annotations

import logging
from functools import partial
from typing import Any

from fourfold.history import ToolCall
from fourfold.messages import Act, ActionEnded, Approval, Decided, Observation
from fourfold.messages.base import ancestors
from fourfold.runtime.actions.perform import confirm
from fourfold.runtime.actions.results import observed
from fourfold.runtime.boundary import matching
from fourfold.runtime.boundary.stops import Halt, Waiting
from fourfold.runtime.context import Context
from fourfold.state.call_keys import spelled_key
from fourfold.state.wording import describe_call
from fourfold.state.writes import Action
from fourfold.support.values import canonical, digest, shorten
from fourfold.tools import Tool

_LOST = "The call was interrupted and its result is lost, but"
_EARLIER_TRY = "An earlier try of this call was interrupted and may have been applied."


async def edited(ctx: Context, request: Act) -> tuple[Act, str]:
    """The call with the arguments that a person gave it, and a note for the model. It goes through
    the interceptors like any other, so an edit is no way round a policy."""
    approvals, ctx.as_asked = ctx.run.state.approvals, request.fingerprint()
    for question in reversed(approvals.at(ctx.path)):
        await _decided(ctx, question)
        if (
            edit := approvals.edit(question)
        ) is not None and question.meta.identity == ctx.as_asked:
            old = question.arguments
            changes = {
                name: edit.get(name) for name in old | edit if old.get(name) != edit.get(name)
            }
            note = f"A person changed these arguments first: {shorten(canonical(changes), 4000)}"
            if question.tool == request.call.name:  # Interceptors add theirs again, as theirs.
                kept = request.call.arguments.keys() | {
                    name
                    for asked in approvals.at(ctx.path)
                    for name, value in (approvals.edit(asked) or {}).items()
                    if (name, value) not in asked.arguments.items()
                }
                edit = {name: value for name, value in edit.items() if name in kept}
            return request.but(call=request.call.but(arguments=edit)), note
    return request, ""


async def consent(ctx: Context, tool: Tool, call: ToolCall, meaning: str) -> Observation | None:
    """None if the call may run. A question once asked stands, whatever the tool says today."""
    approvals = ctx.run.state.approvals
    here = approvals.at(ctx.path)
    meant = partial(ctx.run.keys.meaning, tool)
    same = [a for a in approvals.for_tool(call.name) if meant(a, approvals.edit(a)) == meaning]
    own = next((approval for approval in same if approval.meta.path == ctx.path), None)
    # A read of another name is an interceptor's lookup, and not the call that was asked about.
    was_asked_here = any(a.tool == call.name or tool.effect != "read" for a in here)
    is_in_question = was_asked_here or (same and not approvals.is_granted(same[-1]))
    if not (is_in_question or tool.approval):
        return None
    try:
        arguments = tool.validate(call.arguments)
    except ValueError as error:
        if own is None:
            return _invalid(call, error)
        if not (decided := await _decided(ctx, own)) or decided.yes:  # The old code can make it.
            how = f"{call.name} no longer takes the arguments that a person was asked about"
            raise matching.differs(ctx, own, f"{how}: {error}") from None
        return _denied(call, decided)
    if not (is_in_question or await _is_needed(ctx, tool, arguments)):
        return None
    if ctx.rehearsal:
        text = "Not run: this call needs approval, which a search cannot ask for."
        return Observation(call=call, status="refused", text=text)
    edits = [a.id for a in here if approvals.edit(a) is not None]
    question = own or Approval(
        id=_id(ctx, spelled_key(ctx.agent, tool, call), *edits),
        tool=call.name,
        arguments=call.arguments,
        approver=tool.approver,
        editable=tool.editable,
    )
    if call.name in ctx.run.state.tools_begun(ctx.path):
        question = question.but(editable=())  # What the journal has of it fits no other arguments.
    decided = await _decided(ctx, question) or await _wait_for(ctx, question)
    if decided.yes:
        return None
    is_in_doubt = any(own.may_have_happened for own in ctx.run.state.writes.at(ctx.path))
    return _denied(call, decided).but(notes=(_EARLIER_TRY,) if is_in_doubt else ())


def is_out(ctx: Context, call: ToolCall) -> bool:
    """Whether this call has been handed out, and its answer is still to be taken."""
    if not (asked := ctx.run.state.approvals.unreached.get(ctx.path)):
        return False
    return (asked.kind, asked.tool, asked.meta.identity) == ("external", call.name, ctx.as_asked)


async def outside_answer(ctx: Context, tool: Tool | None, call: ToolCall) -> Observation:
    """The result of a call that is made somewhere else."""
    question = Approval(
        id=_id(ctx, ctx.as_asked, "external"),
        tool=call.name,
        arguments=call.arguments,
        kind="external",
        approver="owner",
    )
    try:
        if tool and question.id not in ctx.run.state.approvals.asked:  # A question stands.
            tool.validate(call.arguments)
    except ValueError as error:
        return _invalid(call, error)
    decided = await _decided(ctx, question) or await _wait_for(ctx, question)
    return observed(call, decided.result) if decided.yes else _denied(call, decided)


def _id(ctx: Context, *about: str) -> str:
    """No other run has it, so an answer for a deleted run cannot reach a new one of its name."""
    stored = digest(ctx.path, *about)[:12]  # As runs that were stored earlier have it.
    return stored if stored in ctx.run.state.approvals.asked else digest(ctx.run.salt, stored)[:12]


def _invalid(call: ToolCall, error: ValueError) -> Observation:
    text = f"Invalid arguments: {error}"
    return Observation(call=call, status="failed", text=text, error_type="invalid_arguments")


def _denied(call: ToolCall, decided: Decided) -> Observation:
    text = f"Not run: a person denied this call. {decided.reason}".strip()
    return Observation(call=call, status="denied", text=text)


async def _is_needed(ctx: Context, tool: Tool, arguments: dict[str, Any]) -> bool:
    try:
        return tool.needs_approval is None or bool(await tool.needs_approval(ctx, arguments))
    except Halt:
        raise
    except Exception as error:
        ctx.run.log(logging.ERROR, "approval.failed", tool=tool.name, error=type(error).__name__)
        return True


async def recover(
    ctx: Context, tool: Tool | None, call: ToolCall, doubt: Action
) -> Observation | None:
    """Settle a write that an earlier process or turn started. None leaves the call to the usual
    rules: it did not happen, or another branch has settled it meanwhile."""
    state, key = ctx.run.state, doubt.start.key
    made = doubt.start.call if doubt.start.call.name else call
    # The id says which call an answer is about. Format 1 is matched by its place alone.
    question = None if doubt.start.meaning else state.approvals.unreached.get(ctx.path)
    if not (question and question.kind == "unknown_outcome"):
        question = Approval(
            id=_id(ctx, key, doubt.start.meta.run_id, str(doubt.start.seq)),
            tool=made.name,
            arguments=made.arguments,
            kind="unknown_outcome",
            approver=tool.approver if tool else "approver",
        )
    decided = await _decided(ctx, question)
    # After a deploy that changes what the arguments mean, the check would look for another call.
    can_check = tool and tool.check and doubt.start.meaning in ("", tool.meaning(made.arguments))
    is_found = not decided and can_check and (await confirm(ctx, made)).passed
    if state.writes.doubt(key) is not doubt:
        return None
    if is_found:
        await ctx.record(ActionEnded(key=key, outcome="ok", verification="verified"))
        text = f"{_LOST} a check shows it was applied."
        return Observation(call=call, text=text, verification="verified")
    decided = decided or await _wait_for(ctx, question)
    await ctx.record(ActionEnded(key=key, outcome="ok" if decided.yes else "failed"))
    text = f"{_LOST} a person confirms it was applied. {decided.reason}".strip()
    return Observation(call=call, text=text) if decided.yes else None


async def with_passed_over(ctx: Context, seen: Observation) -> Observation:
    """Name the approved calls inside this one that it ended without: a sub-agent's, say."""
    for question in ctx.run.state.approvals.within(ctx.path):
        if question.kind != "unknown_outcome" and question.meta.path != ctx.path:
            decided = await _decided(ctx, question)
            if decided and decided.yes:
                call = describe_call(ToolCall(name=question.tool, arguments=question.arguments))
                seen = seen.but(notes=(*seen.notes, f"Not run, although approved: {call}"))
    return seen


async def _decided(ctx: Context, question: Approval) -> Decided | None:
    approvals = ctx.run.state.approvals
    is_open = question.id in approvals.asked and question.id not in approvals.decided
    decision = await ctx.run.journal.decision(question.id) if is_open else None
    if decision and question.id not in approvals.decided:  # Or another branch was quicker.
        await ctx.record(decision)
        if ctx.run.tracing:
            ctx.run.tracing.noted(decision)
    return approvals.decided.get(question.id)


async def _wait_for(ctx: Context, question: Approval) -> Decided:
    if ctx.run.answered.isdisjoint((ctx.path, *ancestors(ctx.path))):  # Or nobody would come back.
        await ctx.record(question, identity=ctx.as_asked)
    raise Waiting
