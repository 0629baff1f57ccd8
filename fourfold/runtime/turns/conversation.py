"""A conversation is its runs in order. Each stores only the messages that it added."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fourfold.history import (
    AssistantMessage,
    ChatMessage,
    History,
    ToolCall,
    UserMessage,
)
from fourfold.messages import ActionStarted
from fourfold.support.values import Frozen


class Turn(Frozen):
    agent: str = ""
    """The one that it was handed to, and that takes the next turn."""
    base: str
    """The digest of all that the model saw before these messages."""
    messages: tuple[ChatMessage, ...]
    doubts: tuple[ActionStarted, ...] = ()
    """The calls that may have been applied. Each is settled before it runs again."""
    unknown: tuple[str, ...] = ()
    """In format 1, the keys of those calls."""
    crowded: bool = False
    """The strategy compacted only its own copy of the history, so the next turn does the rest."""
    is_bare: bool = False
    """The run ended before it had read the earlier turns."""

    def after(self, last: Turn) -> Turn:
        """A bare turn passes on what the one before it left."""
        if not self.is_bare:
            return self
        return last.but(base=self.base, messages=self.messages)

    def open_writes(self) -> list[ActionStarted]:
        nameless = ToolCall(name="")
        by_key = [ActionStarted(call=nameless, key=key, effect="write") for key in self.unknown]
        return [*self.doubts, *by_key]


def extend(history: History, turn: Turn) -> None:
    """Thinking is signed for what came before it. Where a deploy or a deletion has changed that,
    the turn goes on without its thinking."""
    is_bound = turn.base == history.digest
    for message in turn.messages:
        history.append(message, is_bound=is_bound)


def as_said(turns: Iterable[Turn]) -> Iterator[ChatMessage]:
    """A conversation without the runtime's words. A summary stands as a report of the agent's."""
    for message in (message for turn in turns for message in turn.messages):
        if not isinstance(message, UserMessage) or message.by == "user":
            yield message
        elif message.by == "summary":
            yield AssistantMessage(text=message.text, is_report=True)
