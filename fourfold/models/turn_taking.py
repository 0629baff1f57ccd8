"""Chat messages for servers that want the user and the assistant to take turns."""

from __future__ import annotations

import re

from fourfold.history import AssistantMessage, ChatMessage, History, UserMessage
from fourfold.models.codec import NO_TEXT, dumps

_START, _END = b'{"role":"user","content":"', b'"}'  # Around a text of the user's.
NOTED = dumps({"role": "assistant", "content": "Noted."})
_SILENCE = dumps({"role": "user", "content": NO_TEXT})
# These read the letters of `_kind`.
_texts_in_a_row = re.compile(rb"uu+").finditer
_out_of_turn = re.compile(rb"(?<=[mt])u|(?<=[umt])m|(?<![umt])a").finditer


def in_turns(history: History, encoded: list[bytes]) -> list[bytes]:
    """The user's texts in a row become one. Any other gap gets a word from the side that is due."""
    kinds = b"".join(history.encoded("kinds", _kind))
    if b"a" not in kinds[::2] and not kinds[1::2].strip(b"a"):  # As nearly always.
        return encoded
    parts = encoded.copy()
    for gap in _out_of_turn(kinds):
        parts[gap.start()] = (_SILENCE if gap[0] == b"a" else NOTED) + b"," + parts[gap.start()]
    for row in reversed(list(_texts_in_a_row(kinds))):
        first, *rest = parts[row.start() : row.end()]
        texts = [first[: -len(_END)], *[part[len(_START) : -len(_END)] for part in rest]]
        parts[row.start() : row.end()] = [rb"\n\n".join(texts) + _END]
    return parts


def _kind(message: ChatMessage) -> bytes:
    if isinstance(message, UserMessage):
        return b"m" if message.media else b"u"
    return b"a" if isinstance(message, AssistantMessage) else b"t"
