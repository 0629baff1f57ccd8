"""How long one request puts up with a provider that is in trouble."""

from __future__ import annotations

import asyncio
import math
from time import monotonic

from fourfold.errors import ModelError
from fourfold.models.base import Listener
from fourfold.models.failures import PostponedError
from fourfold.models.gate import Gate, Ticket
from fourfold.models.pace import SOON

PATIENCE = 60.0
_PATIENCE_WITH_A_STRANGER = 4.0
"""An address that has never answered is more likely to be wrong than to be down."""


class Wait:
    """Begins when the request first fails or finds a queue."""

    def __init__(
        self,
        gate: Gate,
        ticket: Ticket,
        retries: int | None,
        patience: float | None,
        has_fallback: bool,
    ) -> None:
        self._gate, self._ticket, self._pace = gate, ticket, gate.pace
        self._retries, self._patience, self._has_fallback = retries, patience, has_fallback
        self._since = monotonic()
        self._delay = 0.0
        self._spent = 0.0
        """On its own attempts and the delays between them. Time in the queue is not its fault."""

    def put_off(self, error: ModelError, sent: float, delay: float) -> None:
        """The attempt made at `sent` has failed. Raises unless another may follow after `delay`."""
        now = monotonic()
        # A first attempt may be a long reply that broke off, which deserves another.
        if self._ticket.failures > 1 or not self._pace.has_answered or self._is_hurried:
            self._spent += now - sent
        if self._is_exhausted(error.retry_after or 0, self._spent):
            raise error
        if self._is_hurried and max(self._spent, now - self._pace.failing_since) + delay > SOON:
            raise PostponedError(str(error), status=error.status, retryable=True)
        if self._pace.full_at < sent:  # A 429 is seldom the request's fault, so it counts little.
            self._spent += min(delay, 1) if error.status == 429 else delay
        self._delay = delay

    async def for_turn(self, name: str, listener: Listener) -> None:
        began = monotonic()
        try:
            if self._delay:
                await asyncio.sleep(self._delay)
            await self._gate.wait(self._ticket, self._at_most)
        finally:
            if (seconds := monotonic() - began) >= 0.001:
                listener.waited(name, seconds)

    def _at_most(self, now: float) -> float:
        """Until when to stay in the queue."""
        pace, until = self._pace, math.inf
        left = max(0, pace.told_until - now)
        if self._is_exhausted(pace.asked if left else 0):
            raise self._turned_away(ModelError, left)
        # With a number of retries it makes its own attempts, once others' probes have failed.
        if self._retries is not None and pace.failed_at - pace.failing_since >= 1:
            until = pace.told_until
        if self._is_hurried:
            leaves = self._since + SOON
            if pace.is_down(now) or max(now, pace.told_until) >= leaves:
                raise self._turned_away(PostponedError, left)
            until = min(until, leaves)
        return until

    @property
    def _is_hurried(self) -> bool:
        """Retries that were asked for by number are used up first."""
        return self._has_fallback and (self._retries is None or not self._ticket.failures)

    @property
    def _stalled(self) -> float:
        """For how much of the wait the provider is known to have done nothing but fail."""
        pace = self._pace
        return pace.failed_at - max(self._since, pace.failing_since, pace.full_at)

    def _is_exhausted(self, asked: float, spent: float = 0) -> bool:
        patience = self._patience
        if patience is None:
            if self._retries is not None:
                return asked > PATIENCE
            patience = PATIENCE if self._pace.has_answered else _PATIENCE_WITH_A_STRANGER
        # A last wait is worth it if most of it fits.
        return asked > patience or max(spent, self._stalled + asked / 2) >= patience

    def _turned_away(self, kind: type[ModelError], left: float) -> ModelError:
        gate = self._gate
        return kind(gate.complaint, status=gate.status, retryable=True, retry_after=left or None)
