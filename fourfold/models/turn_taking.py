"""Chat messages for servers that want the user and the assistant to take turns."""

from __future__ import annotations

import re

from fourfold.history import AssistantMessage, ChatMessage, History, UserMessage
from fourfold.models.codec import NO_TEXT, dumps

_USER = b'{"role":"user","content":"'
NOTED = dumps({"role": "assistant", "content": "Noted."})
_SILENCE = dumps({"role": "user", "content": NO_TEXT})
# By the letters of `_kind`: the user after anyone but the assistant, or the assistant after nobody
# or after itself.
_out_of_turn = re.compile(rb"(?<=[umt])[um]|(?<![umt])a").finditer


def in_turns(history: History, encoded: list[bytes]) -> list[bytes]:
    """Two texts of the user's become one. Any other gap gets a word from the side that is due."""
    kinds = b"".join(history.encoded("kinds", _kind))
    gaps = [found.start() for found in _out_of_turn(kinds)]
    if not gaps:
        return encoded
    parts = encoded.copy()
    for at in reversed(gaps):
        if at and kinds[at - 1 : at + 1] == b"uu":
            parts[at - 1 : at + 1] = [parts[at - 1][:-2] + rb"\n\n" + parts[at][len(_USER) :]]
        else:
            parts[at] = (_SILENCE if kinds[at : at + 1] == b"a" else NOTED) + b"," + parts[at]
    return parts


def _kind(message: ChatMessage) -> bytes:
    if isinstance(message, UserMessage):
        return b"m" if message.media else b"u"
    return b"a" if isinstance(message, AssistantMessage) else b"t"
