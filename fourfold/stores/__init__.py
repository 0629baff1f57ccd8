"""Where journals are kept."""

from __future__ import annotations

from fourfold.errors import ConfigurationError
from fourfold.runtime.store import Decision, Release, RunKey, RunRecord, State, Store
from fourfold.stores.memory import MemoryStore

__all__ = [
    "Decision",
    "MemoryStore",
    "Release",
    "RunKey",
    "RunRecord",
    "State",
    "Store",
    "resolve_store",
]


def resolve_store(store: Store | str | None) -> Store:
    if isinstance(store, Store):
        return store
    if store in (None, "memory"):
        return MemoryStore()
    raise ConfigurationError('store= takes "memory" or a Store')
