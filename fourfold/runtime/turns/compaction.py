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
from fourfold.state.wording import describe_call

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
            UserMessage(text=f"{recap}\n\nGo on with the task from here.", by="summary"),
        ]
        if History(messages, system=history.system, tools=history.tools).size >= history.size:
            return False
        history.replace(messages)
        return True
    return False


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
    """Messages as plain text. To fit `limit`, long lines lose their middles, and then the whole."""
    lines = [line for message in messages for line in _lines(message)]
    if limit is None or sum(map(len, lines)) + len(lines) <= limit + 1:
        return "\n".join(lines)
    each = max(300, limit // len(lines))
    return _elide("\n".join([_elide(line, each) for line in lines]), limit)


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
