"""Who hears a run's events: the callers that stream it, and the actors that subscribe."""

from __future__ import annotations

import logging

from opentelemetry import context

from fourfold.errors import ModelError
from fourfold.messages import (
    Event,
    Meta,
    PartialOutput,
    ReasoningDelta,
    ReasoningDiscarded,
    TextDelta,
    TextDiscarded,
)
from fourfold.models.base import Listener
from fourfold.runtime.bus.feed import Feed
from fourfold.runtime.bus.partial import NOTHING, PartialReader
from fourfold.runtime.bus.routing import Bus
from fourfold.support.values import Json
from fourfold.telemetry.logs import log
from fourfold.telemetry.metrics import Metrics
from fourfold.telemetry.spans import note_retry, note_wait


class Audience:
    def __init__(self, bus: Bus, metrics: Metrics | None = None) -> None:
        self.metrics = metrics
        self.feeds: list[Feed] = []
        self.bus = bus
        self.sub_agents: dict[str, Bus] = {}

    def tell(self, event: Event, sender: context.Context | None = None) -> None:
        for feed in self.feeds:
            feed.put(event)
        mailboxes = self.bus.subscribers(type(event)) if self.bus.mailboxes else []
        if self.sub_agents and (own := self.sub_agents.get(event.meta.agent)):
            mailboxes = mailboxes + own.subscribers(type(event))
        for mailbox in mailboxes:
            mailbox.put(event, context.get_current() if sender is None else sender, self.metrics)


class Silence(Listener):
    """For model calls whose text is not meant for the caller."""

    def __init__(self, metrics: Metrics | None) -> None:
        self._metrics = metrics

    def retry(self, error: ModelError, delay: float) -> None:
        note_retry(error.status, delay)
        log(logging.WARNING, "model.retry", status=error.status, delay=round(float(delay), 3))

    def waited(self, model: str, seconds: float) -> None:
        note_wait(model, seconds)
        if self._metrics:
            self._metrics.waited(model, seconds)


class Voice(Silence):
    """Streams the run's text, and remembers the part that is not yet settled."""

    def __init__(self, audience: Audience, run_id: str) -> None:
        super().__init__(audience.metrics)
        self._audience = audience
        self._meta = Meta(run_id=run_id)
        self._pieces: list[str] = []
        self._reasoned = 0
        self._partial: PartialReader | None = None

    def expect(self, schema: Json | None) -> None:
        """What follows may be an answer of this type."""
        self._partial = PartialReader(schema) if schema else None

    def finish(self) -> None:
        if self._partial and (self._audience.feeds or self._audience.bus.mailboxes):
            self._show(self._partial.value(self._pieces))

    def _show(self, value: object) -> None:
        if value is not NOTHING:
            self._audience.tell(PartialOutput(value=value, meta=self._meta))

    def for_a_request(self) -> Voice:
        self._reasoned = 0
        return self

    @property
    def said(self) -> str:
        return "".join(self._pieces)

    @property
    def unsettled(self) -> list[Event]:
        return [TextDelta(text=self.said, meta=self._meta)] if self._pieces else []

    def text(self, piece: str) -> None:
        self._pieces.append(piece)
        if self._audience.feeds or self._audience.bus.mailboxes:
            self._audience.tell(TextDelta(text=piece, meta=self._meta))
            if self._partial:
                self._show(self._partial.grown(self._pieces))

    def reasoning(self, piece: str) -> None:
        self._reasoned += len(piece)
        if self._audience.feeds or self._audience.bus.mailboxes:
            self._audience.tell(ReasoningDelta(text=piece, meta=self._meta))

    def retry(self, error: ModelError, delay: float) -> None:
        super().retry(error, delay)
        if self._reasoned:
            self._audience.tell(ReasoningDiscarded(length=self._reasoned, meta=self._meta))
            self._reasoned = 0
        self.take_back()

    def discard(self) -> None:
        self.take_back()

    def let_stand(self) -> None:
        self._pieces.clear()

    def take_back(self) -> None:
        if self._pieces:
            self._audience.tell(TextDiscarded(length=len(self.said), meta=self._meta))
            self._pieces.clear()
            if self._partial:
                self._partial.restart()

    def owes(self, output: str) -> bool:
        """Whether someone listens, and the streamed text does not end with the run's output."""
        is_heard = self._audience.feeds or self._audience.bus.mailboxes
        return bool(is_heard and output) and self.said.strip() != output.strip()

    def conclude(self, output: str, schema: Json | None, *, is_report: bool) -> None:
        self.take_back()
        self.expect(schema)
        if is_report:
            self._audience.tell(TextDelta(text=output, is_report=True, meta=self._meta))
        else:
            self.text(output)
