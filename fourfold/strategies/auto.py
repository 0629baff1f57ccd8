"""Beginning with the cheapest strategy, and taking a stronger one when that stalls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from fourfold.errors import ConfigurationError
from fourfold.messages import ChooseStrategy, Event, Observation, StrategyChosen
from fourfold.models import Model, resolve_model
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.runtime.turns.answering import Strategy, solve_with
from fourfold.strategies.lats import LATS
from fourfold.strategies.plan_execute import PlanExecute
from fourfold.strategies.react import ReAct
from fourfold.strategies.reflexion import Reflexion
from fourfold.tools.callback import Callback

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


class Auto:
    name = "auto"
    verifies = goes_on = True

    def __init__(
        self, *, choose: Callable[..., Any] | None = None, model: Model | str | None = None
    ) -> None:
        """It begins with ReAct, unless a `model` or `choose(task)` names another strategy."""
        self._chooser = Callback(choose) if choose else None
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
                choice = await ctx.publish(choice)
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
        if not self._chooser or ctx.replays(StrategyChosen):
            return StrategyChosen(strategy="react", reason="it is the cheapest way to begin")
        if (name := await self._chooser.with_value(ctx, ctx.task)) not in list(_STRATEGIES):
            raise ConfigurationError(f"choose= gave {name!r}, not one of: {', '.join(_STRATEGIES)}")
        if name == "lats":
            LATS().check_tools(list(ctx.tools.values()))
        return StrategyChosen(strategy=name, reason="choose= chose it")


def _standing(events: Sequence[Event]) -> list[bool]:
    """Whether the run has changed something, and whether a person or a policy has said no."""
    seen = [event for event in events if isinstance(event, Observation)]
    return [
        any(o.status in ("ok", "unknown") and o.effect not in ("read", None) for o in seen),
        any(o.status == "denied" or (o.status == "refused" and not o.guard) for o in seen),
    ]
