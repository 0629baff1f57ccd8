"""From a file's bytes to its passages, and to what could not be read."""

from __future__ import annotations

import io
import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import PurePath
from typing import NamedTuple

import pypdfium2
from pydantic_core import from_json

from fourfold.errors import ConfigurationError, require
from fourfold.support import office
from fourfold.support.values import MAX_NESTING, Json, digest, nesting
from fourfold.tools.html import readable_text
from fourfold.tools.retrieval.splitting import split, split_markdown, titled

READING_VERSION = 2
"""Raised whenever the same file would give other passages, so that indexes read it again."""

_TEXT_FIELDS = ("text", "content", "contents", "page_content", "body")
# Control codes, private use, and the mark that a decoder leaves for what it could not read.
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]")
_PROBLEMS_SHOWN = 5
_HEADER_WITHIN = 20
_MAX_WORD_XML_MIB = 32  # Its library needs many times as much memory.
_PDFIUM = threading.Lock()  # The library is not thread-safe.


class Piece(NamedTuple):
    text: str
    digest: str
    location: str
    id: str | None


@dataclass
class Document:
    pieces: list[Piece] = field(default_factory=list)
    records: dict[str, Json] = field(default_factory=dict)
    """The other fields of each JSON Lines record, by location."""
    problems: list[str] = field(default_factory=list)

    def add(self, text: str, location: str, id: str | None = None) -> None:
        self.pieces.append(Piece(text, digest(text), location, id))

    @property
    def problem(self) -> str:
        more = len(self.problems) - _PROBLEMS_SHOWN
        return "; ".join(self.problems[:_PROBLEMS_SHOWN] + [f"and {more} more"] * (more > 0))


class Source(NamedTuple):
    content: bytes
    legacy_encoding: str
    """For text that is not Unicode. Empty if the user named none."""

    def text(self) -> str:
        found = json.detect_encoding(self.content)
        try:
            text = self.content.decode(found)
        except UnicodeError:
            if found != "utf-8" or not self.legacy_encoding:
                raise
            text = self.content.decode(self.legacy_encoding)
        if "\0" in text:
            raise ValueError("it has NUL characters, as a binary file does")
        if _is_garbled(text) or text.startswith("%PDF-"):
            raise ValueError("it is binary or garbled, not text")
        return _with_newlines(text)


