"""What `${parameters.x}` stands for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from fourfold.history import AssistantMessage, ChatMessage, UserMessage
from fourfold.runtime.context import Context
from fourfold.templates import LITERAL, Lookup, fill, fill_json, placeholders
from fourfold.values import Json

_PREFIX = "parameters."
_JSON_START = re.compile(r'\s*(\{|\[\s*["{\[$])')


def is_reserved(name: str) -> bool:
    """Whether only the run itself gives this parameter a value."""
    return name == "chat_history" or name.endswith(".output")


def from_caller(parameters: Mapping[str, Any]) -> Json:
    return {k: v for k, v in parameters.items() if v is not None and not is_reserved(k)}


def names_in(template: Any) -> set[str]:
    return {n.removeprefix(_PREFIX) for n in placeholders(template) if n.startswith(_PREFIX)}


def is_json_shaped(template: Any) -> bool:
    return isinstance(template, str) and bool(_JSON_START.match(template))


def fill_setting(template: Any, find: Lookup) -> Any:
    return fill_json(template, find) if is_json_shaped(template) else fill(template, find)


def lookup(values: Mapping[str, Any], settings: Mapping[str, Any] | None = None) -> Lookup:
    """A tool's own `settings` come first. They may hold placeholders; `values` never do."""

    def find(placeholder: str) -> Any:
        if not placeholder.startswith(_PREFIX):
            return LITERAL
        name = placeholder.removeprefix(_PREFIX)
        if settings and name in settings:
            # Without itself, since `index: ${parameters.index}` asks for the caller's.
            others = {key: value for key, value in settings.items() if key != name}
            return fill_setting(settings[name], lookup(values, others))
        return values[name]

    return find


def exchanges(ctx: Context, last: int) -> list[ChatMessage]:
    """The conversation's latest questions and answers, before the task."""
    said: list[ChatMessage] = [
        m.portable() if isinstance(m, AssistantMessage) else m
        for m in ctx.history.messages[:-1]
        if isinstance(m, UserMessage) or (isinstance(m, AssistantMessage) and not m.calls)
    ]
    starts = [index for index, message in enumerate(said) if isinstance(message, UserMessage)]
    return said[starts[-last:][0] :] if starts and last else []


def transcript(messages: list[ChatMessage]) -> str:
    return "\n".join(
        f"{'Human' if isinstance(message, UserMessage) else 'Assistant'}:{message.text}"
        for message in messages
        if isinstance(message, UserMessage | AssistantMessage)
    )
