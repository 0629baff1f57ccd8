"""How a store's logic talks to either database: it yields statements and is sent their rows."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")
Rows: TypeAlias = Sequence[Sequence[Any]]


class Each(NamedTuple):
    """A statement that is run once for each row of arguments."""

    sql: str
    rows: Rows


Statement: TypeAlias = tuple[str, Sequence[Any]] | Each
"""SQL with $1, $2 and so on, and its arguments."""
Steps: TypeAlias = Generator[Statement, Rows, T]
Operation: TypeAlias = Callable[[], Steps[T]]
"""It has no effect outside the database, so it can be rolled back and run again."""


def query(sql: str, *arguments: Any) -> Operation[Rows]:
    def steps() -> Steps[Rows]:
        return (yield sql, arguments)

    return steps
