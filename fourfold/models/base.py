"""What the runtime needs from a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fourfold.errors import ConfigurationError, ModelError
from fourfold.history import AssistantMessage, History, ToolCall
from fourfold.support.lifecycle import Resource
from fourfold.support.values import Frozen, Json


class Usage(Frozen):
    input_tokens: int = 0
    """Everything sent, cache reads and writes included."""
    output_tokens: int = 0
    """Everything received, reasoning included."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    requests: int = 0
    cost: float | None = 0.0
    """In US dollars. None when the price of any request is unknown."""
    cache_savings: float = 0.0
    """How much more it would have cost without the cache. Writing to one costs extra, so it is
    below zero until that has paid off."""

    @property
    def uncached_tokens(self) -> int:
        """The input that was not read from the cache."""
        return self.input_tokens - self.cache_read_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
            requests=self.requests + other.requests,
            cost=None if self.cost is None or other.cost is None else self.cost + other.cost,
            cache_savings=self.cache_savings + other.cache_savings,
        )


Stop = Literal["answer", "tool_calls", "pause", "truncated", "invalid", "refusal"]


@dataclass(slots=True)
class Reply:
    message: AssistantMessage
    """Safe to append to the history as it is. It has calls only when `stop` is "tool_calls"."""
    stop: Stop
    usage: Usage
    problem: str = ""
    """What to tell the model so that it can do better: a cut call, bad JSON, a bad format."""
    reasoning: str = ""
    model: str = ""
    """The model that answered, as the provider names it."""
    response_id: str = ""
    finish_reason: str = ""
    """The provider's own word for why it stopped."""


class Listener:
    """Hears a reply while it arrives."""

    def text(self, piece: str) -> None: ...

    def reasoning(self, piece: str) -> None: ...

    def call(self, call: ToolCall) -> None:
        """A call has arrived whole, and more of the reply is to come. That may yet void it."""

    def discard(self) -> None:
        """The text heard so far is void: it turned out not to be the answer, which may follow."""

    def retry(self, error: ModelError, delay: float) -> None:
        """The request is sent again, in `delay` seconds or more. What was heard so far is void."""

    def waited(self, model: str, seconds: float) -> None:
        """The request was held back for so long, because that model was busy or down."""


class Clearing(NamedTuple):
    """When a provider should blank old results, and which."""

    above: int
    at_least: int
    """Both are in tokens."""
    keep: int
    """So many of the latest results stay."""
    spared: tuple[str, ...]
    """The tools whose results always stay."""


class Planning(NamedTuple):
    """The facts in a last message that asks for a plan, for a model that asks in its own words."""

    returns: Mapping[str, str]
    """By tool: an outline of its result."""
    finished: tuple[str, ...]
    """The ids of the steps that are done."""
    rejection: str
    """What was wrong with the last plan, if it was not adopted."""


@dataclass(slots=True)
class ModelRequest:
    history: History
    use_tools: bool = True
    """False keeps the tools in the request and forbids calling them."""
    schema: Json | None = None
    """The JSON Schema of the final answer, to enforce where the provider can. The prompt already
    states it and the caller validates, so a model may ignore it."""
    listener: Listener = Listener()  # noqa: RUF009 - it has no state
    shared: int | None = None
    """For a question that is asked once: how many messages at the start other requests share.
    Only those are worth caching. None is for a history that goes on."""
    has_fallback: bool = False
    """Another model stands by, so this one should not wait long for its provider."""
    clearing: Clearing | None = None
    planning: Planning | None = None


class Model(Resource, ABC):
    """Subclass this and write `complete` to add a provider."""

    name: str = "model"
    provider: str = "custom"
    """As OpenTelemetry's `gen_ai.provider.name`."""
    max_tokens: int | None = None
    """The longest reply asked for."""
    context_window: int | None = None
    """In tokens. Where it is unknown, compaction waits for the provider's overflow error."""
    clears_results: bool = False
    """Its provider follows a request's `clearing`."""

    def cost_of(self, input_tokens: int, output_tokens: int) -> float | None:
        """What such a request would cost in US dollars, or None if only its reply can tell."""
        return None

    @abstractmethod
    async def complete(self, request: ModelRequest) -> Reply:
        """Get one reply, retries included, or raise `ModelError`."""


class NoModel(Model):
    """For an agent that never thinks: a flow of tools, or one that only records a decision."""

    name = "none"

    async def complete(self, request: ModelRequest) -> Reply:
        raise ConfigurationError("this agent has no model of its own")
