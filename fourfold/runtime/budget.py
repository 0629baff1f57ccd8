"""One budget for a whole run."""

from __future__ import annotations

from dataclasses import dataclass

from fourfold.errors import ConfigurationError
from fourfold.models.base import Usage
from fourfold.runtime.halts import Stop


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Branches, trials, judges and sub-agents all count. None lifts a limit."""

    steps: int | None = 50
    """Model requests. One more may follow, without tools, to word the partial answer."""
    tokens: int | None = None
    cost: float | None = None
    """In US dollars."""
    seconds: float | None = None
    """Time spent working, not time spent waiting for a person."""
    tool_calls: int | None = None
    """Refused calls count too."""
    concurrency: int = 64
    """Reads in flight at once."""
    calls_per_turn: int = 128
    result_chars: int | None = 40_000
    """How much of one result a model is shown at once. A turn's results share four times this."""
    depth: int = 4
    """Levels of sub-agents."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least = name in ("tool_calls", "depth") and value == 0
            if value is not None and not (value > 0 or least):
                raise ConfigurationError(f"Limits({name}={value!r}) must be above 0")


class Budget:
    """Checked before spending. Tokens and cost are known only afterwards, so requests that are
    already in flight can overshoot them."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.usage = Usage()
        self.requests = 0
        self.tool_calls = 0

    def admit_request(self, *, closing: bool = False) -> None:
        limits, usage = self.limits, self.usage
        if limits.steps and self.requests >= limits.steps + closing:
            raise Stop("step_limit", f"The limit of {limits.steps} model requests was reached.")
        if limits.tokens and usage.input_tokens + usage.output_tokens >= limits.tokens:
            raise Stop("token_limit", f"The limit of {limits.tokens} tokens was reached.")
        if limits.cost:
            if usage.cost is None:
                raise ConfigurationError(
                    "Limits(cost=) cannot be kept, because this model's price is unknown. "
                    "Give the model prices=, or limit tokens instead."
                )
            if usage.cost >= limits.cost:
                raise Stop("cost_limit", f"The limit of ${limits.cost:g} was reached.")
        self.requests += 1

    def admit_call(self) -> None:
        limit = self.limits.tool_calls
        if limit is not None and self.tool_calls >= limit:
            raise Stop("tool_call_limit", f"The limit of {limit} tool calls was reached.")
        self.tool_calls += 1
