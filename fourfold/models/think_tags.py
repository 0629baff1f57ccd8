"""Reasoning that a server leaves in the text, as a leading <think> section."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    """Sorts the pieces of a reply into text and reasoning, wherever they happen to be split."""

    __slots__ = ("_blank", "_held", "_section", "_state", "passing")

    def __init__(self) -> None:
        self.passing = False
        """Everything from here on is text."""
        self._state: Literal["before", "inside", "after"] = "before"
        self._held = ""
        self._blank: list[str] = []  # Leading white space, apart so that it is scanned only once.
        self._section: list[str] = []

    def feed(self, piece: str, think: Callable[[str], None]) -> str:
        """Pass on the reasoning in a piece, and return the text in it."""
        held, self._held = self._held + piece, ""
        if self._state == "before":
            start = held.lstrip()
            if not start.startswith(_OPEN):
                self.passing = not _OPEN.startswith(start)
                if self.passing:
                    blank, self._blank = self._blank, []
                    return "".join([*blank, held])
                self._blank.append(held.removesuffix(start))
                self._held = start
                return ""
            self._blank.clear()
            self._state, held = "inside", start[len(_OPEN) :]
        if self._state == "inside":
            thought, closed, held = held.partition(_CLOSE)
            tag = thought.rfind("<")
            if not closed and tag >= 0 and _CLOSE.startswith(thought[tag:]):
                thought, self._held = thought[:tag], thought[tag:]
            if thought:
                self._section.append(thought)
                think(thought)
            if not closed:
                return ""
            self._state = "after"
        held = held.lstrip()
        self.passing = bool(held)
        return held

    def flush(self) -> str:
        """The text that was held back. A section that never closed is text after all."""
        opened = [_OPEN, *self._section] if self._state == "inside" else []
        return "".join([*self._blank, *opened, self._held])
