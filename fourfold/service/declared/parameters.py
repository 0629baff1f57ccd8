"""What `${parameters.x}` stands for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any

from fourfold.history import AssistantMessage, UserMessage
from fourfold.runtime.context import Context
from fourfold.support.values import Json
from fourfold.templates import LITERAL, PLACEHOLDER, Lookup, fill, fill_json, placeholders

CALLERS = "_callers"
"""The parameter that carries the chain of agents, also from one run into another."""
PREFIX = "parameters."
_OPENING = re.compile(r"(?<!\$)\$\{\s*parameters?\b.{0,40}", re.IGNORECASE)
_MAX_REFERENCES = 100
_JSON_START = re.compile(r'\s*(\{|\[\s*["{\[$])')
Exchanges = list[UserMessage | AssistantMessage]


def is_reserved(name: str) -> bool:
    """Whether only the run itself gives this parameter a value."""
    return name in ("chat_history", CALLERS) or name.endswith(".output")


def from_caller(parameters: Mapping[str, Any]) -> Json:
    return {k: v for k, v in parameters.items() if v is not None and not is_reserved(k)}


def names_in(template: Any) -> set[str]:
    return {n.removeprefix(PREFIX) for n in placeholders(template) if n.startswith(PREFIX)}


def reached(names: Iterable[str], settings: Mapping[str, Any]) -> set[str]:
    """The names that are left to look up, once `settings` have answered for theirs."""
    left, seen, queue = set[str](), set[str](), list(names)
    while queue:
        if (name := queue.pop()) not in settings:
            left.add(name)
        elif name not in seen:
            seen.add(name)
            queue += (inner := names_in(settings[name]))
            left |= inner & {name}
    return left


def stray_placeholder(value: Any, *, is_filled: bool = True) -> str | None:
    """The first thing that is meant as a placeholder, and would stay text."""
    if isinstance(value, str):
        if is_filled:
            value = PLACEHOLDER.sub(
                lambda found: "" if found[2].startswith(PREFIX) else found[0], value
            )
        return found[0] if (found := _OPENING.search(value)) else None
    if isinstance(value, dict):
        return stray_placeholder([*value], is_filled=False) or stray_placeholder([*value.values()])
    parts = value if isinstance(value, list) else ()
    return next(filter(None, (stray_placeholder(p, is_filled=is_filled) for p in parts)), None)


def is_json_shaped(template: Any) -> bool:
    return isinstance(template, str) and bool(_JSON_START.match(template))


def fill_setting(template: Any, find: Lookup) -> Any:
    return fill_json(template, find) if is_json_shaped(template) else fill(template, find)


def _is_json(template: Any) -> bool:
    try:
        fill_setting(template, lambda _: LITERAL)
    except ValueError:
        return False
    return True


def lookup(values: Mapping[str, Any], settings: Mapping[str, Any] | None = None) -> Lookup:
    """A tool's own `settings` come first. They may hold placeholders; `values` never do."""
    references = count(1)

    def find(within: tuple[str, ...], placeholder: str) -> Any:
        if not placeholder.startswith(PREFIX):
            return LITERAL
        name = placeholder.removeprefix(PREFIX)
        # Never itself, since `index: ${parameters.index}` asks for the caller's.
        if not settings or name not in settings or name in within:
            return values[name]
        if next(references) > _MAX_REFERENCES:
            raise ValueError(f"parameters may refer to one another {_MAX_REFERENCES} times at most")
        filled = fill_setting if _is_json(settings[name]) else fill
        return filled(settings[name], partial(find, (*within, name)))

    return partial(find, ())


class Values(Mapping[str, Any]):
    """An agent's `own` parameters, whose placeholders are filled as they are read, and under them
    the `given` ones, which stay as they are."""

    def __init__(self, own: Json, given: Json) -> None:
        self.own, self._given = own, given

    def __getitem__(self, name: str) -> Any:
        if name in self.own and not names_in(self.own[name]):
            return self.own[name]
        return lookup(self._given, self.own)(PREFIX + name)

    def __contains__(self, name: object) -> bool:
        return name in self.own or name in self._given

    def __iter__(self) -> Iterator[str]:
        return iter(self.own | self._given)

    def __len__(self) -> int:
        return len(self.own | self._given)

    def __or__(self, more: Json) -> Values:
        return Values({k: v for k, v in self.own.items() if k not in more}, self._given | more)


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
