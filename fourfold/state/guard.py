"""The guard: counts of calls that keep failing or keep returning the same thing."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal

from fourfold.errors import ConfigurationError
from fourfold.messages import Observation

_EMPTY = re.compile(r"\s*(\[\s*\]|\{\s*\}|no (results|matches)\b.{0,80})?\s*", re.IGNORECASE)
_NOT_RUN = ("refused", "held", "denied")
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


Pattern = Literal["failures", "repeats", "empty"]


@dataclass(slots=True)
class _Call:
    failures: int = 0
    failed_last: bool = False
    succeeded: bool = False
    result: int = 0
    progress: int = 0
    """The run's progress when this call last ran."""
    refused_in_turn: int | None = None


_NEW = _Call()


@dataclass
class Tally:
    """One run's counts. A guard's thresholds are questions put to them."""

    _calls: dict[str, _Call] = field(default_factory=dict)
    _results: dict[tuple[str, str, int], int] = field(default_factory=dict)
    """By attempt too, because a new trial or tree node rightly reads the same things again."""
    _empty: dict[str, int] = field(default_factory=dict)
    _progress: int = 0
    _reflected: bool = False

    def record(self, seen: Observation, turn: int) -> None:
        key = seen.key
        call = self._calls.get(key) or self._calls.setdefault(key, _Call())
        if seen.guard in ("refused", "reflected"):
            call.refused_in_turn = turn
            self._reflected |= seen.guard == "reflected"
        if seen.status in _NOT_RUN:
            return
        call.failed_last, call.refused_in_turn = seen.is_error, None
        if not seen.is_error and not call.succeeded:
            call.succeeded = True
            self._progress += seen.effect != "read"
        call.progress = self._progress
        if seen.is_error:
            call.failures += 1
            return
        call.result = _result(seen)
        counted = (key, seen.meta.attempt, call.result)
        self._results[counted] = self._results.get(counted, 0) + 1
        self._empty[seen.call.name] = self._empty_streak(seen)

    def directive(
        self, guard: Guard, attempt: str, seen: Observation
    ) -> tuple[Pattern, str] | None:
        """The pattern that an observation is about to complete, and what to say with it."""
        if seen.status in _NOT_RUN:
            return None
        if seen.is_error:
            if (count := self._calls.get(seen.key, _NEW).failures + 1) < guard.failures:
                return None
            return "failures", f"This call has now failed {count} times. {_ADVICE}"
        if (count := self._results.get((seen.key, attempt, _result(seen)), 0) + 1) >= guard.repeats:
            return "repeats", f"This call has now returned the same result {count} times. {_ADVICE}"
        if (count := self._empty_streak(seen)) < guard.empty_results:
            return None
        return "empty", (
            f"The last {count} calls of {seen.call.name} found nothing. If you are rewording one "
            "request, try another way, or report that there is nothing to find."
        )

    def objection(self, guard: Guard, key: str, attempt: str, *, poll: bool) -> str | None:
        """Why this call may not run, if it may not."""
        call = self._calls.get(key)
        if call is None or call.progress < self._progress:
            return None
        if call.failed_last:
            if call.failures >= guard.failures:
                return f"Not run: this call has already failed {call.failures} times. {_ADVICE}"
        elif not poll and (n := self._results.get((key, attempt, call.result), 0)) > guard.repeats:
            return f"Not run: this call has returned the same result {n} times. {_ADVICE}"
        return None

    def response(self, key: str, turn: int) -> Literal["refuse", "reflect", "stop"]:
        """Persisting means asking again after the model has seen a refusal."""
        refused_in_turn = self._calls[key].refused_in_turn
        if refused_in_turn is None or refused_in_turn == turn:
            return "refuse"
        return "stop" if self._reflected else "reflect"

    def _empty_streak(self, seen: Observation) -> int:
        empty = len(seen.text) < 100 and not seen.media and _EMPTY.fullmatch(seen.text)
        return self._empty.get(seen.call.name, 0) + 1 if empty else 0


def _result(seen: Observation) -> int:
    return hash((seen.text, *[media.data for media in seen.media]))
