"""The rows of a task file, whatever its format. A bad file raises `ValueError`."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import groupby, islice, zip_longest
from pathlib import Path
from typing import IO, Any

from fourfold.errors import require
from fourfold.support.values import shorten

MAX_LINE_CHARS = 1_000_000
MAX_ARRAY_CHARS = 64_000_000
_HEADER_WITHIN = 20
_DELIMITERS = ",;\t|"
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_FORMULA_ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")

Row = list[tuple[str, Any]]
"""Each column's name and value. A name may come twice."""


class Rows:
    """Reads a row at a time, except from a JSON array.

    Args:
        count_wanted: How many of the task's and the answer's columns are among these names.
    """

    def __init__(
        self,
        path: Path,
        count_wanted: Callable[[list[str]], int],
        encoding: str | None,
        sheet: str | None,
    ) -> None:
        self._path, self._count_wanted = path, count_wanted
        self._encoding, self._sheet = encoding, sheet
        self._delimiter = ""
        self.place = str(path)
        """Where the last row, or the last error, was found."""

    def __iter__(self) -> Iterator[Row]:
        suffix = self._path.suffix.lower()
        if suffix in _OTHER_WORKBOOKS:
            raise ValueError(f"{suffix} files are not read. Save it as .xlsx or .csv.")
        if self._sheet is not None and suffix not in _WORKBOOKS:
            raise ValueError("only an .xlsx file has sheets to choose from")
        with self._path.open("rb") as file:
            if suffix in _WORKBOOKS:
                yield from self._workbook(file)
                return
            found = json.detect_encoding(file.peek(4)[:4])
            text = io.TextIOWrapper(file, found if found != "utf-8" else self._encoding or found)
            first = text.read(4096).lstrip()[:1]
            text.seek(0)
            if suffix in (".csv", ".tsv") or (first not in "[{" and "json" not in suffix):
                yield from self._delimited(text)
            else:
                yield from self._json_array(text) if first == "[" else self._json_lines(text)

    def require_clear_answer(self, text: str) -> None:
        if self._delimiter and text in _FORMULA_ERRORS:
            raise ValueError(f"{text} is what a spreadsheet saves for a formula that failed")
        # Semicolons are saved where 1,234 is a little over one, but typed anywhere.
        if self._delimiter == ";" and _THOUSANDS_OR_DECIMALS.fullmatch(text):
            raise ValueError(
                f"in a file with semicolons, {text} can be read in two ways. "
                f"Write {re.sub('[.,]', '', text)} or {text.replace(',', '.')}0."
            )

    def _lines(self, text: IO[str]) -> Iterator[str]:
        text.seek(0)
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS + 1), ""), 1):
            self.place = f"{self._path}, line {number}"
            if len(line) > MAX_LINE_CHARS:
                raise ValueError(f"a line is at most {MAX_LINE_CHARS:,} characters")
            yield line.lstrip("\ufeff")  # Joined files have a mark on later lines too.

    def _json_lines(self, text: IO[str]) -> Iterator[Row]:
        return (_pairs(_parsed(line)) for line in self._lines(text) if line.strip())

    def _json_array(self, text: IO[str]) -> Iterator[Row]:
        if len(whole := text.read(MAX_ARRAY_CHARS + 1)) > MAX_ARRAY_CHARS:
            raise ValueError(f"an array is at most {MAX_ARRAY_CHARS:,} characters. Use JSON Lines.")
        for number, item in enumerate(_parsed(whole), 1):
            self.place = f"{self._path}, item {number}"
            yield _pairs(item)

    def _delimited(self, text: IO[str]) -> Iterator[Row]:
        """The delimiter is the one that splits a line into the names of the columns."""
        top = islice(filter(str.strip, self._lines(text)), _HEADER_WITHIN)
        splits = [
            (at, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            for at, line in enumerate(line[:100_000] for line in top)
            for delimiter in _DELIMITERS
        ]
        if not splits:
            return
        at, self._delimiter, _ = max(splits, key=lambda s: self._rank(s[0], s[2]))
        lines = self._lines(text)
        list(islice(filter(str.strip, lines), at))  # A title need not be valid CSV.
        reader = csv.reader(lines, delimiter=self._delimiter, strict=True, skipinitialspace=True)
        try:
            yield from self._under_header(row for row in reader if any(map(str.strip, row)))
        except csv.Error as error:
            hint = ". To keep quotes in a field, quote the field and double each quote."
            raise ValueError(f"{error}{hint}" if '"' in str(error) else error) from error

    def _rank(self, at: int, cells: list[str]) -> tuple[int, bool, int, int]:
        """How well a row would do as the header, which a title may precede."""
        return self._count_wanted(cells), len(cells) > 1, -at, len(cells)

    def _workbook(self, file: IO[bytes]) -> Iterator[Row]:
        rows_of = require("fourfold.support.workbooks", extra="xlsx").rows_of
        headers = {
            sheet: max(islice(rows, _HEADER_WITHIN), key=lambda r: self._rank(r.number, r.cells))
            for sheet, rows in groupby(rows_of(file), lambda row: row.sheet)
        }
        with_tasks = [name for name, row in headers.items() if self._count_wanted(row.cells) == 2]
        fitting = with_tasks or [*headers] if self._sheet is None else {self._sheet} & {*headers}
        if len(fitting) != 1:
            raise ValueError(
                f"--sheet must pick one of the sheets {shorten(str([*headers]), 500)}"
                if headers
                else "it has no visible sheet with anything in it"
            )
        [header] = (headers[name] for name in fitting)

        def cells() -> Iterator[list[str]]:
            for row in rows_of(file):
                if row.sheet == header.sheet and row.number >= header.number:
                    self.place = f"{self._path}, sheet {row.sheet!r}, row {row.number}"
                    yield row.cells

        yield from self._under_header(cells())

    def _under_header(self, rows: Iterator[list[str]]) -> Iterator[Row]:
        header = next(rows, [])
        if len(header) == 1:
            raise ValueError(
                "no row at the top names the columns, with commas, semicolons or tabs between "
                f"them. This one is {shorten(header[0], 200)!r}."
            )
        for row in rows:
            if row == header:
                raise ValueError("the header is repeated")
            if self._delimiter and len(row) != len(header):
                raise ValueError(
                    f"{len(row)} fields under {len(header)} columns. "
                    f"Quote text that has {self._delimiter!r}."
                )
            yield list(zip_longest(header, row, fillvalue=""))


def _parsed(text: str) -> Any:
    try:
        # Numbers keep their digits, and pairs keep a key that is given twice.
        return json.loads(text, parse_float=str, parse_int=str, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        where = f" at line {error.lineno}" if "\n" in text.strip() else ""
        raise ValueError(
            f"not JSON ({error.msg}{where}). Give an array of objects, or one object a line."
        ) from error


def _pairs(item: object) -> Row:
    if not isinstance(item, tuple):
        raise ValueError("each task is one object")
    return list(item)
