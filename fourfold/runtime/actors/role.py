"""What the four roles share: a model, and two ways to use it."""

from __future__ import annotations

from fourfold.errors import ContextOverflowError
from fourfold.history import BYTES_PER_TOKEN, History, Media, UserMessage
from fourfold.messages import Think, Thought
from fourfold.models import Model, ModelRequest, Reply, resolve_model
from fourfold.models.base import Planning
from fourfold.runtime.bus.routing import Actor
from fourfold.runtime.context import Context
from fourfold.runtime.turns.clearing import for_the_provider, is_overgrown, is_window_full
from fourfold.runtime.turns.record import render
from fourfold.support.values import Json


class Role(Actor):
    def __init__(self, *, model: Model | str | None = None) -> None:
        """Without a `model`, the role uses the agent's."""
        self.model = resolve_model(model) if model else None

    async def _think(
        self, request: Think, ctx: Context, *, shares: bool = True, planning: Planning | None = None
    ) -> Thought:
        model, history = request.model or self.model or ctx.model, request.history
        shared = (len(history) - 1) * shares if request.aside else None
        if request.may_compact and _is_crowded(request.history, model, ctx):
            return Thought(stop="crowded")
        asked = ModelRequest(history, request.use_tools, request.answer_schema, shared=shared)
        asked.clearing, asked.planning = for_the_provider(ctx, history), planning
        try:
            reply = await ctx.complete(asked, model)
        except ContextOverflowError:
            return Thought(stop="overflow")
        message = reply.message
        return Thought(
            text=message.text,
            calls=message.calls,
            stop="done" if reply.stop == "answer" or reply.stop == "tool_calls" else reply.stop,
            problem=reply.problem,
            reasoning=reply.reasoning,
            origin=message.origin,
            native=message.native,
        )

    async def _consult(
        self,
        ctx: Context,
        question: str,
        sections: dict[str, str],
        schema: Json | None = None,
        model: Model | None = None,
        *,
        media: tuple[Media, ...] = (),
        brief: History | None = None,
    ) -> Reply:
        """One question that follows the agent's own brief, so that it knows what the agent knew,
        and reads that from the cache."""
        model, history = model or self.model or ctx.model, brief or ctx.brief()
        tagged = [f"<{tag}>\n{body}\n</{tag}>" for tag, body in sections.items() if body]
        shared = len(history) if not brief and ctx.is_cached_by(model) else 0
        history.append(
            UserMessage(text="\n\n".join([*tagged, question]), media=media, by="runtime")
        )
        reply = await ctx.complete(ModelRequest(history, False, schema, shared=shared), model)
        if shared and reply.stop == "invalid":  # It called a tool, which it is now kept from.
            return await ctx.complete(ModelRequest(history, False, schema, shared=0), model)
        return reply

    def _work_shown(
        self, ctx: Context, task: str, work: str
    ) -> tuple[dict[str, str], tuple[Media, ...]]:
        """The sections that a role looks back on, and their images."""
        text, media, _ = (work, (), 0) if work else render(ctx)
        return {"task": "" if task == ctx.task else task, "work": text}, media


def _is_crowded(history: History, model: Model, ctx: Context) -> bool:
    """Clearing has not been enough, and a summary would help."""
    if is_window_full(history, model):
        worth = (model.context_window or 0) / 10
    elif is_overgrown(ctx, history):
        worth = (ctx.limits.context_tokens or 0) * 3 / 4
    else:
        return False
    fixed = History(ctx.pinned, system=history.system, tools=history.tools)
    return history.size - fixed.size > worth * BYTES_PER_TOKEN
