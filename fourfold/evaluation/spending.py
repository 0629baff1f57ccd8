"""One cost limit for many runs."""

from __future__ import annotations

from typing import Any

from fourfold.agent import Agent
from fourfold.errors import ConfigurationError
from fourfold.models import Usage
from fourfold.models.remote import RemoteModel


class Spending:
    """A cost is known only with its reply, so requests in flight can overshoot the limit."""

    def __init__(self, limit: float | None) -> None:
        if limit is not None and not limit > 0:
            raise ConfigurationError("the total cost limit must be above 0")
        self.limit = limit
        self._spent = 0.0

    @property
    def is_spent(self) -> bool:
        return self.limit is not None and self._spent >= self.limit

    def check_price(self, agent: Agent[Any, Any]) -> None:
        """Other kinds of model say what they cost only when they reply."""
        model = agent.model
        if self.limit and isinstance(model, RemoteModel) and model.cost_of(1, 1) is None:
            raise UnknownPriceError(model.name)

    def add(self, usage: Usage) -> None:
        if self.limit and usage.cost is None:
            raise UnknownPriceError("a model")
        self._spent += usage.cost or 0.0


class UnknownPriceError(ConfigurationError):
    def __init__(self, model: str) -> None:
        super().__init__(
            f"the total cost limit cannot be kept, because the price of {model} is unknown. "
            "Give the model prices=, or limit each run's tokens instead."
        )
