"""The turn that a run adds to its conversation."""

from __future__ import annotations

from fourfold.errors import FourfoldError
from fourfold.history import AssistantMessage, ChatMessage, History, ToolResults, UserMessage
from fourfold.messages import RunEnded, RunStarted
from fourfold.runtime.context import Context
from fourfold.runtime.runs.briefing import Opening
from fourfold.runtime.turns.conversation import Turn
from fourfold.runtime.turns.rejections import in_place_of_a_refused_turn, mended
from fourfold.state.wording import changes_made, work_so_far
from fourfold.stores.base import Release, State


def seal(opening: Opening, state: State, end: RunEnded, error: FourfoldError | None) -> Release:
    """The run's turn of its conversation. It always ends with words from the assistant."""
    ctx, history = opening.ctx, opening.ctx.history
    resets, screened = False, opening.start.screened
    if screened and screened.outcome == "refused":
        added = list(opening.start.history)
    elif end.reason == "refusal":
        added = [
            *opening.start.history,
            *in_place_of_a_refused_turn(changes_made(ctx.run.state.writes)),
        ]
    else:
        messages = mended(history.messages, error)
        earlier = slice(opening.length)
        resets = history.rewrites > 0 or messages[earlier] != history.messages[earlier]
        added = _concluded(ctx, messages[0 if resets else opening.length :], state, end.output)
    base = History(system=history.system, tools=history.tools).digest if resets else opening.base
    writes, salt = ctx.run.state.writes, ctx.run.salt
    turn = Turn(
        agent=end.agent if ctx.agent else _keeper(opening),
        base=base,
        messages=tuple(added),
        doubts=tuple(
            doubt.start.but(idempotency_key=writes.idempotency_key(salt, doubt.start.key, doubt))
            for doubt in writes.doubts()
        ),
        crowded=ctx.run.crowded and not resets,
    )
    return Release(state, turn.model_dump_json().encode(), resets)


def seal_bare(ctx: Context, start: RunStarted, state: State) -> Release:
    """For a run that ended before its agent was seated. What was sent into it and what it had
    changed must still reach the next turn."""
    sent, changes = ctx.run.state.messages, changes_made(ctx.run.state.writes)
    if not (sent or changes):
        return Release(state)
    said = [UserMessage(text=text) for text in (start.task, *sent) if text]
    report = AssistantMessage(text=f"[interrupted]\n{changes}".strip(), is_report=True)
    turn = Turn(base="", messages=(*start.history, *said, report), is_bare=True)
    return Release(state, turn.model_dump_json().encode())


def _concluded(
    ctx: Context, added: list[ChatMessage], state: State, output: str
) -> list[ChatMessage]:
    if state in ("cancelled", "error"):
        has_calls = any(isinstance(message, ToolResults) for message in added)
        work = "" if has_calls else work_so_far(ctx.run.journal.events)
        output = "\n".join(filter(None, (output, "[interrupted]", work)))
    said = AssistantMessage(text=output or "(no answer)", is_report=state != "completed")
    sent = [UserMessage(text=text) for text in ctx.run.state.messages[ctx.history.heard :]]
    if not isinstance(last := added[-1], AssistantMessage):
        return [*added, *sent, said]
    # Where the texts differ, it is an answer that was not accepted.
    return added if last.text == output and not sent else [*added[:-1], *sent, said]


def _keeper(opening: Opening) -> str:
    """A turn that ended before it came to the agent that had the conversation leaves it there."""
    return opening.turns[-1].agent if opening.turns and not opening.ctx.seat.callers else ""
