"""Telling markup that a reply uses from markup that it only talks about."""

from __future__ import annotations

import re

FENCE = re.compile(r"^[ \t]*+(`{3,8}+|~{3,8}+)[^\n`]*+\n(.*?)\1", re.DOTALL | re.MULTILINE)
_QUOTED = re.compile(rf"{FENCE.pattern}|``[^\n]*?``|`[^`\n]*+`|^>[^\n]*+", re.DOTALL | re.MULTILINE)
_INSIDE_A_SENTENCE = re.compile(r"""(?:(?<![.!?。])[ \t]|(?<![.!?])["'*]|[(`“=])\Z""")


def unquoted(text: str) -> str:
    """The text at its own length, with code and block quotes blanked out."""
    return _QUOTED.sub(lambda found: "\0" * len(found[0]), text)


def is_in_a_sentence(text: str, position: int) -> bool:
    """Whether what starts here is a word of a sentence, or indented like an example."""
    return bool(_INSIDE_A_SENTENCE.search(text, max(position - 1, 0), position))
