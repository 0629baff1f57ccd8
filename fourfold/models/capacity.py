"""A guess at what a provider can take, from what it took before it refused. No I/O or clock."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

_FIRST_RATE = 20.0
"""Requests a second, for a provider that has taken none of late."""
_LONGEST_HOLD = 10.0
_MANY = 20
"""Enough requests to tell a rate by."""


@dataclass(slots=True, eq=False)
class Attempt:
    sent: float
    ended: float = math.inf

    @property
    def verdict_time(self) -> float:
        """Of a failure. Refusals come quickly, so a request that takes longer has got in."""
        return min(max(0.05, 2 * (self.ended - self.sent)), 1.0)


@dataclass(slots=True)
class Capacity:
    """It is held for a while, and then doubles until the provider refuses again."""

    rate: float
    """Requests a second."""
    at_once: int
    made: float
    since: float
    """When the probe will have passed."""
    doubling: float
    hold: float = 0
    is_concurrency: bool = False
    """The limit is on requests at once, and not on their rate."""
    is_correction: bool = False
    """The guess before it was refused while it held."""
    confirmations: int = 0
    misses: int = 0
    """How often of late a lower rate did not end the refusals."""

    def growth(self, now: float) -> float:
        return math.exp2(min(30, max(0, now - self.since - self.hold) / self.doubling))

    def gap(self, now: float) -> float:
        """Seconds between two requests."""
        return 0 if self.is_concurrency else 1 / (self.rate * self.growth(now))

    def slots(self, now: float) -> float:
        return math.floor(self.at_once * self.growth(now)) if self.is_concurrency else math.inf


def guess(
    taken: list[Attempt], refused: Attempt, opens_at: float, last: Capacity | None
) -> Capacity:
    """Made at the end of a pause, when it is known which requests were `taken`, oldest first."""
    pause, since = opens_at - refused.ended, opens_at + refused.verdict_time
    quickly = min(max(0.15, refused.verdict_time), 0.3)
    # In a large burst our own event loop lags, and the provider sees it spread over that time.
    lag = min(2 * (refused.ended - refused.sent), 30)
    span = max(1, pause, lag)
    lately = [attempt for attempt in taken if attempt.ended >= refused.sent - span]
    if not lately:
        return Capacity(_FIRST_RATE, 0, opens_at, since, quickly)
    if last and refused.sent < last.made:  # It was made before all refusals had come in.
        last = None
    if last and taken[-1].sent < last.made:  # A refused probe is no test of a guess.
        return replace(last, made=opens_at, since=since)
    count = _count(lately, refused.sent - span)
    rate = max(1, count) / span
    if count < 3 <= len(taken):  # A low limit shows only over a longer time.
        rate = min(rate, 3 / max(span, refused.sent - taken[-3].sent))
    # The dearer a refusal is, the slower a guess grows and the longer it holds.
    cost = min(max(pause, 0.4), 1)
    new = Capacity(0.97 * rate, _peak(lately), opens_at, since, cost)
    if last is None:  # One burst may have met any kind of limit, or a passing one.
        is_telling = count >= _MANY and lag < span
        return replace(new, hold=3 * cost) if is_telling else replace(new, doubling=quickly)

    new.is_correction = refused.sent < last.since + last.hold
    new.is_concurrency = _is_at_a_ceiling(lately, refused, new, last)
    if new.is_concurrency or 0.7 < new.rate / last.rate < 1.5:
        new.confirmations = min(last.confirmations + 1, 8)
    has_fallen = last.at_once > 0 and new.rate <= 0.7 * last.rate
    if (new.is_correction or has_fallen) and not (last.is_concurrency or new.is_concurrency):
        new.misses, new.rate = min(last.misses + 1, 4), min(new.rate, 0.85 * last.rate)
    else:
        new.misses = max(0, last.misses - bool(new.confirmations))
    if new.is_concurrency and new.is_correction and last.is_concurrency:
        new.at_once = max(1, min(new.at_once, math.floor(0.95 * last.at_once)))
    if new.confirmations and count >= 3 and (longer := min(4, refused.sent - last.made)) > span:
        # The last second alone counts what a provider lets pass in a burst.
        new.rate = min(new.rate, 0.95 * _count(taken, refused.sent - longer) / longer)
    # What was taken while the rate was still doubling is less than the provider can take.
    trust = 2 * new.confirmations + (1 if new.is_correction and count >= _MANY else 0.2)
    new.hold = min(_LONGEST_HOLD, 3 * cost * trust)
    return new


def _is_at_a_ceiling(
    lately: list[Attempt], refused: Attempt, new: Capacity, last: Capacity
) -> bool:
    """Whether the refusal came with as many in flight as ever got in, which was so last time."""
    if last.is_concurrency and last.is_correction and new.is_correction:
        return False  # Fewer at once has not helped.
    beside = sum(a.sent <= refused.ended and a.ended >= refused.sent for a in lately)
    return 0.8 * last.at_once <= new.at_once <= 1.1 * last.at_once and beside >= 0.9 * new.at_once


def _count(attempts: list[Attempt], since: float) -> int:
    return sum(attempt.sent >= since for attempt in attempts)


def _peak(attempts: list[Attempt]) -> int:
    """The most that were in flight at once."""
    peak = level = 0
    for _, step in sorted([(a.sent, 1) for a in attempts] + [(a.ended, -1) for a in attempts]):
        level += step
        peak = max(peak, level)
    return peak
