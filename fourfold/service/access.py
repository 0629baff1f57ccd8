"""Who is asking."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import get_args

from starlette.requests import Request

from fourfold.errors import ConfigurationError
from fourfold.runtime.runs.registry import checked_id
from fourfold.service.config import Config, Role
from fourfold.service.refusals import HttpError

_RESERVED = "fourfold:"
"""Begins the names that the service gives out, so that nobody else comes to own their runs."""
_NAME_IS_RESERVED = f"a user's name may not begin with {_RESERVED!r}"


@dataclass(frozen=True)
class User:
    name: str
    """Owns the runs, tasks, approvals and conversations that it starts."""
    role: Role = "user"
    """A user runs agents. An approver also decides everyone's waiting calls. An admin manages
    agents, and decides their own calls. A super-admin's agents are hidden."""

    def __post_init__(self) -> None:
        checked_id("a user's name", self.name)
        if self.role not in get_args(Role):
            raise ConfigurationError(
                f"a role is user, approver, admin or superadmin, not {self.role!r}"
            )

    @property
    def is_admin(self) -> bool:
        return self.role in ("admin", "superadmin")

    def require_admin(self) -> None:
        if not self.is_admin:
            raise HttpError(403, "Only an admin may manage agents.")


Authenticate = Callable[[Request], Awaitable[User | None]]
_ADMIN = User(f"{_RESERVED}admin", "admin")
_BY_VARIABLE = {
    "FOURFOLD_TOKEN": _ADMIN,
    "FOURFOLD_SUPERADMIN_TOKEN": User(f"{_RESERVED}superadmin", "superadmin"),
}


class Credentials:
    """Client certificates, then bearer tokens, then the host's own authentication."""

    def __init__(self, config: Config, host: Authenticate | None = None) -> None:
        self._host = host
        self._by_subject = {
            subject: User(f"{_RESERVED}{subject}", "superadmin")
            for subject in map(_compact, config.superadmin_subjects)
        }
        # By digest, so that the time of a lookup says nothing about a token.
        self._by_token: dict[bytes, User] = {}
        for token, (name, role) in config.tokens().items():
            if name.startswith(_RESERVED):
                raise ConfigurationError(_NAME_IS_RESERVED)
            self._add(token, User(name, role))
        for variable, user in _BY_VARIABLE.items():
            if token := os.environ.get(variable, "").strip():
                self._add(token, user)
        self.made_token: str | None = None
        """An admin's, when nobody could have got in otherwise."""
        if not (self._by_token or self._by_subject or host):
            self.made_token = secrets.token_urlsafe(32)
            self._add(self.made_token, _ADMIN)

    def _add(self, token: str, user: User) -> None:
        if not (token.isascii() and token.isprintable()):
            raise ConfigurationError(f"the token of {user.name} is not printable ASCII")
        if (other := self._by_token.setdefault(_hashed(token), user)) != user:
            raise ConfigurationError(f"{other.name} and {user.name} have the same token")

    async def __call__(self, request: Request) -> User | None:
        if user := self._certified(request) or self._bearer(request):
            return user
        user = await self._host(request) if self._host else None
        if user and user.name.startswith(_RESERVED):
            raise HttpError(403, _NAME_IS_RESERVED)
        return user

    def _certified(self, request: Request) -> User | None:
        tls = request.scope.get("extensions", {}).get("tls") or {}
        subject = tls.get("client_cert_name")
        if not subject or tls.get("client_cert_error"):
            return None
        # A browser presents its certificate for any page that asks.
        is_own = request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        return self._by_subject.get(subject) if is_own else None

    def _bearer(self, request: Request) -> User | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return self._by_token.get(_hashed(token.strip())) if scheme.lower() == "bearer" else None


def _compact(subject: str) -> str:
    """Without the spaces that people write after its commas."""
    return re.sub(r"(\\.)|, +", lambda found: found[1] or ",", subject)


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


async def caller(request: Request) -> User:
    """The user that the gate let in."""
    user: User = request.scope["fourfold.user"]
    return user
