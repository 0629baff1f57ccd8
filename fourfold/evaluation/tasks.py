"""Files of tasks and expected answers."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import NamedTuple

from fourfold.errors import ConfigurationError, require_encoding
from fourfold.evaluation.task_rows import Row, Rows
from fourfold.support.values import encodable, shorten


class Case(NamedTuple):
    task: str
    expected: str


@dataclass(frozen=True)
class TaskFile:
    """CSV, TSV, .xlsx, JSON Lines or a JSON array. Each iteration reads it again."""

    path: str | os.PathLike[str]
    task_column: str | None = None
    """By default `task`, or else `question`."""
    expected_column: str | None = None
    """By default `expected`, or else `answer`."""
    _: KW_ONLY
    encoding: str | None = None
    """Of a text file that is not UTF-8 or UTF-16, such as "cp949"."""
    sheet: str | None = None
    """Of a workbook that has tasks on several."""

    def __iter__(self) -> Iterator[Case]:
        return (case for _, case in self.placed())

    def placed(self) -> Iterator[tuple[str, Case]]:
        """Each case, with the words that say where it is."""
        path = Path(self.path)
        if not path.is_file():
            raise ConfigurationError(f"there is no file {path} (a pipe cannot be read twice)")
        require_encoding(self.encoding)
        rows = Rows(path, self._count_wanted, self.encoding, self.sheet)
        columns: tuple[str, str] | None = None
        try:
            for row in rows:
                columns = columns or self._columns(row)
                case = Case(_cell(row, columns[0]), _cell(row, columns[1]))
                rows.require_clear_answer(case.expected)
                yield rows.place, case
        except ConfigurationError:
            raise
        except OSError as error:
            raise ConfigurationError(f"cannot read {path}: {error.strerror}") from error
        except UnicodeError as error:
            raise ConfigurationError(
                f"{path} is not {self.encoding or 'UTF-8'} text. Save it as UTF-8, or name its "
                "encoding with --encoding, such as cp1252, cp949 or gbk."
            ) from error
        except (ValueError, RecursionError) as error:
            raise ConfigurationError(f"{rows.place}: {error}") from error

    @property
    def _wanted(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The names that each of the two columns may have, the best first."""
        task, expected = self.task_column, self.expected_column
        return (
            ("task", "question") if task is None else (_folded(task),),
            ("expected", "answer") if expected is None else (_folded(expected),),
        )

    def _count_wanted(self, names: list[str]) -> int:
        return sum(any(_folded(name) in wanted for name in names) for wanted in self._wanted)

    def _columns(self, row: Row) -> tuple[str, str]:
        task = _column(row, self._wanted[0], "--task-column")
        expected = _column(row, self._wanted[1], "--expected-column")
        if task == expected:
            raise ValueError(f"{task!r} cannot be both the task and the expected answer")
        return task, expected


def _folded(name: str) -> str:
    return name.strip().casefold()


def _listed(row: Row) -> str:
    return shorten(", ".join(repr(name) for name, _ in row), 500)


def _column(row: Row, wanted: tuple[str, ...], option: str) -> str:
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
        raise ValueError(f"{column!r} is empty, or a formula with no value")
    return encodable(value.strip())
