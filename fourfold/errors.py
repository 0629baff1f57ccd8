"""What fourfold raises. A model's or a tool's mistake is an observation, never an exception."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any


class FourfoldError(Exception):
    """Something that a run cannot get past."""

    result: Any = None
    """The run so far, as a `Result`, when the error ended a run."""


class ConfigurationError(FourfoldError, ValueError):
    """An agent, tool, model or call was set up in a way that cannot work."""


class ModelError(FourfoldError):
    """The provider refused a request, or stayed unavailable for too long."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
        reached: bool = True,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after
        self.reached = reached
        """False if nothing at the address was found to speak the provider's API."""


class ContextOverflowError(ModelError):
    """The request does not fit the model's context window."""


class StoreError(FourfoldError):
    """The store could not read or record a run."""


class LeaseLostError(StoreError):
    """Another process took the run over, so this one may record and start nothing more."""


class UnknownRunError(FourfoldError, LookupError):
    """No run has this id under this agent name and owner."""


class ConflictError(FourfoldError):
    """The call contradicts what is stored: another task, decision or pending turn."""


class ReplayError(FourfoldError):
    """The code no longer asks what the journal recorded."""


def require(module: str, *, extra: str) -> ModuleType:
    """Import a module that an optional extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f"{error.name} is not installed. It comes with the '{extra}' extra: "
            f'in a clone of fourfold, run pip install ".[{extra}]"'
        ) from error


def require_encoding(name: str | None) -> None:
    """Refuse what is given as the name of a text encoding and is none."""
    try:
        "a".encode("utf-8" if name is None else name)
    except (LookupError, ValueError):
        raise ConfigurationError(
            f"{name!r} is not an encoding, such as cp1252, cp949 or gbk"
        ) from None
