"""Declared agents, and the HTTP service (extra `server`)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fourfold.errors import require

if TYPE_CHECKING:
    from fourfold.service.access import User
    from fourfold.service.app import create_app

__all__ = ["User", "create_app"]
_MODULES = {"User": "access", "create_app": "app"}


def __getattr__(name: str) -> Any:
    # Definitions load without the web framework.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(require(f"{__name__}.{_MODULES[name]}", extra="server"), name)
