"""The tools that a search admits, and how it begins and ends."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from fourfold.errors import ConfigurationError
from fourfold.runtime.boundary.stops import Stop
from fourfold.runtime.context import Context
from fourfold.runtime.turns.old_searches import close_stored_search
from fourfold.strategies.lats.search import Search
from fourfold.strategies.lats.settings import Settings
from fourfold.strategies.lats.tree import as_event, best
from fourfold.strategies.lats.world import Restore, Snapshot, World
from fourfold.tools import Tool


@dataclass(frozen=True, kw_only=True)
class LATS(Settings):
    name: ClassVar[str] = "lats"
    verifies: ClassVar[bool] = True
    goes_on: ClassVar[bool] = True

    @property
    def actors(self) -> tuple[World, ...]:
        return (World(self.snapshot, self.restore),) if self.snapshot and self.restore else ()

    def check_tools(self, tools: Sequence[Tool]) -> None:
        if names := [
            tool.name for tool in tools if tool.approval or tool.external or tool.hands_to
        ]:
            raise ConfigurationError(
                "LATS tries calls out, so it cannot use tools that need approval, are answered "
                f"from outside or hand off: {', '.join(names)}"
            )
        if not self.snapshot and (names := [t.name for t in tools if t.effect != "read"]):
            raise ConfigurationError(
                f"LATS really runs every call that it samples, and these tools may change things: "
                f'{", ".join(names)}. Declare effect="read" where that is true, or give '
                "LATS(snapshot=, restore=)."
            )

    async def __call__(self, outer: Context) -> str:
        state = await outer.ask(Snapshot()) if self.snapshot else ""
        ctx = outer.child().named("search")
        if (answer := await close_stored_search(outer, ctx)) is not None:
            return answer
        search, stop = Search(self, ctx, state), None
        try:
            await search.run()
        except Stop as halt:
            stop = halt
        except asyncio.CancelledError:
            if ctx.out_of_time:  # A cancelled run may be resumed, and needs the world as it is.
                for world in self.actors:
                    await world.restore(Restore(state=state), ctx)
                await ctx.publish(as_event(search.nodes, best(search.nodes)))
            raise
        chosen = best(search.nodes)
        if self.snapshot:  # Changes that no verdict vouches for are undone.
            await ctx.ask(Restore(state=chosen.state if chosen.passed else state))
        await ctx.publish(as_event(search.nodes, chosen))
        if chosen.passed and chosen.answer is not None:
            return chosen.answer
        detail = f"No answer passed verification in {self.rollouts} rollouts."
        stop = stop or Stop("verification", detail, status="failed")
        steps = [f"- {node.action} -> {node.observation}" for node in chosen.path()[1:]]
        stop.output = chosen.answer or "\n".join([stop.detail, *steps])
        raise stop
