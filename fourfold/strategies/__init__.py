"""Strategies: who is asked what. Each is a coroutine over a `Context`."""

from __future__ import annotations

from collections.abc import Callable

from fourfold.errors import ConfigurationError
from fourfold.runtime.kit import Strategy
from fourfold.runtime.turns import act, think
from fourfold.strategies.react import ReAct

__all__ = ["ReAct", "Strategy", "act", "resolve_strategy", "think"]

_BY_NAME: dict[str, Callable[[], Strategy]] = {"react": ReAct}


def resolve_strategy(strategy: Strategy | str) -> Strategy:
    if isinstance(strategy, type):
        raise ConfigurationError(f"strategy= takes an instance: {strategy.__name__}()")
    if callable(strategy):
        return strategy
    if strategy not in _BY_NAME:
        raise ConfigurationError(
            f"no strategy is named {strategy!r}; there are: {', '.join(_BY_NAME)}"
        )
    return _BY_NAME[strategy]()
