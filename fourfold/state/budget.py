"""The limits of a run or a sub-agent, and what it has spent."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from fourfold.errors import ConfigurationError
from fourfold.messages import Reason
from fourfold.models.base import Usage

_ALWAYS_SET = ("concurrency", "calls_per_turn", "depth")
_BUDGET = ("steps", "tokens", "cost", "seconds", "tool_calls")
_FRACTIONAL = ("cost", "seconds")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Branches, trials, judges and sub-agents all count. None lifts a limit that may be None."""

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
    context_tokens: int | None = 100_000
    """A history is kept near this size, or within the model's window if that is smaller."""
    depth: int = 4
    """Levels of sub-agents."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None and name not in _ALWAYS_SET:
                continue
            kinds = (int, float) if name in _FRACTIONAL else (int,)
            may_be_zero = name in ("tool_calls", "depth")
            is_number = isinstance(value, kinds) and not isinstance(value, bool)
            if not (is_number and (value > 0 or (may_be_zero and value == 0))):
                raise ConfigurationError(
                    f"Limits({name}={value!r}) must be a {'whole ' * (name not in _FRACTIONAL)}"
                    f"number {'of 0 or more' if may_be_zero else 'above 0'}"
                    f"{', or None for no limit' * (name not in _ALWAYS_SET)}"
                )

    def under(self, caller: Limits, *, is_nested: bool = True) -> Limits:
        """A sub-agent's limits, with the shape of its work no wider than its caller's."""
        shown = filter(None, (self.result_chars, caller.result_chars))
        return replace(
            self,
            concurrency=min(self.concurrency, caller.concurrency),
            calls_per_turn=min(self.calls_per_turn, caller.calls_per_turn),
            result_chars=self.result_chars and min(shown),
            depth=min(self.depth, caller.depth - is_nested),
        )

    def with_budget_of(self, other: Limits) -> Limits:
        """The rest shapes the work that is already recorded, and cannot change."""
        return replace(self, **{name: getattr(other, name) for name in _BUDGET})

    def reached(self, requests: int, tokens: int, cost: float | None) -> tuple[Reason, str] | None:
        """Why no further model request may be made after so much, if none may."""
        if self.steps and requests >= self.steps:
            return "step_limit", f"The limit of {self.steps} model requests was reached."
        if self.tokens and tokens >= self.tokens:
            return "token_limit", f"The limit of {self.tokens} tokens was reached."
        if self.cost and cost is None:
            raise ConfigurationError(
                "Limits(cost=) cannot be kept, because this model's price is unknown. "
                "Give the model prices=, or limit tokens instead."
            )
        if self.cost and cost and cost >= self.cost:
            return "cost_limit", f"The limit of ${self.cost:g} was reached."
        return None


LIMIT_OF: dict[Reason, str] = {
    "step_limit": "steps",
    "tool_call_limit": "tool_calls",
    "token_limit": "tokens",
    "cost_limit": "cost",
    "time_limit": "seconds",
}
"""By the reason that a run stopped for: the field of `Limits` that would let it go further."""


@dataclass(slots=True)
class Spending:
    began: float = 0
    """The run's working time when this agent began."""
    usage: Usage = field(default_factory=Usage)
    tool_calls: int = 0
