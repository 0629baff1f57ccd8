"""When a provider may be sent its next request, going by what it has answered. No I/O or clock."""

from __future__ import annotations

import math
from collections import deque

from fourfold.errors import ModelError
from fourfold.models.capacity import Attempt, Capacity, guess

SOON = 2.0
"""Seconds of nothing but failures after which a provider counts as down."""
_BUSY = (429, 503, 529)
"""With these, Retry-After is about the provider. With another status it is about one request."""
_ENOUGH_EVIDENCE = 4
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_FULL_GROWTH = 2**12
_TICK = 0.05
_MEMORY = 60.0


class Pace:
    """Open, until the provider refuses. Then come a pause, one probe, and a rate that grows."""

    def __init__(self) -> None:
        self.has_answered = False
        self.failing_since = math.inf
        """The first failure that no answer has followed."""
        self.failed_at = -math.inf
        self.asked = 0.0
        """The wait that the provider asked for at `failed_at`."""
        self.full_at = -math.inf
        """When it last refused while at work on as many of our requests as it takes at once."""
        self._flying: set[Attempt] = set()
        self._taken: deque[Attempt] = deque(maxlen=1024)
        self._evidence = 0.0
        """That the trouble is the provider's, and not that of a few requests."""
        self._is_throttling = False
        self._refused: Attempt | None = None
        """What began the latest pause."""
        self._opens_at = self._last_turn = self._last_end = 0.0
        self._probe: Attempt | None = None
        self._capacity: Capacity | None = None
        self._is_measured = False

    @property
    def in_flight(self) -> int:
        return len(self._flying)

    @property
    def is_open(self) -> bool:
        return self._refused is None

    @property
    def needs_probe(self) -> bool:
        return self._refused is not None and self._probe is None

    @property
    def told_until(self) -> float:
        return min(self._opens_at, self.failed_at + self.asked)

    def turn(self, now: float) -> float:
        """`now` if a request may go, or else when to ask again."""
        refused, probe = self._refused, self._probe
        if refused is None:
            return now
        if now < self._opens_at:
            return self._opens_at
        if not (self._is_measured and self._capacity):
            taken = sorted([*self._taken, *self._flying], key=lambda attempt: attempt.sent)
            self._capacity = guess(taken, refused, self._opens_at, self._capacity)
            self._is_measured = True
        if self.in_flight >= self._capacity.slots(now):
            return now + _TICK
        if probe is None:
            return now
        if probe.ended == math.inf and now < probe.sent + refused.verdict_time:
            return probe.sent + refused.verdict_time
        if self._capacity.growth(now) > _FULL_GROWTH:
            self._refused = self._capacity = None
            return now
        return min(max(now, self._last_turn + self._capacity.gap(now)), now + _TICK)

    def is_down(self, now: float) -> bool:
        """Whether a request that has another model to go to should not even try."""
        refused, probe = self._refused, self._probe
        if refused is None or now - self.failing_since < SOON:
            return False
        if probe:
            return probe.ended == math.inf
        # A provider that takes long to fail is tried the more rarely.
        rest = min(_MEMORY / 2, 4 * (refused.ended - refused.sent))
        return now < max(self._opens_at, refused.ended + rest)

    def recheck(self, now: float, model_made: float) -> None:
        """For a request that finds nobody waiting: forgets what may be out of date.

        A model that was made after the refusal may be for another server at the same address.
        """
        if self._refused is None and not self._evidence:
            return
        memory = 1 if model_made > self.failed_at else _MEMORY
        if now - self.failed_at > memory and self._probe is None:
            self._opens_at, self.asked = min(self._opens_at, now), 0
        if not self.in_flight:
            idle = now - self._last_end
            if idle > _MEMORY:
                self.failing_since, self._evidence = math.inf, 0
            if idle > memory:
                self._taken.clear()
                self._capacity = None
                if self.failing_since == math.inf:
                    self._refused = None

    def send(self, now: float) -> Attempt:
        attempt = Attempt(now)
        if self._refused and self._is_measured and self._capacity:
            if self._probe is None:
                self._probe, self._last_turn = attempt, now
            else:  # A late timer is made up for, and an idle spell is not.
                self._last_turn = max(self._last_turn + self._capacity.gap(now), now - _TICK)
        self._flying.add(attempt)
        return attempt

    def answered(self, attempt: Attempt, now: float) -> None:
        self._end(attempt, now)
        self._taken.append(attempt)
        self.has_answered, self.failing_since = True, math.inf
        if self._evidence:
            # A limit lets some requests through, which an outage does not.
            weight = self._doubt**2 / 16 if self._is_throttling else math.inf
            self._evidence = max(0, self._evidence - weight)

    def abandoned(self, attempt: Attempt, now: float) -> None:
        self._end(attempt, now)
        if attempt is self._probe and self.failing_since < math.inf:
            self._probe = None

    def failed(self, attempt: Attempt, now: float, error: ModelError, failures: int) -> None:
        """`failures` counts those of the same request, this one included."""
        self._end(attempt, now)
        self.has_answered |= error.reached
        self._is_throttling = error.status == 429
        self.failing_since = min(self.failing_since, now)
        at_once = self._capacity.at_once if self._capacity else 0
        if self._is_throttling and 0 < 0.7 * at_once <= self.in_flight:
            self.full_at = now
        stalled, doubt = now - self.failing_since, self._doubt
        enough = _ENOUGH_EVIDENCE * doubt
        # A request's errors weigh less than 2 in all, so it cannot close the gate by itself.
        weight = 1 if self._is_throttling else 1 / failures**2
        self._evidence = min(enough, self._evidence + weight)
        is_proven = self._evidence >= (2 if stalled >= SOON else enough)
        is_told = error.status in _BUSY and (is_proven or doubt == 1)
        asked = (error.retry_after or 0) if is_told else 0
        if now + asked >= self.told_until:
            self.failed_at, self.asked = now, asked
        if asked or is_proven:
            pause = asked or min(max(_SHORTEST_PAUSE, stalled / 2), _LONGEST_PAUSE)
            self._opens_at = max(self._opens_at, now + pause)
            self._refused, self._probe, self._is_measured = attempt, None, False

    @property
    def _doubt(self) -> int:
        """Where slowing down has not helped, failures are random, and more of them are borne."""
        return 4 if self._capacity and self._capacity.misses >= 3 else 1

    def _end(self, attempt: Attempt, now: float) -> None:
        attempt.ended = self._last_end = now
        self._flying.remove(attempt)
