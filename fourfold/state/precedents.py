"""What a run's earlier writes mean for a call that is asked for now."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fourfold.state.writes import Action, Writes
from fourfold.tools import Tool

NO_SUCH_TOOL = "?"


class Precedents(NamedTuple):
    key: str
    """Under which the call is counted, refused or made."""
    own: Sequence[Action]
    """The starts of this tool that this very request has already made."""
    doubt: Action | None = None
    """It may have been applied, and no idempotency key makes a repeat harmless."""
    unheard_of: Action | None = None
    """It was applied, and the asker may not know."""


def precedents(
    writes: Writes, path: str, attempt: str, name: str, tool: Tool | None, twins: Sequence[str]
) -> Precedents:
    """`twins` are the keys of all that may be the same call, as `CallKeys.twins` orders them: if
    any is in doubt, the first is. Each of them can stand in the way."""
    own = [action for action in writes.at(path) if action.start.call.name == name]
    unfinished = [
        action.start.key
        for action in own
        if not tool or action.outcome == "unknown" or writes.doubt(action.start.key)
    ]
    keys = [*unfinished, *twins] or [NO_SUCH_TOOL]
    if doubt := writes.doubt(keys[0]):
        # Since a deploy, its own start may be further from the call than another that is in doubt.
        is_harmless = tool and keys[0] == twins[0] and _is_harmless(doubt, tool)
        return Precedents(keys[0], own, None if is_harmless else doubt)
    for key in keys:
        if applied := writes.to_hold(key, path, attempt):
            return Precedents(key, own, unheard_of=applied)
    return Precedents(keys[0], own)


def _is_harmless(doubt: Action, tool: Tool) -> bool:
    if tool.external and not doubt.is_inherited:  # It is still under way.
        return False
    was_idempotent = (doubt.outcome, doubt.start.effect) == ("unknown", "idempotent")
    return was_idempotent and tool.effect in ("idempotent", "read")
