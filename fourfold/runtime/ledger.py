"""What a run has changed, or may have changed. No I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from fourfold.history import ToolCall
from fourfold.messages import Observation, Verification
from fourfold.support.values import canonical, digest, shorten
from fourfold.tools import Tool


def call_key(agent: str, tool: Tool | None, call: ToolCall) -> str:
    """Equal for identical calls, and for all calls of tools that do not exist."""
    return digest(agent, call.name, canonical(tool.identity(call.arguments))) if tool else "?"


@dataclass(slots=True)
class _Applied:
    text: str
    is_json: bool
    verification: Verification | None
    attempt: str
    held: tuple[str, int] | None = None
    """The attempt and turn in which it was last held."""


class Ledger:
    def __init__(self, salt: str) -> None:
        self._salt = salt
        self._successes: dict[str, int] = {}
        self._applied: dict[str, _Applied] = {}
        self._latest: dict[tuple[str, bool], str] = {}
        """The latest write of each attempt: of any tool, and of one that declares its effect."""
        self.inherited: set[str] = set()
        """Writes of the conversation's earlier turns that may have been applied."""
        self._settled: set[str] = set()
        self.unknown: set[str] = set()
        """Writes that may have been applied."""
        self.interrupted: Counter[str] = Counter()
        """By path: how often a write was started, in an earlier process, and gave no result."""

    def idempotency_key(self, key: str) -> str:
        return digest(self._salt, key, str(self._successes.get(key, 0)))

    def inherit(self, keys: Iterable[str]) -> None:
        self.inherited = set(keys) - self._settled

    def record(self, key: str, attempt: str, turn: int, seen: Observation) -> None:
        if seen.status in ("ok", "failed", "unknown", "held") and seen.effect == "write":
            self._settled.add(key)
            self.inherited.discard(key)
        if seen.status == "held" and key in self._applied:
            self._applied[key].held = (attempt, turn)
        elif seen.status == "unknown" and seen.effect == "write":
            self.unknown.add(key)
        elif seen.status == "ok":
            if not seen.is_error:
                self._successes[key] = self._successes.get(key, 0) + 1
            if seen.effect == "write":
                self._applied[key] = _Applied(seen.text, seen.is_json, seen.verification, attempt)
                self._latest[attempt, False] = self._latest[attempt, bool(seen.verification)] = key

    def hold(self, key: str, call: ToolCall, attempt: str, turn: int) -> Observation | None:
        """What to say instead of making this write again, if it is to be held."""
        earlier = self._applied.get(key)
        if earlier is None or (
            earlier.held and earlier.held[0] == attempt and earlier.held[1] < turn
        ):
            return None
        # Only the asker's own writes count: charge, then email, must not free the charge. Nor may
        # an undeclared function, which is often a mere lookup, free a declared write.
        overtaken = self._latest.get((attempt, bool(earlier.verification)), key) != key
        if earlier.verification == "failed":
            why = "already ran, although its check failed"
        elif earlier.attempt == attempt or overtaken:
            return None
        else:
            why = "already succeeded in an earlier attempt"
        text = (
            f"Not run: this exact call {why}. Its old result: {shorten(earlier.text, 2000)}\n"
            "If it really must run again, ask for it once more and it will."
        )
        old = Observation(
            call=call, text=earlier.text, is_json=earlier.is_json, verification=earlier.verification
        )
        return Observation(call=call, status="held", text=text, earlier=old)
