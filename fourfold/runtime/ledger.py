"""What a run has changed, or may have changed. No I/O."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from fourfold.history import ToolCall
from fourfold.messages import Observation
from fourfold.tools import Tool
from fourfold.values import canonical, digest, shorten


def call_key(agent: str, tool: Tool | None, call: ToolCall) -> str:
    """Equal for identical calls, and for all calls of tools that do not exist."""
    return digest(agent, call.name, canonical(tool.identity(call.arguments))) if tool else "?"


@dataclass(slots=True)
class _Applied:
    seen: Observation
    attempt: str
    held: tuple[str, int] | None = None
    """The attempt and turn in which it was last held."""


class Ledger:
    def __init__(self, salt: str) -> None:
        self._salt = salt
        self._successes: dict[str, int] = {}
        self._applied: dict[str, _Applied] = {}
        self._latest = ("", "")
        self.unknown: set[str] = set()
        """Writes that may have been applied."""
        self.interrupted: Counter[str] = Counter()
        """By path: how often a write was started, in an earlier process, and gave no result."""

    def idempotency_key(self, key: str) -> str:
        return digest(self._salt, key, str(self._successes.get(key, 0)))

    def record(self, key: str, attempt: str, turn: int, seen: Observation) -> None:
        if seen.status == "held" and key in self._applied:
            self._applied[key].held = (attempt, turn)
        elif seen.status == "unknown" and seen.effect == "write":
            self.unknown.add(key)
        elif seen.status == "ok":
            if not seen.is_error:
                self._successes[key] = self._successes.get(key, 0) + 1
            if seen.effect == "write":
                self._applied[key] = _Applied(seen, attempt)
                self._latest = (key, attempt)

    def hold(self, key: str, attempt: str, turn: int) -> tuple[str, Observation] | None:
        """If this write is to be held: what to say instead, and its old outcome."""
        earlier = self._applied.get(key)
        if earlier is None:
            return None
        if earlier.held and earlier.held[0] == attempt and earlier.held[1] < turn:
            return None
        result = shorten(earlier.seen.text, 2000)
        again = "If it really must run again, ask for it once more and it will."
        if earlier.seen.verification == "failed":
            return (
                "Not run: this exact call already ran, although its check failed. "
                f"Its old result: {result}\n{again}"
            ), earlier.seen
        latest_key, latest_attempt = self._latest
        # Writes of the same attempt do not count: charge, then email, must not free the charge.
        overtaken = latest_key != key and latest_attempt != earlier.attempt
        if earlier.attempt == attempt or overtaken:
            return None
        return (
            "Not run: this exact call already succeeded in an earlier attempt. "
            f"Its old result: {result}\n{again}"
        ), earlier.seen
