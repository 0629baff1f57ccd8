"""What `${parameters.x}` stands for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from itertools import count
from typing import Any

from fourfold.history import AssistantMessage, UserMessage
from fourfold.runtime.context import Context
from fourfold.support.values import Json
from fourfold.templates import LITERAL, Lookup, fill, fill_json, placeholders

_PREFIX = "parameters."
_MAX_REFERENCES = 100
_JSON_START = re.compile(r'\s*(\{|\[\s*["{\[$])')
Exchanges = list[UserMessage | AssistantMessage]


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
    references = count(1)

    def find(within: tuple[str, ...], placeholder: str) -> Any:
        if not placeholder.startswith(_PREFIX):
            return LITERAL
        name = placeholder.removeprefix(_PREFIX)
        # Never itself, since `index: ${parameters.index}` asks for the caller's.
        if not settings or name not in settings or name in within:
            return values[name]
        if next(references) > _MAX_REFERENCES:
            raise ValueError(f"parameters may refer to one another {_MAX_REFERENCES} times at most")
        return fill_setting(settings[name], partial(find, (*within, name)))

    return partial(find, ())


def exchanges(ctx: Context, last: int) -> Exchanges:
    """The conversation's latest questions and answers. After compaction the task is not last."""
    said: Exchanges = []
    for message in reversed(ctx.history.messages):
        if not last:
            break
        if isinstance(message, UserMessage) and message is not ctx.pinned[0]:
            said.append(message)
            last -= 1
        elif isinstance(message, AssistantMessage) and not message.calls:
            said.append(message.portable())
    return said[::-1]


def transcript(messages: Exchanges) -> str:
    return "\n".join(
        f"Human:{message.text}"
        if isinstance(message, UserMessage)
        else f"Assistant:{'(no answer)' if message.is_report else message.text}"
        for message in messages
    )
