"""Checking a strategy's settings."""

from __future__ import annotations

from fourfold.errors import ConfigurationError


def at_least(strategy: object, **floors: float) -> None:
    for name, floor in floors.items():
        value = getattr(strategy, name)
        if value is not None and not value >= floor:
            raise ConfigurationError(
                f"{type(strategy).__name__}({name}={value!r}) must be {floor} or more"
            )
