"""The span of a trial, step or node."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry import context, trace


class Section(trace.NonRecordingSpan):
    """Current until it is left. It stands in for a span that starts when it is first needed, so
    that a section which is only replayed makes none."""

    def __init__(
        self,
        start: Callable[[str, context.Context], trace.Span],
        raised: Callable[[trace.Span, Exception], None],
        label: str,
        outer: Section | None,
    ) -> None:
        self.label = label
        self._start, self._raised = start, raised
        self._outer = outer
        self._around: context.Context = context.get_current()
        if isinstance(current := trace.get_current_span(), Section):  # Perhaps a sibling.
            self._around = outer._inside if outer else current._around
        self._inside: context.Context = trace.set_span_in_context(self, self._around)
        self._started: trace.Span | None = None
        self._is_left = False
        self._token = context.attach(self._inside)

    def parent(self) -> context.Context | None:
        """Where a request of this section goes. None is under the current span, which the
        strategy's own code may have opened."""
        return self._inside if isinstance(trace.get_current_span(), Section) else None

    def leave(self, error: BaseException | None) -> Section | None:
        """End the span, and give the section around it."""
        self._is_left = True
        context.detach(self._token)
        if self._started:
            if isinstance(error, Exception):
                self._raised(self._started, error)
            self._started.end()
        return self._outer

    @property
    def _span(self) -> trace.Span:
        if self._started is None:
            if self._is_left:  # Nobody would end it.
                return trace.get_current_span(self._around)
            self._started = self._start(self.label, self._around)
        return self._started

    def get_span_context(self) -> trace.SpanContext:
        return self._span.get_span_context()

    def is_recording(self) -> bool:
        return self._span.is_recording()

    def set_attribute(self, *args: Any, **kwargs: Any) -> None:
        self._span.set_attribute(*args, **kwargs)

    def set_attributes(self, *args: Any, **kwargs: Any) -> None:
        self._span.set_attributes(*args, **kwargs)

    def add_event(self, *args: Any, **kwargs: Any) -> None:
        self._span.add_event(*args, **kwargs)

    def set_status(self, *args: Any, **kwargs: Any) -> None:
        self._span.set_status(*args, **kwargs)

    def record_exception(self, *args: Any, **kwargs: Any) -> None:
        self._span.record_exception(*args, **kwargs)

    def __repr__(self) -> str:
        return f"Section({self.label!r})"
