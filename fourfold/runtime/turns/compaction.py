"""Replacing a long history with a summary.

The summary replaces everything. A kept tail would carry thinking that is signed for the old
history, or calls whose thinking is gone in the middle of a round; providers refuse both. The
latest results are quoted as text instead.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fourfold.history import AssistantMessage, ChatMessage, History, ToolResults, UserMessage
from fourfold.messages import Noted, Summarize
from fourfold.runtime.boundary.ask import interject
from fourfold.runtime.context import Context
from fourfold.runtime.turns.tool_search import as_meant
from fourfold.state.wording import describe_call

_KEPT = "What the user said earlier, and the calls that may have changed something:\n- "
_BETWEEN = "\n- "
_SHARES = (1, 1 / 2, 1 / 4, 1 / 16)


async def compact(ctx: Context, history: History, *, required: bool) -> bool:
    """Make the history strictly smaller, or leave it as it is and return False."""
    ctx.run.crowded |= ctx.run.conversation_size > history.size / 4
    rest = [message for message in history if not any(message is pin for pin in ctx.pinned)]
    whole = len(transcript(rest))
    for share in _SHARES if rest else ():
        text = transcript(rest, int(whole * share))
        summary = await ctx.ask(Summarize(task=ctx.task, transcript=text, required=required))
        if summary.too_long:
            continue
        if not summary.text.strip():
            return False
        recap = f"A summary of the conversation and of your work so far:\n{summary.text}"
        if isinstance(rest[-1], ToolResults):
            recap += f"\n\nThe latest calls:\n{transcript(rest[-2:], len(text) // 4)}"
        messages = [
            *ctx.pinned,
            *_never_summarised(ctx, history, len(text) // 4),
            UserMessage(text=f"{recap}\n\nGo on with the task from here.", by="summary"),
        ]
        if History(messages, system=history.system, tools=history.tools).size >= history.size:
            return False
        history.replace(messages)
        return True
    return False


def _never_summarised(ctx: Context, history: History, room: int) -> list[UserMessage]:
    """What the user has said and what has been changed, word for word as far as there is room."""
    lines, later, calls, is_earlier = [], [], {}, True
    for message in history:
        if any(message is pin for pin in ctx.pinned):
            is_earlier = False
        elif isinstance(message, AssistantMessage):
            calls.update({call.id: as_meant(ctx, call) for call in message.calls})
        elif isinstance(message, ToolResults):
            for result in message.results:
                call = calls.get(result.call_id)
                if call and (tool := ctx.tools.get(call.name)) and tool.effect != "read":
                    lines.append(f"{describe_call(call, 1000)} -> {result.text}")
        elif message.by == "user" and not is_earlier:
            later.append(message)
        elif message.by == "user":
            lines.append(f"User: {message.text}")
        elif message.text.startswith(_KEPT):
            lines += message.text.removeprefix(_KEPT).split(_BETWEEN)
    text = _KEPT + _fitted(lines, min(room, ctx.limits.context_tokens or room), _BETWEEN)
    return [*[UserMessage(text=text, by="runtime")] * bool(lines), *later]


async def restate(ctx: Context, history: History) -> None:
    """Turn a round of calls into text, because a deploy has voided the thinking that a provider
    would want with it. Nothing is left out, and no model is asked."""

    async def now() -> Noted:
        return Noted()

    if await interject(ctx, "restate", Noted, now):
        kept, rest = history.messages[: history.unsigned], history.messages[history.unsigned :]
        parts = [p for m in rest for p in (m.results if isinstance(m, ToolResults) else [m])]
        media = [x for part in parts if not isinstance(part, AssistantMessage) for x in part.media]
        text = f"Your work so far:\n{transcript(rest)}\n\nGo on with the task from here."
        history.replace([*kept, UserMessage(text=text, media=tuple(media), by="runtime")])


def transcript(messages: Iterable[ChatMessage], limit: int | None = None) -> str:
    """Messages as plain text."""
    return _fitted([line for message in messages for line in _lines(message)], limit, "\n")


def _fitted(lines: list[str], limit: int | None, between: str) -> str:
    """To fit `limit`, long lines lose their middles, and then the whole."""
    if limit is None or sum(map(len, lines)) + len(lines) <= limit + 1:
        return between.join(lines)
    each = max(300, limit // len(lines))
    return _elide(between.join([_elide(line, each) for line in lines]), limit)


def _lines(message: ChatMessage) -> Iterator[str]:
    if isinstance(message, ToolResults):
        yield from (f"{'Error' if r.is_error else 'Result'}: {r.text}" for r in message.results)
    elif isinstance(message, AssistantMessage):
        if message.text:
            yield f"Assistant: {message.text}"
        yield from (f"Call: {describe_call(call, 4000)}" for call in message.calls)
    else:
        yield f"{'User' if message.by == 'user' else 'Note'}: {message.text}"


def _elide(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    head = limit // 3
    return f"{text[:head]} […] {text[len(text) - (limit - head) :]}"
