"""The cells of an Excel workbook as text. It needs the `xlsx` extra."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from typing import IO, Any, NamedTuple

import openpyxl

from fourfold.support import office

MAX_CELLS = 10_000_000
"""With the empty ones between them, which take no room in the file."""


class SheetRow(NamedTuple):
    sheet: str
    number: int
    cells: list[str]
    """Up to the last one that is filled."""


def rows_of(file: IO[bytes]) -> Iterator[SheetRow]:
    """The filled rows of the visible sheets. Raises `ValueError` for a file that is no workbook."""
    count = 0
    with (
        office.reading(file, ".xlsx"),
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        for sheet in book.worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()  # Some programs state too few rows, and some a million.
            for number, row in enumerate(sheet.iter_rows(), 1):
                if (count := count + max(len(row), 1)) > MAX_CELLS:
                    raise office.TooLargeError(f"{MAX_CELLS:,} cells")
                cells = [_text(cell) for cell in row]
                while cells and not cells[-1].strip():
                    cells.pop()
                if cells:
                    yield SheetRow(sheet.title, number, cells)


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value).replace("_x000D_", "").replace("\r\n", "\n")  # Excel's escape for CR.


def _number(value: float, style: str) -> str:
    if "%" in re.sub(r'"[^"]*"|[\\_].', "", style):  # Outside its literal parts.
        return f"{value * 100:.15g}%"
    text = str(value) if isinstance(value, int) else f"{value:.15g}"  # Excel keeps 15 digits.
    return text.zfill(len(style)) if set(style) == {"0"} else text