def read(name: str, source: Source) -> Document:
    document = Document()
    try:
        READERS[PurePath(name).suffix.lower()](source, document)
    except ConfigurationError:  # A missing library is not the file's fault.
        raise
    except UnicodeError:
        tried = " or ".join(filter(None, ("UTF-8", source.legacy_encoding)))
        advice = "name its encoding with --encoding, such as cp1252, cp949 or gbk"
        return Document(problems=[f"it is not {tried} text: save it as UTF-8, or {advice}"])
    except (ValueError, RecursionError, pypdfium2.PdfiumError) as error:
        return Document(problems=[str(error)])
    return (
        document if document.pieces or document.problems else Document(problems=["it has no text"])
    )


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _is_garbled(text: str) -> bool:
    return len(_NOT_TEXT.findall(text)) > max(2, len(text) // 20)


def _by_line(text: str, passages: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """The passages with their lines' numbers in place of their offsets."""
    line, counted = 1, 0
    for offset, passage in passages:
        line, counted = line + text.count("\n", counted, offset), offset
        yield line, passage


def _text(source: Source, document: Document) -> None:
    text = source.text()
    for line, passage in _by_line(text, split(text)):
        document.add(passage, f"line {line}")


def _markdown(source: Source, document: Document) -> None:
    text = source.text()
    for line, passage in _by_line(text, split_markdown(text)):
        document.add(passage, f"line {line}")


def _html(source: Source, document: Document) -> None:
    try:
        text = readable_text(source.content, whole_rows=True)
    except UnicodeError:
        text = readable_text(source.text(), whole_rows=True)
    if _is_garbled(text):
        raise ValueError("it is binary, or not in the encoding that it declares")
    if not text.strip():
        raise ValueError("it has no readable text; a page that scripts build has none")
    for _, passage in split_markdown(text):
        document.add(passage, "")


def _word(source: Source, document: Document) -> None:
    mammoth, file = require("mammoth", extra="rag"), io.BytesIO(source.content)
    with office.reading(file, ".docx", _MAX_WORD_XML_MIB):
        html = mammoth.convert_to_html(
            file,
            convert_image=mammoth.images.img_element(lambda image: {}),  # Its description alone.
            include_embedded_style_map=False,
        ).value
    for _, passage in split_markdown(readable_text(html, whole_rows=True)):
        document.add(passage, "")


def _workbook(source: Source, document: Document) -> None:
    rows_of = require("fourfold.support.workbooks", extra="rag").rows_of
    for sheet, group in groupby(rows_of(io.BytesIO(source.content)), lambda row: row.sheet):
        rows = list(group)
        # A title and notes may stand over the header, and fill fewer cells than it does.
        widths = [sum(map(bool, row.cells)) for row in rows[:_HEADER_WITHIN]]
        top = next(at for at, width in enumerate(widths) if 2 * width > max(widths))
        lines = [" ".join(filter(None, row.cells)) for row in rows[:top]]
        lines += [f"| {' | '.join(row.cells)} |" for row in rows[top:]]
        text = "\n".join(" ".join(line.split()) for line in lines)
        for line, passage in _by_line(text, split(text)):
            document.add(titled(sheet, passage), f"sheet {sheet}, row {rows[line - 1].number}")


def _pdf(source: Source, document: Document) -> None:
    with _PDFIUM, closing(pypdfium2.PdfDocument(source.content)) as pdf:
        for number, page in enumerate(pdf, 1):
            with closing(page):
                # \x02 stands for a hyphen at the end of a line.
                text = _with_newlines(page.get_textpage().get_text_bounded()).replace("\x02", "")
                if _is_garbled(text):
                    document.problems.append(f"page {number} has a font that hides its letters")
                elif text.strip():
                    for _, passage in split(text):
                        document.add(passage, f"page {number}")
                else:
                    document.problems.append(f"page {number} has no text (scan, blank or damaged)")


def _json_lines(source: Source, document: Document) -> None:
    for number, line in enumerate(source.text().split("\n"), 1):
        # Joined files have a byte order mark on later lines too.
        if line := line.lstrip("\ufeff").strip():
            try:
                _record(line, f"line {number}", document)
            except ValueError as error:
                document.problems.append(f"line {number} {error}")


def _record(line: str, location: str, document: Document) -> None:
    try:
        record = from_json(line)
    except ValueError as error:
        raise ValueError(f"is not JSON ({str(error).replace('line 1 ', '')})") from None
    if not isinstance(record, dict):
        raise ValueError("is not a JSON object")
    if nesting(record) > MAX_NESTING:
        raise ValueError(f"is nested more than {MAX_NESTING} levels deep")
    title = record["title"] if isinstance(record.get("title"), str) else ""
    filled = [name for name in _TEXT_FIELDS if str(record.get(name) or "").strip()]
    if name := next((name for name in filled if isinstance(record[name], str)), None):
        text = record.pop(name)
    elif filled or record.keys().isdisjoint(_TEXT_FIELDS):
        text, title = "\n".join(f"{key}: {_shown(value)}" for key, value in record.items()), ""
    else:
        text, title = title, ""
    passages = [titled(title, passage) for _, passage in split(text)]
    if not passages:
        raise ValueError("has no text")
    key = record.get("id", record.get("_id"))
    if len(_shown(key)) > 1000:
        raise ValueError("has an id of more than 1,000 characters")
    document.records[location] = record
    for passage in passages:
        document.add(passage, location, None if key is None else _shown(key))


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


READERS: dict[str, Callable[[Source, Document], None]] = {
    **dict.fromkeys((".txt", ".text", ".rst"), _text),
    **dict.fromkeys((".md", ".markdown", ".mdx"), _markdown),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _html),
    **dict.fromkeys((".jsonl", ".ndjson"), _json_lines),
    **dict.fromkeys((".xlsx", ".xlsm"), _workbook),
    ".docx": _word,
    ".pdf": _pdf,
}
