"""The numbers in a text, as English, Korean and Chinese write them with digits."""
# ruff: noqa: RUF001

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import regex

SPACED = r"[^\W\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}ー]"
"""A letter or digit of a script in which a word ends at a space."""

_SCALES = {
    **dict.fromkeys("百백", 100),
    **dict.fromkeys(("千", "천", "thousand"), 1000),
    **dict.fromkeys("万萬만", 10**4),
    **dict.fromkeys("亿億억", 10**8),
    "million": 10**6,
    "billion": 10**9,
}
_SCALE = (  # But not the first character of a word such as "kilogram".
    r"(?:百(?!分)|千(?![克米瓦卡焦])|만(?!큼)|[万萬亿億백천억]|(?:thousand|[mb]illion)\b)"
)
_DIGITS = r"(?:(?:(?!0)\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d{1,3}(?!\d))?"
_NUMBER = regex.compile(
    # After a number, its unit or a bracket, a minus is a subtraction or a range.
    rf"(?P<minus>(?<!{SPACED}|\)|\d[年月日天号点岁个元년월일시세개원명])-)?[$€£¥₩]?"
    rf"(?<!{SPACED}|\.)(?!(?<=\d,)\d{{3}})"
    rf"(?P<parts>{_DIGITS}(?: ?{_SCALE}{{1,2}}(?: ?{_DIGITS})?){{0,6}})"
    r"(?:/(?P<divisor>[1-9]\d*(?:,\d{3})*))?%?"
)
_DECIMAL_COMMA = regex.compile(r"-?\d{1,3}(?:[.\s]?\d{3})*(?:,\d+)? ?%?")
_PART = regex.compile(f"({_DIGITS})|{'|'.join(_SCALES)}")
_NARROW = str.maketrans(
    "０１２３４５６７８９．％／＄￥￦－\N{MINUS SIGN}\N{EN DASH}", "0123456789.%/$¥₩---"
)
_RESPELLINGS = (  # As typesetters, LaTeX and words write them.
    (r"\.\.\.", "… "),
    (r"\\\$", "$"),
    (r"[$€£¥₩]-", "-"),
    (r"(?<=\d)(\{,\}|\\,|[，\xa0\N{THIN SPACE}\N{NARROW NO-BREAK SPACE}])(?=\d{3}(?!\d))", ","),
    (r"(?<!\d)\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"(?<!\d)(\d+)(?:分之|분의 ?)(\d+)", r"\2/\1"),
    (r"(?i)(?:(?<!\d )(?:\bminus|\bnegative|마이너스) ?|영하 ?|零下|(?<!胜)负)(?=\d)", " -"),
)


class Number(NamedTuple):
    value: Decimal
    start: int
    end: int


def respelled(text: str) -> str:
    """With its numbers in the one spelling that `numbers_in` reads."""
    text = text.translate(_NARROW)
    for pattern, usual in _RESPELLINGS:
        text = regex.sub(pattern, usual, text)
    return text


def numbers_in(text: str) -> Iterator[Number]:
    return (Number(_value(found), *found.span()) for found in _NUMBER.finditer(text))


def as_number(text: str) -> Decimal | None:
    """The value of a text that is one number, and perhaps a full stop."""
    found = _NUMBER.fullmatch(respelled(text).strip().removeprefix("+").rstrip(".。"))
    return _value(found) if found else None


def as_local_number(text: str) -> Decimal | None:
    """The value of a number as spreadsheets also save it: 1.234,5 or 1 234,5, and (3) or 3-."""
    if negative := regex.fullmatch(r"\(([^()]+)\)|(.+)-", text := text.strip()):
        text = f"-{negative[1] or negative[2]}"
    if (number := as_number(text)) is None and _DECIMAL_COMMA.fullmatch(text):
        return as_number(regex.sub(r"[.\s]", "", text).replace(",", "."))
    return number


def _value(found: regex.Match[str]) -> Decimal:
    terms: list[Decimal] = []
    for part in _PART.finditer(found["parts"]):
        if part[1]:
            terms.append(Decimal(part[1].replace(",", "")))
            continue
        scale, scaled = _SCALES[part[0]], terms.pop()
        while terms and terms[-1] < scale:  # In 1억 2천 500만, 만 multiplies 2,500.
            scaled += terms.pop()
        terms.append(scaled * scale)
    value = sum(terms[1:], terms[0])
    if found["divisor"]:
        value /= Decimal(found["divisor"].replace(",", ""))
    return value.copy_negate() if found["minus"] else value
