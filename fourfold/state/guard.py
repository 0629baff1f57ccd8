"""The guard: counts of calls that keep failing or keep returning the same thing."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Literal

from fourfold.errors import ConfigurationError
from fourfold.messages import Observation
from fourfold.tools import Tool

_EMPTY = re.compile(r"\s*(\[\s*\]|\{\s*\}|no (results|matches)\b.{0,80})?\s*", re.IGNORECASE)
_STILL_SHOWN = 2
"""So many turns before the last keep their results, whatever is cleared."""
_NOT_RUN = ("refused", "held", "denied")
_ADVICE = "Stop repeating it unchanged: try another way, or report what you have so far."


@dataclass(frozen=True, kw_only=True)
class Guard:
    """The thresholds. `Agent(guard=None)` turns the guard off."""

    failures: int = 3
    """This failure of one call, and each later one, gets a directive. The next is refused."""
    repeats: int = 3
    """The same for an identical result, but one more call is allowed before the refusal."""
    writes: int = 10
    """In place of `repeats` for a declared write, which may well be meant several times."""
    empty_results: int = 3
    """This many empty results in a row from one tool, whatever its arguments, get a nudge."""

    def __post_init__(self) -> None:
        if min(self.failures, self.repeats, self.writes, self.empty_results) < 1:
            raise ConfigurationError("the guard's thresholds must be 1 or more")


Pattern = Literal["failures", "repeats", "empty"]


@dataclass(slots=True)
class _Call:
    failures: int = 0
    failed_last: bool = False
    succeeded: bool = False
    is_read: bool = False
    result: int = 0
    progress: int = 0
    """The run's progress when this call last ran."""
    turn: int = -1
    repeats: dict[tuple[str, int], int] = field(default_factory=dict)
    """By attempt and result, since the last progress. A new trial rightly reads things again."""
    refused_in_turn: int | None = None


_NEW = _Call()


@dataclass
class Tally:
    """One run's counts. A guard's thresholds are questions put to them."""

    _calls: dict[str, _Call] = field(default_factory=dict)
    _empty: dict[str, int] = field(default_factory=dict)
    _progress: int = 0
    _turn: int = 0
    _reflected: bool = False

    def record(self, seen: Observation, turn: int) -> None:
        key, self._turn = seen.key, turn
        call = self._calls.get(key) or self._calls.setdefault(key, _Call())
        if seen.guard in ("refused", "reflected"):
            call.refused_in_turn = turn
            self._reflected |= seen.guard == "reflected"
        if seen.status in _NOT_RUN:
            return
        result, attempt = _result(seen), seen.meta.attempt
        if seen.is_error:
            call.failures = self._failures(call, result)
        else:
            count = self._repeats(call, attempt, result)
            if call.progress < self._progress:
                call.repeats.clear()
            call.repeats[attempt, result] = count
            self._empty[seen.call.name] = self._empty_streak(seen)
            self._progress += not call.succeeded and seen.effect != "read"
            call.succeeded, call.is_read = True, seen.effect == "read"
        call.failed_last, call.refused_in_turn = seen.is_error, None
        call.result, call.progress, call.turn = result, self._progress, turn

    def forget_reads(self) -> None:
        """The model has lost sight of old results, so it is no loop to ask for them again."""
        for call in self._calls.values():
            if call.is_read and call.turn < self._turn - _STILL_SHOWN:
                call.repeats.clear()

    def _failures(self, call: _Call, result: int) -> int:
        """With this one. Failing in another way after a new change is how mending goes."""
        is_new = call.progress < self._progress and call.failed_last and result != call.result
        return 1 if is_new else call.failures + 1

    def _repeats(self, call: _Call, attempt: str, result: int) -> int:
        """With this one. Looking again after a new change is no repeat."""
        return 1 if call.progress < self._progress else call.repeats.get((attempt, result), 0) + 1

    def directive(
        self, guard: Guard, tool: Tool | None, attempt: str, turn: int, seen: Observation
    ) -> tuple[Pattern, str] | None:
        """The pattern that an observation is about to complete, and what to say with it."""
        call, result = self._calls.get(seen.key, _NEW), _result(seen)
        if seen.status in _NOT_RUN:
            return None
        if seen.is_error:
            if (count := self._failures(call, result)) < guard.failures:
                return None
            return "failures", f"This call has now failed {count} times. {_ADVICE}"
        if tool and tool.poll:
            return None
        if (count := self._repeats(call, attempt, result)) >= _repeat_limit(
            guard, tool, call, turn
        ):
            return "repeats", f"This call has now returned the same result {count} times. {_ADVICE}"
        if (count := self._empty_streak(seen)) < guard.empty_results:
            return None
        return "empty", (
            f"The last {count} calls of {seen.call.name} found nothing. If you are rewording one "
            "request, try another way, or report that there is nothing to find."
        )

    def objection(
        self, guard: Guard, tool: Tool | None, attempt: str, turn: int, key: str
    ) -> str | None:
        """Why this call may not run, if it may not."""
        call = self._calls.get(key)
        if call is None or call.progress < self._progress:
            return None
        if call.failed_last:
            if call.failures >= guard.failures:
                return f"Not run: this call has already failed {call.failures} times. {_ADVICE}"
        elif (n := call.repeats.get((attempt, call.result), 0)) > _repeat_limit(
            guard, tool, call, turn
        ):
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


def _repeat_limit(guard: Guard, tool: Tool | None, call: _Call, turn: int) -> float:
    """Identical changes in one reply are a quantity, and no loop."""
    if tool and (tool.poll or (call.turn == turn and tool.effect in ("write", None))):
        return math.inf
    return guard.writes if tool and tool.effect == "write" else guard.repeats


def _result(seen: Observation) -> int:
    return hash((seen.text, *[media.data for media in seen.media]))
