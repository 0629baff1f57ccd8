"""An execution's `input`: text, content blocks, or a conversation."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from fourfold.history import AssistantMessage, ChatMessage, Media, UserMessage
from fourfold.service.opensearch_api.wire import Closed
from fourfold.service.refusals import HttpError
from fourfold.support.values import Json, explain, shorten


class _Text(Closed):
    type: Literal["text"]
    text: str


class _Source(Closed):
    type: Literal["base64", "BASE64"]
    """Never a URL, which would have the service or a provider fetch what a caller names."""
    format: str
    data: str


class _File(Closed):
    type: Literal["image", "document"]
    source: _Source


_Block = Annotated[_Text | _File, Field(discriminator="type")]


class _Message(Closed):
    role: Literal["user", "assistant"]
    content: list[_Block] = Field(min_length=1)


_BLOCKS, _MESSAGES = TypeAdapter(list[_Block]), TypeAdapter(list[_Message])


def read_input(given: str | list[Json]) -> tuple[list[str | Media], list[ChatMessage]]:
    """The task, and the messages before it."""
    if isinstance(given, str):
        return [given], []
    try:
        if not any("role" in item for item in given):
            return _parts(_BLOCKS.validate_python(given)), []
        *earlier, last = _MESSAGES.validate_python(given)
        if last.role != "user":
            raise HttpError(400, "The last message of [input] must be the user's.")
        return _parts(last.content), [_in_history(message) for message in earlier]
    except ValidationError as error:
        raise HttpError(400, shorten(f"[input] is not valid: {explain(error)}", 1000)) from None


def _parts(blocks: list[_Block]) -> list[str | Media]:
    return [block.text if isinstance(block, _Text) else _media(block) for block in blocks]


def _media(block: _File) -> Media:
    kind = block.source.format.lower().replace("jpg", "jpeg")
    family = "image" if block.type == "image" else "application"
    return Media.model_validate({"media_type": f"{family}/{kind}", "data": block.source.data})


def _in_history(message: _Message) -> UserMessage | AssistantMessage:
    parts = _parts(message.content)
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    media = tuple(part for part in parts if isinstance(part, Media))
    if message.role == "user":
        return UserMessage(text=text, media=media)
    if media:
        raise HttpError(400, "An assistant's message in [input] can have only text.")
    return AssistantMessage(text=text)
