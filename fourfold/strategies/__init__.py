"""Strategies: who is asked what. Each is a coroutine over a `Context`."""

from __future__ import annotations

from collections.abc import Callable

from fourfold.errors import ConfigurationError
from fourfold.runtime.turns.answering import Strategy, solve_with
from fourfold.runtime.turns.compaction import transcript
from fourfold.runtime.turns.inbox import listen
from fourfold.runtime.turns.paging import shown
from fourfold.runtime.turns.record import record
from fourfold.runtime.turns.think_act import act, fitted, think
from fourfold.strategies.auto import Auto
from fourfold.strategies.cues import by_cues
from fourfold.strategies.flow import Call, Flow, Prompt
from fourfold.strategies.lats import LATS
from fourfold.strategies.plan_execute import PlanExecute
from fourfold.strategies.react import ReAct
from fourfold.strategies.reflexion import Reflexion

__all__ = [
    "LATS",
    "NAMED",
    "Auto",
    "Call",
    "Flow",
    "PlanExecute",
    "Prompt",
    "ReAct",
    "Reflexion",
    "Strategy",
    "act",
    "by_cues",
    "fitted",
    "listen",
    "record",
    "resolve_strategy",
    "shown",
    "solve_with",
    "think",
    "transcript",
]

NAMED: dict[str, Callable[[], Strategy]] = {
    "react": ReAct,
    "plan-execute": PlanExecute,
    "reflexion": Reflexion,
    "lats": LATS,
    "auto": Auto,
}


def resolve_strategy(strategy: Strategy | str) -> Strategy:
    if isinstance(strategy, type):
        raise ConfigurationError(f"strategy= takes an instance: {strategy.__name__}()")
    if callable(strategy):
        return strategy
    if strategy not in NAMED:
        raise ConfigurationError(
            f"no strategy is named {strategy!r}; there are: {', '.join(NAMED)}"
        )
    return NAMED[strategy]()
