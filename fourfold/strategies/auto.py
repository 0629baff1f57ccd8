"""Choosing a strategy for the task, and a stronger one when that stalls."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from fourfold.errors import ConfigurationError
from fourfold.messages import ChooseStrategy, Event, Observation, StrategyChosen
from fourfold.models import Model, resolve_model
from fourfold.runtime.agent_parts import Strategy
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.runtime.turns.think_act import solve_with
from fourfold.strategies.lats import LATS
from fourfold.strategies.plan_execute import PlanExecute
from fourfold.strategies.react import ReAct
from fourfold.strategies.reflexion import Reflexion

SHORT_TASK_CHARS = 100
_SCANNED_CHARS = 20_000
# re.ASCII ends an English word at a Korean or Chinese letter, as in "test를".
_ITERATION = re.compile(
    r"\b(optimal|optimi[sz]e|improve|verify|validate|tests?)\b"
    r"|최적|개선|검증|테스트|最优|最優|优化|優化|改进|改進|验证|驗證|测试|測試",
    re.IGNORECASE | re.ASCII,
)
_SEQUENCE = re.compile(
    r"\b(step[- ]by[- ]step|in order(?! to)|(?<!the )first|then|after that)\b"
    r"|단계별|순서대로|먼저|그 ?다음|逐步|一步一步|分步|按顺序|按順序|首先|然后|然後",
    re.IGNORECASE | re.ASCII,
)
_STRATEGIES: dict[str, tuple[Strategy, str]] = {
    "react": (ReAct(), "lookups, questions and sums of one to three steps"),
    "react-replan": (ReAct(replan=True), "longer work whose course may change"),
    "plan-execute": (PlanExecute(), "many steps that can be laid out in advance"),
    "reflexion": (Reflexion(), "code, proofs and other work that can be checked and improved"),
    "lats": (LATS(), "puzzles with many paths to try; costs the most"),
}
_AFTER_A_STALL = {
    "react": "plan-execute",
    "react-replan": "plan-execute",
    "plan-execute": "reflexion",
}


def choose(task: str) -> StrategyChosen:
    """Cues come before length, since a short task can still ask for testing."""
    if cue := _ITERATION.search(task, 0, _SCANNED_CHARS):
        return StrategyChosen(strategy="reflexion", reason=f"'{cue[0]}' asks for iteration")
    if cue := _SEQUENCE.search(task, 0, _SCANNED_CHARS):
        return StrategyChosen(strategy="plan-execute", reason=f"'{cue[0]}' asks for a sequence")
    if len(task) < SHORT_TASK_CHARS:
        return StrategyChosen(strategy="react", reason="the task is short")
    return StrategyChosen(strategy="react-replan", reason="the task is long, and has no cue")


class Auto:
    name = "auto"
    verifies = True

    def __init__(self, *, model: Model | str | None = None) -> None:
        """With a `model`, that model chooses, and the rules apply only if it cannot."""
        self._model = resolve_model(model) if model else None
        self.resources = (self._model,) if self._model else ()

    async def __call__(self, ctx: Context) -> str:
        choice = await ctx.publish(await self._choose(ctx))
        start, attempt = ctx.history.fork(), ctx.branch(choice.strategy)
        while True:
            try:
                with attempt:
                    return await solve_with(attempt, _STRATEGIES[choice.strategy][0])
            except Stop as stop:
                changed, was_told_no = await ctx.remember(_standing(ctx.events))
                stronger = _AFTER_A_STALL.get(choice.strategy)
                if stronger is None or stop.final or was_told_no:
                    raise
                choice = StrategyChosen(
                    strategy="reflexion" if stop.reason == "verification" else stronger,
                    reason=f"{choice.strategy} ended with {stop.reason}",
                    by="escalation",
                )
                await ctx.publish(choice)
                advice = f"An earlier attempt did not succeed. {stop.detail}"
                history = attempt.history if changed else start
                attempt = await ctx.attempt(choice.strategy, advice, history)

    async def _choose(self, ctx: Context) -> StrategyChosen:
        if self._model:
            options = {name: use for name, (_, use) in _STRATEGIES.items() if name != "lats"}
            with suppress(ConfigurationError):
                LATS().check_tools(list(ctx.tools.values()))
                options["lats"] = _STRATEGIES["lats"][1]
            said = await ctx.ask(ChooseStrategy(task=ctx.task, options=options, model=self._model))
            if said and said[0] in options:
                return StrategyChosen(strategy=said[0], reason=said[1], by="model")
        return choose(ctx.task)


def _standing(events: Sequence[Event]) -> list[bool]:
    """Whether the run has changed something, and whether a person or a policy has said no."""
    seen = [event for event in events if isinstance(event, Observation)]
    return [
        any(o.status in ("ok", "unknown") and o.effect not in ("read", None) for o in seen),
        any(o.status == "denied" or (o.status == "refused" and not o.guard) for o in seen),
    ]
