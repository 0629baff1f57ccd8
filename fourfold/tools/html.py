"""A web page as the text that a reader sees."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from urllib.parse import urljoin

from bs4 import BeautifulSoup, ParserRejectedMarkup, Tag
from bs4.dammit import EncodingDetector
from bs4.element import NavigableString, PageElement, PreformattedString

# Pages that declare the first use characters of the second, and browsers allow it.
_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "euc_kr": "cp949",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "big5hkscs",
    "shift_jis": "cp932",
}
_UNSEEN = {"script", "style", "template", "svg", "iframe"}
_PARAGRAPHS = {"title", "p", "pre", "blockquote", "table", "ul", "ol", "dl", "hr", "figure"}
_LINES = {"div", "br", "tr", "dt", "dd", "caption", "figcaption", "summary", "option", "address"}
_REGIONS = {"main", "article", "section", "header", "footer", "nav", "aside", "form", "details"}
# The line breaks around an element, and the mark before its text.
_LAYOUT = {
    **dict.fromkeys(_PARAGRAPHS | _REGIONS, (2, "")),
    **dict.fromkeys(_LINES, (1, "")),
    **{f"h{level}": (2, "#" * level + " ") for level in range(1, 7)},
    "li": (1, "- "),
}


def decode(content: bytes, charset: str | None = None, errors: str = "strict") -> str:
    """Text by its byte order mark, or else by `charset`, or else as UTF-8."""
    content, marked = EncodingDetector.strip_byte_order_mark(content)
    try:
        name = codecs.lookup(marked or charset or "utf-8").name
        # Python's own codecs are no charsets, and punycode takes quadratic time.
        if name in ("punycode", "idna", "unicode-escape", "raw-unicode-escape"):
            raise LookupError(name)
        return content.decode(_SUPERSETS.get(name, name), errors)
    except LookupError:
        return content.decode("utf-8", errors)


def declared_charset(html: bytes) -> str | None:
    """What a page's `<meta>` or XML declaration says."""
    charset = EncodingDetector.find_declared_encoding(html[:4096], is_html=True)
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    return None if charset and charset.startswith(("utf-16", "utf-32")) else charset


def readable_text(html: str | bytes, *, base_url: str | None = None) -> str:
    """The title and visible text, with headings, list items and table cells marked.

    With `base_url`, each link is followed by its address. Raises `ValueError` for bytes that are
    not in the page's charset (UTF-8 if it declares none), and for markup that cannot be parsed.
    """
    if isinstance(html, bytes):
        html = decode(html, declared_charset(html))
    try:
        # The tag keeps the library from warning that the text looks like a file name or XML.
        page = BeautifulSoup(f"<html>{html}", "html.parser")
    except ParserRejectedMarkup as error:
        raise ValueError("the HTML cannot be parsed") from error

    parts: list[str] = []
    breaks, mark, space, preformatted = 0, "", "", 0
    for node, entering in _walk(page):
        text = ""
        if isinstance(node, Tag):
            around, before = _LAYOUT.get(node.name, (0, ""))
            breaks = max(breaks, around)
            if before:
                mark = before if entering else ""
            if node.name == "pre":
                preformatted += 1 if entering else -1
            elif node.name in ("td", "th") and entering and not breaks:
                text = " | "
            elif node.name == "img" and entering:
                text = f" {node.get('alt', '')} "
            elif node.name == "a" and base_url and not entering:
                text = _link(base_url, str(node.get("href", "")))
        elif isinstance(node, NavigableString) and not isinstance(node, PreformattedString):
            text = str(node)
        words = text if preformatted else re.sub(r"\s+", " ", text).strip()
        if not preformatted and text[:1].isspace():
            space = " "
        if words:
            parts += ["\n" * breaks or space, mark, words]
            breaks, mark = 0, ""
            space = " " if not preformatted and text[-1].isspace() else ""
    return "".join(parts).strip()


def _walk(page: Tag) -> Iterator[tuple[PageElement, bool]]:
    """Visible nodes on entry, and tags on exit too. Unclosed tags nest too deep for recursion."""
    pending: list[tuple[PageElement, bool]] = [(page, True)]
    while pending:
        node, entering = pending.pop()
        if entering and isinstance(node, Tag):
            if node.name in _UNSEEN or node.has_attr("hidden"):
                continue
            pending.append((node, False))
            pending += [(child, True) for child in reversed(node.contents)]
        yield node, entering


def _link(base_url: str, href: str) -> str:
    try:
        url = urljoin(base_url, href.strip())
    except ValueError:
        return ""
    if len(url) > len(href) + 300:  # Many short links on a long base would fill the memory.
        return ""
    leaves_page = href and not href.startswith("#")
    return f" <{url}>" if leaves_page and url.startswith(("http://", "https://")) else ""
