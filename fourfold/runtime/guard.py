"""The guard: counts of calls that keep failing or keep returning the same thing. No I/O."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from fourfold.errors import ConfigurationError
from fourfold.messages import Observation

_EMPTY = re.compile(r"\s*(\[\s*\]|\{\s*\}|no (results|matches)\b.{0,80})?\s*", re.IGNORECASE)
_ADVICE = "Stop repeating it unchanged: try another way, or report what you have so far."


@dataclass(frozen=True, kw_only=True)
class Guard:
    """The thresholds. `Agent(guard=None)` turns the guard off."""

    failures: int = 3
    """This failure of one call, and each later one, gets a directive. The next is refused."""
    repeats: int = 3
    """The same for an identical result, but one more call is allowed before the refusal."""
    empty_results: int = 3
    """This many empty results in a row from one tool, whatever its arguments, get a nudge."""

    def __post_init__(self) -> None:
        if min(self.failures, self.repeats, self.empty_results) < 1:
            raise ConfigurationError("the guard's thresholds must be 1 or more")


@dataclass(slots=True)
class _Call:
    failures: int = 0
    failed_last: bool = False
    succeeded: bool = False
    result: int = 0
    progress: int = 0
    """The run's progress when this call last ran."""
    refused_in_turn: int | None = None


class Tally:
    """One run's counts. `record` sees every observation, live or from the journal."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._calls: dict[str, _Call] = {}
        # By attempt, because a new trial or tree node rightly reads the same things again.
        self._results: Counter[tuple[str, str, int]] = Counter()
        self._empty: dict[str, int] = {}
        self._progress = 0
        self._reflected = False

    def objection(self, key: str, attempt: str, *, poll: bool) -> str | None:
        """Why this call may not run, if it may not."""
        call = self._calls.get(key)
        if call is None or call.progress < self._progress:
            return None
        if call.failed_last:
            if call.failures >= self._guard.failures:
                return f"Not run: this call has already failed {call.failures} times. {_ADVICE}"
        elif not poll and (count := self._results[key, attempt, call.result]) > self._guard.repeats:
            return f"Not run: this call has returned the same result {count} times. {_ADVICE}"
        return None

    def response(self, key: str, turn: int) -> Literal["refuse", "reflect", "stop"]:
        """Persisting means asking again after the model has seen a refusal."""
        refused_in_turn = self._calls[key].refused_in_turn
        if refused_in_turn is None or refused_in_turn == turn:
            return "refuse"
        return "stop" if self._reflected else "reflect"

    def record(
        self, key: str, attempt: str, turn: int, seen: Observation
    ) -> tuple[Literal["failures", "repeats", "empty"], str] | None:
        """Count an observation. Returns the pattern that it completes, and what to say."""
        call = self._calls.get(key) or self._calls.setdefault(key, _Call())
        if seen.guard in ("refused", "reflected"):
            call.refused_in_turn = turn
            self._reflected |= seen.guard == "reflected"
        if seen.status in ("refused", "held", "denied"):
            return None
        call.failed_last, call.refused_in_turn = seen.is_error, None
        if not seen.is_error and not call.succeeded:
            call.succeeded = True
            self._progress += seen.effect != "read"
        call.progress = self._progress
        if seen.is_error:
            call.failures += 1
            if call.failures < self._guard.failures:
                return None
            return "failures", f"This call has now failed {call.failures} times. {_ADVICE}"
        call.result = hash((seen.text, *[media.data for media in seen.media]))
        count = self._results[key, attempt, call.result] = (
            self._results[key, attempt, call.result] + 1
        )
        if count >= self._guard.repeats:
            return "repeats", f"This call has now returned the same result {count} times. {_ADVICE}"
        return self._record_emptiness(seen)

    def _record_emptiness(self, seen: Observation) -> tuple[Literal["empty"], str] | None:
        name, text = seen.call.name, seen.text
        empty = len(text) < 100 and not seen.media and _EMPTY.fullmatch(text)
        streak = self._empty[name] = self._empty.get(name, 0) + 1 if empty else 0
        if streak < self._guard.empty_results:
            return None
        return "empty", (
            f"The last {streak} calls of {name} found nothing. If you are rewording one request, "
            "try another way, or report that there is nothing to find."
        )
