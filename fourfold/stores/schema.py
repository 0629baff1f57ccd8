"""The stored format, and the way from each version of it to the next."""

from __future__ import annotations

from typing import NamedTuple

from fourfold.errors import StoreError
from fourfold.stores.statements import Steps


class Dialect(NamedTuple):
    """All that differs between the databases' SQL."""

    serial: str
    integer: str
    blob: str
    keyed: str
    """Ends the definition of a table whose primary key is not one integer."""
    tables: str
    """Lists the tables that must be either ours or absent."""
    lock: str | None
    """Holds a name until the commit. None where writers take turns anyway."""
    for_update: str
    using: str
    """Names the index for a query, where the planner has no statistics to choose one by."""


SPAN = 2**28
"""An entry's position is its run's id * SPAN + its number. With one integer for a key, SQLite
needs no index beside the table, and an append writes one page fewer."""

RECORD = (
    "agent, owner, run_id, conversation, task, created, updated, state, epoch, holder, lease_until"
)
"""The columns of a `RunRecord`, in its order."""

# Format N is what the first N of these make. Add to them; never change one that was released.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        "CREATE TABLE fourfold_format (version INTEGER NOT NULL)",
        "INSERT INTO fourfold_format VALUES (0)",
        "CREATE TABLE fourfold_runs (id {serial} PRIMARY KEY, agent TEXT NOT NULL,"
        " owner TEXT NOT NULL, run_id TEXT NOT NULL, conversation TEXT, task TEXT NOT NULL,"
        " created FLOAT8 NOT NULL, updated FLOAT8 NOT NULL, state TEXT NOT NULL,"
        " epoch BIGINT NOT NULL, holder TEXT NOT NULL, lease_until FLOAT8 NOT NULL,"
        " length BIGINT NOT NULL DEFAULT 1, cancel BOOLEAN NOT NULL DEFAULT FALSE,"
        " resets BOOLEAN NOT NULL DEFAULT FALSE, turn {blob})",
        "CREATE UNIQUE INDEX fourfold_by_run_id ON fourfold_runs (run_id, agent, owner)",
        "CREATE INDEX fourfold_by_state ON fourfold_runs (state, id)",
        "CREATE INDEX fourfold_by_owner ON fourfold_runs (owner, id)",
        "CREATE INDEX fourfold_by_agent ON fourfold_runs (agent, id)",
        "CREATE INDEX fourfold_by_conversation ON fourfold_runs (conversation, agent, owner, id)"
        " WHERE conversation IS NOT NULL",
        "CREATE INDEX fourfold_by_turn ON fourfold_runs (id) WHERE conversation IS NOT NULL",
        "CREATE TABLE fourfold_entries (position {integer} PRIMARY KEY, entry {blob} NOT NULL)",
        "CREATE TABLE fourfold_decisions ("
        "run BIGINT NOT NULL REFERENCES fourfold_runs ON DELETE CASCADE, approval TEXT NOT NULL,"
        " yes BOOLEAN NOT NULL, reason TEXT NOT NULL, PRIMARY KEY (run, approval)){keyed}",
        "CREATE TABLE fourfold_documents (kind TEXT NOT NULL, name TEXT NOT NULL,"
        " body {blob} NOT NULL, PRIMARY KEY (kind, name)){keyed}",
        # A run that simply completes never enters it, and so pays nothing for it.
        "CREATE INDEX fourfold_by_owner_state ON fourfold_runs (owner, state, id)"
        " WHERE state <> 'running' AND state <> 'completed'",
    ),
    (),  # Journals have new kinds of entry, which a reader of format 1 would pass over.
]


def lock(dialect: Dialect, *name: str) -> Steps[None]:
    if dialect.lock:
        yield dialect.lock, [lock_name(*name)]


def lock_name(*parts: str) -> str:
    return "\n".join(("fourfold", *parts))


def missing_migrations(dialect: Dialect, place: str) -> Steps[list[tuple[str, ...]]]:
    """Refuses a database that this version must not write to."""
    tables = sorted(row[0] for row in (yield dialect.tables, ()))
    if not tables:
        return MIGRATIONS
    found = (yield "SELECT version FROM fourfold_format", ()) if "fourfold_format" in tables else ()
    if len(found) != 1 or not isinstance(version := found[0][0], int) or version < 1:
        raise StoreError(
            f"{place} is not a fourfold store: it has tables, such as {tables[0]!r}, "
            "but no format version"
        )
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{place} has format {version}, and this fourfold reads formats up to "
            f"{len(MIGRATIONS)}. Upgrade fourfold."
        )
    return MIGRATIONS[version:]


def migrate(dialect: Dialect, place: str) -> Steps[None]:
    yield from lock(dialect, "format")
    for migration in (yield from missing_migrations(dialect, place)):
        for statement in migration:
            yield statement.format_map(dialect._asdict()), ()
        yield "UPDATE fourfold_format SET version = version + 1", ()
