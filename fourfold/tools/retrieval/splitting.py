"""Cutting a text into passages at its own boundaries. No I/O."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator

from fourfold.support.values import shorten

PASSAGE_BYTES = 800
"""Of UTF-8, which follows the number of tokens across languages better than characters do."""

_HEADER_CHARS = 1000
_BOUNDARIES = [
    re.compile(pattern)
    for pattern in (r"\n\s*\n", r"[.!?|]\n", r"[.!?]\s|[\u3002\uff01\uff1f]", r"\n", r"\s")
]
_VISIBLE = re.compile(r"\S")
_TABLE = re.compile(  # Its header is over a rule, or else the first row of several cells.
    r"^([^|\n]*\|.*)\n[ \t:|]*-[ \t:|-]*$(?:\n[^|\n]*\|.*)+|^(\|[^|\n]*\|.*)(?:\n\|.*)+",
    re.MULTILINE,
)
_FENCE_OR_HEADING = re.compile(  # A fence may open on the line of a list's marker.
    r"^(?:(?: {0,3}| ?[-*+] |\d[.)] )(`{3,}|~{3,})|(#{1,6})[ \t])(.*)", re.MULTILINE
)


def split(text: str, start: int = 0, end: int | None = None) -> Iterator[tuple[int, str]]:
    """Each passage with its offset. Nothing but white space is dropped.

    A table is cut between its rows, and a passage that begins inside one gets its header.
    """
    end = len(text) if end is None else end
    tables = [
        (*found.span(), shorten(" ".join((found[1] or found[2]).split()), _HEADER_CHARS))
        for found in _TABLE.finditer(text, start, end)
    ]

    def header_at(offset: int) -> str:
        at = bisect_left(tables, (offset,)) - 1
        return f"{tables[at][2]}\n" if at >= 0 and offset < tables[at][1] else ""

    while visible := _VISIBLE.search(text, start, end):
        start = visible.start()
        window = text[start : min(end, start + PASSAGE_BYTES)]
        window = window.encode()[:PASSAGE_BYTES].decode(errors="ignore")
        if _VISIBLE.search(text, start + len(window), end):
            last_row = window.rfind("\n") + 1 if header_at(start + len(window)) else 0
            window = window[: last_row or _last_boundary(window)]
        yield start, header_at(start) + window.rstrip()
        start += len(window)


def _last_boundary(window: str) -> int:
    for boundary in _BOUNDARIES:
        if ends := [found.end() for found in boundary.finditer(window, len(window) // 3)]:
            return ends[-1]
    return len(window)


def split_markdown(text: str) -> Iterator[tuple[int, str]]:
    """As `split`, with each passage under the headings that lead to it."""
    trail: dict[int, str] = {}
    start, fence = 0, ""

    def section(end: int, next_level: int) -> Iterator[tuple[int, str]]:
        heading = " > ".join(trail.values())
        passages = [(offset, titled(heading, part)) for offset, part in split(text, start, end)]
        if not passages and heading and next_level <= max(trail):  # No later passage has it.
            passages = [(start, heading)]
        yield from passages

    for found in _FENCE_OR_HEADING.finditer(text):
        marks, hashes, rest = found.groups()
        if fence:
            fence = "" if marks and marks.startswith(fence) and not rest.strip() else fence
        elif marks:
            fence = "" if "`" in rest else marks
        elif len(rest) <= 200:  # A longer one is a paragraph, whatever its mark.
            yield from section(found.start(), len(hashes))
            trail = {level: title for level, title in trail.items() if level < len(hashes)}
            trail[len(hashes)], start = rest.strip(), found.end()
    yield from section(len(text), 0)


def titled(title: str, passage: str) -> str:
    return f"{shorten(title, 600)}\n\n{passage}" if title else passage
