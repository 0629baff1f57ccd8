"""Turning what a provider says went wrong into a `ModelError` that is safe to show."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from fourfold.errors import ContextOverflowError, ModelError
from fourfold.support.values import shorten

_OVERFLOW = re.compile(
    r"(prompt|input) (is )?too long|context_length_exceeded|too_many_prompt_tokens"
    r"|max(imum)? (context|prompt) length|exceed.{0,40}context.(size|window|limit|length)"
    r"|context size has been exceeded|input token count.{0,40}exceeds",
    re.IGNORECASE,
)
_BEYOND_THE_ACCOUNT = re.compile(
    "insufficient_quota|enforced_spend_limit_reached|Request too large for"
)
"""No credit, or one request that is larger than the whole rate limit."""
_CALLERS_FAULT = re.compile("invalid_request|validation|authenticat|permission|not_found|billing")
_CREDENTIAL = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\w\?)\w[\w.-]*=\S+|\bsk-[\w*.-]{6,}")
_UNOPENED_IN_AIOHTTP = ("ClientConnectorError", "ConnectionTimeoutError", "InvalidURL")
_UNOPENED_IN_HTTPX = ("ConnectError", "ConnectTimeout")
_SHORTEST_SECRET = 6
_LONGEST_BODY = 20_000


class PostponedError(ModelError):
    """The model had patience left, and made way for its fallback."""


def failure(payload: Any, status: int, headers: Mapping[str, str]) -> ModelError:
    """Classify an error body, or an error inside a reply that began with status 200."""
    error = payload[0] if isinstance(payload, list) and payload else payload
    if isinstance(error, dict):
        error = error.get("error") or error
    fields = error if isinstance(error, dict) else {"message": error}
    message = str(fields.get("message") or fields.get("detail") or error)[:_LONGEST_BODY]
    everything = str(error)[:_LONGEST_BODY]
    code = status if status >= 300 else fields.get("status_code") or fields.get("code")
    label = f"HTTP {status}" if status >= 300 else fields.get("type") or "error in the reply"
    line = f"{label}: {message}" if message else label
    if code == 413 or (code != 429 and _OVERFLOW.search(everything)):
        return ContextOverflowError(line, status=status)
    if _BEYOND_THE_ACCOUNT.search(everything):
        retryable = False
    elif status >= 300 and (advice := headers.get("x-should-retry")) in ("true", "false"):
        retryable = advice == "true"
    elif isinstance(code, int) and 300 <= code < 600:
        retryable = code in (408, 409, 429) or code >= 500
    else:
        retryable = not _CALLERS_FAULT.search(str(fields.get("type")))
    return ModelError(
        line,
        status=status,
        retryable=retryable,
        retry_after=_retry_after(headers),
        reached=status >= 300 or isinstance(payload, dict | list),  # Or else it is a web page.
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(ValueError):
        return max(0.0, float(headers.get("retry-after-ms", "")) / 1000)
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None


def connection_failure(error: BaseException) -> ModelError:
    chain = [error]
    while isinstance(error.__cause__, Exception):  # The innermost says what happened.
        chain.append(error := error.__cause__)
    kinds = {kind.__name__ for link in chain for kind in type(link).__mro__}
    # The bridge from aiohttp calls a connection that broke a ConnectError too.
    unopened = _UNOPENED_IN_AIOHTTP if "ClientError" in kinds else _UNOPENED_IN_HTTPX
    problem = f"connection failed: {str(error) or type(error).__name__}"
    return ModelError(problem, retryable=True, reached=kinds.isdisjoint(unopened))


def redact(text: str, secrets: Iterable[str]) -> str:
    """One short line without credentials, which providers echo and URLs can hold."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return shorten(" ".join(_CREDENTIAL.sub("***", text).split()), 500)
