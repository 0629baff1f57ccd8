"""Finding a tool call that a model wrote into its text, where the server did not see it.

Such a call is never run, since nothing tells it for sure from a quotation of one.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Literal

from fourfold.models.quoting import FENCE, is_in_a_sentence, unquoted
from fourfold.support.values import Json, canonical

_NAME = r"(?:functions\.|default_api\.)?(?P<tool>[\w-]{1,64}+)"
# The tokens of chat templates. With a call behind them, they count whatever tool it names.
_MARKUP = re.compile(
    r"""[<\[](?:
        [|\uff5c]{0,2}(?:\w{1,16}:)?
        (?i:(?:tool|function)[_▁]?(?:call|use|code|request)s?(?:[_▁](?:section|begin|start)){0,2}
            |python_tag|start_action)
        [|\uff5c]{0,2}[>\]]
        \s*+(?:[{\[]|<(?!/)|[A-Za-z_][\w.:-]{0,80}+\n?[({\[<]|\Z)
      | [|\uff5c]{1,2}DSML[|\uff5c]
      | function=[\w.-]{1,64}+[>{]
      | (?:\w{1,16}:)?invoke\ name=
      | \|channel\|>\w{1,16}\ to=
    )""",
    re.VERBOSE,
)
_KEY = r"(?P<key>arguments|args|parameters|params|input|action_input|tool_input)"
_JSON = r"""
    (?:"(?:tool_calls?|function_call)":\s*+\[?\s*+\{\s*+)?
    (?:"(?:type|id)":\s*+"[\w-]{0,64}+",\s*+){0,2}(?:"function":\s*+\{\s*+)?
    "(?:name|tool|tool_name|function|action|recipient_name)":\s*+"NAME",\s*+"KEY":"""
# These could be anything, so they count only if they name a tool on offer.
_NAMING = [
    re.compile(
        form.replace('"', "[\"']").replace("NAME", _NAME).replace("KEY", _KEY),
        re.VERBOSE | re.DOTALL,
    )
    for form in (
        rf"\{{\s*+{_JSON}",
        r'\{\s*+"KEY":\s*+\{.{0,500}?"name":\s*+"NAME"\s*+\}',
        r"<(?=[^\W_]{0,64}+(?:_|>\s*+\{))NAME>\s*+(?:\{|<\w)",  # Not HTML, as <table><tr> is.
        r"\n(?:functools)?\[?(?:print\()?NAME(?:\(\s*+(?:\w++\s*+=|[\x22'{)])|\ ?\{\s*+\x22)"
        r"(?:[^\n]*+(?<=[)\]},])|(?<=\))(?![^\n]))",
        r"\nAction:\ NAME\s*+Action\ Input:",
    )
]


def written_call(
    text: str, tools: Collection[str], schema: Json | None
) -> Literal["call", "call or example"] | None:
    """`schema` is that of the answer, which may itself ask for something like a call."""
    text = f"\n{text.strip()}"
    if next(_starts(text, tools, schema), None) is None:
        return None
    starts = list(_starts(unquoted(text), tools, schema))
    ends_in_one = text[-1] in ">}]" and text[1] not in "<{["
    if any(ends_in_one or not _is_embedded(text, start) for start in starts):
        return "call"
    # An example is explained. A block that ends the reply may be what the model takes for a call.
    for block in FENCE.finditer(text):
        if block.end() == len(text):
            inner = f"\n{block[2].strip()}"
            first = min(_starts(inner, tools, schema), default=None)
            if first is not None and not inner[:first].strip("[ \n"):
                return "call" if block.start() == 1 else "call or example"
    return "call or example" if starts else None


def _starts(text: str, tools: Collection[str], schema: Json | None) -> Iterator[int]:
    for found in _MARKUP.finditer(text):
        yield found.start()
    asked = None
    for form in _NAMING:
        for found in form.finditer(text):
            if found["tool"] in tools:
                asked = asked or canonical(schema)
                if f'"{found.groupdict().get("key")}":' not in asked:
                    yield found.start() + found[0].startswith("\n")


def _is_embedded(text: str, start: int) -> bool:
    """Whether it is part of a sentence, or of a larger piece of JSON or markup."""
    before = text[max(start - 16, 0) : start]
    if before.rstrip().endswith("["):
        before = before.rstrip()[:-1]
    return is_in_a_sentence(before, len(before)) or before.endswith((":", ",", ">", "]"))
