"""Markdown that is shown while it arrives.

A finished block is printed once. Only the last is drawn again, so the work grows with the text
and not with its square, and what scrolls off the screen is final.
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import Segment, Segments
from rich.style import Style

from fourfold.support.values import plain

# rich hides HTML and link definitions, and an entity could spell a control character.
_PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["strikethrough", "table"])
    .disable(["entity", "reference", "image"])
)
_EMPTY = Markdown("", hyperlinks=False, code_theme="ansi_dark")


class MarkdownStream:
    def __init__(self, console: Console, label: str) -> None:
        """The text stands to the right of `label`, so that none of it can pass for our own."""
        self._console, self._label = console, label
        self._has_printed = False
        self._open = ""
        """The text that has not been printed for good."""
        self._tried = 0
        """Its length when it last proved to be one block."""
        self._live = Live(
            console=console, get_renderable=self._preview, transient=True, refresh_per_second=12
        )
        self._live.start()
        console.show_cursor()  # A second Ctrl-C ends the process, with no chance to restore it.

    def write(self, text: str) -> None:
        self._open += text
        if "\n" not in text or len(self._open) < self._tried * 1.1:
            return
        *lines, unfinished = plain(self._open).split("\n")
        blocks = [t.map[0] for t in _PARSER.parse("\n".join(lines)) if t.map and not t.level]
        if len(blocks) > 1:
            self._open = "\n".join([*lines[blocks[-1] :], unfinished])
            self._print("\n".join(lines[: blocks[-1]]))
        self._tried = len(self._open)

    def close(self) -> None:
        rest, self._open = self._open, ""
        self._live.stop()
        self._print(rest)

    def _print(self, text: str) -> None:
        lines = self._lines(text)
        self._has_printed |= bool(lines)
        self._console.print(_joined(lines), end="")

    def _preview(self) -> Segments:
        height, text = max(1, self._console.height - 2), self._open
        end = "\n".join(text[-height * self._console.width :].split("\n")[-height:])
        # The end of a long block is not Markdown without its beginning.
        return _joined(self._lines(end if end == text else f"~~~~~~\n{end}")[-height:])

    def _lines(self, text: str) -> list[list[Segment]]:
        room = self._console.options.update_width(max(20, self._console.width - len(self._label)))
        margin = Segment(" " * len(self._label))
        lines: list[list[Segment]] = []
        for block in _blocks(text):
            drawn = self._console.render_lines(block, room, pad=False)
            filled = [at for at, line in enumerate(drawn) if any(s.text.strip() for s in line)]
            if filled:
                lines += [[], *[[margin, *line] for line in drawn[filled[0] : filled[-1] + 1]]]
        if lines and not self._has_printed:
            return [[Segment(self._label, Style(bold=True)), *lines[1][1:]], *lines[2:]]
        return lines


def _blocks(text: str) -> Iterator[Markdown]:
    """Each by itself, so that the spacing does not depend on how the text arrived."""
    tokens: list[Token] = []
    for token in _PARSER.parse(plain(text)):
        for child in token.children or ():
            child.type = "hardbreak" if child.type == "softbreak" else child.type
            child.content = plain(child.content)  # The text of a <link> is percent-decoded.
        tokens.append(token)
        if not token.level and token.nesting <= 0:
            block = copy(_EMPTY)
            block.parsed, tokens = tokens, []
            yield block


def _joined(lines: list[list[Segment]]) -> Segments:
    return Segments([segment for line in lines for segment in (*line, Segment.line())])
