"""Where journals are kept."""

from __future__ import annotations

from fourfold.errors import ConfigurationError
from fourfold.stores.base import Decision, Release, RunKey, RunRecord, State, Store
from fourfold.stores.memory import MemoryStore
from fourfold.stores.postgres import SCHEMES, PostgresStore
from fourfold.stores.sqlite import SQLiteStore

__all__ = [
    "Decision",
    "MemoryStore",
    "PostgresStore",
    "Release",
    "RunKey",
    "RunRecord",
    "SQLiteStore",
    "State",
    "Store",
    "resolve_store",
]


def resolve_store(store: Store | str | None) -> Store:
    if isinstance(store, Store):
        return store
    if store in (None, "memory"):
        return MemoryStore()
    if isinstance(store, str) and store.startswith(SCHEMES):
        return PostgresStore(store)
    if isinstance(store, str) and store.startswith("sqlite:///"):
        if "?" in store:
            raise ConfigurationError(
                "a SQLite URL takes no options. For a path with a ? in it, use SQLiteStore(path)."
            )
        return SQLiteStore(store.removeprefix("sqlite:///"))
    # What was given is not repeated, since it may hold a password.
    raise ConfigurationError(
        'a store is "memory", "sqlite:///relative/path.db", "sqlite:////absolute/path.db", '
        '"postgresql://user:password@host/database" or a Store'
    )
