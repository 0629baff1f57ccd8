"""Requests that the service turns down. Each API words them in its own shape."""

from __future__ import annotations

from fourfold.errors import (
    ConfigurationError,
    ConflictError,
    FourfoldError,
    ModelError,
    StoreError,
    UnknownRunError,
)
from fourfold.runtime.runs.intake import MessageRefusedError

_STATUSES = (
    (MessageRefusedError, 422),
    (ConfigurationError, 400),
    (UnknownRunError, 404),
    (ConflictError, 409),
    (ModelError, 502),
    (StoreError, 503),
)


class RefusedParameterError(ConfigurationError):
    """Its message has only what the caller sent, so even a hidden agent's may be shown."""


class HttpError(FourfoldError):
    """Its message is safe to show to whoever asked."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @staticmethod
    def of(error: FourfoldError, *, concealed: bool = False) -> HttpError:
        """A server's errors name its addresses, and a hidden agent's name its parts."""
        if isinstance(error, HttpError):
            return error
        status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
        if status >= 500 or (concealed and not isinstance(error, RefusedParameterError)):
            return HttpError(status, f"The request failed with {type(error).__name__}.")
        return HttpError(status, str(error))
