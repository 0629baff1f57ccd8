"""What a user may set about a search."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fourfold.errors import ConfigurationError
from fourfold.strategies.settings import at_least


@dataclass(frozen=True, kw_only=True)
class Settings:
    children: int = 5
    """The most samples that one expansion takes."""
    rollouts: int = 50
    depth: int = 7
    exploration: float = 1.0
    """The weight w in UCT."""
    model_weight: float = 0.5
    """A node's value is this much the model's score, and for the rest how often it was sampled."""
    snapshot: Callable[..., Any] | None = None
    """Returns the state of the world as JSON. With `restore`, it admits tools that change it."""
    restore: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        at_least(self, children=1, rollouts=1, depth=1, exploration=0, model_weight=0)
        if bool(self.snapshot) != bool(self.restore) or self.model_weight > 1:
            raise ConfigurationError(
                "LATS takes snapshot and restore together, and a model_weight from 0 to 1"
            )
