"""A web page as the text that a reader sees."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import urljoin

import webencodings
from lxml import etree

_DECLARATION = re.compile(rb"""<(?:meta[^<>]*charset|\?xml[^<>]*encoding)\s*=[\s"']*([\w.:-]+)""")
_MAX_DEPTH = 1000
_MAX_BASE_CHARS = 300
_UNSEEN = {"script", "style", "template", "svg", "iframe"}
_PARAGRAPHS = {"title", "p", "pre", "blockquote", "table", "ul", "ol", "dl", "hr", "figure"}
_LINES = {"div", "br", "tr", "dt", "dd", "caption", "figcaption", "summary", "option", "address"}
_REGIONS = {"main", "article", "section", "header", "footer", "nav", "aside", "form", "details"}
_IN_ROWS = {"p", "div", "br", "ul", "ol", "li", "blockquote"}
# The line breaks around an element, and the mark before its text.
_LAYOUT = {
    **dict.fromkeys(_PARAGRAPHS | _REGIONS, (2, "")),
    **dict.fromkeys(_LINES, (1, "")),
    **{f"h{level}": (2, "#" * level + " ") for level in range(1, 7)},
    "li": (1, "- "),
}
# Without these, 10<sup>6</sup> would read as 106, and a comment in code as a heading.
_AROUND = {
    "sup": ("^", ""),
    "pre": ("````\n", "\n````"),
    **dict.fromkeys(("del", "s", "strike"), ("[struck out: ", "]")),
}


def decode(content: bytes, charset: str | None = None, errors: str = "strict") -> str:
    """Text by its byte order mark, or else by `charset`, or else as UTF-8."""
    encoding = webencodings.lookup(charset or "") or webencodings.UTF8
    return str(webencodings.decode(content, encoding, errors)[0])


def declared_charset(html: bytes) -> str | None:
    """What a page's `<meta>` or XML declaration says."""
    found = _DECLARATION.search(html[:8192].lower())
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    return found[1].decode() if found and not found[1].startswith((b"utf-16", b"utf-32")) else None


def readable_text(
    html: str | bytes, *, base_url: str | None = None, whole_rows: bool = False
) -> str:
    """The title and visible text, with headings, list items and table cells marked.

    With `base_url`, each link is followed by its address. With `whole_rows`, paragraphs in a cell
    stay on the line of their row. Raises `ValueError` for bytes that are not in the page's charset
    (UTF-8 if it declares none), and for tags nested over 1,000 deep.
    """
    if isinstance(html, bytes):
        html = decode(html, declared_charset(html))
    writer: Any = _Writer(base_url, whole_rows)
    parser = etree.HTMLParser(target=writer, encoding="utf-8", huge_tree=True)
    content = html.encode(errors="replace") or b" "
    # In pieces, because the parser finishes what it was fed before it passes an error on.
    for start in range(0, len(content), 65_536):
        parser.feed(content[start : start + 65_536])
    return str(parser.close())


class _Writer:
    """Takes the parser's events, in which every start has its end."""

    def __init__(self, base_url: str | None, whole_rows: bool) -> None:
        self.base = _base(base_url or "")
        self.shows_links = bool(base_url)
        self.whole_rows = whole_rows
        self.parts: list[str] = []
        self.hrefs: list[str] = []  # One for each open element.
        self.unseen = self.preformatted = self.cells = 0  # How deep within such elements we are.
        self.breaks, self.space, self.mark = 0, "", ""  # Owed before the next text.

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.hrefs.append(attributes.get("href", ""))
        if len(self.hrefs) > _MAX_DEPTH:  # Each stray end tag costs the parser the whole depth.
            raise ValueError(f"the HTML's tags are nested more than {_MAX_DEPTH:,} deep")
        if self.unseen or tag in _UNSEEN or "hidden" in attributes:
            self.unseen += 1
            return
        self.cells += tag in ("td", "th")
        breaks, mark = self._layout(tag)
        if tag not in ("p", "div") or self.parts[-1:] != ["|"]:  # A cell's text stays in its row.
            self.breaks, self.mark = max(self.breaks, breaks), mark or self.mark
        self.preformatted += tag == "pre"
        if tag in ("td", "th"):
            self.data(" | ")
            for span in ("colspan", "rowspan"):
                if attributes.get(span, "1") != "1":
                    self.data(f"({span} {attributes[span]}) ")
        elif tag == "img":
            self.data(f" {attributes.get('alt', '')} ")
        elif tag == "base":
            self.base = _base(_joined(self.base, self.hrefs[-1]))
        elif tag in _AROUND:
            self.data(_AROUND[tag][0])

    def end(self, tag: str) -> None:
        href = self.hrefs.pop()
        if self.unseen:
            self.unseen -= 1
            return
        if tag == "a" and self.shows_links and href and not href.startswith("#"):
            if (url := _joined(self.base, href)).startswith(("http://", "https://")):
                self.data(f" <{url}>")
        elif tag in ("td", "th") and self.parts[-1] != _AROUND["pre"][1]:
            self.breaks = 0  # The row goes on, unless a fence needs its own line.
        elif tag in _AROUND:
            self.data(_AROUND[tag][1])
        self.cells -= tag in ("td", "th")
        breaks, mark = self._layout(tag)
        self.breaks, self.mark = max(self.breaks, breaks), "" if mark else self.mark
        self.preformatted -= tag == "pre"

    def _layout(self, tag: str) -> tuple[int, str]:
        if self.whole_rows and self.cells and tag in _IN_ROWS:
            self.space = " "
            return 0, ""
        return _LAYOUT.get(tag, (0, ""))

    def data(self, text: str) -> None:
        if self.unseen:
            return
        if not self.preformatted and text[:1].isspace():
            self.space = " "
        if words := text if self.preformatted else " ".join(text.split()):
            self.parts += ["\n" * self.breaks or self.space, self.mark, words]
            self.breaks, self.mark = 0, ""
            self.space = " " if not self.preformatted and text[-1].isspace() else ""

    def close(self) -> str:
        return "".join(self.parts).strip()


def _base(url: str) -> str:
    """Many short links on a long base would fill the memory, so then only whole ones are shown."""
    url = url.partition("?")[0]
    return url if len(url) <= _MAX_BASE_CHARS else ""


def _joined(base: str, href: str) -> str:
    try:
        return urljoin(base, href.strip())
    except ValueError:
        return ""
