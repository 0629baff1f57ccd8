"""Putting the world back, so that a search may try tools that change it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from fourfold.errors import ConfigurationError
from fourfold.messages import Request
from fourfold.runtime.bus.routing import Actor
from fourfold.runtime.context import Context
from fourfold.tools.callback import Callback


class Snapshot(Request[str]):
    wire_name = "snapshot"


class Restore(Request[None]):
    wire_name = "restore"
    state: str


class World(Actor):
    """Keeps states as JSON text, so that they survive a resume and alias nothing live."""

    def __init__(self, snapshot: Callable[..., Any], restore: Callable[..., Any]) -> None:
        self._snapshot, self._restore = Callback(snapshot), Callback(restore)

    async def snapshot(self, request: Snapshot, ctx: Context) -> str:
        state = await self._snapshot(ctx, {})
        text = json.dumps(state, default=repr)
        if json.loads(text) != state:
            raise ConfigurationError(
                "snapshot must return plain JSON (lists, and dicts with string keys): "
                "the state itself, or the name of a saved copy"
            )
        return text

    async def restore(self, request: Restore, ctx: Context) -> None:
        await self._restore.with_value(ctx, json.loads(request.state))
