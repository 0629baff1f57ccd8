"""What the four roles share: a model, and two ways to use it."""

from __future__ import annotations

from fourfold.errors import ContextOverflowError
from fourfold.history import BYTES_PER_TOKEN, History, UserMessage
from fourfold.messages import Think, Thought
from fourfold.models import Model, ModelRequest, Reply, resolve_model
from fourfold.runtime.bus.routing import Actor
from fourfold.runtime.context import Context
from fourfold.support.values import Json

_FULL = 0.85
_WORTH_COMPACTING = 0.1


class Role(Actor):
    def __init__(self, *, model: Model | str | None = None) -> None:
        """Without a `model`, the role uses the agent's."""
        self.model = resolve_model(model) if model else None

    async def _think(self, request: Think, ctx: Context) -> Thought:
        model = request.model or self.model or ctx.model
        if request.may_compact and _is_crowded(request.history, model, ctx):
            return Thought(stop="crowded")
        try:
            reply = await ctx.complete(
                ModelRequest(request.history, request.use_tools, request.answer_schema), model
            )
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
        system: str,
        sections: dict[str, str],
        schema: Json | None = None,
        model: Model | None = None,
    ) -> Reply:
        """One question, outside the conversation and without tools."""
        text = "\n\n".join(f"<{tag}>\n{body}\n</{tag}>" for tag, body in sections.items() if body)
        history = History([UserMessage(text=text)], system=system)
        return await ctx.complete(ModelRequest(history, False, schema), model or self.model)


def _is_crowded(history: History, model: Model, ctx: Context) -> bool:
    window = model.context_window
    if not window or history.tokens + min(model.max_tokens or 0, window // 4) < window * _FULL:
        return False
    fixed = History(ctx.pinned, system=history.system, tools=history.tools)
    return history.size - fixed.size > window * _WORTH_COMPACTING * BYTES_PER_TOKEN
