"""Plan-and-Execute: plan a graph of steps, run it, revise it after a setback, then answer."""

from fourfold.strategies.plan_execute.strategy import PlanExecute

__all__ = ["PlanExecute"]
