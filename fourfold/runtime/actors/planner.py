"""The planner decides what to do next."""

from __future__ import annotations

from fourfold.messages import Think, Thought
from fourfold.runtime.actors.role import Role
from fourfold.runtime.context import Context


class Planner(Role):
    async def think(self, request: Think, ctx: Context) -> Thought:
        return await self._think(request, ctx)
