"""A model that says what it is told to."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from fourfold.errors import ContextOverflowError
from fourfold.history import AssistantMessage, ToolCall
from fourfold.models import Listener, Model, ModelRequest, Prices, Reply, Usage
from fourfold.models.calls import unique_id
from fourfold.support.values import canonical
from fourfold.testing.turns import Script, text_and_calls, words

Said = str | ToolCall | Sequence[str | ToolCall] | Reply | BaseException
Turn = Said | Callable[[ModelRequest], Said | Awaitable[Said]]


class ScriptedModel(Model):
    """Plays its turns in order, without a network.

    Args:
        latency: Seconds before each reply.
        context_window: A longer request raises `ContextOverflowError` and uses no turn.
        price: Dollars for each request, or `Prices`. Without it the cost is unknown.
        record: Whether to keep each request in `requests`.
    """

    name = "scripted"

    def __init__(
        self,
        *turns: Turn,
        latency: float = 0.0,
        context_window: int | None = None,
        price: float | Prices | None = None,
        record: bool = True,
    ) -> None:
        self.requests: list[ModelRequest] = []
        self.context_window = context_window
        self._script = Script(turns)
        self._latency = latency
        self._prices = price if isinstance(price, Prices | None) else Prices(0, 0, request=price)
        self._record = record

    def cost_of(self, input_tokens: int, output_tokens: int) -> float | None:
        return self._prices.cost(input_tokens, output_tokens) if self._prices else None

    async def complete(self, request: ModelRequest) -> Reply:
        history = request.history
        if self._record:  # Without the listener, which would keep the run alive.
            self.requests.append(replace(request, history=history.fork(), listener=Listener()))
        sent = history.size // 4
        if self.context_window and sent > self.context_window:
            raise ContextOverflowError(f"prompt is too long: {sent} tokens", status=400)
        turn = await self._script.next(request)
        await asyncio.sleep(self._latency)
        if isinstance(turn, BaseException):
            raise turn
        reply = turn if isinstance(turn, Reply) else self._reply(turn, sent)
        if reply.reasoning:
            request.listener.reasoning(reply.reasoning)
        for word in words(reply.message.text):
            request.listener.text(word)
            await asyncio.sleep(0)  # As between real chunks, a consumer may read or cancel.
        if not reply.message.calls:
            return reply
        calls: list[ToolCall] = []
        for wanted in reply.message.calls if request.use_tools else ():
            calls.append(wanted.model_copy(update={"id": unique_id(wanted.id, history, calls)}))
        message = reply.message.model_copy(update={"calls": tuple(calls)})
        return replace(reply, message=message, stop=reply.stop if calls else "answer")

    def _reply(self, turn: object, sent: int) -> Reply:
        text, calls = text_and_calls(turn)
        received = 1 + (len(text) + sum(len(canonical(c.arguments)) for c in calls)) // 4
        cost = self.cost_of(sent, received)
        usage = Usage(input_tokens=sent, output_tokens=received, requests=1, cost=cost)
        message = AssistantMessage(text=text, calls=tuple(calls))
        return Reply(message, "tool_calls" if calls else "answer", usage, model=self.name)
