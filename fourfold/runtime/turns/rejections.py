"""What a provider would not take must not be sent again with each later turn. No I/O."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeVar

from fourfold.errors import FourfoldError, ModelError
from fourfold.history import AssistantMessage, ChatMessage, ToolResult, ToolResults, UserMessage

Part = TypeVar("Part", UserMessage, ToolResult)
_REMOVED = "[An attachment was removed, because the model's provider did not accept it.]"
_BAD_REQUEST = (200, 400, 413, 415, 422)  # 200 is an error inside a reply.
_blames_the_account = re.compile("credit|billing|quota|api.key", re.IGNORECASE).search
_blames_media = re.compile(
    r"image|pdf|vision|multimodal|media|download|\b(file|document)s?\b", re.IGNORECASE
).search
_blames_thinking = re.compile("encrypted.content|signature", re.IGNORECASE).search


def in_place_of_a_refused_turn(changes: str) -> list[ChatMessage]:
    """A model goes on refusing while it sees what it refused. Only the turn's writes are kept."""
    report = "\n".join(filter(None, ("[I declined that request.]", changes)))
    return [
        UserMessage(text="[A request was removed.]"),
        AssistantMessage(text=report, is_report=True),
    ]


def mended(messages: Sequence[ChatMessage], error: FourfoldError | None) -> list[ChatMessage]:
    """The messages without what `error` may be about. Those that stay are the same objects."""
    if not isinstance(error, ModelError) or error.retryable or error.status not in _BAD_REQUEST:
        return list(messages)
    said = str(error).partition(": ")[2] or str(error)  # Without the model's name.
    if _blames_the_account(said):
        return list(messages)
    if _blames_thinking(said):
        return [m.portable() if isinstance(m, AssistantMessage) else m for m in messages]
    shown = [at for at, message in enumerate(messages) if _has_media(message)]
    replies = (
        at for at, m in enumerate(messages) if isinstance(m, AssistantMessage) and not m.is_report
    )
    answered = max(replies, default=-1)
    # Media that a model has answered were fine then, but a link expires and a model is changed.
    suspects = [at for at in shown if at > answered] or (shown if _blames_media(said) else [])
    first = min(suspects, default=len(messages))
    return [*messages[:first], *map(_bare, messages[first:])]


def _has_media(message: ChatMessage) -> bool:
    if isinstance(message, ToolResults):
        return any(result.media for result in message.results)
    return isinstance(message, UserMessage) and bool(message.media)


def _bare(message: ChatMessage) -> ChatMessage:
    """Without media, and without thinking, which is signed for the media before it."""
    if isinstance(message, AssistantMessage):
        return message.portable()
    if isinstance(message, UserMessage):
        return _without_media(message)
    return ToolResults(results=tuple(map(_without_media, message.results)))


def _without_media(part: Part) -> Part:
    return part.but(media=(), text=f"{part.text}\n{_REMOVED}".strip()) if part.media else part
