"""Errors that are really about the reply: the provider checked it, or refused to write it."""

from __future__ import annotations

import re

from fourfold.errors import ModelError
from fourfold.history import AssistantMessage
from fourfold.models.base import Reply, Stop, Usage
from fourfold.support.values import shorten

_is_refusal = re.compile("content_filter|content_policy|_policy$|policy_violation").search
_LONGEST_QUOTE = 1000


class VerdictError(ModelError):
    """It never leaves the reader, which gives `reply` in its place."""

    def __init__(self, stop: Stop, problem: str, code: str) -> None:
        super().__init__(problem)
        usage = Usage(requests=1)  # No tokens are reported.
        self.reply = Reply(AssistantMessage(), stop, usage, problem, finish_reason=code)


def verdict(payload: object) -> VerdictError | None:
    error = (payload.get("error") or payload) if isinstance(payload, dict) else None
    if not isinstance(error, dict):
        return None
    code, message = (shorten(str(error.get(k) or ""), _LONGEST_QUOTE) for k in ("code", "message"))
    if _is_refusal(code) or (code == "invalid_prompt" and "policy" in message):
        return VerdictError("refusal", message, code)
    if "failed_generation" not in error:
        return None
    written = shorten(str(error["failed_generation"] or ""), _LONGEST_QUOTE)
    problem = f"Your reply was rejected, and no tool was run: {message}"
    return VerdictError("invalid", f"{problem}\nYou wrote: {written}" if written else problem, code)
