"""Registered definitions, kept in the store so that every replica has them."""

from __future__ import annotations

import secrets
import time
from typing import TYPE_CHECKING

from fourfold.service.refusals import HttpError
from fourfold.stores import Store
from fourfold.support.values import Frozen, Json

if TYPE_CHECKING:  # A worker reads the registry, and has no web framework.
    from fourfold.service.access import User

_KIND = "agent"


class Registration(Frozen):
    id: str
    body: Json
    """The definition, without any credentials."""
    hidden: bool
    created: float
    updated: float
    version: int = 1

    def is_concealed_from(self, user: User) -> bool:
        return self.hidden and user.role != "superadmin"


class Registry:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._listed: dict[bytes, Registration] = {}

    async def add(self, body: Json, user: User) -> Registration:
        now, hidden = time.time(), user.role == "superadmin"
        added = Registration(
            id=secrets.token_hex(10), body=body, hidden=hidden, created=now, updated=now
        )
        await self._store.swap(_KIND, added.id, None, _stored(added))
        return added

    async def get(self, agent_id: str) -> Registration | None:
        stored = await self._store.document(_KIND, agent_id) if agent_id.isprintable() else None
        return Registration.model_validate_json(stored) if stored else None

    async def all(self) -> list[Registration]:
        """Only those that changed since the last listing are parsed."""
        self._listed = {
            stored: self._listed.get(stored) or Registration.model_validate_json(stored)
            for stored in (await self._store.documents(_KIND)).values()
        }
        return sorted(self._listed.values(), key=lambda registration: registration.created)

    async def replace(self, old: Registration, body: Json | None) -> None:
        """None deletes it."""
        stored = await self._store.document(_KIND, old.id)
        changes = {"body": body, "updated": time.time(), "version": old.version + 1}
        new = None if body is None else _stored(old.model_copy(update=changes))
        is_current = stored and Registration.model_validate_json(stored).version == old.version
        if not (is_current and await self._store.swap(_KIND, old.id, stored, new)):
            raise HttpError(409, "The agent was changed meanwhile. Try again.")


def _stored(registration: Registration) -> bytes:
    return registration.model_dump_json().encode()
