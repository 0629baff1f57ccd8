"""The user's private data folder: the default store, and how each run was set up.

A setup names code to import, so it is kept here and never in a store, which may be anybody's.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path
from pydantic import BaseModel, ValidationError

from fourfold import ConfigurationError
from fourfold.cli.options import AgentOptions
from fourfold.stores import RunKey, RunRecord, SQLiteStore, Store, resolve_store
from fourfold.values import digest


def _folder() -> Path:
    return user_data_path("fourfold", appauthor=False)


def default_database() -> SQLiteStore:
    return SQLiteStore(_folder() / "runs.db")


def default_store() -> Store:
    url = os.environ.get("FOURFOLD_STORE")
    return resolve_store(url) if url else default_database()


def database_of(store: Store) -> Path | None:
    return store.path if isinstance(store, SQLiteStore) else None


class Setup(BaseModel):
    key: RunKey
    created: float
    """Tells the run from another of the same key, in another store or after a deletion."""
    folder: Path
    options: AgentOptions
    """Without `store`, whose URL may hold a password."""
    database: Path | None
    """The store, if it is a file."""
    store_is_agents: bool

    def is_of(self, record: RunRecord) -> bool:
        return (self.key, self.created) == (record.key, record.created)

    @property
    def _file(self) -> Path:
        name = f"{digest(self.key.run_id)}-{digest(*self.key, repr(self.created))}.json"
        return _folder() / "setups" / name

    def save(self) -> None:
        for folder in (_folder(), self._file.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._file.with_suffix(f".{os.getpid()}")
        draft.touch(mode=0o600)
        draft.write_text(self.model_dump_json(), encoding="utf-8")
        draft.replace(self._file)

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)


def setups(run_id: str | None = None) -> list[Setup]:
    """Those of the runs with this id, or of all runs."""
    found = []
    for file in (_folder() / "setups").glob(f"{'' if run_id is None else digest(run_id)}*.json"):
        try:
            with suppress(FileNotFoundError):
                found.append(Setup.model_validate_json(file.read_bytes()))
        except ValidationError:
            raise ConfigurationError(
                f"{file} is damaged. Delete it, and give the run's options again."
            ) from None
    return found
