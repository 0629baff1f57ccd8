"""Files of tasks and expected answers, read a row at a time."""

from __future__ import annotations

import csv
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from fourfold.errors import ConfigurationError
from fourfold.support.values import encodable, shorten

MAX_LINE_CHARS = 1_000_000
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
Row = list[tuple[str, Any]]


class Case(NamedTuple):
    task: str
    expected: str


@dataclass(frozen=True)
class TaskFile:
    """CSV or TSV by its suffix, and otherwise JSON Lines. Each iteration reads it again."""

    path: str | os.PathLike[str]
    task_column: str | None = None
    """By default `task`, or else `question`."""
    expected_column: str | None = None
    """By default `expected`, or else `answer`."""

    def __iter__(self) -> Iterator[Case]:
        return (case for _, case in self.placed())

    def placed(self) -> Iterator[tuple[str, Case]]:
        """Each case, with the words that say where it is."""
        path = Path(self.path)
        if not path.is_file():
            raise ConfigurationError(f"there is no file {path} (a pipe cannot be read twice)")
        delimiter = _DELIMITERS.get(path.suffix.lower())
        columns: tuple[str, str] | None = None
        try:
            with path.open(encoding="utf-8-sig") as file:
                lines = _Lines(file)
                for row in _csv_rows(lines, delimiter) if delimiter else _json_rows(lines):
                    columns = columns or self._columns(row)
                    case = Case(_cell(row, columns[0]), _cell(row, columns[1]))
                    yield f"{path}, line {lines.number}", case
        except OSError as error:
            raise ConfigurationError(f"cannot read {path}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise ConfigurationError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
        except csv.Error as error:
            hint = ". To keep quotes in a field, quote the field and double each quote."
            problem = f"{error}{hint}" if '"' in str(error) else error
            raise ConfigurationError(f"{path}, line {lines.number}: {problem}") from error
        except (ValueError, RecursionError) as error:
            raise ConfigurationError(f"{path}, line {lines.number}: {error}") from error

    def _columns(self, row: Row) -> tuple[str, str]:
        task = _column(row, self.task_column, ("task", "question"), "--task-column")
        expected = _column(row, self.expected_column, ("expected", "answer"), "--expected-column")
        if task == expected:
            raise ValueError(f"{task!r} cannot be both the task and the expected answer")
        return task, expected


class _Lines:
    """Counts the lines that have been read, for errors."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.number = 0

    def __iter__(self) -> Iterator[str]:
        while line := self._file.readline(MAX_LINE_CHARS + 1):
            self.number += 1
            if len(line) > MAX_LINE_CHARS:
                raise ValueError(f"a line is at most {MAX_LINE_CHARS:,} characters")
            yield line


def _json_rows(lines: Iterable[str]) -> Iterator[Row]:
    for line in filter(str.strip, lines):
        try:
            # Numbers keep their digits, and pairs keep a key that is given twice.
            pairs = json.loads(line, parse_float=str, parse_int=str, object_pairs_hook=tuple)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"not JSON ({error.msg}). Give one object a line, or a file named .csv or .tsv."
            ) from error
        if not isinstance(pairs, tuple):
            raise ValueError("each line of JSON Lines is one object")
        yield list(pairs)


def _csv_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    rows = (row for row in reader if any(map(str.strip, row)))
    header = next(rows, [])
    if len(header) == 1:
        raise ValueError(
            f"the first row must name the columns, with {delimiter!r} between them, "
            f"but it is {shorten(header[0], 200)!r}"
        )
    for row in rows:
        if row == header:
            raise ValueError("the header is repeated")
        if len(row) != len(header):
            raise ValueError(
                f"{len(row)} fields under {len(header)} columns. Quote text that has {delimiter!r}."
            )
        yield list(zip(header, row, strict=True))


def _folded(name: str) -> str:
    return name.strip().casefold()


def _listed(row: Row) -> str:
    return shorten(", ".join(repr(name) for name, _ in row), 500)


def _column(row: Row, given: str | None, defaults: tuple[str, ...], option: str) -> str:
    wanted = defaults if given is None else (_folded(given),)
    for name in wanted:
        if any(_folded(column) == name for column, _ in row):
            return name
    raise ValueError(
        f"no column is named {' or '.join(map(repr, wanted))}. "
        f"The columns are {_listed(row)}; {option} picks one."
    )


def _cell(row: Row, column: str) -> str:
    found = [value for name, value in row if _folded(name) == column]
    if len(found) != 1:
        raise ValueError(f"{column!r} must be given once. The columns are {_listed(row)}.")
    value = json.dumps(found[0]) if isinstance(found[0], bool) else found[0]
    if not isinstance(value, str):
        raise ValueError(f"{column!r} must be text or a number. The columns are {_listed(row)}.")
    if not value.strip():
        raise ValueError(f"{column!r} is empty")
    return encodable(value.strip())
