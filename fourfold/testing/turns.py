"""A script: what a stand-in for a model says, turn by turn."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from fourfold.history import ToolCall
from fourfold.support.lifecycle import awaited

_WORD = re.compile(r"\s*\S+\s*|\s+")


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A turn, or part of one, in which the model calls a tool."""
    return ToolCall(name=name, arguments=arguments)


class Script:
    def __init__(self, turns: Sequence[object]) -> None:
        self._turns = turns
        self._used = 0

    async def next(self, request: object) -> object:
        """The next turn. A function is asked for it, and a last function is asked ever after."""
        turns = self._turns
        self._used += 1
        if self._used > len(turns) and not (turns and callable(turns[-1])):
            raise AssertionError(
                f"the script has {len(turns)} turn(s), but request {self._used} was made"
            )
        turn = turns[min(self._used, len(turns)) - 1]
        if callable(turn):
            turn = turn(request)
        return await awaited(turn)


def text_and_calls(turn: object) -> tuple[str, list[ToolCall]]:
    parts = turn if isinstance(turn, list | tuple) else [turn]
    if not all(isinstance(part, str | ToolCall) for part in parts):
        raise TypeError(f"a turn is text, a call(...) or a list of those, not {turn!r}")
    text = "".join(part for part in parts if isinstance(part, str))
    return text, [part for part in parts if isinstance(part, ToolCall)]


def words(text: str) -> list[str]:
    return _WORD.findall(text)
