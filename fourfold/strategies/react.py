"""ReAct (Yao et al., 2023): think, act, observe, until the thought is an answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from fourfold.messages import Think
from fourfold.runtime.context import Context
from fourfold.runtime.turns import act, think


@dataclass(frozen=True)
class ReAct:
    name: ClassVar[str] = "react"

    async def __call__(self, ctx: Context, kind: type[Think] = Think) -> str:
        while True:
            thought = await think(ctx, ctx.history, kind=kind)
            if not thought.calls:
                return thought.text
            await act(ctx, ctx.history, thought.calls)
