"""Words for SQLite's full-text search, which by itself splits only at spaces and punctuation.

Chinese and Japanese have no spaces, and Korean attaches particles to its words. Overlapping pairs
of characters match both without a dictionary.
"""

from __future__ import annotations

import re
import unicodedata

_MAX_TERMS = 200
_HANGUL = "\uac00-\ud7a3"
_UNSPACED = "\u3041-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af"
_CJK_RUN = re.compile(f"([{_HANGUL}]+)|[{_UNSPACED}]+")
_WORD = re.compile(r"\w+")
_FILLER = re.compile(
    "a|an|and|are|as|at|be|by|can|did|do|does|for|from|how|i|if|in|is|it|my|of|on|or|s|that|the"
    "|this|to|was|we|what|when|where|which|who|why|will|with|you"
)


def searchable(text: str) -> str:
    return _CJK_RUN.sub(_pieces, unicodedata.normalize("NFKC", text))


def _pieces(found: re.Match[str]) -> str:
    run = found[0]
    pairs = [run[start : start + 2] for start in range(len(run) - 1)]
    # For words of one character, which in Korean can only stand first.
    singles = run[0] if found[1] else run
    return f" {' '.join([*pairs, *singles])} "


def terms_of(query: str) -> list[str]:
    """As FTS5 expressions, in which nothing from the query is syntax."""
    words = list(dict.fromkeys(_WORD.findall(searchable(query).lower())))
    telling = [word for word in words if not _FILLER.fullmatch(word)] or words
    return [f'"{word}"' for word in telling[:_MAX_TERMS]] or ['""']


def has_cjk(text: str) -> bool:
    return bool(_CJK_RUN.search(unicodedata.normalize("NFKC", text)))
