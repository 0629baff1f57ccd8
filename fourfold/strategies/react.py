"""ReAct (Yao et al., 2023): think, act, observe, until the thought is an answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import ClassVar

from fourfold.messages import Observation, Think
from fourfold.runtime.actions.early import EarlyReads
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.runtime.turns.think_act import act, think

_PLAN = "List your plan, one step a line, and begin on it in the same reply."
_REVISE = (
    "A step failed. List a revised plan for what remains, and go on with it in the same reply."
)


@dataclass(frozen=True, kw_only=True)
class ReAct:
    goes_on: ClassVar[bool] = True
    replan: bool = False
    """Ask for a plan first, and for a revised one after each failed step."""
    max_turns: int | None = None
    """A bound of its own, inside the run's budget."""

    @property
    def name(self) -> str:
        return "react-replan" if self.replan else "react"

    async def __call__(
        self,
        ctx: Context,
        kind: type[Think] = Think,
        watch: Callable[[list[Observation]], object] | None = None,
    ) -> str:
        history = ctx.history
        if self.replan:
            history.append(_PLAN)
        async with EarlyReads(ctx):
            for _ in range(self.max_turns) if self.max_turns else count():
                thought = await think(ctx, history, kind=kind)
                if not thought.calls:
                    return thought.text
                observations = await act(ctx, history, thought.calls)
                if watch:
                    watch(observations)
                if self.replan and any(seen.is_error for seen in observations):
                    history.append(_REVISE)
        raise Stop("out_of_turns", f"There was no answer after {self.max_turns} turns.")
